"""The rule for writing, through every command."""

import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.cli.arguments import parse
from darknet_py.cli.darknet.flags import ACTIONS
from darknet_py.cli.signals import Stopped, stopping_cleanly, uninterrupted
from darknet_py.datasets.reading import read_dataset
from darknet_py.export.formats import TARGETS
from darknet_py.sources import expand, pictures_in
from darknet_py.support.writing import is_ours, write_text
from tests.support import cli, ignore_warnings, picture, write_model
from tests.test_video import write_video

pytestmark = ignore_warnings
MODEL = "model.cfg model.weights"
DARKNETS = f"obj.data {MODEL}"
WRITING = [
    f"detect {MODEL} images clip.mp4 --labels --crops --coco c.json --csv t.csv",
    "demo images/0.png",
    f"eval {MODEL} --data images --coco --output plots",
    *(f"export {MODEL} --names obj.names --output out{suffix}" for suffix in TARGETS),
    f"layers {MODEL} images/0.png --output out.npz",
    f"reclass {MODEL} --classes obj.names --output out.cfg",
    f"partial {MODEL} out.conv.1 1",
    "train model.cfg --data obj.data --output run",
    f"detector test {DARKNETS} images/0.png -out out.json",
    f"detector valid {DARKNETS}",
    f"detector demo {DARKNETS} clip.mp4 -out_filename out.mp4 -prefix frame -json_file_output out.json",
    "detector train obj.data model.cfg",
    "detector calc_anchors obj.data -num_of_clusters 1 -width 32 -height 32",
]
# `download` has its own tests, with a server.
NOT_WRITING = {
    "classify",
    "info",
    "anchors",
    "bench",
    "download",
    "detector map",
    "detector recall",
    "classifier predict",
}


@pytest.fixture(autouse=True)
def project():
    write_model(net="width=32 height=32 channels=3 batch=2 max_batches=1")
    for folder in ("images", "labels"):
        Path(folder).mkdir()
    for seed in range(2):
        Image.fromarray(picture(seed=seed)).save(f"images/{seed}.png")
        Path(f"labels/{seed}.txt").write_text("1 0.5 0.5 0.25 0.25\n")
    write_video("clip.mp4", frames=2)
    Path("list.txt").write_text("images/0.png\nimages/1.png\n")
    Path("obj.names").write_text("fox\nowl\n")
    Path("obj.data").write_text("classes=2\nnames=obj.names\ntrain=list.txt\nvalid=list.txt\n")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def run(capsys, command):
    return cli(capsys, *shlex.split(command))[0]


def test_the_walk_knows_every_command(capsys):
    with pytest.raises(SystemExit):
        parse(["no-such-command"])
    names = capsys.readouterr().err.rpartition("choose from")[2].translate(str.maketrans("'),", "   ")).split()
    commands = {f"{name} {action}".strip() for name in names for action in ACTIONS.get(name, [""])}
    assert {each for each in commands if not any(line.startswith(f"{each} ") for line in WRITING)} == NOT_WRITING


@pytest.mark.parametrize("command", WRITING)
def test_a_command_replaces_its_own_files_and_none_of_the_users(command, capsys):
    inputs = contents()
    assert run(capsys, command) == 0
    outputs = sorted(contents().keys() - inputs.keys())
    assert outputs
    assert run(capsys, command) == (1 if command.startswith("train") else 0)  # A finished run is kept.
    assert sorted(contents().keys() - inputs.keys()) == outputs

    one_of_each_sort = {(path.parent.parts[:2], path.stem.rstrip("_0123456789"), path.suffix): path for path in outputs}
    for path in one_of_each_sort.values():
        if command.endswith(path.name) and path.suffix in (
            ".onnx",
            ".tflite",
            ".weights",
        ):  # Of its kind by its suffix.
            continue
        for made in contents().keys() - inputs.keys():
            made.unlink()
        path.write_text("mine")
        status = run(capsys, command)
        assert path.read_text() == "mine", path
        if not command.startswith(("detect ", "demo")):  # These go on, under other names.
            assert (status, contents().keys() - inputs.keys()) == (1, {path})
    assert inputs.items() <= contents().items()


@pytest.mark.parametrize(
    "command",
    [
        f"detect {MODEL} --coco images/0.png images/1.png",
        f"detect {MODEL} images --coco list.txt",
        f"detect {MODEL} images --output list.txt",
        f"partial {MODEL} obj.names 1",
        f"partial {MODEL} model.weights 1",
        f"detector test {DARKNETS} images/0.png -out obj.names",
        f"detector demo {DARKNETS} clip.mp4 -out_filename images/1.png",
        f"detector demo {DARKNETS} clip.mp4 -out_filename ./clip.mp4",
    ],
)
def test_a_slip_costs_no_file(command, capsys):
    before = contents()
    assert (run(capsys, command), contents()) == (1, before)


def test_exporting_again_keeps_weights_that_were_trained_since(capsys):
    assert run(capsys, command := f"export {MODEL} --output out.cfg") == 0
    Path("out.weights").write_bytes(trained := Path("model.weights").read_bytes()[:-4] + bytes(4))
    assert (run(capsys, command), Path("out.weights").read_bytes()) == (1, trained)


def test_darknets_own_backup_is_continued_but_not_started_over(capsys):
    Path("backup").mkdir()
    shutil.copy("model.weights", "backup/model_last.weights")
    assert run(capsys, "detector train obj.data model.cfg") == 1
    assert run(capsys, "detector train obj.data model.cfg backup/model_last.weights") == 0


def test_a_file_is_ours_until_it_is_edited_copied_or_renamed():
    for name in ("kept", "edited", "renamed"):
        write_text(f"a/{name}", "text")
    os.rename("a", "b")
    Path("b/edited").write_text("text")
    os.rename("b/renamed", "b/other")
    shutil.copy("b/kept", "kept")
    assert list(map(is_ours, ["b/kept", "b/edited", "b/other", "kept"])) == [True, False, False, False]


@pytest.mark.parametrize(("true", "predicted"), [("labels", "images"), ("images", "labels")])
def test_predictions_never_count_before_true_labels(true, predicted, capsys):
    os.rename("labels", "later")
    command = f"detect {MODEL} images --labels --no-save --output {predicted}"
    assert run(capsys, command) == 0
    shutil.copytree("later", true, dirs_exist_ok=True)
    assert [len(sample.labels) for sample in read_dataset("images", None).samples] == [1, 1]
    for path in Path(predicted).glob("*.txt"):
        path.unlink()
    assert (run(capsys, f"{command} --overwrite"), list(Path(predicted).glob("*.txt"))) == (1, [])


def test_labels_in_a_data_set_are_kept_even_if_we_wrote_them(capsys):
    shutil.rmtree("labels")
    for command in (
        f"detect {MODEL} images --labels --output images",
        f"detector test {DARKNETS} images/0.png -save_labels",
    ):
        run(capsys, command)
        before = Path("images/0.txt").read_text()
        assert run(capsys, f"{command} {'--threshold' if '--' in command else '-thresh'} 0.4") == 1
        assert Path("images/0.txt").read_text() == before


def test_what_we_saved_is_no_data_but_crops_that_are_asked_for_are(capsys):
    run(capsys, f"detect {MODEL} images clip.mp4 --crops")
    run(capsys, f"eval {MODEL} --data images --output plots")
    shutil.copytree("predictions", "copy", copy_function=shutil.copy)
    assert pictures_in(Path()) == [Path("images/0.png"), Path("images/1.png")]
    assert len(list(expand("**"))) == 3
    with pytest.raises(dn.DarknetError, match="only files that darknet-py saved"):
        list(expand("copy"))
    assert pictures_in(Path("copy/crops")) == sorted(Path("copy/crops").glob("*/*")) != []


def test_a_rerun_leaves_nothing_stale(capsys):
    def outputs(threshold):
        run(capsys, f"detect {MODEL} images clip.mp4 --labels --crops --threshold {threshold}")
        run(capsys, f"detector demo {DARKNETS} clip.mp4 -prefix predictions/frame -thresh {threshold}")
        return contents()

    write_video("clip.mp4", frames=4)
    first = outputs(0.25)
    write_video("clip.mp4", frames=2)
    rerun = outputs(0.45)
    shutil.rmtree("predictions")
    assert rerun == outputs(0.45)
    assert len(first) > len(rerun)


def test_weights_and_checkpoints_reach_the_disk_before_they_get_their_names(capsys, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file.fileno()).st_ino, file.name)))
    run(capsys, "train model.cfg --data obj.data --output run")
    run(capsys, f"export {MODEL} --output run/m.safetensors")
    assert all(".part" in name for _, name in synced)
    for name in ("best.weights", "last.weights", "checkpoint.pt", "m.safetensors"):
        assert Path("run", name).stat().st_ino in dict(synced)


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs POSIX signals")
def test_a_signal_waits_for_the_picture_and_a_second_one_for_the_files():
    done = []

    def command():
        with stopping_cleanly():
            try:
                with uninterrupted():
                    signal.raise_signal(signal.SIGTERM)
                    done.append("picture")
            finally:
                signal.raise_signal(signal.SIGHUP)
                done.append("files")

    with pytest.raises(Stopped):
        command()
    assert (done, signal.getsignal(signal.SIGTERM)) == (["picture", "files"], signal.SIG_DFL)
