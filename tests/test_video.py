"""Video files and streams, in and out."""

import json
import os
import signal
import subprocess
import threading
import traceback
from fractions import Fraction
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import numpy as np
import pytest

import darknet_py as dn
from darknet_py.sources import Video
from darknet_py.sources.video import Connection
from tests.support import (
    DETECT,
    SMALL_DETECTOR,
    cli,
    not_on_windows,
    picture,
    rows,
    write_model,
    write_model_and_pictures,
)


@pytest.fixture
def model():
    return write_model_and_pictures()


def write_video(path, frames=6, rate=Fraction(30000, 1001), **display):
    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("h264", rate, options={"preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = 64, 48
        if display:
            stream.set_display_rotation(**display)
        for seed in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture(seed=seed % 7), "rgb24")))
        container.mux(stream.encode())


def frames_of(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def test_video_keeps_its_frames_and_rate(model, capsys):
    write_video("clip.mp4")
    for _ in range(2):
        _, out, _ = cli(capsys, "detect", *model, "clip.mp4", "--json", "--labels")
    assert [json.loads(line)["frame"] for line in out.splitlines()] == list(range(6))
    assert len(frames_of("predictions/clip.mp4")) == 6
    with av.open("predictions/clip.mp4") as container:
        assert container.streams.video[0].average_rate == Fraction(30000, 1001)
        assert container.streams.video[0].codec_context.colorspace == 5  # BT.601, by which PyAV converts.
    assert sorted(os.listdir("predictions")) == ["clip.mp4", *(f"clip_{n:06}.txt" for n in range(6))]


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV writes no display matrix")
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phones_video_is_read_as_players_show_it(degrees, mirrored):
    write_video("clip.mp4", frames=2, degrees=degrees, hflip=mirrored)
    for decoded, stored in zip(Connection(Video("clip.mp4")).frames(), frames_of("clip.mp4"), strict=True):
        np.testing.assert_array_equal(decoded.pixels(), np.rot90(stored, degrees // 90)[:, :: -1 if mirrored else 1])


def test_a_video_goes_on_after_a_damaged_frame(model, capsys):
    write_video("clip.mp4")
    with av.open("clip.mp4") as container, open("clip.mp4", "r+b") as file:
        packet = list(container.demux(video=0))[2]
        file.seek(packet.pos)
        file.write(b"\xff" * packet.size)
    status, out, err = cli(capsys, "detect", *model, "clip.mp4", "--json")
    assert (status, len(out.splitlines()), len(frames_of("predictions/clip.mp4"))) == (1, 5, 5)
    assert "clip.mp4: 1 damaged frames were left out" in err


@pytest.fixture
def url(monkeypatch):
    """Of a clip on a local server, with a password and a token."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    write_video("clip.mp4")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=".")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://me:secret@127.0.0.1:{server.server_port}/clip.mp4?channel=1&pwd=secret"
        server.shutdown()


def test_a_stream_url_is_read_and_its_credentials_are_not_shown(model, url, capsys):
    found = list(dn.Detector(*model).stream(url))
    assert [each.frame.number for each in found] == list(range(6))
    assert found[0].source == url.replace("secret", "***")
    missing = url.replace("clip", "none")
    for work in (lambda: list(dn.Detector(*model).stream(missing)), lambda: dn.Detector(*model)(missing)):
        with pytest.raises(dn.DarknetError, match=r"^http://me:\*\*\*@127.0.0.1:\d+/none.mp4") as caught:
            work()
        assert "secret" not in "".join(traceback.format_exception(caught.value))
    Path("list.txt").write_text(url)
    for operands in ([*model, url, "--labels"], [*model, "list.txt"], [url], ["shapes.cfg", url]):
        assert "secret" not in str([cli(capsys, "detect", *operands), os.listdir("predictions")])


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://cam:554/live?channel=1&subtype=0", "rtsp://cam:554/live?channel=1&subtype=0"),
        ("rtsp://admin:p/a?s#s@w d@cam/live", "rtsp://admin:***@cam/live"),
        ("https://t0ken@cam/a.mp4", "https://***@cam/a.mp4"),
        ("http://cam/v.cgi?loginuse=me&loginpas=a/b=&fps=5", "http://cam/v.cgi?loginuse=***&loginpas=***&fps=5"),
        ("http://cam/video?t0ken", "http://cam/video?***"),
        ("rtsp://cam/user=admin&password=pw&channel=1", "rtsp://cam/user=***&password=***&channel=1"),
        ("rtsp://cam/channel=1_password=pw.sdp", "rtsp://cam/channel=***"),
        ("srt://cam:9000?passphrase=me@home", "srt://cam:9000?passphrase=***"),
        ("a=b@c.mp4", "a=b@c.mp4"),
    ],
)
def test_credentials_are_hidden_wherever_cameras_take_them(address, shown):
    assert Video(address).name == shown


def test_a_live_recording_never_replaces_an_earlier_one(model, url, capsys):
    Path("obj.data").write_text("classes=2")
    for _ in range(2):
        assert cli(capsys, "detect", *model, url)[0] == 0
        assert cli(capsys, "detect", *model, url, "--labels", "--no-save", "--output", "labels")[0] == 0
        flags = ["-out_filename", "predictions/out.mp4", "-prefix", "frames/f"]
        assert cli(capsys, "detector", "demo", "obj.data", *model, url, *flags)[0] == 0
    assert sorted(os.listdir("predictions")) == ["clip-2.mp4", "clip.mp4", "out-2.mp4", "out.mp4"]
    assert len(os.listdir("labels")) == len(os.listdir("frames")) == 12


def test_a_missing_camera_is_named(model):
    with pytest.raises(dn.DarknetError, match="97"):
        next(dn.Detector(*model).stream(97))


def test_state_is_carried_through_one_video_only():
    write_video("clip.mp4", frames=8)
    detector = dn.Detector(*write_model(f"[crnn] output=4 hidden=4 pad=1 activation=tanh {SMALL_DETECTOR}"))
    found = [rows(each) for each in detector.stream(["clip.mp4", "clip.mp4"])]
    first, second = frames_of("clip.mp4")[:2]
    np.testing.assert_array_equal(found[0], rows(detector(first)))
    np.testing.assert_array_equal(found[9], found[1])
    assert not np.array_equal(found[1], rows(detector(second)))


@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGHUP"])
@not_on_windows("needs POSIX signals")
def test_being_stopped_leaves_whole_files(model, stop):
    write_video("long.mp4", frames=3000)
    command = [*DETECT, "long.mp4", "--json", "--coco", "found.json", "--threshold", "0.4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(20)]
        process.send_signal(signal.Signals[stop])
        lines += process.stdout.readlines()
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + signal.Signals[stop]
    assert 20 <= len(frames_of("predictions/long.mp4")) == len(lines) < 3000
    assert len(json.loads(Path("found.json").read_text())) == sum(len(json.loads(line)["detections"]) for line in lines)
