"""Live sources, tracking, and watching in a browser."""

import csv
import http.client
import io
import json
import runpy
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import closing
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw

import darknet_py as dn
from darknet_py import zoo
from darknet_py.outputs.serving import JsonServer, PictureServer
from darknet_py.sources import Video, video
from tests.cameras import RATE, free_port, grey, mjpeg_camera, rtsp_camera
from tests.support import DETECT, ROOT, SHARED, cli, ignore_warnings, needs_corpus, picture, trained, write_model
from tests.test_video import write_video


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def write_crossing(path, frames=60):
    """A circle goes right and a square goes left, and their boxes overlap on the way."""
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", RATE)
        stream.codec_context.width, stream.codec_context.height = 320, 240
        for number in range(frames):
            image, x = Image.new("RGB", (320, 240), (200, 205, 210)), 10 + 4 * number
            ImageDraw.Draw(image).rectangle((260 - x, 115, 320 - x, 175), (20, 60, 220))
            ImageDraw.Draw(image).ellipse((x, 75, x + 60, 135), (220, 30, 30))
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def get(url, **headers):
    connection = http.client.HTTPConnection(url.split("/")[2], timeout=20)
    connection.request("GET", "/" + url.split("/", 3)[3], headers=headers)
    return connection.getresponse()


def next_picture(response):
    length = next(int(line.split()[1]) for line in response if line.startswith(b"Content-Length"))
    response.readline()
    return Image.open(io.BytesIO(response.read(length)))


def test_a_slow_consumer_gets_the_newest_frame_and_the_rest_are_counted():
    with mjpeg_camera(250) as (url, _), closing(dn.Detector("shapes").stream(url, keep_pictures=True)) as results:
        next(results)
        time.sleep(1)
        found = next(results)
    assert found.frame.number == found.frame.skipped + 1 > 10
    assert abs(found.picture().getpixel((5, 5))[0] - found.frame.number) <= 1


@ignore_warnings
@pytest.mark.parametrize("all_frames", [False, True])
def test_a_lost_camera_is_opened_again_and_at_last_given_up(all_frames):
    frames = []
    with (
        mjpeg_camera(12, connections=2) as (url, starts),
        pytest.raises(dn.DarknetError, match="did not come back within 1 s"),
    ):
        frames.extend(found.frame for found in dn.Detector("shapes").stream(url, reconnect=1, all_frames=all_frames))
    assert frames[-1].number == 23
    assert len(frames) == 24 or not all_frames
    assert all(a.time < b.time and a.number < b.number for a, b in pairwise(frames))
    assert len(starts) < 7


@ignore_warnings
@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs the RTSP server MediaMTX")
def test_an_rtsp_server_that_is_stopped_and_started_again():
    port, detector = free_port(), dn.Detector("shapes")
    with closing(detector.stream(f"rtsp://127.0.0.1:{port}/live")) as results:
        with rtsp_camera(port):
            before = list(islice(results, 10))
        with rtsp_camera(port):
            after = list(islice(results, 10))
    assert before[-1].frame.time < after[1].frame.time < after[-1].frame.time


def test_cameras_on_macos_and_windows(monkeypatch):
    assert video._camera("0", "darwin") == ("0", "avfoundation", {"framerate": "30"})
    devices = [
        SimpleNamespace(name=f"@{kind}", description=kind.title(), media_types=[kind]) for kind in ("audio", "video")
    ]
    monkeypatch.setattr(av, "enumerate_input_devices", lambda kind: devices)
    assert video._camera("0", "win32") == ("video=@video", "dshow", {})
    with pytest.raises(dn.DarknetError, match="no camera 1; 0 is Video"):
        video._camera("1", "win32")


def test_a_camera_that_has_no_frame_yet_is_asked_again():
    write_video("clip.mp4")
    connection = video.Connection(Video("clip.mp4"))
    container = connection._container

    def demux(stream):
        yield (packet := next(container.demux(stream)))
        if packet.size:
            raise av.error.BlockingIOError(35, "Resource temporarily unavailable")

    connection._container = SimpleNamespace(streams=container.streams, demux=demux, close=container.close)
    assert len(list(connection.frames())) == 6


def test_every_thins_videos_and_pictures(capsys):
    write_video("clip.mp4", frames=7)
    detector = dn.Detector("shapes")
    assert [found.frame.number for found in detector.stream("clip.mp4", every=3)] == [0, 3, 6]
    assert len(list(detector.stream([picture()] * 5, every=2))) == 3
    assert "3 frames" in cli(capsys, "detect", "shapes", "clip.mp4", "--every", "3")[2]
    assert "every must be" in cli(capsys, "detect", "shapes", "clip.mp4", "--every", "0")[2]


def test_video_is_known_by_its_content(capsys):
    write_video("clip.mp4", frames=2)
    Path("in").mkdir()
    for name in ("recording", "clip.jpg", "clip.txt"):
        shutil.copy("clip.mp4", f"in/{name}")
    Path("in/code.ts").write_text("const frames = 1;\n" * 500)
    Path("in/notes.txt").write_text("text\n" * 500)
    Image.fromarray(picture()).save("in/icon.ico")
    assert [found.frame is None for found in dn.Detector("shapes").stream("in")].count(False) == 6
    with pytest.raises(dn.DarknetError, match=r"no video track|Invalid data"):
        video.Connection(Video("in/notes.txt"))


def test_tags_need_not_be_utf_8():
    with av.open("clip.mkv", "w") as container:
        container.metadata["title"] = "GrXYe"
        stream = container.add_stream("h264", 10)
        container.mux([*stream.encode(av.VideoFrame.from_image(grey(0))), *stream.encode()])
    Path("clip.mkv").write_bytes(Path("clip.mkv").read_bytes().replace(b"GrXYe", "Größe".encode("latin-1")))
    assert len(list(dn.Detector("shapes").stream("clip.mkv"))) == 1


def test_a_saved_video_has_its_sources_times_and_shape(capsys):
    times = [0, 40, 80, 500, 1500, 1540]
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream("h264", RATE)
        stream.codec_context.time_base, stream.codec_context.sample_aspect_ratio = Fraction(1, 1000), Fraction(4, 3)
        stream.set_display_rotation(90)
        for moment in times:
            frame = av.VideoFrame.from_image(grey(0))
            frame.pts, frame.time_base = moment, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    out = cli(capsys, "detect", "shapes", "clip.mp4", "--json")[1]
    assert [round(1000 * json.loads(line)["time"]) for line in out.splitlines()] == times
    with av.open("predictions/clip.mp4") as container:
        assert container.streams.video[0].display_aspect_ratio == Fraction(9, 16)
        assert [round(1000 * frame.time) for frame in container.decode(video=0)] == times


@pytest.mark.parametrize("every", [1, 4])
def test_ids_hold_on_shapes_that_cross(every, capsys):
    write_crossing("a.mp4")
    Path("names.txt").write_text("=circle\nsquare\nc\nd\ne\nf\n")
    flags = ["--track", "--every", every, "--csv", "t.csv", "--names", "names.txt", "--threshold", "0.5"]
    status, out, err = cli(capsys, "detect", "shapes", "a.mp4", "a.mp4", "--json", *flags)
    pairs = [(row["name"], row["tracker_id"]) for line in out.splitlines() for row in json.loads(line)["detections"]]
    assert status == 0
    assert sorted(name for name, _ in set(pairs)) == ["=circle"] * 2 + ["square"] * 2
    assert {n for _, n in pairs} == {1, 2, 3, 4}
    assert "tracks: 1 " in err
    table = list(csv.DictReader(Path("t.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [(row["name"], int(row["tracker_id"])) for row in table] == [
        (name.replace("=", "'="), n) for name, n in pairs
    ]


@needs_corpus
def test_the_id_holds_on_the_corpus_clip():
    results = dn.Detector(*trained("yolov4-tiny")).stream(
        SHARED / "datasets/video/person-clip.mp4", classes="person", track=True
    )
    assert {int(found.tracker_id[0]) for found in results if len(found)} == {1}


def test_the_example_counts_crossings():
    write_crossing("a.mp4")
    count = runpy.run_path(str(ROOT / "examples/count_people.py"))["count_crossings"]
    assert count(dn.Detector("shapes").stream("a.mp4", 0.5, track=True)) == {"right": 1, "left": 1}


def test_the_example_serves_a_detector():
    client = runpy.run_path(str(ROOT / "examples/http_server.py"))["create_app"]("shapes").test_client()
    assert len(client.post("/detect", data=zoo.DEMO_PICTURE.read_bytes()).json["detections"]) > 3
    assert client.post("/detect", data=str(zoo.DEMO_PICTURE)).status_code == 400


def test_detections_are_saved_and_a_detector_describes_itself():
    detector = dn.Detector("shapes")
    assert repr(detector).startswith("<Detector of shapes.cfg: 6 classes, 192x192")
    found = detector(shutil.copy(zoo.DEMO_PICTURE, "in.jpg"))
    found.save("out/found.png")
    assert Image.open("out/found.png").tobytes() == found.draw().tobytes()
    for path, message in (("in.jpg", "is an input"), ("found.txt", "suffix")):
        with pytest.raises(dn.DarknetError, match=message):
            found.save(path)


def test_a_viewer_that_stops_reading_holds_up_no_one():
    noise = Image.fromarray(picture(900, 900))
    with closing(PictureServer("127.0.0.1", 0)) as server, socket.create_connection(server.server_address) as stalled:
        stalled.sendall(b"GET / HTTP/1.0\r\n\r\n")
        with get(server.url) as response:
            for _ in range(20):
                server.publish(noise.copy)
                assert next_picture(response).size == noise.size
        assert get(server.url, Host="example.org").status == 403


def test_the_json_port_sends_one_array():
    with closing(JsonServer("127.0.0.1", 0)) as server:
        response = get(server.url)
        server.publish("0")
        start = response.read(3)
        for number in range(1, 100):
            server.publish(str(number))
    assert json.loads(start + response.read()) == list(range(100))


def test_show_serves_a_page_and_the_stream():
    write_model()
    with (
        mjpeg_camera(2500) as (url, _),
        subprocess.Popen(
            [*DETECT, url, "--show", "--no-save"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process,
    ):
        try:
            address = process.stderr.readline().split()[-1]
            assert address.startswith("http://127.0.0.1:")
            assert b'src="stream.mjpg"' in get(address).read()
            assert next_picture(get(f"{address}stream.mjpg")).size == (320, 240)
        finally:
            process.kill()


@ignore_warnings
@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("detect m.cfg m.weights a.png -i 0 -thresh 0.25", "-i has no effect"),
        ("detector recall obj.data m.cfg m.weights", "RPs/Img"),
        ("detector demo obj.data m.cfg m.weights clip.mp4 -benchmark", "-benchmark has no effect"),
        ("detector demo obj.data m.cfg m.weights clip.mp4 -out_filename res.avi -i 1", "6 frames"),
        (
            "detector demo obj.data m.cfg m.weights clip.mp4 -json_port {} -mjpeg_port {} -ext_output",
            "serving http://127.0.0.1",
        ),
        ("detector train obj.data m.cfg -dont_show -mjpeg_port {} -map -gpus 0,1", "-gpus has no effect"),
    ],
)
def test_command_lines_of_darknets_readme(command, said):
    for path in write_model(net="width=32 height=32 channels=3 batch=2 max_batches=1"):
        path.rename(path.with_stem("m"))
    write_video("clip.mp4")
    Image.fromarray(picture()).save("a.png")
    Path("a.txt").write_text("0 .5 .5 .3 .3")
    Path("list.txt").write_text("a.png")
    Path("obj.data").write_text("train=list.txt\nvalid=list.txt")
    done = subprocess.run(
        [*DETECT[:3], *shlex.split(command.format(free_port(), free_port()))], capture_output=True, text=True
    )
    assert (done.returncode, said in done.stderr) == (0, True), done.stderr


def test_recall_counts_boxes_of_any_class(capsys):
    cli(capsys, "detect", "shapes", zoo.DEMO_PICTURE, "--dataset", "set")
    labels = np.loadtxt("set/labels/shapes.txt") * [0, 1, 1, 1, 1]
    np.savetxt("set/labels/shapes.txt", [*labels, [0, 0.01, 0.01, 0.01, 0.01]])
    Path("obj.data").write_text("valid=set")
    err = cli(capsys, "detector", "recall", "obj.data", ROOT / "cfg/shapes.cfg", ROOT / "weights/shapes.weights")[2]
    assert err.split()[:3] == ["0", str(len(labels)), str(len(labels) + 1)]
