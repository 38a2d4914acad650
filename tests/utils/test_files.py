import os

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from t2t_lite.utils import files
from t2t_lite.utils.console import printable
from t2t_lite.utils.errors import UserError


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), files.atomic_write(path) as stream:
        stream.write("new")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("out.txt", "old")]


def test_writing_through_a_link_keeps_the_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    files.write_json(tmp_path / "link", {"a": 1})
    assert (tmp_path / "link").is_symlink()
    assert files.read_json(tmp_path / "real") == {"a": 1}


def test_broken_json_names_the_file_and_the_line(tmp_path):
    (tmp_path / "a.json").write_text('{\n"a": }')
    with pytest.raises(UserError, match=r"a\.json, line 2"):
        files.read_json(tmp_path / "a.json")


def test_a_newer_format_is_refused():
    with pytest.raises(UserError, match="Upgrade"):
        files.check_format_version("run.json", 2, newest=1)


def test_control_characters_are_spelled_out():
    assert printable("a\x1b[2J\tb\né") == "a\\x1b[2J\tb\né"


def test_writing_to_a_bucket_never_asks_to_create_it(monkeypatch):
    class Buckets(MemoryFileSystem):
        protocol, store = "s3", {}

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("s3://"))

        def makedirs(self, path, exist_ok=False):
            pytest.fail("On S3 this creates the bucket.")

    monkeypatch.setattr(fsspec.core, "url_to_fs", lambda url, **_: (Buckets(), url[4:]))
    files.write_bytes("s3://bucket/data/a", b"1")
    assert Buckets().find("s3://bucket") == ["/bucket/data/a"]


@pytest.mark.parametrize("name", ["~", "file:a", "a::b", "run[1]"])
def test_an_odd_local_name_means_itself(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    files.write_bytes(f"{name}/a", b"12")
    assert os.listdir() == files.names_in("") == [name] and files.size(f"{name}/a") == 2
    assert files.glob("*", name) == [f"{name}/a"]
    files.remove_folder(name)
    assert not os.listdir()


def test_json_is_read_back_from_a_url(tmp_path):
    files.write_json(f"memory://{tmp_path}/a.json", ["é"])
    assert files.read_json(f"memory://{tmp_path}/a.json") == ["é"]


def test_brackets_in_a_url_mean_themselves(tmp_path):
    root = f"memory://{tmp_path}"
    files.write_bytes(f"{root}/run1/in/a", b"a neighbour that the pattern matches")
    files.write_bytes(f"{root}/run[1]/in/a", b"old")
    files.write_bytes(f"{root}/run[1]/in/a", b"new")
    files.move(f"{root}/run[1]/in", f"{root}/run[1]/out")
    assert files.names_in(f"{root}/run[1]") == ["out"]
    assert list(map(files.read_bytes, files.glob("*", f"{root}/run[1]/out"))) == [b"new"]
    files.remove_folder(f"{root}/run[1]")
    assert files.names_in(root) == ["run1"] and files.names_in(f"{root}/run1/in") == ["a"]
