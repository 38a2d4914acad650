import pytest

from t2t_lite.data_generators.generation import generate
from t2t_lite.utils import registry


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    """The examples that a no-code problem finds in one file, in order, without making shards."""

    def read(name, content, problem="translate_files", **flags):
        chosen = registry.problem(problem)
        chosen.configure({"train_file": write(name, content), **flags}, {})
        return [row[2] for reader in chosen._readers("train") for row in reader()]

    return read


@pytest.fixture
def datagen(tmp_path):
    """Makes the data with bytes as the vocabulary; returns the number of examples by split."""

    def datagen(problem, **flags):
        data, options = tmp_path / "data", {"vocab_type": "character", **flags}
        generate(problem, data, options=options, overwrite=True, num_concurrent_processes=1)
        stats = (registry.problem(problem).split_stats(data, split) for split in ("train", "eval"))
        return tuple(each["examples"] for each in stats)

    return datagen
