import runpy

import pytest

from darknet_py import zoo
from darknet_py.cfg import KeyReader, read_cfg
from darknet_py.graph import ops
from darknet_py.model import open_model
from darknet_py.sections import keys
from darknet_py.sections.registry import KINDS
from tests.support import ROOT, SHARED, needs_corpus

ORIGINALS = dict.fromkeys("yolov3 yolov3-tiny yolov3-spp yolov4 yolov4-tiny yolov7 yolov7-tiny".split(), "alexeyab")
ORIGINALS |= dict.fromkeys("yolov1 yolov2 yolov2-tiny darknet53".split(), "pjreddie")


def graph(path):
    network = open_model(path).network
    values = [network.input, *(value for layer in network.layers for value in layer.values)]
    number = {value: index for index, value in enumerate(values)}

    def comparable(op):
        return (
            op.array.tolist()
            if isinstance(op, ops.Constant)
            else op.indices.tolist()
            if isinstance(op, ops.Gather)
            else op
        )

    nodes = [(v.layer, comparable(v.op), v.shape, [number[source] for source in v.inputs]) for v in values]
    return nodes, network.stored, network.heads, network.letterbox, network.dialect


def training_keys(path):
    found = []
    for section in read_cfg(path).sections:
        inert = keys.NET if section.kind == "net" else KINDS[section.kind].inert | keys.ANY_LAYER
        options = KeyReader(path, section, [])
        wanted = [key for key in section.options if key in inert or key in ("anchors", "num")]
        found.append(
            {key: options.text(key) if key in ("policy", "iou_loss") else options.numbers(key) for key in wanted}
        )
    return found


@needs_corpus
@pytest.mark.parametrize("name", ORIGINALS)
def test_same_network_as_the_original(name, tmp_path):
    ours, original = ROOT / "cfg" / f"{name}.cfg", tmp_path / "original.cfg"
    text = (SHARED / ORIGINALS[name] / f"{name}.cfg").read_text()
    original.write_text(text.replace("mask = 0,1,2", "mask = 1,2,3") if name == "yolov3-tiny" else text)
    assert graph(ours) == graph(original)
    assert training_keys(ours) == training_keys(original)


def test_files_are_what_the_generator_writes():
    texts = runpy.run_path(str(ROOT / "cfg" / "generate.py"))["texts"]()
    assert {path.name: path.read_text() for path in (ROOT / "cfg").glob("*.cfg")} == texts


@pytest.mark.parametrize("official", [o for o in zoo.catalogue().values() if o.size], ids=lambda o: o.name)
def test_official_weights_have_the_size_that_the_cfg_needs(official):
    layers = open_model(official.cfg_path).network.layers[: official.layers]
    assert official.size - 4 * sum(layer.floats_in_file for layer in layers) in (16, 20)


def test_yolov5s_has_its_published_parameter_count():
    network = open_model("yolov5s").network
    assert sum(array.floats_in_file for array in network.stored if ".running_" not in array.key) == 7_235_389


def test_yolov3_tiny_has_the_mask_of_its_weights():
    assert open_model(ROOT / "cfg" / "yolov3-tiny.cfg").network.heads[-1].mask == (1, 2, 3)
