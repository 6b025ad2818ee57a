import os
from pathlib import Path

import numpy as np
import pytest
import torch

import darknet_py as dn
from tests.support import SMALL_DETECTOR, random_floats, run, write_cfg, write_floats, write_model

X = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("version", "wide"), [((0, 1, 0), False), ((0, 0, 0), False), ((0, 2, 0), True)])
def test_both_header_sizes_give_the_same_model_and_round_trip(version, wide):
    cfg, weights = write_model()
    other = write_floats(random_floats(cfg), version, wide, "other.weights")
    model = dn.load(cfg, other)
    assert torch.equal(model(X), dn.load(cfg, weights)(X))
    model.save_weights("saved.weights")
    assert Path("saved.weights").read_bytes() == other.read_bytes()


@pytest.mark.parametrize(("version", "wide"), [((0, 0, 0), True), ((0, 2, 0), False)])
def test_a_header_of_the_wrong_length_is_read_with_a_warning(version, wide):
    cfg, weights = write_model()
    with pytest.warns(dn.DarknetWarning, match="header"):
        model = dn.load(cfg, write_floats(random_floats(cfg), version, wide, "other.weights"))
    assert torch.equal(model(X), dn.load(cfg, weights)(X))


@pytest.mark.parametrize(("version", "wide"), [((0, 1, 0), False), ((0, 2, 5), True)])
@pytest.mark.parametrize(
    ("change", "message"), [(-1, r"runs out in layer 2 \(\[convolutional\], line 19\)"), (1, "4 are left")]
)
def test_four_bytes_too_few_or_too_many_never_shift_the_weights(version, wide, change, message):
    cfg = write_cfg(SMALL_DETECTOR)
    floats = random_floats(cfg)
    weights = write_floats(np.resize(floats, len(floats) + change), version, wide)
    size = weights.stat().st_size
    with pytest.raises(dn.DarknetError, match=f"has {size:,} bytes.*needs {size - 4 * change:,}; .*{message}"):
        dn.load(cfg, weights)


@pytest.mark.parametrize(
    ("trained_as", "used_as", "message"),
    [
        (
            "[conv] filters=24 [yolo] num=3 classes=3",
            "[conv] filters=255 [yolo] num=3 classes=80",
            "classes=3, filters=24",
        ),
        (
            "[conv] filters=35 [region] num=5 classes=2",
            "[conv] filters=30 [region] num=5 classes=1",
            "classes=2, filters=35",
        ),
        ("[conn] output=7 [softmax]", "[conn] output=10 [softmax]", "classes=7, output=7"),
    ],
)
def test_another_class_count_is_worked_out(trained_as, used_as, message):
    _, weights = write_model(trained_as)
    with pytest.raises(dn.DarknetError, match=f"These weights fit {message}"):
        dn.load(write_cfg(used_as), weights)


def test_another_channel_count_is_worked_out():
    _, weights = write_model(net="width=32 height=32 channels=1")
    with pytest.raises(dn.DarknetError, match="fit channels=1"):
        dn.load(write_cfg(SMALL_DETECTOR), weights)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<!DOCTYPE html><html>Not found</html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"[net]\nwidth=32\nheight=32\n", "swapped"),
        (b"PK\3\4" + bytes(40), "PyTorch checkpoint"),
        (b"", "0 bytes"),
    ],
)
def test_other_files_are_named(content, message):
    Path("x.weights").write_bytes(content)
    with pytest.raises(dn.DarknetError, match=f"x.weights: .*{message}"):
        dn.load(write_cfg(SMALL_DETECTOR), "x.weights")


@pytest.mark.parametrize("load", [dn.load, dn.Detector])
def test_nan_is_an_error(load):
    cfg = write_cfg(SMALL_DETECTOR)
    floats = random_floats(cfg)
    floats[-3] = np.nan
    with pytest.raises(dn.DarknetError, match="NaN or infinite values in layer 2"):
        load(cfg, write_floats(floats))


def test_a_backbone_loads_only_on_request():
    cfg, weights = write_model()
    whole = dn.load(cfg, weights)
    count = sum(layer.floats_in_file for layer in whole.network.layers[:2])
    backbone = write_floats(random_floats(cfg)[:count], path="model.conv.2")
    for load in (dn.load, dn.Detector):
        with pytest.raises(dn.DarknetError, match="backbone, with just the first 2 layers"):
            load(cfg, backbone)
    outputs = dn.load(cfg, backbone, partial=True).layer_outputs(X)
    assert torch.equal(outputs[1], whole.layer_outputs(X)[1])
    assert outputs[3].isfinite().all()
    with pytest.raises(dn.DarknetError, match="runs out in layer 1"):
        dn.load(cfg, write_floats(random_floats(cfg)[: count - 9]), partial=True)


def test_fresh_models_follow_the_seed_and_have_unit_variance():
    cfg = write_cfg(SMALL_DETECTOR)
    models = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        models.append(dn.load(cfg))
    assert torch.equal(models[0](X), models[1](X))
    assert not torch.equal(models[0](X), models[2](X))
    assert models[0].module_list[0].bn.running_var.tolist() == [1] * 8


def test_a_failed_save_keeps_the_old_file(monkeypatch):
    cfg, weights = write_model()
    model, before = dn.load(cfg, weights), weights.read_bytes()

    def disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "ascontiguousarray", disk_full)
    with pytest.raises(dn.DarknetError, match=r"model\.weights: No space left"):
        model.save_weights(weights)
    assert weights.read_bytes() == before
    assert sorted(os.listdir()) == ["model.cfg", "model.weights"]


def test_a_loaded_model_keeps_no_view_of_its_file():
    cfg, weights = write_model()
    model = dn.load(cfg, weights)
    before = model(X)
    weights.write_bytes(bytes(weights.stat().st_size))
    assert torch.equal(model(X), before)


def test_old_files_store_matrices_transposed():
    cfg = write_cfg("[connected] output=2 activation=linear", "inputs=3")
    weights = write_floats([0, 0, 1, 2, 3, 4, 5, 6], (0, 1001, 0), wide=False)
    model = dn.load(cfg, weights)
    assert model(torch.tensor([[1.0, 0, 0]])).ravel().tolist() == [1, 2]
    model.save_weights("saved.weights")
    assert Path("saved.weights").read_bytes() == weights.read_bytes()


@pytest.mark.parametrize(("floats", "expected"), [([5, 2, 1, 4], 7), ([2, 1, 4], 2)])
def test_the_file_size_says_whether_batchnorm_has_a_bias(floats, expected):
    assert run("[batchnorm]", [[[3]]], floats).item() == pytest.approx(expected, rel=1e-5)


def test_numload_and_dontloadscales_leave_arrays_out_of_the_file():
    with pytest.warns(dn.DarknetWarning, match="random weights"):
        assert run("[conv] filters=2 numload=1 activation=linear", [[[3]]], [1, 2])[0].item() == 7
    scaled = run("[conv] batch_normalize=1 dontloadscales=1 activation=linear", [[[3]]], [1, 2])
    assert scaled.item() == pytest.approx(1 + 6 / 1e-5**0.5)
