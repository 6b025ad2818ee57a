"""A PyTorch port's model as a cfg and arrays that mean the same in AlexeyAB's Darknet."""

from dataclasses import dataclass, field, replace

import numpy as np

from darknet_py.cfg import parse_cfg
from darknet_py.graph import Value, ops
from darknet_py.heads import Yolo
from darknet_py.model.dialect_choice import port_of
from darknet_py.model.opening import Model
from darknet_py.network import Conventions, Layer, Network
from darknet_py.sections import lower
from darknet_py.sections.activations import ACTIVATIONS
from darknet_py.sections.dialects import ALEXEYAB, dialect_named
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError
from darknet_py.weights import Header

# For a port's own activations, Darknet's nearest.
_NEAREST = {"h_swish": "swish"}
# Its logistic function is 1 in float32.
_CERTAIN_LOGIT = 20.0
_FOLDED = ("implicit_add", "implicit_mul", "shift_channels", "control_channels")


def is_port(network: Network) -> bool:
    return dialect_named(network.dialect).is_port


def to_darknet_if_exact(model: Model) -> Model:
    """The model itself, if it is Darknet's already or Darknet cannot express it."""
    if not is_port(model.network):
        return model
    converted, inexact = to_darknet(model)
    return model if inexact else converted


def to_darknet(model: Model) -> tuple[Model, list[Layer]]:
    """The nearest plain model, and the layers in which it is not the same."""
    converter = _Converter(model)
    for layer in model.network.layers:
        converter.add(layer)
    return converter.model(), converter.inexact


def check_weights_file_is_enough(network: Network) -> None:
    """Refuse to write a .weights file that, with the same cfg, would be read as another network."""
    told = port_of(network.cfg)
    is_whole = all(stored.rows for stored in network.stored)
    if is_port(network) and not (is_whole and told and not told.others and told.dialect == network.dialect):
        raise DarknetError(
            f"with {network.cfg.path}, a .weights file would be read as another network than this {network.dialect} "
            "one. Export it to a new .cfg, or to .safetensors"
        )


@dataclass
class _Section:
    kind: str
    keys: dict[str, object]
    arrays: dict[str, Array] = field(default_factory=dict)


class _Converter:
    def __init__(self, model: Model) -> None:
        self._source, self._network = model, model.network
        self._sections: list[_Section] = []
        self._places: list[int] = []  # For each layer, the new section that gives its output.
        self._shift: Array | None = None  # What the next convolution must add to its input.
        self._reread = {source for layer in self._network.layers for source in self._network.sources(layer)}
        self.inexact: list[Layer] = []

    def add(self, layer: Layer) -> None:
        if self._shift is not None and layer.kind != "convolutional":
            raise self._error(layer, "follows a [shift_channels], which only a convolution can take in")
        reads_previous = not layer.kind.startswith(("route", "implicit"))
        if reads_previous and layer.index and self._network.layers[layer.index - 1].kind.startswith("implicit"):
            raise self._error(layer, "takes an implicit array as its input")
        match layer.kind:
            case "convolutional" | "depthwise":
                self._convolution(layer)
            case "maxpool":
                self._maxpool(layer)
            case "route" | "route_lhalf":
                self._route(layer)
            case "shortcut":
                self._shortcut(layer)
            case "reorg" if not self._keys(layer):
                self._space_to_depth(layer)
            case "se":
                self._squeeze_and_excite(layer)
            case "yolo":
                self._yolo(layer)
            case kind if kind in _FOLDED:
                self._fold(layer)
            case _:
                keys = self._keys(layer) | ({"from": self._references(layer)} if self._network.sources(layer) else {})
                self._sections.append(_Section(layer.kind, keys, self._arrays(layer)))
        self._places.append(len(self._sections) - 1)

    def model(self) -> Model:
        net = {option.key: option.value for option in self._network.cfg.sections[0].options.values()}
        sections = [_Section("net", {**net, "letter_box": 1}), *self._sections]
        blocks = ("".join([f"[{s.kind}]\n", *(f"{key}={value}\n" for key, value in s.keys.items())]) for s in sections)
        cfg = parse_cfg("\n".join(blocks), self._network.cfg.path)
        network = lower(cfg, Conventions(ALEXEYAB.name, ALEXEYAB.batchnorm_has_bias))
        named = {f"{n}.{name}": a for n, section in enumerate(self._sections) for name, a in section.arrays.items()}
        arrays = {stored.key: np.array(named[stored.key], np.float32).reshape(stored.dims) for stored in network.stored}
        header = replace(Header.fresh(ALEXEYAB.name), seen=self._source.header.seen)
        return replace(self._source, network=network, arrays=arrays, header=header)

    # Sections

    def _convolution(self, layer: Layer) -> None:
        product, arrays = _value(layer, ops.Conv), self._arrays(layer)
        op, activation = product.op, _value(layer, ops.Activation).op
        assert isinstance(op, ops.Conv)
        assert isinstance(activation, ops.Activation)
        if activation.name not in ACTIVATIONS:
            self.inexact.append(layer)
        if "bn.running_var" in arrays:
            arrays["bn.running_var"] += dialect_named(self._network.dialect).epsilon - ALEXEYAB.epsilon
        if self._shift is not None:
            if op.padding or op.groups > 1:
                raise self._error(layer, "has padding or groups, and so cannot take in the [shift_channels] before it")
            added, self._shift = arrays["conv.weight"].sum(axis=(2, 3)) @ self._shift, None
            if "conv.bias" in arrays:
                arrays["conv.bias"] += added
            else:
                arrays["bn.running_mean"] -= added
        self._add_convolution(arrays, op, _NEAREST.get(activation.name, activation.name))

    def _maxpool(self, layer: Layer) -> None:
        op = layer.output.op
        assert isinstance(op, ops.Pool)
        if len(layer.values) > 1:  # A convolution that copies its input gives the row and column of zeros.
            channels = layer.output.channels
            weight = np.tile(np.array([[0, 0], [0, 1]]), (channels, 1, 1, 1))
            self._add_convolution({"conv.weight": weight}, ops.Conv(padding=1, groups=channels))
        keys: dict[str, object] = {"size": op.size, "stride": op.stride[0], "padding": sum(op.padding)}
        self._sections.append(_Section("maxpool", keys))

    def _route(self, layer: Layer) -> None:
        places = [self._places[source] for source in self._network.sources(layer)]
        slices = [value for value in layer.values if isinstance(value.op, ops.Slice)]
        if slices and isinstance(slices[0].inputs[0].op, ops.Concat) and slices[0].inputs[0] in layer.values:
            self._sections.append(_Section("route", {"layers": ",".join(map(str, places))}))
            places = [len(self._sections) - 1]
        elif len(places) == 1 and slices and slices[0].inputs[0] is self._network.layers[layer.index - 1].output:
            places = [self._places[-1]]
        keys: dict[str, object] = {"layers": ",".join(map(str, places))}
        if slices and isinstance(op := slices[0].op, ops.Slice):
            width = op.stop - op.start
            keys |= {"groups": slices[0].inputs[0].channels // width, "group_id": op.start // width}
        self._sections.append(_Section("route", keys))

    def _shortcut(self, layer: Layer) -> None:
        section = _Section("shortcut", {"from": self._references(layer), "activation": "linear"})
        for logits in self._arrays(layer).values():
            section.keys["weights_type"] = "per_feature"
            section.arrays["weight"] = ops.Math("sigmoid").evaluate(logits) * 2 / logits.size
        self._sections.append(section)

    def _space_to_depth(self, layer: Layer) -> None:
        """As a convolution that picks each value. No reorg of Darknet has this order."""
        channels = layer.output.channels // 4
        weight = np.eye(4 * channels).reshape(-1, 2, 2, channels).transpose(0, 3, 2, 1)
        self._add_convolution({"conv.weight": weight}, ops.Conv((2, 2)))

    def _squeeze_and_excite(self, layer: Layer) -> None:
        squeeze, excite = (array[..., None, None] for array in self._arrays(layer).values())
        channels, source = len(excite), self._places[-1]
        self._sections.append(_Section("avgpool", {}))
        self._add_convolution({"conv.weight": squeeze}, ops.Conv(), "relu")
        self._add_convolution({"conv.weight": excite, "conv.bias": np.full(channels, 3)}, ops.Conv(), "relu6")
        self._add_convolution({"conv.weight": np.full((channels, 1, 1, 1), 1 / 6)}, ops.Conv(groups=channels))
        self._sections.append(_Section("scale_channels", {"from": source}))

    def _fold(self, layer: Layer) -> None:
        if layer.kind.startswith("implicit"):
            return
        source = self._network.layers[self._network.sources(layer)[0]]
        if not source.kind.startswith("implicit") or layer.index in self._reread:
            raise self._error(layer, "can be folded only with an implicit array, and if no route reads it")
        (array,) = self._arrays(source).values()
        if layer.kind == "shift_channels":
            self._shift = array.ravel()
        else:
            self._transform_last_convolution(layer, array.ravel(), 0)

    def _yolo(self, layer: Layer) -> None:
        head = layer.head
        assert isinstance(head, Yolo)
        if head.has_certain_class:
            is_class = head.class_of_inputs() >= 0
            self._transform_last_convolution(layer, ~is_class, is_class * _CERTAIN_LOGIT)
        if head.squashes_sizes:
            self._last_convolution(layer).keys["activation"] = "logistic"
        keys = {key: value for key, value in self._keys(layer).items() if key not in ("nms_kind", "beta_nms")}
        self._sections.append(
            _Section(
                "yolo", {**keys, "scale_x_y": head.scale_x_y, "new_coords": int(head.new_coords or head.squashes_sizes)}
            )
        )

    # Helpers

    def _add_convolution(self, arrays: dict[str, Array], op: ops.Conv, activation: str = "linear") -> None:
        filters, _, size, _ = arrays["conv.weight"].shape
        keys: dict[str, object] = {"batch_normalize": 1} if "bn.bias" in arrays else {}
        keys |= {"filters": filters, "size": size, "stride": op.stride[0]}
        keys |= {"pad": 1} if op.padding == size // 2 else {"padding": op.padding}
        keys |= {"groups": op.groups} if op.groups > 1 else {}
        bias = {} if "bn.bias" in arrays else {"conv.bias": np.zeros(filters)}
        self._sections.append(_Section("convolutional", {**keys, "activation": activation}, {**bias, **arrays}))

    def _last_convolution(self, layer: Layer) -> _Section:
        last = self._sections[-1]
        is_read_again = any(
            self._places[source] == len(self._sections) - 1 for source in self._reread if source < layer.index
        )
        if last.kind != "convolutional" or last.keys["activation"] != "linear" or is_read_again:
            raise self._error(layer, "needs a linear convolution before it, which no other layer reads")
        return last

    def _transform_last_convolution(self, layer: Layer, factors: Array, terms: Array | float) -> None:
        arrays = self._last_convolution(layer).arrays
        owner = "bn" if "bn.bias" in arrays else "conv"
        arrays[f"{owner}.weight"] = (arrays[f"{owner}.weight"].T * factors).T
        arrays[f"{owner}.bias"] = arrays[f"{owner}.bias"] * factors + terms

    def _keys(self, layer: Layer) -> dict[str, object]:
        return {key: option.value for key, option in self._network.cfg.sections[layer.index + 1].options.items()}

    def _arrays(self, layer: Layer) -> dict[str, Array]:
        return {stored.key.partition(".")[2]: self._source.arrays[stored.key].copy() for stored in layer.stored}

    def _references(self, layer: Layer) -> str:
        return ",".join(str(self._places[source]) for source in self._network.sources(layer))

    def _error(self, layer: Layer, problem: str) -> DarknetError:
        return DarknetError(f"Darknet cannot express {self._network.cfg.path}: {layer} {problem}")


def _value(layer: Layer, kind: type[ops.Op]) -> Value:
    return next(value for value in layer.values if isinstance(value.op, kind))
