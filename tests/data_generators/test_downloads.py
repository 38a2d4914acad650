import hashlib
import http.server
import io
import tarfile
import threading
import zipfile

import pytest

from t2t_lite.readers import downloads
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
        ([(200, b"other", 5)] * 3, "checksum"),
    ],
)
def test_a_failed_download_says_where_to_put_the_file(server, tmp_path, replies, cause):
    server.replies = list(replies)
    with pytest.raises(UserError, match=f"{server.url}.*{cause}.*{tmp_path}/file"):
        downloads.maybe_download(tmp_path, "file", server.url, SHA256)
    assert not server.replies and not list(tmp_path.iterdir())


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
