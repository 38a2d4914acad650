"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), from the binary archives: the others are pickles."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from t2t_lite.data_generators import image_utils
from t2t_lite.data_generators.problem import DatasetSplit
from t2t_lite.readers import downloads, reading_log
from t2t_lite.utils import files, registry
from t2t_lite.utils.errors import UserError

_URL = "https://www.cs.toronto.edu/~kriz/"
_PIXEL_BYTES = 3 * 32 * 32
_LABELS_10 = "airplane automobile bird cat deer dog frog horse ship truck"
_LABELS_100 = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly
    camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile
    cup dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo keyboard lamp
    lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain mouse mushroom
    oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain plate poppy porcupine
    possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk skyscraper snail snake
    spider squirrel streetcar sunflower sweet_pepper table tank telephone television tiger tractor
    train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""


def _records(paths: Sequence[str], label_bytes: int) -> Iterator[dict[str, Any]]:
    for path in paths:
        reading_log.note_read(path)
        content = np.frombuffer(files.read_bytes(path), np.uint8)
        if not len(content) or len(content) % (label_bytes + _PIXEL_BYTES):
            raise UserError(f"{path} is cut short. Delete it, so that it is unpacked again.")
        rows = content.reshape(-1, label_bytes + _PIXEL_BYTES)
        images = rows[:, label_bytes:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        yield from image_utils.image_generator(images, rows[:, label_bytes - 1])


@registry.register_problem
class ImageCifar10(image_utils.Image2ClassProblem):
    """50,000 small photos in 10 classes, shifted and flipped in training. Dev is the test set."""

    image_shape, is_small, train_shards = (32, 32), True, 10
    augments = True
    class_labels: Any = _LABELS_10.split()

    @property
    def num_classes(self) -> int:
        return len(self.class_labels)

    def generator(self, data_dir: Any, tmp_dir: Any, is_training: bool) -> Iterable[Any]:
        stems = [f"data_batch_{i}" for i in range(1, 6)] if is_training else ["test_batch"]
        names = [f"cifar-10-batches-bin/{stem}.bin" for stem in stems]
        url = _URL + "cifar-10-binary.tar.gz"
        return _records(downloads.fetch_members(tmp_dir, url, names), label_bytes=1)

    def preprocess_example(self, example: dict[str, Any], mode: str, hparams: Any) -> Any:
        if mode == DatasetSplit.TRAIN and self.augments:
            example["inputs"] = image_utils.cifar_image_augmentation(example["inputs"])
        return super().preprocess_example(example, mode, hparams)


@registry.register_problem
class ImageCifar10Plain(ImageCifar10):
    """CIFAR-10 with no augmentation."""

    augments = False


@registry.register_problem
class ImageCifar100(ImageCifar10):
    """50,000 small photos in 100 classes, shifted and flipped in training. Dev is the test set."""

    class_labels = _LABELS_100.split()

    def generator(self, data_dir: Any, tmp_dir: Any, is_training: bool) -> Iterable[Any]:
        name = f"cifar-100-binary/{'train' if is_training else 'test'}.bin"
        paths = downloads.fetch_members(tmp_dir, _URL + "cifar-100-binary.tar.gz", [name])
        return _records(paths, label_bytes=2)
