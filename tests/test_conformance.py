"""Every layer's output against the real Darknet's, on every engine."""

import filecmp
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import darknet_py as dn
from darknet_py.export.comparison import difference
from tests import corpus
from tests.engines import check_engine
from tests.support import SHARED, ignore_warnings, needs_corpus

pytestmark = ignore_warnings
FLAGSHIPS = ["yolov3", "yolov3-tiny", "yolov3-spp", "yolov4", "yolov4-tiny", "yolov4-csp", "yolov7"]


def check_module(case, model):
    with torch.no_grad():
        for x in case.inputs():
            outputs = model.layer_outputs(torch.from_numpy(x))
        assert case.check_layers([output.numpy() for output in outputs]) == []
        if len(case.record["boxes"]):
            model.reset_state()
            for x in case.inputs():
                rows = model(torch.from_numpy(x))[0]
            assert case.check_boxes(rows.numpy()) == []


def check_onnx_export(case, model):
    """Exported once, it matches at the record's size, and at another batch and size if the layers allow."""
    model.export("model.onnx")
    onnx.checker.check_model("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    Path("model.onnx").unlink()

    def run(inputs):
        shapes = model.network.shapes(inputs[0].shape[:1:-1])
        state = [np.zeros((len(inputs[0]), *shapes[value][1:]), np.float32) for value, _ in model.network.states]
        for x in inputs:
            output, *state = session.run(
                None, dict(zip((i.name for i in session.get_inputs()), [x, *state], strict=True))
            )
        return output

    if len(case.record["boxes"]):
        assert case.check_boxes(run(case.inputs())[0]) == []
    if "xnor" in case.cfg.read_text():
        return
    _, channels, height, width = session.get_inputs()[0].shape
    if not isinstance(height, int):
        height, width = case.inputs()[0].shape[2:]
        height, width = (2 * height, 3 * width) if width < 100 or "[crop]" in case.cfg.read_text() else (256, 128)
    x = torch.rand(2, channels, height, width, generator=torch.Generator().manual_seed(0))
    model.reset_state()
    with torch.no_grad():
        expected = model(x).numpy()
        if (error := difference(run([x.numpy()]), expected)) > 1e-3:
            # Only where the synthetic weights are so wild that float32 itself is no closer to the true result.
            assert error < 4 * difference(model.double()(x.double()).numpy(), expected) < 1


def check_mobile_exports(case, model, record):
    """Each passes its own check against the ModuleList, or is refused with a layer's name."""
    size = case.inputs()[0].shape[:1:-1]
    for suffix in (".tflite", ".param"):
        try:
            files = model.export(f"mobile{suffix}", size=size).files
        except dn.DarknetError as error:
            if not re.match(r"layer \d+ \(\[\w+\], line \d+\) (needs|is recurrent)", str(error)):
                raise
            record(suffix, "refused")
        else:
            record(suffix, "matches")
            for path in files:
                path.unlink()


def check_case(case, record=None):
    weights, saved = case.write_weights(Path("recorded.weights")), Path("saved.weights")
    try:
        model = dn.load(case.cfg, weights)
        model.save_weights(saved)
        assert filecmp.cmp(weights, saved, shallow=False)
    finally:  # They take up to a gigabyte each.
        weights.unlink()
        saved.unlink(missing_ok=True)
    check_module(case, model)
    for name in ("tuned", "onnx", "device"):
        check_engine(case, model.snapshot(), name)
    check_onnx_export(case, model)
    if record:
        check_mobile_exports(case, model, record)


@pytest.mark.parametrize("case", list(corpus.cases("layers")), ids=lambda case: case.name)
def test_layer_case(case, record_property):
    check_case(case, record_property)


@needs_corpus
@pytest.mark.parametrize("name", FLAGSHIPS)
def test_flagship(name):
    check_case(corpus.Case(SHARED / "alexeyab" / f"{name}.cfg"))


@needs_corpus
@pytest.mark.conformance
@pytest.mark.parametrize("case", list(corpus.cases(root=SHARED)), ids=lambda case: case.name)
def test_recorded_case(case, record_property):
    check_case(case, record_property)
