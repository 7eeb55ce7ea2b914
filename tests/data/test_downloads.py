import hashlib
import io
import threading
from copy import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

import jaxdigits as jd
from jaxdigits.data import downloads

np.savez(buffer := io.BytesIO(), images=np.zeros((2, 4, 4), np.uint8), labels=[0, 1])
CONTENT = buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, promised = self.server.first.pop(0) if self.server.first else self.server.reply
        status = 404 if self.path.startswith("/gone") else status
        self.send_response(status)
        self.send_header("Content-Length", str(promised or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves "kmnist" on loopback."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        files = {"train.npz": hashlib.sha256(CONTENT).hexdigest()}
        remote = downloads.Remote("", f"http://127.0.0.1:{server.server_port}/", files, ("a", "b"))
        monkeypatch.setitem(downloads.REMOTES, "kmnist", remote)
        monkeypatch.setenv("JAXDIGITS_CACHE", str(tmp_path))
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
        server.first = []
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_download_reports_progress_and_is_kept(server):
    server.reply, seen = (200, CONTENT, None), []
    assert jd.load_data("kmnist", on_progress=lambda *state: seen.append(state)).class_names == ("a", "b")
    assert seen[-1] == ("Downloading train.npz", len(CONTENT), len(CONTENT))
    server.reply = (500, b"", None)
    assert len(jd.load_data("kmnist").train) == 2


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((403, b"no", None), "403"),
        ((200, b"<html>Sign in</html>", None), "checksum"),
        ((200, CONTENT[:99], len(CONTENT)), "cut off"),
    ],
    ids=["forbidden", "page", "cut off"],
)
def test_a_bad_download_is_explained_and_leaves_nothing(server, tmp_path, reply, cause):
    server.reply = reply
    with pytest.raises(jd.InputError, match=cause):
        jd.load_data("kmnist")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_download_is_tried_again_and_then_from_a_mirror(server, monkeypatch):
    remote = downloads.REMOTES["kmnist"]
    monkeypatch.setitem(downloads.REMOTES, "kmnist", replace(remote, url=f"{remote.url}gone/", mirrors=(remote.url,)))
    server.reply, server.first = (200, CONTENT, None), [(503, b"", None)] * 3 + [(200, CONTENT[:99], len(CONTENT))]
    assert len(jd.load_data("kmnist").train) == 2


def test_offline_it_says_which_files_to_put_where(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(jd.InputError, match=r"cannot be reached\. Put train\.npz") as caught:
        jd.load_data("kmnist")
    folder = tmp_path / "data" / "kmnist"
    assert str(folder) in str(caught.value)
    (folder / "train.npz").write_bytes(CONTENT)
    assert len(jd.load_data("kmnist").train) == 2
