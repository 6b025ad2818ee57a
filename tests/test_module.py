"""`dn.load` gives PyTorch that behaves like hand-written PyTorch."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import darknet_py as dn
from tests.support import EVERY_ENGINE, ROOT, picture, rows, write_model

X = torch.rand(2, 3, 32, 48, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model():
    return dn.load(*write_model())


def test_layers_are_real_modules(model):
    assert isinstance(model.module_list, nn.ModuleList)
    assert [type(part) for part in model.module_list[0]] == [nn.Conv2d, nn.BatchNorm2d, nn.LeakyReLU]
    assert not model.training
    assert "module_list.0.bn.running_var" in model.state_dict()


def test_output_has_one_form_at_any_size_and_in_training(model):
    assert model(X).shape == model.train()(X).shape == (2, 2 * 8 * 12, 7)
    assert [tuple(raw.shape) for raw in model(X, raw=True)] == [(2, 14, 8, 12)]


def test_gradients_hooks_and_dtypes(model):
    seen = []
    model.module_list[1].conv.register_forward_hook(lambda module, inputs, output: seen.append(output.dtype))
    model.double()(X.double()).sum().backward()
    assert seen == [torch.float64]
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_deep_network_can_be_copied(duplicate):
    model, x = dn.load(ROOT / "cfg" / "yolov7-tiny.cfg"), torch.rand(1, 3, 64, 64)
    assert torch.equal(duplicate(model)(x), model(x))


def test_compiles_as_one_graph_and_exports():
    model, x = dn.load(ROOT / "cfg" / "yolov4-tiny.cfg"), torch.rand(1, 3, 64, 96)
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(x), model(x))
    torch.testing.assert_close(torch.export.export(model, (x,)).module()(x), model(x))


def test_impossible_inputs_are_explained():
    model = dn.load(ROOT / "cfg" / "yolov3-tiny.cfg")
    with pytest.raises(dn.DarknetError, match=r"100x100: in layer 20 .*Multiples of 32"):
        model(torch.rand(1, 3, 100, 100))
    with pytest.raises(dn.DarknetError, match=r"\(N, 3, H, W\)"):
        model(torch.rand(1, 64, 64, 3))


def test_state_persists_until_reset_and_stays_out_of_state_dict():
    model = dn.load(*write_model("[lstm] output=4", "inputs=5"))
    keys, x = set(model.state_dict()), torch.rand(1, 5, 1, 1)
    first, second = model(x), model(x)
    model.reset_state()
    assert not torch.equal(first, second)
    assert torch.equal(model(x), first)
    assert set(model.state_dict()) == keys


@pytest.mark.parametrize("engine", EVERY_ENGINE)
def test_a_detector_takes_a_snapshot_with_pruning_masks(model, engine):
    before = rows(dn.Detector(model)(picture()))
    prune.l1_unstructured(model.module_list[1].conv, "weight", 0.5)
    model.save_weights("pruned.weights")
    detector = dn.Detector(model, engine=engine)
    for parameter in model.parameters():
        parameter.data.zero_()
    after = rows(dn.Detector("model.cfg", "pruned.weights", engine=engine)(picture()))
    np.testing.assert_allclose(rows(detector(picture())), after, atol=1e-4)
    assert not np.array_equal(before, after)


@pytest.mark.parametrize(
    ("part", "other"), [("activation", nn.ReLU()), ("conv", nn.Conv2d(8, 16, 5, 2, 2, bias=False))]
)
def test_a_replaced_module_runs_only_in_torch(model, part, other):
    setattr(model.module_list[1], part, other)
    for use in (dn.Detector, lambda model: model.save_weights("out.weights")):
        with pytest.raises(dn.DarknetError, match=r"layer 1 .* replaced or resized"):
            use(model)
    assert len(dn.Detector(model, engine="torch")(picture(), threshold=0.01)) > 0
