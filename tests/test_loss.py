import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import darknet_py as dn
from tests.support import SMALL_DETECTOR, write_cfg

RECORDS = sorted((Path(__file__).parent / "corpus" / "training").glob("*.json"))


def delta(layers, x, targets, net="width=32 height=32 channels=3", **options):
    """Minus the gradient at the head's input."""
    x = torch.as_tensor(x, dtype=torch.float32).clone().requires_grad_()
    dn.Loss(dn.load(write_cfg(layers, net)))([x], targets, **options).backward()
    return -x.grad


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)
def test_gradients_are_darknets(path):
    record = json.loads(path.read_text())
    labels, loss = np.roll(record["truths"], 1, axis=1), dn.Loss(dn.load(path.with_suffix(".cfg")))
    # Between other pictures, which must make no difference.
    x = torch.tensor([record["input"]] * 3, requires_grad=True)
    loss([x], [labels[:2], labels, []]).backward()
    np.testing.assert_allclose(-3 * x.grad[1], record["delta"], atol=1e-4, rtol=0)


def test_targets_in_one_tensor_and_wrong_targets():
    model = dn.load(write_cfg(SMALL_DETECTOR))
    raw, loss, row = model(torch.rand(2, 3, 32, 64), raw=True), dn.Loss(model), [1, 0.3, 0.4, 0.2, 0.3]
    assert loss(raw, torch.tensor([[1, *row]])) == loss(raw, [[], [row]], size=(64, 32)) != loss(raw, [[row], []])
    for targets in ([[row]], [[row[::-1]], []], [[[2, *row[1:]]], []], [[[0, 10, 10, 5, 5]], []]):
        with pytest.raises(dn.DarknetError, match="target"):
            loss(raw, targets)


def test_gaussian_deltas():
    layers, box = "[conv] filters=10 size=32 [Gaussian_yolo] classes=1 anchors=16,16", [0.6, 0.5, 0.5, 0.25]
    found = delta(layers, torch.zeros(1, 10, 1, 1), [[[0, *box]]]).ravel().numpy()
    z = np.array([0.1, 0, 0, np.log(0.5)]) / 0.5
    pull = (2 - 0.5 * 0.25) / 2
    assert found[0:8:2] == pytest.approx(0.75 * pull * z / 0.5, abs=1e-6)
    assert found[1:8:2] == pytest.approx(pull * (z**2 / 0.5 - 1 / 0.8), abs=1e-6)
    assert found[8:] == pytest.approx([0.5, 0.5])


def test_a_box_above_truth_thresh_is_taught_in_any_cell():
    layers = "[conv] filters=6 size=16 stride=16 [yolo] classes=1 anchors=32,32 truth_thresh=.3"
    found = delta(layers, torch.zeros(1, 6, 2, 2), [[[0, 0.45, 0.25, 1, 1]]])[0]
    assert found[4].tolist() == [[0.5, 0.5], [-0.5, -0.5]]
    assert found[0, 0, 1].item() == pytest.approx(0.75 * (0.9 - 1 - 0.5))


def test_detection_deltas():
    layers = (
        "[conn] output=12 [detection] side=1 num=2 classes=2 coords=4 sqrt=1 rescore=1 noobject_scale=.5 coord_scale=5"
    )
    x = torch.tensor([0.3, 0.6, 0.8, 0.1, 0.1, 0.1, 0.1, 0.1, 0.5, 0.5, 0.5, 0.5]).view(1, 12, 1, 1)
    found = delta(layers, x, [[[1, 0.5, 0.5, 0.25, 0.49], [0, 0.2, 0.2, 0.1, 0.1]]]).ravel()
    assert found.tolist() == pytest.approx([-0.3, 0.4, -0.4, 0.25 / 0.49 - 0.1, 0, 0, 0, 0, 0, 0, 0, 1], abs=1e-6)


def test_region_pulls_boxes_to_their_anchors_at_first():
    layers, x = "[conv] filters=6 size=32 [region] classes=1 anchors=1,1", torch.ones(1, 6, 1, 1)
    assert delta(layers, x, [[]], seen=100).ravel()[2:4].tolist() == pytest.approx([-0.01, -0.01])
    assert delta(layers, x, [[]]).ravel()[2:4].tolist() == [0, 0]


@pytest.mark.parametrize(("tail", "factor"), [("", 1), ("[cost]", 2), ("noloss=1 [cost]", 1)])
def test_a_classifier_has_the_cross_entropy_gradient(tail, factor):
    x, classes = torch.randn(4, 3, 1, 1, requires_grad=True), torch.tensor([0, 2, 1, 2])
    F.cross_entropy(x.flatten(1), classes).backward()
    torch.testing.assert_close(delta(f"[avgpool] [softmax] {tail}", x.detach(), classes), -factor * x.grad)


def test_a_word_tree_teaches_only_the_path_to_the_class():
    Path("words.tree").write_text("animal -1\nthing -1\ndog 0\ncat 0\ncup 1\npot 1\n")
    found = delta("[conn] output=6 [softmax] tree=words.tree", torch.zeros(1, 6, 1, 1), [3]).ravel()
    assert found.tolist() == [0.5, -0.5, -0.5, 0.5, 0, 0]
