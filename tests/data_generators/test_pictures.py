"""Built-in picture problems, on made-up files in their published layouts."""

import struct

import corpora

from t2t_lite.data_generators.generation import generate
from t2t_lite.utils import registry


def test_cifar100_and_fashion_mnist_in_their_published_layouts(tmp_path):
    planes = bytes([10] * 1024 + [20] * 1024 + [30] * 1024)
    members = {
        f"cifar-100-binary/{part}.bin": bytes([3, 99]) + planes for part in ("train", "test")
    }
    corpora.write_tar(tmp_path / "cifar-100-binary.tar.gz", members)
    for part in ("train", "t10k"):
        images = struct.pack(">4I", 0x803, 1, 28, 28) + bytes([7] * 784)
        (tmp_path / f"fashion-{part}-images-idx3-ubyte.gz").write_bytes(images)
        (tmp_path / f"fashion-{part}-labels-idx1-ubyte.gz").write_bytes(
            struct.pack(">2IB", 0x801, 1, 4)
        )
    for name, pixel, label in (
        ("image_cifar100", [10, 20, 30], "worm"),
        ("image_fashion_mnist", [7], "4"),
    ):
        generate(name, tmp_path, tmp_path)
        problem = registry.problem(name)
        [example] = problem.dataset("eval", tmp_path, preprocess=False)
        assert example["inputs"][5, 9].numpy().tolist() == pixel
        assert problem.get_feature_encoders(tmp_path)["targets"].decode(example["targets"]) == label
