"""Downloads, from a server on loopback."""

import hashlib
import os
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image

import darknet_py as dn
from darknet_py import zoo
from tests.support import ROOT, cli, picture

CFG = ROOT / "cfg" / "yolov4-tiny.cfg"


class Handler(SimpleHTTPRequestHandler):
    has_dropped = False

    def do_GET(self):
        if self.path == "/good?drops-once" and not Handler.has_dropped:
            Handler.has_dropped = True
        elif self.path != "/cut":
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Length", "1000")
        self.end_headers()
        return self.wfile.write(b"only the start")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mirror")
    dn.load(CFG).save_weights(folder / "good")
    (folder / "page").write_text("<html>moved</html>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}", (folder / "good").read_bytes()
        httpd.shutdown()


@pytest.fixture
def mirrors(server, monkeypatch):
    """Makes the given paths of the server the mirrors of yolov4-tiny, and returns the right content."""
    address, content = server
    official = vars(zoo.catalogue()["yolov4-tiny"])
    monkeypatch.setitem(official, "sha256", hashlib.sha256(content).hexdigest())
    monkeypatch.setenv("DARKNET_PY_CACHE", "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def use(*paths):
        monkeypatch.setitem(official, "urls", [f"{address}/{path}" for path in paths])
        return content

    return use


def test_bad_mirrors_are_passed_over(mirrors, capsys):
    content = mirrors("missing", "page", "cut", "good")
    status, out, _ = cli(capsys, "download", "yolov4-tiny")
    assert status == 0
    assert Path(out.strip()).read_bytes() == content
    assert os.listdir("cache/weights") == ["yolov4-tiny.weights"]
    Path("usual").touch()
    assert Path(out.strip()).stat().st_mode == Path("usual").stat().st_mode


def test_a_dropped_connection_is_tried_again(mirrors):
    assert mirrors("good?drops-once") == zoo.download("yolov4-tiny").read_bytes()
    assert Handler.has_dropped


def test_failure_gives_the_urls_and_leaves_nothing(mirrors, capsys):
    mirrors("page", "cut")
    status, _, err = cli(capsys, "download", "yolov4-tiny", "--output", "here")
    assert status == 1
    assert "/page: wrong checksum" in err
    assert "/cut: " in err
    assert os.listdir("here") == []


def test_without_a_connection_it_fails_at_once_and_gives_the_url(mirrors, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/yolov4-tiny.weights"
        monkeypatch.setitem(vars(zoo.catalogue()["yolov4-tiny"]), "urls", [url])
        with pytest.raises(dn.DarknetError, match=f"{url}: ConnectionError"):
            dn.Detector("yolov4-tiny")


def test_a_users_own_file_is_never_replaced(mirrors):
    mirrors("good")
    Path("yolov4-tiny.weights").write_text("mine")
    with pytest.raises(dn.DarknetError, match="not the official file"):
        zoo.download("yolov4-tiny", ".")
    assert Path("yolov4-tiny.weights").read_text() == "mine"


def test_a_name_stands_for_cfg_and_weights_and_downloads_once(mirrors):
    mirrors("good")
    assert dn.Detector("yolov4-tiny").names[0] == "person"
    mirrors()
    assert len(dn.load("yolov4-tiny").module_list) == 38


def test_detect_downloads_missing_official_weights_to_their_path(mirrors, capsys):
    content = mirrors("good")
    Image.fromarray(picture()).save("a.png")
    assert cli(capsys, "detect", CFG, "weights/yolov4-tiny.weights", "a.png", "--threshold", "0.9")[0] == 0
    assert Path("weights/yolov4-tiny.weights").read_bytes() == content
    status, _, err = cli(capsys, "detect", ROOT / "cfg" / "yolov3-tiny.cfg", "other/yolov4-tiny.weights", "a.png")
    assert (status, "No such file" in err) == (1, True)


def test_official_weights_are_known_by_their_content(mirrors):
    Path("renamed.weights").write_bytes(mirrors())
    assert dn.Detector(CFG, "renamed.weights").names[0] == "person"


def test_yolov3_tiny_weights_with_the_forks_mask_get_a_warning():
    Path("fork.cfg").write_text((ROOT / "cfg" / "yolov3-tiny.cfg").read_text().replace("mask=1,2,3", "mask=0,1,2"))
    dn.load("fork.cfg").save_weights("yolov3-tiny.weights")
    with pytest.warns(dn.DarknetWarning, match="trained with mask=1,2,3"):
        assert dn.load("fork.cfg", "yolov3-tiny.weights").network.heads[-1].mask == (0, 1, 2)
