"""Folders, lists, standard input and tiles; and detectors in other processes."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.pictures.boxes import area, intersection
from tests.support import (
    DETECT,
    ROOT,
    SHARED,
    cli,
    needs_corpus,
    not_on_windows,
    picture,
    rows,
    trained,
    write_model,
    write_model_and_pictures,
)


@pytest.fixture
def model():
    return write_model_and_pictures()


def test_folders_globs_lists_and_iterables_give_the_same_results_in_order(model):
    detector, paths = dn.Detector(*model), [str(Path(f"in/{seed}.png")) for seed in range(3)]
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
    assert [Path(json.loads(line)["source"]).as_posix() for line in out.splitlines()] == ["in/0.png", "in/2.png"]
    assert [line.split(":")[1].replace(os.sep, "/") for line in err.splitlines()] == [" in/1.mp4", " in/1.png"]
    with pytest.warns(dn.DarknetWarning, match=r"skipped in.1"):
        assert len(list(dn.Detector(*model).stream("in"))) == 2
    for source in ("in/1.png", "in/1.mp4", "none", "*.none"):
        with pytest.raises(dn.DarknetError):
            list(dn.Detector(*model).stream(source))


@not_on_windows("needs POSIX signals")
def test_each_path_on_standard_input_is_answered_before_the_next(model):
    with subprocess.Popen(
        [*DETECT, "-", "--json"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        for path in ("in/2.png", "in/0.png"):
            print(path, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["source"] == path
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130


def test_a_classifier_streams_a_folder(model):
    classifier = dn.Classifier(*write_model("[conv] filters=4 [avgpool] [softmax]"))
    Path("in/1.png").write_text("damaged")
    errors = []
    found = [best.to_dict() for best in classifier.stream("in", top=2, on_error=errors.append)]
    assert found == [classifier(Path(path), top=2).to_dict() for path in ("in/0.png", "in/2.png")]
    assert len(errors) == 1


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
    if not find_spec("ray"):
        pytest.skip("needs the ray extra, which `make install` installs")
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
