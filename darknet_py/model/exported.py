"""A file that `export` wrote for another runtime, as a model that can be run but not changed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from darknet_py.cfg import Cfg
from darknet_py.graph import Shape, apply, ops, placeholder
from darknet_py.heads import Decoded
from darknet_py.model.opening import EXPORT_SUFFIXES, Model, open_model
from darknet_py.network import Conventions, Layer, Network
from darknet_py.pictures.resize import Size
from darknet_py.support.errors import DarknetError, ShapeError
from darknet_py.support.extras import needing
from darknet_py.support.files import StrPath, reporting
from darknet_py.weights import Header

FACTS_KEY = "darknet_py"
_FORMAT = 1


@dataclass(frozen=True)
class ExportedModel(Model):
    """Its network has one layer, which stands for the whole file. `built_in` has an end-to-end file's thresholds."""

    built_in: tuple[float, float] | None = None


@dataclass(frozen=True)
class _WholeFile(ops.Op):
    classes: int
    fixed_size: Size | None

    def shape(self, x: Shape) -> Shape:
        if self.fixed_size and x[:1:-1] != self.fixed_size:
            raise ShapeError("the size was fixed by the export at {}x{}".format(*self.fixed_size))
        return 1, self.classes, 1, 1


def facts_of(model: Model, size: Size, letterbox: bool | None, **more: Any) -> dict[str, Any]:
    """What a program needs besides the network. With an `obstacle`, we cannot run the file ourselves."""
    network = model.network
    has_tree = any(layer.tree or (layer.head and layer.head.tree) for layer in network.layers)
    return {
        FACTS_KEY: _FORMAT,
        "names": list(model.names or map(str, range(network.classes))),
        "size": list(size),
        "channels": network.input.channels,
        "resize": network.resize_rule(letterbox),
        "border": network.border,
        "nms_distance_power": network.heads[-1].distance_power if network.heads else None,
        "obstacle": "recurrent states" if network.states else "a word tree" if has_tree else None,
    } | more


def is_export(path: StrPath) -> bool:
    return Path(path).suffix.lower() in EXPORT_SUFFIXES


def open_runnable(cfg: StrPath, weights: StrPath | None = None, *, dialect: str | None = None) -> Model:
    """`open_model`, which also takes an export."""
    if not is_export(cfg):
        return open_model(cfg, weights, dialect=dialect)
    if weights is not None or dialect is not None:
        raise DarknetError(f"{cfg} holds its own weights and dialect")
    path = Path(cfg)
    with reporting(path):
        path.open("rb").close()
    try:
        facts = {".onnx": _onnx_facts, ".tflite": _tflite_facts, ".param": _ncnn_facts}[path.suffix.lower()](path)
        return _model(path, facts)
    except DarknetError:
        raise
    except Exception as error:  # Each format's parser has errors of its own.
        lacking = (
            f"has no {path.with_suffix('.json').name} from `export` beside it"
            if path.suffix == ".param"
            else "is damaged"
        )
        raise DarknetError(
            f"{path} was not exported by darknet-py, or {lacking}. Nothing tells what its outputs mean; "
            "export it again from its cfg and weights"
        ) from error


def _model(path: Path, facts: Mapping[str, Any]) -> ExportedModel:
    if facts[FACTS_KEY] > _FORMAT:
        raise DarknetError(f"{path} is from a newer darknet-py; upgrade this one")
    if facts["obstacle"]:
        raise DarknetError(f"{path} has {facts['obstacle']}, for which darknet-py needs the cfg and weights")
    names, (width, height) = tuple(map(str, facts["names"])), map(int, facts["size"])
    image = placeholder((1, int(facts["channels"]), height, width))
    output = apply(_WholeFile(len(names), None if facts.get("any_size") else (width, height)), image)
    layer = Layer(0, "export", 1, (output,), output, ())
    if facts["resize"] != "crop":
        head = Decoded(classes=len(names), anchors=(), distance_power=facts["nms_distance_power"])
        layer = Layer(0, "export", 1, (output,), output, (), head=head, head_input=output)
    cfg, letterbox = Cfg(path, "", (), ()), facts["resize"] == "letterbox"
    network = Network(cfg, Conventions("alexeyab", True), image, (layer,), letterbox, (), float(facts["border"]))
    built_in = (float(facts["threshold"]), float(facts["nms"])) if "threshold" in facts else None
    return ExportedModel(network, {}, Header.fresh("alexeyab"), path, names, built_in=built_in)


def _onnx_facts(path: Path) -> Any:
    from darknet_py.onnx_writer.messages import proto

    model = proto.ModelProto.FromString(path.read_bytes())
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if model.producer_name == "darknet-py" and FACTS_KEY not in metadata:
        raise DarknetError(f"{path} does not say which NMS it needs, as exports before 0.3 did not; export it again")
    return json.loads(metadata[FACTS_KEY])


def _tflite_facts(path: Path) -> Any:
    with needing("tflite"):
        from ai_edge_litert.schema_py_generated import Model as Schema

    model = Schema.GetRootAs(path.read_bytes())
    buffers = {entry.Name(): entry.Buffer() for entry in map(model.Metadata, range(model.MetadataLength()))}
    return json.loads(model.Buffers(buffers[FACTS_KEY.encode()]).DataAsNumpy().tobytes())


def _ncnn_facts(path: Path) -> Any:
    return json.loads(path.with_suffix(".json").read_bytes())
