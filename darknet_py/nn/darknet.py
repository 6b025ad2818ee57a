"""`Darknet`, the model that `dn.load` returns."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import type_before_parametrizations

from darknet_py import zoo
from darknet_py.export import ExportOptions, Report
from darknet_py.graph import Value, ops
from darknet_py.model import Model, open_model
from darknet_py.model.names import Names
from darknet_py.model.surgery import with_classes
from darknet_py.model.to_darknet import check_weights_file_is_enough
from darknet_py.nn.blocks import Origins, attribute, build_layer
from darknet_py.nn.functional import Memory
from darknet_py.pictures.resize import as_size
from darknet_py.support.arrays import Array
from darknet_py.support.defaults import NMS, THRESHOLD
from darknet_py.support.errors import DarknetError, ShapeError
from darknet_py.support.files import StrPath
from darknet_py.support.writing import WEIGHTS, check_named
from darknet_py.weights.bundle import is_bundle
from darknet_py.weights.file import LazyArrays, write_weights

IMAGE = -1


class Darknet(nn.Module):
    """A Darknet network as PyTorch modules. Entry `i` of `module_list` is Darknet's layer `i`."""

    def __init__(self, model: Model, origins: Origins | None = None) -> None:
        """`origins`, if given, receives the value of the graph behind each module."""
        super().__init__()
        self.network, self.header, self.weights_path = model.network, model.header, model.weights_path
        self.names = model.names
        self.module_list = nn.ModuleList()
        # For each layer, the layers whose outputs it is called with. A route may hand on another's output.
        self.sources: list[list[int]] = []
        makers: dict[Value, int] = {self.network.input: IMAGE}
        for layer in self.network.layers:
            module, inputs = build_layer(layer, model.arrays, self.module_list, {} if origins is None else origins)
            self.module_list.append(module)
            previous = self.network.layers[layer.index - 1].output if layer.index else None
            self.sources.append([layer.index - 1 if value is previous else makers[value] for value in inputs])
            makers.setdefault(layer.output, layer.index)
        self.heads = [layer.index for layer in self.network.layers if layer.head]
        # The layers that a loss takes the inputs of: the heads, or else a classifier's softmax.
        last = next((layer for layer in reversed(self.network.layers) if layer.kind != "cost"), self.network.layers[-1])
        self.ends = self.heads or [last.index]
        self._bypassed = self.ends if self.heads or last.kind == "softmax" else []
        self._last_reader = {source: index for index, sources in enumerate(self.sources) for source in sources}
        self._outlines = [_outline(module) for module in self.module_list]
        self._checked_size = self.network.size
        self.eval()

    def forward(self, x: Tensor, raw: bool = False) -> Tensor | list[Tensor]:
        """Run a (N, C, H, W) batch of floats in 0..1.

        A detector gives (N, boxes, 5 + classes): centre x, centre y, width and height in input pixels, objectness and
        class probabilities; any other network, its last layer's output. With `raw` it is a list of the heads' inputs,
        or of a classifier's logits.
        """
        outputs = self._run(x, raw=raw, keep_all=False)
        found = [outputs[index] for index in self.heads or [len(self.sources) - 1]]
        if raw:
            return found
        if len(found) == 1:
            return found[0]
        padded = zip(found, self.network.head_padding, strict=True)
        return torch.cat([nn.functional.pad(rows, (0, zeros)) if zeros else rows for rows, zeros in padded], dim=1)

    def layer_outputs(self, x: Tensor) -> list[Tensor]:
        """Every layer's output. A head's is its rows of `forward`."""
        outputs = self._run(x, raw=False, keep_all=True)
        return [outputs[index] for index in range(len(self.sources))]

    def reset_state(self) -> None:
        """Make recurrent sections forget earlier calls."""
        for memory in self.memories():
            memory.state = None

    def memories(self) -> list[Memory]:
        """The holders of the recurrent states, in the order of `network.states`."""
        return [attribute(self.module_list[state.layer], state.name) for state, _ in self.network.states]

    def save_weights(self, path: StrPath) -> None:
        """Write a .weights file that Darknet reads with the same cfg."""
        check_weights_file_is_enough(self.network)
        check_named(path, WEIGHTS)
        write_weights(path, self.header, self.network.stored, self.snapshot().arrays)

    def export(
        self,
        path: StrPath,
        *,
        names: Names | None = None,
        size: tuple[int, int] | int | None = None,
        batch: int | None = None,
        raw: bool = False,
        end_to_end: bool = False,
        threshold: float = THRESHOLD,
        nms: float = NMS,
        letterbox: bool | None = None,
        precision: str = "fp32",
        calibration: StrPath | None = None,
    ) -> Report:
        """Write a .onnx, .tflite, .param, .safetensors, .py or .cfg file, and check it. See `ExportOptions`."""
        from darknet_py.export.checked import export

        options = ExportOptions(
            names=names,
            size=None if size is None else as_size(size, "size"),
            batch=batch,
            raw=raw,
            end_to_end=end_to_end,
            threshold=threshold,
            nms=nms,
            letterbox=letterbox,
            precision=precision,
            calibration=calibration,
        )
        return export(self.snapshot(), path, options)

    def with_classes(self, names: Names) -> "Darknet":
        """A copy that predicts `names`, a list or a file. Classes that this model knows by name keep their weights."""
        return Darknet(with_classes(self.snapshot(), names))

    def clone(self) -> "Darknet":
        """A deep copy. Pruning leaves computed tensors on a module, which `copy.deepcopy` alone refuses."""
        computed = [v for part in self.modules() for v in vars(part).values() if torch.is_tensor(v) and not v.is_leaf]
        shared: dict[int, object] = {id(tensor): tensor.detach() for tensor in computed}
        return copy.deepcopy(self, {**shared, id(self.network): self.network})

    def snapshot(self, check: bool = True) -> Model:
        """The network with the modules' arrays, each copied as it is looked up.

        With `check`, a module that the cfg no longer describes is an error.
        """
        if check:
            if len(self.module_list) != len(self._outlines):
                raise DarknetError(
                    f"module_list has {len(self.module_list)} layers, not the cfg's {len(self._outlines)}"
                )
            for layer, module, outline in zip(self.network.layers, self.module_list, self._outlines, strict=True):
                if _outline(module) != outline:
                    raise DarknetError(
                        f"{layer} was replaced or resized, so {self.network.cfg.path} no longer describes the model; "
                        'Detector(model, engine="torch") still runs it'
                    )
        return Model(self.network, LazyArrays(self.network, self._copy_of), self.header, self.weights_path, self.names)

    def _copy_of(self, stored: ops.Stored) -> Array:
        tensor: Tensor = attribute(self.module_list, stored.key)
        return tensor.detach().to("cpu", torch.float32, copy=True, memory_format=torch.contiguous_format).numpy()

    def _run(self, x: Tensor, raw: bool, keep_all: bool) -> dict[int, Tensor]:
        if not torch.compiler.is_compiling():
            self._check_input(x)
        outputs = {IMAGE: x if x.dim() == 4 else x[:, :, None, None]}
        for index, module in enumerate(self.module_list):
            inputs = [outputs[source] for source in self.sources[index]]
            outputs[index] = inputs[0] if raw and index in self._bypassed else module(*inputs)
            for source in self.sources[index]:
                if not keep_all and self._last_reader[source] == index and source not in self.heads:
                    outputs.pop(source, None)
        return outputs

    def _check_input(self, x: Tensor) -> None:
        if x.dim() not in (2, 4) or not x.is_floating_point():
            raise ShapeError(f"the input must be (N, C, H, W) floats in 0..1, not {x.dtype} of shape {tuple(x.shape)}")
        first = getattr(self.module_list[0], "conv", None)
        if isinstance(first, nn.Conv2d) and x.shape[1] != first.in_channels:
            raise ShapeError(f"the input must be (N, {first.in_channels}, H, W), not {tuple(x.shape)}")
        size = (int(x.shape[3]), int(x.shape[2])) if x.dim() == 4 else (1, 1)
        if size != self._checked_size:
            self.network.shapes(size)
            self._checked_size = size


def _outline(module: nn.Module) -> tuple[object, ...]:
    """A module's type, settings, array shapes and children. They change if the user replaces or resizes it."""
    settings = (module.eps, module.affine) if isinstance(module, nn.BatchNorm2d) else module.extra_repr()
    arrays = [getattr(getattr(module, name, None), "shape", None) for name in ("weight", "bias", "running_var")]
    children = [(name, _outline(child)) for name, child in module.named_children() if name != "parametrizations"]
    return type_before_parametrizations(module).__name__, settings, arrays, children


def load(cfg: StrPath, weights: StrPath | None = None, *, partial: bool = False, dialect: str | None = None) -> Darknet:
    """Build the network of a cfg, or of a known model's name, in eval mode.

    Without `weights` it is freshly initialised, following `torch.manual_seed`. With `partial`, the file may be a
    backbone that ends between two layers. `weights` may also be a PyTorch port's checkpoint. `dialect` overrides the
    one that the files tell.
    """
    # Only fresh weights draw on the caller's random numbers.
    is_fresh = partial or (not is_bundle(cfg) and zoo.resolve(cfg, weights)[1] is None)
    seed = int(torch.randint(1 << 62, ())) if is_fresh else 0
    return Darknet(open_model(cfg, weights, dialect=dialect, partial=partial, seed=seed))
