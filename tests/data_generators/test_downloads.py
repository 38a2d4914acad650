import hashlib
import http.server
import io
import os
import resource
import tarfile
import threading
import zipfile

import pytest

from t2t_lite.data_generators.generation import generate
from t2t_lite.readers import downloads
from t2t_lite.utils import files, registry
from t2t_lite.utils.errors import UserError

CONTENT = b"the real file\n" * 100
SHA256 = hashlib.sha256(CONTENT).hexdigest()
GOOD, BUSY, CUT = (200, CONTENT, len(CONTENT)), (503, b"", 0), (200, CONTENT[:9], len(CONTENT))


@pytest.fixture
def server(monkeypatch):
    """Answers with its `replies` in turn: status, body and stated length."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = self.server.replies.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setattr(downloads, "RETRY_DELAYS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        server.url = f"http://127.0.0.1:{server.server_port}/file"
        yield server
        server.shutdown()


def test_passing_faults_are_retried(server, tmp_path):
    server.replies = [BUSY, CUT, GOOD]
    downloads.maybe_download(tmp_path, "file", server.url, SHA256)
    assert (tmp_path / "file").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([(404, b"", 0)], "404"),
        ([(200, b"<!DOCTYPE html><p>", 18)], "HTML"),
        ([CUT] * 3, "cut off"),
        ([BUSY] * 3, "503"),
        ([(200, b"", 0)] * 3, "nothing"),
        ([(200, b"other", 5)] * 3, "checksum"),
    ],
)
def test_a_failed_download_says_where_to_put_the_file(server, tmp_path, replies, cause):
    server.replies = list(replies)
    with pytest.raises(UserError, match=f"{server.url}.*{cause}.*{tmp_path}/file"):
        downloads.maybe_download(tmp_path, "file", server.url, SHA256)
    assert not server.replies and not list(tmp_path.iterdir())


def test_a_cut_is_noticed_without_a_checksum(server, tmp_path):
    server.replies = [CUT, GOOD]
    downloads.maybe_download(tmp_path, "file", server.url)
    assert (tmp_path / "file").read_bytes() == CONTENT


def test_a_published_checksum_is_found_by_url(server, tmp_path, monkeypatch):
    checksum = "md5:" + hashlib.md5(CONTENT).hexdigest()
    monkeypatch.setitem(downloads.published_checksums(), server.url, checksum)
    server.replies = [(200, b"other", 5), GOOD]
    path = downloads.maybe_download(f"memory://{tmp_path}", "file", server.url)
    assert files.read_bytes(path) == CONTENT


def test_a_full_disk_is_not_retried_and_leaves_nothing(server, tmp_path):
    server.replies, limits = [GOOD, GOOD], resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=f"{tmp_path}/file"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            downloads.maybe_download(tmp_path, "file", server.url)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert server.replies == [GOOD] and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name",
    [
        *("babi_qa_concat_task1_1k", "classify_trec", "dialog_dailydialog", "image_cifar10"),
        *("image_cifar100", "image_fashion_mnist", "image_mnist", "languagemodel_ptb10k"),
        *("languagemodel_tiny_shakespeare", "sentiment_imdb", "translate_ende_multi30k"),
    ],
)
def test_a_built_in_download_has_https_and_a_checksum(name, tmp_path, monkeypatch):
    def refuse(uri, target):
        assert uri.startswith("https://") and uri in downloads.published_checksums()
        raise UserError("offline")

    monkeypatch.setattr(downloads, "_fetch", refuse)
    with pytest.raises(UserError, match="offline"):
        generate(name, tmp_path, tmp_path)


@pytest.mark.parametrize("name", ["translate_ende_wmt32k", "translate_enfr_wmt32k"])
def test_each_wmt_archive_has_https_and_a_checksum(name):
    listed = map(registry.problem(name).source_data_files, ("train", "eval"))
    for url, _ in sum(listed, []):
        assert url.startswith("https://") and url in downloads.published_checksums()


def test_a_file_that_is_there_is_used_with_a_warning_if_it_differs(tmp_path, caplog):
    (tmp_path / "file").write_bytes(b"a subset")
    assert downloads.maybe_download(tmp_path, "file", "", SHA256) == str(tmp_path / "file")
    assert "checksum" in caplog.text


@pytest.mark.parametrize("kind", ["member", "link", "zip"])
def test_an_archive_that_leaves_its_folder_is_refused_whole(kind, tmp_path):
    archive, folder = tmp_path / "archive", tmp_path / "inside"
    folder.mkdir()
    if kind == "zip":
        with zipfile.ZipFile(archive, "w") as zipped:
            zipped.writestr("fine", "")
            zipped.writestr("../x", "")
    else:
        bad = tarfile.TarInfo("../x" if kind == "member" else "x")
        if kind == "link":
            bad.type, bad.linkname = tarfile.SYMTYPE, "../elsewhere"
        with tarfile.open(archive, "w") as tar:
            tar.addfile(tarfile.TarInfo("fine"), io.BytesIO())
            tar.addfile(bad, io.BytesIO())
    with pytest.raises(UserError, match="outside the folder"):
        downloads.extract(archive, folder)
    assert not list(folder.iterdir()) and not (tmp_path / "x").exists()


def reviews(path):
    with tarfile.open(path, "w:gz") as tar:
        for name in ("./reviews/pos/1.txt", "reviews/pos/2.txt"):
            member = tarfile.TarInfo(name)
            member.size = len(name)
            tar.addfile(member, io.BytesIO(name.encode()))
        link = tarfile.TarInfo("reviews/3.txt")
        link.type, link.linkname = tarfile.SYMTYPE, "pos/2.txt"
        tar.addfile(link)
    return str(path)


@pytest.mark.parametrize("place", ["{}/[corpora]", "memory://{}"])
def test_members_are_fetched_into_a_url_or_a_folder_with_an_odd_name(place, tmp_path):
    folder, source = place.format(tmp_path), reviews(tmp_path / "reviews.tgz")
    found = downloads.fetch_members(folder, source, ["reviews/pos/*.txt", "reviews/3.txt"])
    contents = [b"./reviews/pos/1.txt", b"reviews/pos/2.txt", b"reviews/pos/2.txt"]
    assert list(map(files.read_bytes, found)) == contents
    assert files.names_in(folder) == ["reviews", "reviews.tgz"]


def test_an_interrupted_unpacking_leaves_no_part_of_a_folder(tmp_path, monkeypatch):
    def move_once(source, target):
        os.replace(source, target)
        raise KeyboardInterrupt

    monkeypatch.setattr(files, "move", move_once)
    with pytest.raises(KeyboardInterrupt):
        downloads.extract(reviews(tmp_path / "reviews.tgz"), tmp_path)
    assert len(list(tmp_path.rglob("*.txt"))) == 3 and not list(tmp_path.glob(".*"))


def test_a_cut_archive_is_named(tmp_path):
    os.truncate(reviews(tmp_path / "reviews.tgz"), 100)
    with pytest.raises(UserError, match="Cannot unpack .*reviews.tgz.*Delete it"):
        downloads.extract(tmp_path / "reviews.tgz", tmp_path)
    assert os.listdir(tmp_path) == ["reviews.tgz"]


def test_dailydialog_is_read_from_the_anthologys_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "inner", "w") as inner:
        inner.writestr("test/dialogues_test.txt", "Hi . __eou__ Hello . __eou__\n")
    with zipfile.ZipFile(tmp_path / "I17-1099.Datasets.zip", "w") as outer:
        outer.write(tmp_path / "inner", "EMNLP_dataset/test.zip")
    samples = registry.problem("dialog_dailydialog").generate_samples(None, tmp_path, "test")
    assert list(samples) == [{"turns": ["Hi .", "Hello ."]}]
