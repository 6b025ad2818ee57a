import json
import os
import runpy
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import darknet_py as dn
from darknet_py import zoo
from darknet_py.evaluate import evaluate
from darknet_py.train import augment
from darknet_py.train.recipe import ClassifierAugmentation, DetectorAugmentation, Schedule
from darknet_py.train.trainer import train
from tests.support import ROOT, cli, not_on_windows, write_cfg, write_model
from tests.test_debian_darknet import darknet_output, needs_darknet

NET = "width=32 height=32 channels=3 batch=8 learning_rate=.01 burn_in=20 max_batches=200 policy=poly power=1 flip=1"
BODY = """
[convolutional] batch_normalize=1 filters=16 size=3 stride=2 pad=1 activation=leaky
[convolutional] batch_normalize=1 filters=32 size=3 stride=2 pad=1 activation=leaky
[convolutional] batch_normalize=1 filters=32 size=3 stride=2 pad=1 activation=leaky
"""
YOLO = (
    f"{BODY} [convolutional] filters=7 size=1 activation=linear [yolo] classes=2 anchors=12,12 num=1 mask=0 jitter=.1"
)
TRAIN = [
    sys.executable,
    "-m",
    "darknet_py",
    "train",
    "model.cfg",
    "--data",
    "obj.data",
    "--seed",
    "1",
    "--threads",
    "1",
]


@pytest.fixture(autouse=True)
def squares(monkeypatch):
    """Sixteen grey pictures, each with a red or a blue square."""
    rng, paths = np.random.default_rng(0), []
    for number in range(16):
        name, (x, y), side = ("red", "blue")[number % 2], rng.uniform(0.25, 0.75, 2), rng.uniform(0.3, 0.45)
        image = Image.new("RGB", (64, 64), "grey")
        ImageDraw.Draw(image).rectangle(
            [64 * edge for edge in (x - side / 2, y - side / 2, x + side / 2, y + side / 2)], name
        )
        image.save(f"{name}{number}.png")
        Path(f"{name}{number}.txt").write_text(f"{number % 2} {x} {y} {side} {side}\n")
        paths.append(f"{name}{number}.png")
    Path("list.txt").write_text("\n".join(paths))
    Path("obj.names").write_text("red\nblue\n")
    Path("obj.data").write_text("train=list.txt\nvalid=list.txt\nnames=obj.names\nbackup=backup\n")


def run(layers=YOLO, net=NET, weights=None, said=None, **options):
    settings = {
        "data": "obj.data",
        "output": "out",
        "seed": 0,
        "threads": 1,
        "say": (said if said is not None else []).append,
    }
    return train(write_cfg(layers, net), weights, **settings | options)


ONE_ANCHOR = "classes=2 anchors=12,12 jitter=.1"
HEADS = {
    "yolo": f"[conv] filters=7 activation=linear [yolo] {ONE_ANCHOR}",
    "new_coords": f"[conv] filters=7 [yolo] {ONE_ANCHOR} new_coords=1 scale_x_y=2 iou_loss=ciou iou_normalizer=.2",
    "gaussian": f"""[conv] filters=11 activation=linear
        [Gaussian_yolo] {ONE_ANCHOR} iou_normalizer=.1 uc_normalizer=.1 max_delta=1""",
    "region": """[conv] filters=7 activation=linear
        [region] classes=2 anchors=1.5,1.5 softmax=1 jitter=.1 object_scale=5 bias_match=1""",
    "detection": """[conn] output=63 activation=linear
        [detection] side=3 classes=2 coords=4 sqrt=1 jitter=0 noobject_scale=.2 class_scale=.2 object_scale=.2""",
    "softmax": "[conv] filters=2 activation=linear [avgpool] [dropout] probability=.1 [softmax] [cost]",
}


@pytest.mark.parametrize("head", HEADS)
def test_each_head_learns_from_scratch(head):
    result = run(f"{BODY} {HEADS[head]}", f"{NET} max_crop=32", iterations=400)
    assert result.history.best > 0.9
    assert sorted(os.listdir("out")) == [
        *("best.weights", "chart.png", "checkpoint.pt", "last.weights", "model.cfg", "model.names", "samples.jpg")
    ]


@needs_darknet
def test_debians_darknet_and_opencv_agree_on_what_we_trained():
    result = run(iterations=400)
    cfg, x = write_cfg(YOLO, "width=32 height=32 channels=3", "one.cfg"), torch.rand(1, 3, 32, 32)
    theirs = darknet_output(cfg, result.files.last, x.numpy(), 7 * 16).reshape(7, 16)
    (raw,) = dn.load(cfg, result.files.last)(x, raw=True)
    ours = raw.detach().view(7, 16)
    np.testing.assert_allclose(torch.cat([ours[:2].sigmoid(), ours[2:4], ours[4:].sigmoid()]), theirs, atol=2e-3)
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(result.files.last))
    net.setInput(x.numpy())
    np.testing.assert_allclose(
        net.forward()[:, :5] * [32, 32, 32, 32, 1], result.model(x)[0, :, :5].detach(), atol=5e-3
    )


def test_one_update_is_darknets():
    net = "width=32 height=32 channels=3 batch=4 subdivisions=2 learning_rate=.1 decay=.5 momentum=.9 flip=0"
    layers = "[conv] filters=7 size=32 activation=linear learning_rate=.5 [yolo] classes=2 anchors=12,12 jitter=0"
    Path("list.txt").write_text("red0.png")
    cfg, weights = write_model(layers, net)
    model = dn.load(cfg, weights)
    x = torch.from_numpy(
        np.array(Image.open("red0.png").transform((32, 32), Image.AFFINE, (2, 0, 0, 0, 2, 0), Image.BILINEAR))
    )
    dn.Loss(model)(model(x.permute(2, 0, 1)[None] / 255, raw=True), [np.loadtxt("red0.txt", ndmin=2)]).backward()
    before, after = model.module_list[0].conv, run(layers, net, weights, iterations=1).model.module_list[0].conv
    torch.testing.assert_close(after.bias, before.bias - 0.05 * before.bias.grad)
    torch.testing.assert_close(after.weight, before.weight - 0.05 * (before.weight.grad + 0.5 * before.weight))


@pytest.mark.parametrize(
    ("settings", "iteration", "rate"),
    [
        ({"burn_in": 10}, 5, 1 / 16),
        ({"policy": "steps", "steps": (10, 20), "scales": (0.5, 0.1)}, 20, 0.05),
        ({"policy": "step", "step": 10, "scale": 0.5}, 29, 0.25),
        ({"policy": "exp", "gamma": 0.5}, 3, 0.125),
        ({"policy": "poly", "power": 2}, 50, 0.25),
        ({"policy": "sigmoid", "step": 30}, 30, 0.5),
        ({"policy": "sgdr", "sgdr_cycle": 10, "learning_rate_min": 0}, 20, 0.5),
    ],
)
def test_rate_policies_keep_their_course_when_stretched(settings, iteration, rate):
    schedule = Schedule(learning_rate=1, max_batches=100, **settings)
    assert schedule.rate(iteration) == pytest.approx(rate)
    assert schedule.lasting(300).rate(3 * iteration) == pytest.approx(rate)


@pytest.mark.parametrize("key", ["stopbackward=1", "train_only_bn=1", "onlyforward=1"])
def test_frozen_layers_stay(key):
    layers = YOLO.replace("filters=32", f"{key} filters=32", 1)
    cfg, weights = write_model(layers, NET)
    before, after = dn.load(cfg, weights).module_list, run(layers, weights=weights, iterations=3).model.module_list
    assert [torch.equal(before[n].conv.weight, after[n].conv.weight) for n in range(3)] == [True, True, False]
    assert torch.equal(before[0].bn.running_var, after[0].bn.running_var) == (key == "stopbackward=1")


def test_what_the_start_reports():
    _, weights = write_model(YOLO.replace("filters=7", "filters=10").replace("classes=2", "classes=5"), NET)
    Path("list.txt").write_text("red0.png\nred2.png")
    said, source = [], dn.load("model.cfg", weights)
    result = run(
        net=f"{NET} blur=1 cutmix=1 mixup=0 track=0 max_crop=0",
        weights=weights,
        said=said,
        iterations=1,
        learning_rate=1e-12,
    )
    text = "\n".join(said)
    assert "for 5 classes, not 2: loaded everything but the heads" in text
    assert "not honoured: blur=1, cutmix=1\n" in text
    assert "1 classes have no objects: blue" in text
    torch.testing.assert_close(result.model.module_list[2].conv.weight, source.module_list[2].conv.weight)


def test_finished_weights_start_anew_and_a_run_is_never_overwritten():
    first = run(iterations=5)
    with pytest.raises(dn.DarknetError, match="another run"):
        run(iterations=5)
    second = run(net=NET.replace("max_batches=200", "max_batches=5"), weights=first.files.last, output="more")
    assert len(second.history.losses) == 5
    assert dn.load(second.files.cfg, second.files.last).header.seen == 40


def test_bad_data_stops_the_run_before_it_starts():
    Path("red2.png").write_bytes(b"junk")
    with pytest.raises(dn.DarknetError, match=r"1 pictures cannot be read:\n  red2\.png"):
        run()
    Path("obj.names").write_text("red\nblue\ngreen\n")
    with pytest.raises(dn.DarknetError, match="has 3 names"):
        run()
    assert not Path("out").exists()


def test_nan_stops_the_run_and_keeps_good_weights():
    with pytest.raises(dn.DarknetError, match="NaN or infinite"):
        run(learning_rate=1e12)
    assert dn.load("out/model.cfg", "out/last.weights")(torch.rand(1, 3, 32, 32)).isfinite().all()


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one():
    write_cfg(YOLO.replace("jitter=.1", "jitter=.1 random=1"), f"{NET} mosaic=1 hue=.05 resize_step=8")
    subprocess.run([*TRAIN, "--output", "whole", "--iterations", "80"], check=True, capture_output=True)
    with subprocess.Popen(
        [*TRAIN, "--output", "out", "--iterations", "80"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        next(line for line in process.stdout if line.startswith("iteration 24 "))
        process.kill()
    resumed = subprocess.run([*TRAIN, "--output", "out", "--resume"], check=True, capture_output=True, text=True)
    assert "Iterations 1 to" not in resumed.stderr
    assert "to 80" in resumed.stderr
    assert Path("out/last.weights").read_bytes() == Path("whole/last.weights").read_bytes()


def test_resuming_on_other_labels_scores_the_best_weights_afresh():
    first = run().history.best
    for path in Path().glob("*[0-9].txt"):
        path.write_text(f"{1 - int(path.read_text()[0])}{path.read_text()[1:]}")
    history = run(resume=True, iterations=201).history
    assert history.best < first / 2
    assert [iteration for iteration, _ in history.scores] == [200, 201]


def test_the_trained_model_has_no_hooks_left():
    model = run(YOLO.replace("leaky", "leaky onlyforward=1", 1), iterations=1).model
    assert model.module_list[0](torch.rand(1, 3, 32, 32)).requires_grad


def test_a_checkpoint_of_version_1_resumes():
    Path("out").mkdir()
    Path("out/checkpoint.pt").write_bytes((ROOT / "tests" / "stored" / "checkpoint-1.pt").read_bytes())
    result = run(
        "[conv] filters=7 size=8 stride=8 activation=linear [yolo] classes=2 anchors=12,12", resume=True, iterations=4
    )
    assert (len(result.history.losses), result.history.scores[0][0]) == (4, 1)


TEAM_JOB = """
import os
from darknet_py.train.trainer import train
result = train("model.cfg", data="obj.data", output="out", iterations=6)
result.model.save_weights(f"rank{os.environ['RANK']}.weights")
"""


@not_on_windows("the rendezvous store of torchrun does not start under Wine")
def test_two_torchrun_processes_end_with_the_same_weights():
    write_cfg(YOLO, NET)
    Path("job.py").write_text(TEAM_JOB)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    rendezvous = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [*torchrun, *rendezvous, "job.py"], env=environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    assert (
        Path("rank0.weights").read_bytes()
        == Path("rank1.weights").read_bytes()
        == Path("out/last.weights").read_bytes()
    )


def test_darknets_train_command_goes_on_from_its_last_weights(capsys):
    write_cfg(YOLO, NET.replace("max_batches=200", "max_batches=4"))
    assert " 4: " in cli(capsys, "detector", "train", "obj.data", "model.cfg", "-dont_show", "-map")[1]
    write_cfg(YOLO, NET.replace("max_batches=200", "max_batches=6"))
    out = cli(capsys, "detector", "train", "obj.data", "model.cfg", "backup/model_last.weights")[1]
    assert [line.split(":")[0] for line in out.splitlines() if "avg loss" in line] == [" 5", " 6"]
    assert dn.load("model.cfg", "backup/model_final.weights").header.seen == 48


def test_darknets_train_command_keeps_what_an_earlier_run_reached():
    class Stop(Exception):
        pass

    def stop(progress):
        raise Stop

    run = partial(train, "model.cfg", data="obj.data", output="backup", as_darknet=True, seed=0)
    write_cfg(YOLO, NET.replace("max_batches=200", "max_batches=100"))
    run()
    before = [Path(f"backup/model_{name}.weights").read_bytes() for name in ("last", "best")]
    with pytest.raises(Stop):
        run(on_step=stop)
    assert Path("backup/model_last.weights").read_bytes() == before[0]
    write_cfg(YOLO, "width=32 height=32 channels=3 batch=8 learning_rate=1 max_batches=101")
    earlier, ruined = (score for _, score in run("backup/model_last.weights").history.scores)
    assert ruined < earlier
    assert Path("backup/model_best.weights").read_bytes() == before[1]


def test_a_short_run_on_a_large_set_is_not_scored_after_every_step():
    write_cfg(YOLO, NET)
    scores = train("model.cfg", data="obj.data", output="run", iterations=8, batch=1).history.scores
    assert [iteration for iteration, _ in scores] == [4, 8]


def test_anchors(capsys):
    for number, path in enumerate(Path().glob("[rb]*.txt")):
        path.write_text(f"0 .5 .5 {'.1 .2' if number % 2 else '.5 .25'}\n")
    assert cli(capsys, "anchors", "--data", "obj.data", "--count", "2", "--size", "100x200")[1].startswith(
        "anchors= 10, 40,  50, 50\naverage IoU 100.0%"
    )
    out = cli(capsys, "detector", "calc_anchors", "obj.data", "-num_of_clusters", "2", "-width", "10", "-height", "20")[
        1
    ]
    assert "counters_per_class = 16\n" in out
    assert Path("anchors.txt").read_text() == "1.0000,4.0000, 5.0000,5.0000"
    assert "cannot give 9 anchors" in cli(capsys, "anchors", "yolov3", "--data", "obj.data")[2]


@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.sampled_from([1, 1.5, 0.7]))
def test_boxes_follow_their_pixels(seed, mosaic, letterbox, resize):
    image = Image.new("L", (120, 80))
    image.paste(255, (30, 10, 70, 45))
    example = augment.Example(image, np.float32([[0, 50 / 120, 27.5 / 80, 40 / 120, 35 / 80]]))
    keys = DetectorAugmentation(mosaic=mosaic, mosaic_bound=True, jitter=0.3, resize=resize)
    result = augment.for_detector(lambda: example, (96, 64), keys, letterbox, np.random.default_rng(seed))
    covered = np.zeros((64, 96), bool)
    for _, x, y, w, h in result.labels * [1, 96, 64, 96, 64]:
        covered[round(y - h / 2) : round(y + h / 2), round(x - w / 2) : round(x + w / 2)] = True
    assert (covered != (np.asarray(result.image) > 127)).mean() < 0.03


@pytest.mark.parametrize("mode", ["mixup", "cutmix", "mosaic"])
def test_a_mixed_label_is_each_classs_share_of_the_picture(mode):
    rng, keys = np.random.default_rng(0), replace(ClassifierAugmentation(angle=10, aspect=0.75), **{mode: True})
    examples = [augment.Example(Image.new("L", (50, 70), 255 * n), np.eye(2)[n]) for n in (0, 1)]
    mixed = [augment.for_classifier(lambda: examples[rng.integers(2)], (32, 32), keys, rng) for _ in range(20)]
    assert [np.mean(each.image) / 255 for each in mixed] == pytest.approx([each.labels[1] for each in mixed], abs=0.005)
    assert any(0 < each.labels[1] < 1 for each in mixed)


def test_the_demo_model_on_fresh_scenes(capsys):
    runpy.run_path(str(ROOT / "examples" / "draw_shapes.py"))["write_dataset"](Path("fresh"), 100, seed=2027)
    assert evaluate(dn.Detector(zoo.DEMO), "fresh").map >= 0.9
    assert (ROOT / "weights" / "shapes.weights").stat().st_size < 1_000_000
    assert f"saved {Path('predictions/shapes.jpg')}" in cli(capsys, "demo")[1]
    found = json.loads(cli(capsys, "detect", zoo.DEMO, zoo.DEMO_PICTURE, "--json")[1])["detections"]
    assert {row["name"] for row in found} == {"circle", "square", "triangle", "star", "ring", "cross"}
