"""Folders, lists, video and tiles in; pictures, video, labels, crops and COCO JSON out."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from fractions import Fraction
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py import drawing
from darknet_py.boxes import area, intersection
from tests.support import ROOT, SHARED, SMALL_DETECTOR, cli, needs_corpus, picture, rows, trained, write_model

DETECT = [sys.executable, "-m", "darknet_py", "detect", "model.cfg", "model.weights"]


@pytest.fixture
def model():
    Path("in").mkdir()
    for seed in range(3):
        Image.fromarray(picture(seed=seed)).save(f"in/{seed}.png")
    Path("in/notes.txt").write_text("not a picture")
    return write_model()


def write_video(path, frames=6, rate=Fraction(30000, 1001)):
    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("h264", rate, options={"preset": "ultrafast"})
        stream.width, stream.height = 64, 48
        for seed in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture(seed=seed % 7), "rgb24")))
        container.mux(stream.encode())


def frames_of(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def test_folders_globs_lists_and_iterables_give_the_same_results_in_order(model):
    detector, paths = dn.Detector(*model), [f"in/{seed}.png" for seed in range(3)]
    Path("in/list.txt").write_text("0.png\r\n\r\nin\\1.png\r\n2.png")
    for source in ("in", Path("in"), "in/*.png", "**/?.png", "in/list.txt", iter(paths)):
        found = list(detector.stream(source))
        assert [each.source for each in found] == paths
        assert all(each.kept is None for each in found)
        for each, path in zip(found, paths, strict=True):
            np.testing.assert_array_equal(rows(each), rows(detector(path)))


def test_an_endless_source_is_read_only_a_little_ahead_even_if_it_reuses_its_buffer(model):
    detector, buffer, drawn = dn.Detector(*model, threads=2), picture(), count()

    def camera():
        for seed in drawn:
            buffer[:] = picture(seed=seed)
            yield buffer

    for seed, found in enumerate(islice(detector.stream(camera()), 20)):
        np.testing.assert_array_equal(rows(found), rows(detector(picture(seed=seed))))
    assert next(drawn) < 30


def test_a_photograph_that_cannot_be_read_is_not_passed_over(model, capsys):
    Path("in/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    status, _, err = cli(capsys, "detect", *model, "in", "--no-save")
    assert (status, "phone.HEIC: not a picture" in err) == (1, True)


def test_a_corrupt_picture_is_reported_and_the_rest_is_done(model, capsys):
    Path("in/1.png").write_bytes(Path("in/1.png").read_bytes()[:300])
    Path("in/1.mp4").write_text("not a video")
    status, out, err = cli(capsys, "detect", *model, "in", "--json")
    assert status == 1
    assert [json.loads(line)["source"] for line in out.splitlines()] == ["in/0.png", "in/2.png"]
    assert [line.split(":")[1] for line in err.splitlines()] == [" in/1.mp4", " in/1.png"]
    with pytest.warns(dn.DarknetWarning, match="skipped in/1"):
        assert len(list(dn.Detector(*model).stream("in"))) == 2
    for source in ("in/1.png", "in/1.mp4", "none", "*.none"):
        with pytest.raises(dn.DarknetError):
            list(dn.Detector(*model).stream(source))


def test_each_path_on_standard_input_is_answered_before_the_next(model):
    with subprocess.Popen(
        [*DETECT, "-", "--json"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        for path in ("in/2.png", "in/0.png"):
            print(path, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["source"] == path
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130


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


def test_a_stream_url(model, monkeypatch):
    write_video("clip.mp4")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=".")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        found = list(dn.Detector(*model).stream(f"http://127.0.0.1:{server.server_port}/clip.mp4"))
        server.shutdown()
    assert [each.frame.number for each in found] == list(range(6))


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


def test_ctrl_c_leaves_whole_files(model):
    write_video("long.mp4", frames=3000)
    command = [*DETECT, "long.mp4", "--json", "--coco", "found.json", "--threshold", "0.4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(20)]
        process.send_signal(signal.SIGINT)
        lines += process.stdout.readlines()
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert 20 <= len(frames_of("predictions/long.mp4")) == len(lines) < 3000
    assert len(json.loads(Path("found.json").read_text())) == sum(len(json.loads(line)["detections"]) for line in lines)


def test_labels_crops_and_coco_agree_with_the_json(model, capsys):
    Path("model.names").write_text('../"ûp"\n狐/owl\n', encoding="utf-8")
    shutil.copy("in/0.png", "000042.png")
    _, out, _ = cli(
        capsys,
        "detect",
        *model,
        "000042.png",
        "--json",
        "--labels",
        "--crops",
        "--coco",
        "c.json",
        "--classes",
        "狐/owl",
    )
    found = json.loads(out)["detections"]
    assert {row["name"] for row in found} == {"狐/owl"}
    x1, y1, x2, y2 = found[0]["xyxy"]
    label = np.loadtxt("predictions/000042.txt")[0] * [1, 64, 48, 64, 48]
    assert label == pytest.approx([1, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], abs=0.02)
    record = json.loads(Path("c.json").read_text())[0]
    assert (record["image_id"], record["bbox"]) == (42, pytest.approx([x1, y1, x2 - x1, y2 - y1], abs=0.02))
    assert len(os.listdir("predictions/crops/狐%2Fowl")) == len(found)
    cli(capsys, "detect", *model, "000042.png", "--crops")
    assert sorted(os.listdir("predictions/crops")) == ["%2E.%2F%22ûp%22", "狐%2Fowl"]


def test_a_name_without_a_font_is_spelt_out(monkeypatch):
    monkeypatch.setattr(drawing, "_SYSTEM_FONTS", ())
    assert drawing._lettering("狐 a", 12)[0] == "\\u72d0 a"


def test_existing_labels_and_other_peoples_pictures_are_kept(model, capsys):
    Path("out").mkdir()
    Path("out/0.txt").write_text("mine")
    shutil.copy("in/2.png", "out/1.png")
    status, _, err = cli(capsys, "detect", *model, "in", "--labels", "--output", "out")
    assert (status, "--overwrite" in err) == (1, True)
    assert Path("out/0.txt").read_text() == "mine"
    assert Path("out/1.png").read_bytes() == Path("in/2.png").read_bytes()
    assert cli(capsys, "detect", *model, "in", "--labels", "--output", "out", "--overwrite")[0] == 0
    assert sorted(os.listdir("out")) == ["0.png", "0.txt", "1-2.png", "1-2.txt", "1.png", "2.png", "2.txt"]
    assert Path("out/0.txt").read_text() != "mine"


def test_labels_saved_beside_their_pictures_have_their_names_and_so_do_coco_ids(model, capsys):
    cli(capsys, "detect", *model, "in/1.png", "--labels", "--coco", "c.json", "--output", "in")
    assert sorted(path.name for path in Path("in").glob("1*")) == ["1-2.png", "1.png", "1.txt"]
    assert {record["image_id"] for record in json.loads(Path("c.json").read_text())} == {1}


def test_drawing_leaves_the_kept_picture_and_crops_clean_and_saves_no_metadata(model, capsys):
    Image.fromarray(picture(400, 300)).save("a.png", icc_profile=b"private")
    (found,) = dn.Detector(*model).stream("a.png", keep_pictures=True)
    assert not np.array_equal(found.draw(), picture(400, 300))
    np.testing.assert_array_equal(found.picture(), picture(400, 300))
    cli(capsys, "detect", *model, "a.png", "--crops", "--output", "drawn")
    cli(capsys, "detect", *model, "a.png", "--crops", "--output", "plain", "--no-save")
    crops = [[path.read_bytes() for path in sorted(Path(name).glob("crops/*/*"))] for name in ("drawn", "plain")]
    assert crops[0] == crops[1] != []
    assert list(Image.open("drawn/a.png").info) == ["comment"]


def test_a_classifier_streams_a_folder(model):
    classifier = dn.Classifier(*write_model("[conv] filters=4 [avgpool] [softmax]"))
    Path("in/1.png").write_text("damaged")
    errors = []
    found = [best.to_dict() for best in classifier.stream("in", top=2, on_error=errors.append)]
    assert found == [classifier(path, top=2).to_dict() for path in ("in/0.png", "in/2.png")]
    assert len(errors) == 1


def test_boxes_drawing_and_labels_share_the_upright_frame(model, capsys):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(picture(320, 400))).save("phone.png", exif=exif)
    Image.fromarray(picture(320, 400)).save("upright.png")
    cli(capsys, "detect", *model, "phone.png", "upright.png", "--labels")
    for suffix in ("png", "txt"):
        assert Path(f"predictions/phone.{suffix}").read_bytes() == Path(f"predictions/upright.{suffix}").read_bytes()


def test_notebooks_and_supervision(model):
    found = dn.Detector(*model)("in/0.png")
    assert found._repr_png_().startswith(b"\x89PNG")
    converted = found.to_supervision()
    np.testing.assert_array_equal(converted.xyxy, found.xyxy)
    assert converted["class_name"].tolist() == [row.name for row in found]


def test_a_detector_pickles_as_its_settings(model, monkeypatch):
    detectors = dn.Detector(*model, size=(64, 32), letterbox=True, names=["a", "b"]), dn.Detector(dn.load(*model))
    pickles = list(map(pickle.dumps, detectors))
    assert len(pickles[0]) < 1000
    monkeypatch.chdir("in")
    for detector, data in zip(detectors, pickles, strict=True):
        assert list(pickle.loads(data)("0.png")) == list(detector("0.png"))


def test_a_known_name_pickles_beside_a_folder_of_that_name():
    Path("shapes").mkdir()
    assert pickle.loads(pickle.dumps(dn.Detector("shapes"))).names[0] == "circle"


@needs_corpus
def test_tiles_find_small_objects_once(capsys):
    canvas, places = Image.new("RGB", (6000, 4000), "grey"), []
    for row, column in np.ndindex(4, 6):  # The spacing is no multiple of a tile's, so seams fall all over them.
        name, side = [("dog", 300), ("eagle", 240), ("person", 420)][(row + column) % 3]
        photo = Image.open(SHARED / "images" / f"{name}.jpg")
        photo.thumbnail((side, side))
        canvas.paste(photo, corner := (150 + 953 * column, 170 + 991 * row))
        places.append(
            ("bird" if name == "eagle" else name, [*corner, corner[0] + photo.width, corner[1] + photo.height])
        )
    canvas.save("mosaic.jpg", quality=95)
    detector = dn.Detector(*trained("yolov4-tiny"))

    def hits(found):
        inside = [intersection(found.xyxy, np.float32(box)) > 0.5 * area(found.xyxy) for _, box in places]
        return [sum(row.name == name for row in found[mask]) for (name, _), mask in zip(places, inside, strict=True)]

    plain, tiled = hits(detector(canvas)), hits(detector(canvas, tile=True))
    assert np.count_nonzero(plain) <= 2
    assert tiled == [1] * 24
    _, out, _ = cli(capsys, "detect", *trained("yolov4-tiny"), "--tile", "mosaic.jpg", "--json", "--classes", "bird")
    assert len(json.loads(out)["detections"]) >= 8


RAY_JOB = """
import runpy, sys, ray, darknet_py as dn
ray.init(address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=10**8)
runpy.run_path(sys.argv[1])["label"](dn.Detector("model.cfg", "model.weights", threads=1), *sys.argv[2:])
"""
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def test_the_ray_example_labels_a_folder(model, tmp_path):
    # Ray listens on every interface, so it gets a network of its own.
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace, from unshare and ip")
    Path("ray_bootstrap_config.yaml").write_text("{}")  # Without one, Ray asks cloud services where it is running.
    environment = {**os.environ, "HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0"}
    job = [sys.executable, "-c", RAY_JOB, ROOT / "examples" / "ray_labelling.py", tmp_path / "in", tmp_path / "out"]
    done = subprocess.run([*LOOPBACK_ONLY, *job], env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr[-3000:]
    records = [json.loads(line) for path in Path("out").iterdir() for line in path.read_text().splitlines()]
    detector = dn.Detector(*model)
    assert len(records) == 3
    for record in records:
        assert len(json.loads(record["detections"])) == len(detector(record["path"])) > 0
