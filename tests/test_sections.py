"""Values worked out from the format's rules, for what no record of Darknet's covers."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import darknet_py as dn
from darknet_py.engines import Settings, start_engine
from darknet_py.sections import activations, dialects, registry
from darknet_py.sections.registry import SectionKind
from tests.support import EVERY_ENGINE, ROOT, ignore_warnings, picture, run, write_cfg, write_floats, write_model


def sigmoid(x):
    return 1 / (1 + np.exp(-np.asarray(x, float)))


def test_reorg_is_darknets_scramble():
    x = np.arange(8 * 4 * 6).reshape(8, 4, 6)
    expected = np.empty(x.size)
    for k, j, i in np.ndindex(x.shape):
        channel, offset = k % 2, k // 2
        expected[i + 6 * (j + 4 * k)] = x.ravel()[i * 2 + offset % 2 + 12 * (j * 2 + offset // 2 + 8 * channel)]
    assert run("[reorg] stride=2", x).tolist() == expected.reshape(32, 2, 3).tolist()


def test_maxpool_pads_after_and_never_with_zero():
    x = -1 - np.arange(15).reshape(1, 3, 5)
    assert run("[maxpool] size=2 stride=1", x).tolist() == x.tolist()


def test_maxpool_can_zero_all_but_the_peaks():
    assert run("[maxpool] size=3 stride=1 maxpool_zero_nonmax=1", [[[1, 3, 2, 0, 5]]]).ravel().tolist() == [
        0,
        3,
        0,
        0,
        5,
    ]


def test_batch_norm_epsilon_is_under_the_root():
    y = run("[conv] batch_normalize=1 activation=linear", [[[1]]], [0, 1, 0, 1e-8, 1], version=(0, 2, 0))
    assert y.item() == pytest.approx((1e-8 + 1e-5) ** -0.5)


@pytest.mark.parametrize(
    ("new_coords", "scale"), [("", 1), ("new_coords=0", 2), ("new_coords=1", 1), ("new_coords=1", 2)]
)
def test_yolo_decoding_on_a_wide_map(new_coords, scale):
    x = np.zeros((6, 2, 6))
    x[:, 1, 4] = entries = np.array([0.8, 0.1, 0.6, 0.3, 0.9, 0.7])
    row = run(f"[yolo] classes=1 num=2 mask=1 anchors=1,1,7,3 scale_x_y={scale} {new_coords}", x)[1 * 6 + 4]
    squashed, size = (entries, 4 * entries**2) if new_coords.endswith("1") else (sigmoid(entries), np.exp(entries))
    centre = squashed[:2] * scale - (scale - 1) / 2 + [4, 1]
    assert row == pytest.approx([*centre, *size[2:4] * [7, 3], *squashed[4:]], rel=1e-5)


def test_zero_logits_give_the_masked_anchors():
    rows = run("[yolo] classes=1 num=4 mask=1,2,3 anchors=9,9,11,5,17,23,41,2", np.zeros((18, 1, 1)))
    assert rows[:, 2:4].tolist() == [[11, 5], [17, 23], [41, 2]]


def test_a_layer_after_a_head_reads_darknets_transformed_entries():
    x = np.random.default_rng(0).normal(size=(12, 2, 3))
    cfg = write_cfg("[yolo] classes=1 num=2 [route] layers=-1", "width=3 height=2 channels=12")
    expected = np.where(np.isin(np.arange(12) % 6, (2, 3))[:, None, None], x, sigmoid(x))
    assert dn.load(cfg).layer_outputs(torch.tensor(x[None]).float())[1][0].numpy() == pytest.approx(expected, abs=1e-6)


def test_region_background_joins_the_softmax():
    row = run("[region] classes=2 softmax=1 background=1", np.log([1, 1, 1, 1, 5, 2, 3]).reshape(7, 1, 1))[0]
    assert row[4:] == pytest.approx([1, 0.2, 0.3])


def test_region_classfix_drops_weak_objectness():
    x = np.zeros((6, 1, 2))
    x[4, 0] = -1, 1
    assert run("[region] classes=1 classfix=-1", x)[:, 4] == pytest.approx([0, sigmoid(1)])


TREE = "animal -1\nthing -1\ndog 0\ncat 0\nfox 0\npug 2\ncollie 2\n"


@pytest.mark.parametrize("engine", EVERY_ENGINE)
@pytest.mark.parametrize(
    ("conditional", "expected"),
    [
        ([0.99, 0.01, 0.98, 0.01, 0.01, 0.1, 0.9], 6),
        ([0.99, 0.01, 0.98, 0.01, 0.01, 0.5, 0.5], 2),
        ([0.9, 0.1, 0.4, 0.3, 0.3, 0.1, 0.9], 0),
        ([0.3, 0.7, 0.4, 0.3, 0.3, 0.1, 0.9], 1),
    ],
)
def test_word_tree_gives_the_most_specific_likely_class(conditional, expected, engine):
    Path("cfg").mkdir()
    Path("cfg/words.tree").write_text(TREE)
    layers = "[conv] filters=12 activation=linear [region] classes=7 softmax=1 tree=words.tree"
    cfg = write_cfg(layers, "width=1 height=1 channels=3", "cfg/model.cfg")
    weights = write_floats([0, 0, 0, 0, 2, *np.log(conditional), *[0] * 36])
    a, b, c, d, e, f, g = conditional
    absolute = dn.load(cfg, weights)(torch.zeros(1, 3, 1, 1))[0, 0, 5:]
    assert absolute.tolist() == pytest.approx([a, b, a * c, a * d, a * e, a * c * f, a * c * g], rel=1e-5)
    found = dn.Detector(cfg, weights, engine=engine)(picture())
    assert (found.class_id.tolist(), found.confidence.tolist()) == ([expected], pytest.approx([sigmoid(2)]))


def test_a_tree_classifier_ranks_by_absolute_probability():
    Path("words.tree").write_text(TREE)
    cfg = write_cfg("[conv] filters=7 activation=linear [softmax] tree=words.tree", "width=1 height=1 channels=3")
    top = dn.Classifier(cfg, write_floats([*np.log([0.4, 0.6, 0.8, 0.1, 0.1, 0.1, 0.9]), *[0] * 21]))(picture(), top=4)
    assert top.class_id.tolist() == [1, 0, 2, 6]
    assert top.confidence == pytest.approx([0.6, 0.4, 0.32, 0.288], rel=1e-5)


@pytest.mark.parametrize(("after", "expected"), [("", -4), ("[route] layers=-1", -0.4), ("[shortcut] from=0", -0.8)])
def test_bin_output_drops_the_activation_unless_the_values_are_combined(after, expected):
    y = run(f"[conv] xnor=1 bin_output=1 activation=leaky {after}", [[[0.2]], [[-0.3]]], [0, -1, 3])
    assert y.item() == pytest.approx(expected)


def test_binary_keeps_the_input_and_binarises_the_weights():
    assert run("[conv] binary=1 activation=linear", [[[1]], [[10]]], [0, -1, 3]).item() == 18


def test_deconvolution():
    y = run("[deconv] size=2 stride=2 activation=linear", [[[1, 10]]], [0.5, 1, 2, 3, 4])
    assert y.tolist() == [[[1.5, 2.5, 10.5, 20.5], [3.5, 4.5, 30.5, 40.5]]]


def test_small_sections():
    x = np.log([1, 3, 3, 1]).reshape(2, 1, 2)
    assert run("[softmax] spatial=1", x).ravel() == pytest.approx([0.25, 0.75, 0.75, 0.25])
    assert run("[iseg] classes=1 ids=1", x).ravel() == pytest.approx([0.5, 0.75, np.log(3), 0])
    assert run("[history] history_size=2 [empty]", x).ravel() == pytest.approx([*x.ravel(), 0, 0, 0, 0])
    assert run("[l2norm]", np.zeros((2, 1, 1))).ravel().tolist() == [0, 0]
    assert run("[dropout] [avgpool] [route] layers=0,1 [softmax]", x).size == 6


def test_conv_lstm_bottleneck():
    options = "output=2 size=1 bottleneck=1 shortcut=1 lstm_activation=relu"
    model = dn.load(*write_model(f"[conv_lstm] {options}", "width=3 height=2 channels=2"))
    block, x = model.module_list[0], torch.rand(1, 2, 2, 3)
    h = c = torch.zeros_like(x)
    for _ in range(2):
        b = block.wf_conv(torch.cat([h, x], 1)).relu()
        c = block.uf_conv(b).sigmoid() * c + block.ui_conv(b).sigmoid() * block.ug_conv(b).relu()
        h = block.uo_conv(b).sigmoid() * c.relu()
        torch.testing.assert_close(model(x), h + F.pad(b[:, :1], (0, 0, 0, 0, 0, 1)))


def test_the_dialect_comes_from_the_user_then_the_header_then_the_cfg():
    def dialect(layers, version=None, **options):
        weights = version and write_floats([], version, wide=version[1] >= 2)
        return dn.load(write_cfg(layers), weights, **options).network.dialect

    assert dialect("[activation]") == dialect("[activation]", (0, 1, 0)) == "pjreddie"
    assert dialect("[activation] activation=mish", (0, 1, 0)) == dialect("[activation]", (0, 2, 5)) == "alexeyab"
    assert dialect("[activation]", (0, 2, 5), dialect="pjreddie") == "pjreddie"


@ignore_warnings
@pytest.mark.parametrize("engine", EVERY_ENGINE)
@pytest.mark.parametrize(
    "layers",
    [
        "[deconv] filters=5 size=3 stride=2 pad=1 batch_normalize=1",
        "[crnn] output_filters=4 hidden_filters=3 shortcut=1",
        "[maxpool] stride=2 [upsample] stride=4 [shortcut] from=0",
        "[maxpool] maxpool_depth=1 out_channels=2",
        "[conv] filters=4 size=3 pad=1 xnor=1 batch_normalize=1",
        "[conv] filters=10 [Gaussian_yolo] classes=1 [conv] filters=6 [yolo] classes=1",
        "[conv] filters=3 batch_normalize=1 [conv] filters=3 share_index=0 [conv] filters=3 share_index=1",
    ],
)
def test_engines_agree_on_sections_without_a_record(layers, engine):
    model, x = dn.load(*write_model(layers, "width=7 height=5 channels=3")), torch.rand(2, 3, 5, 7) - 0.5
    outputs, _ = start_engine(model.snapshot(), (7, 5), Settings(engine)).forward(x.numpy())
    for found, expected in zip(outputs, model(x, raw=True), strict=True):
        np.testing.assert_allclose(found, expected.detach(), atol=1e-5)


@pytest.fixture
def shufflenet_example():
    kinds, formulas = dict(registry.KINDS), dict(activations.ACTIVATIONS)
    runpy.run_path(str(ROOT / "examples" / "channel_shuffle.py"))
    yield
    for table, before in ((registry.KINDS, kinds), (activations.ACTIVATIONS, formulas)):
        table.clear()
        table.update(before)


@pytest.mark.parametrize("engine", EVERY_ENGINE)
@pytest.mark.usefixtures("shufflenet_example")
def test_a_registered_section_and_activation_run_everywhere(engine):
    model = dn.load(*write_model("[conv] filters=6 activation=hardswish [channel_shuffle] groups=2"))
    x = torch.rand(1, 3, 32, 32) * 8
    expected = F.channel_shuffle(F.hardswish(model.module_list[0].conv(x)), 2).detach()
    (found,), _ = start_engine(model.snapshot(), (32, 32), Settings(engine)).forward(x.numpy())
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_name_cannot_be_registered_twice():
    with pytest.raises(ValueError, match="already"):
        dn.register_section("Route")(lambda layer: layer.input)
    with pytest.raises(ValueError, match="already"):
        dn.register_activation("leaky", lambda x: x)


def test_a_dialect_can_change_a_trait_and_a_section(monkeypatch):
    doubling = SectionKind(("activation",), lambda layer: layer.input * 2, frozenset())
    mine = replace(dialects.ALEXEYAB, name="mine", aliases=(), scales_shortcuts=True, sections={"activation": doubling})
    monkeypatch.setattr(dialects, "DIALECTS", [*dialects.DIALECTS, mine])
    layers = "[empty] [activation] [shortcut] from=0 beta=3"
    assert run(layers, [[[1]]], dialect="mine").item() == 2 + 3
    assert run(layers, [[[1]]], dialect="pjreddie").item() == 1 + 3
