"""What users pickled with a released version still opens. The export and training tests open the other formats."""

import io
import pickle
import pkgutil
from pathlib import Path

import numpy as np
import pytest
import torch

import darknet_py as dn
from darknet_py.zoo import DEMO_PICTURE
from tests import corpus
from tests.support import ROOT, ignore_warnings, not_on_windows, picture, rows

STORED = ROOT / "tests" / "stored"
X = torch.linspace(0, 1, 768).view(1, 3, 16, 16)


def expected(name):
    with np.load(STORED / "outputs-0.2.0.npz") as outputs:
        return outputs[name]


@not_on_windows("the fixture was pickled on Linux, and holds a PosixPath")
def test_a_saved_model_runs_and_exports():
    model = torch.load(STORED / "model-0.2.0.pt", weights_only=False)
    np.testing.assert_allclose(model(X).detach(), expected("rows"), atol=1e-4)
    for suffix in (".onnx", ".py", ".safetensors"):
        assert model.export(f"model{suffix}").difference < 1e-3


@not_on_windows("the fixture was pickled on Linux, and holds a PosixPath")
def test_a_state_dict_fits_a_model_built_today():
    cfg = torch.load(STORED / "model-0.2.0.pt", weights_only=False).network.cfg
    for name, text in {"model.cfg": cfg.text, **cfg.attachments}.items():
        Path(name).write_text(text)
    model = dn.load("model.cfg", dialect="alexeyab")
    model.load_state_dict(torch.load(STORED / "state-dict-0.2.0.pt"))
    np.testing.assert_allclose(model(X).detach(), expected("rows"), atol=1e-4)


@not_on_windows("the fixture was pickled on Linux, and holds a PosixPath")
def test_pickled_detectors_detect():
    from_model, from_name = pickle.loads((STORED / "detector-0.2.0.pickle").read_bytes())
    np.testing.assert_allclose(rows(from_model(picture())), expected("detections"), atol=1e-3)
    assert list(from_name(DEMO_PICTURE)) == list(dn.Detector("shapes", size=96)(DEMO_PICTURE)) != []


@ignore_warnings
def test_every_name_that_a_pickle_can_hold_is_listed_and_still_there():
    """A new name in the list is a promise: it can never move."""
    listed, used = set((STORED / "pickled-names.txt").read_text().split()), set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            used.add(f"{module}.{name}")
            return super().find_class(module, name)

    for case in corpus.cases("layers"):
        Noting(io.BytesIO(pickle.dumps(dn.load(case.cfg)))).load()
    assert {name for name in used if name.startswith("darknet_py")} <= listed
    assert all(map(pkgutil.resolve_name, listed))


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".param"])
def test_an_export_runs(suffix):
    found = dn.Detector(STORED / f"facts-1{suffix}")(picture())
    assert (len(found), found.names) == (16, ("fox", "owl"))
    np.testing.assert_allclose(rows(found)[0], [0.0, 4.4105, 13.1875, 48.0, 0.5104, 0.0], atol=1e-3)
