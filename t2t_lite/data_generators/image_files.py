"""Picture problems with no code: flags name the folders, and the manifest remembers them."""

import collections
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from t2t_lite.data_generators import data_folder, image_utils
from t2t_lite.data_generators.file_problems import NoCodeProblem, held_out
from t2t_lite.data_generators.problem import DatasetSplit
from t2t_lite.readers import picture_folders, pictures, reading_log
from t2t_lite.readers.paths import list_folder
from t2t_lite.utils import jobs, registry
from t2t_lite.utils.errors import UserError, did_you_mean
from t2t_lite.utils.jobs import current_job

logger = logging.getLogger(__name__)

_PICTURES_PER_TASK = 16
_PIXELS_PER_TASK = 1 << 22
_PICTURES_PER_SHARD = 5000


class _FolderProblem(NoCodeProblem, image_utils.ImageProblem):
    """An item is a tuple that starts with a picture's path."""

    USAGE = "--train_folder=FOLDER"
    PATH_KINDS: Sequence[Sequence[str]] = (("_folder",),)
    OWN_FLAGS = ("image_size", "image_channels", "skip_bad_images", "vocab_from")
    borrows = "pictures"
    _DEFAULT_SIZE = 64
    _items: dict[str, list[tuple[str, ...]]] = {}

    def _find(self, *folders: str) -> list[tuple[str, ...]]:
        raise NotImplementedError

    def _record(self, item: tuple[str, ...], warn: Callable[[str], Any]) -> dict[str, Any]:
        raise NotImplementedError

    def _apply_own_flags(self) -> None:
        if self.num_channels not in (1, 3):
            raise UserError("--image_channels must be 1 (grey) or 3 (colour).")

    def named_files(self) -> list[str]:
        folders = self._typed_paths()
        return [path for each in folders for path in list_folder(each, pictures.EXTENSIONS)[0]]

    @property
    def num_channels(self) -> int:
        return self._option("image_channels", 3)

    @property
    def image_shape(self) -> tuple[int, int]:
        return (self._option("image_size", self._DEFAULT_SIZE),) * 2

    @property
    def dataset_splits(self) -> list[dict[str, Any]]:
        return [
            {"split": data_folder.SPLITS[label], "shards": 1 + len(items) // _PICTURES_PER_SHARD}
            for label, items in self._items.items()
        ]

    def _survey(self) -> None:
        self._items = {s: self._find(*named.values()) for s, named in self._splits().items()}
        self._settle_classes()
        if "dev" not in self._items:
            items = self._items["train"]
            if len(items) < 2:
                raise UserError(f"{items[0][0]} is the only example; one is needed for dev too.")
            held = held_out(len(items))
            self._items["train"] = [item for i, item in enumerate(items) if i not in held]
            self._items["dev"] = [items[i] for i in sorted(held)]

    def _settle_classes(self) -> None:
        """Sees the training items before some are held out."""

    def generate_split(self, data_dir: Any, tmp_dir: Any, split: str) -> Iterable[Any]:
        items = self._items[data_folder.split_label(split)]
        for path in self.named_files():
            reading_log.note_read(path)
        each = max(1, min(_PICTURES_PER_TASK, _PIXELS_PER_TASK // self.image_shape[0] ** 2))
        tasks = (items[start : start + each] for start in range(0, len(items), each))
        return self._usable(jobs.ordered_map(self._read, tasks, current_job().processes))

    def _read(self, items: list[tuple[str, ...]]) -> list[Any]:
        """Records, errors and warnings, for the process that reports them."""
        results: list[Any] = []
        for item in items:
            try:
                results.append(self._record(item, results.append))
            except pictures.BadPictureError as error:
                results.append(error)
        return results

    def _usable(self, parts: Iterable[list[Any]]) -> Iterator[dict[str, Any]]:
        warnings = []
        for result in itertools.chain.from_iterable(parts):
            if isinstance(result, dict):
                yield result
            elif isinstance(result, str):
                warnings.append(result)
            elif self._options.get("skip_bad_images"):
                reading_log.note_skipped_file(result.path, result.cause)
            else:
                raise UserError(f"{result} Or add --skip_bad_images to leave such files out.")
        if warnings:
            logger.warning(f"{warnings[0]} Warnings of this kind in the split: {len(warnings):,}.")


@registry.register_problem
class ClassifyImages(_FolderProblem, image_utils.Image2ClassProblem):
    """Your own labelled pictures: --train_folder holds a folder for each class."""

    def _find(self, *folders: str) -> list[tuple[str, ...]]:
        return list(picture_folders.labelled(*folders))

    def _settle_classes(self) -> None:
        spellings: dict[str, str] = {}
        for items in self._items.values():
            items[:] = [(p, spellings.setdefault(picture_folders.composed(n), n)) for p, n in items]
        counts = collections.Counter(label for _, label in self._items["train"])
        known = {picture_folders.composed(name): name for name in self._option("classes", [])}
        labels = sorted(counts)
        if set(map(picture_folders.composed, counts)) <= known.keys():
            labels = list(known.values())
            for items in self._items.values():
                items[:] = [(p, known.get(picture_folders.composed(n), n)) for p, n in items]
        if len(labels) < 2:
            raise UserError(
                f"{self._options['train_folder']} holds only {min(counts)!r}. --train_folder needs "
                "a folder for each of 2 or more classes."
            )
        for path, label in itertools.chain.from_iterable(self._items.values()):
            if label not in labels:
                hint = did_you_mean(label, labels)
                raise UserError(f"{path}: no training picture has the class {label!r}.{hint}")
        logger.info(f"{len(labels)} classes: {dict(counts.most_common(10))}")
        self._found()["labels"] = labels

    @property
    def class_labels(self) -> list[str]:
        return self._found()["labels"]

    @property
    def num_classes(self) -> int:
        return len(self.class_labels)

    def _record(self, item: tuple[str, ...], warn: Callable[[str], Any]) -> dict[str, Any]:
        image = pictures.fitted(pictures.read(item[0], self.num_channels, warn), *self.image_shape)
        return next(image_utils.image_generator([image], [self.class_labels.index(item[1])]))

    def preprocess_example(self, example: dict[str, Any], mode: str, hparams: Any) -> Any:
        """Small shifts only: a flip would change the class of a letter or an arrow."""
        if mode == DatasetSplit.TRAIN:
            example["inputs"] = image_utils.random_shift(example["inputs"])
        # Not standardized, since brightness or colour may be what tells the classes apart.
        return example


@registry.register_problem
class Img2imgFiles(_FolderProblem, image_utils.Image2ImageProblem):
    """Your own pairs of pictures: side by side in --train_folder, or in two folders."""

    USAGE = "--train_folder=FOLDER, or --train_inputs=FOLDER --train_targets=FOLDER"
    PATH_KINDS = (("_folder",), ("_inputs", "_targets"))
    _DEFAULT_SIZE = 256

    def _find(self, *folders: str) -> list[tuple[str, ...]]:
        if len(folders) == 2:
            return list(picture_folders.matched(*folders))
        return [(path,) for path in picture_folders.pictures_in(*folders)]

    def _record(self, item: tuple[str, ...], warn: Callable[[str], Any]) -> dict[str, Any]:
        source, target = picture_folders.read_pair(
            item, self.image_shape[0], self.num_channels, warn
        )
        return next(image_utils.pair_generator([(source, target)]))
