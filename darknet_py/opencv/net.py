"""OpenCV's `Net`."""

import time
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from darknet_py.engines import Engine, Settings, start_engine
from darknet_py.engines.base import State
from darknet_py.graph import Value
from darknet_py.model import Model
from darknet_py.model.summary import flops
from darknet_py.opencv import original
from darknet_py.opencv.layers import NetLayer, layers_of
from darknet_py.opencv.rows import region_rows
from darknet_py.pictures.resize import Size
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError, ShapeError
from darknet_py.support.spelling import suggestion

# An engine has one input size, and a copy of the weights. A small model may keep more of them.
_KEPT_WEIGHT_BYTES, _FEWEST_ENGINES, _MOST_ENGINES = 1 << 29, 4, 16


class Net:
    """As in OpenCV, it holds its input between `setInput` and `forward`, so each thread needs its own."""

    def __init__(self, model: Model) -> None:
        """`model.arrays` is empty if there are no weights."""
        self._model, self._network = model, model.network
        self._layers, self._unconnected = layers_of(model.network, model.arrays)
        self._ids = {layer.name: number for number, layer in enumerate(self._layers)}
        self._engines: dict[tuple[Size, tuple[Value, ...]], Engine] = {}
        room = _KEPT_WEIGHT_BYTES // (4 * model.network.floats_in_file + 1)
        self._most_engines = min(max(room, _FEWEST_ENGINES), _MOST_ENGINES)
        self._seconds = 0.0
        self._input: Array | None = None
        self._states: dict[tuple[int, ...], State] = {}

    def setInput(self, blob: Any, name: str = "", scalefactor: float = 1.0, mean: Any = 0) -> None:
        """`blob` is (N, C, H, W). The network gets `(blob - mean) * scalefactor`, with a mean for each channel."""
        given = np.asarray(blob.get() if hasattr(blob, "get") else blob)  # A `cv2.UMat` has `get`.
        channels = self._network.input.channels
        with original.raising_cv2_errors():
            if given.ndim != 4 or given.shape[1] != channels or not given.size:
                raise ShapeError(f"a blob is (N, {channels}, H, W), as blobFromImage makes it, not {given.shape}")
        # New memory for each frame would cost a small network a tenth of its time.
        is_reusable = self._input is not None and self._input.shape == given.shape
        x = cast(Array, self._input) if is_reusable else np.empty(given.shape, np.float32)
        x[...] = given
        if np.any(mean):
            x -= np.append(mean, np.zeros(channels))[:channels, None, None].astype(np.float32)
        if scalefactor != 1:
            x *= np.float32(scalefactor)
        self._input = x

    def forward(self, outputName: str | Sequence[str] = "", *, outBlobNames: Sequence[str] | None = None) -> Any:
        """The output of the last layer or of a named one; for a list of names, a tuple."""
        names = outputName if outBlobNames is None else outBlobNames
        if names is None or isinstance(names, str):
            return self.outputs([names or self._layers[-1].name])[0]
        return self.outputs(names)

    def outputs(self, names: Sequence[str], with_nms: bool = True) -> tuple[Array, ...]:
        """`forward` for a list. `DetectionModel` turns off the NMS inside the heads."""
        with original.raising_cv2_errors():
            if self._input is None:
                raise DarknetError("call setInput before forward")
            layers, size = list(map(self.getLayer, names)), (self._input.shape[3], self._input.shape[2])
            values = tuple(dict.fromkeys([*self._network.raw_outputs, *(layer.value for layer in layers)]))
            engine, start = self._engine(size, values), time.perf_counter()
            arrays, state = engine.forward(self._input, self._states.get(self._input.shape))
        self._states = {self._input.shape: state}
        by_value = dict(zip(values, arrays, strict=True))
        outputs = tuple(_formed(layer, by_value[layer.value], size, with_nms) for layer in layers)
        self._seconds = time.perf_counter() - start
        return outputs

    def getLayerNames(self) -> tuple[str, ...]:
        """Without the input, so the layer with id `i` is at `i - 1`."""
        return tuple(layer.name for layer in self._layers[1:])

    def getUnconnectedOutLayers(self) -> Array:
        return np.array(self._unconnected, np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._layers[number].name for number in self._unconnected)

    def getLayerId(self, layer: str) -> int:
        return self._ids.get(layer, -1)

    def getLayer(self, layerId: int | str) -> NetLayer:
        """By id or by name."""
        number = self.getLayerId(layerId) if isinstance(layerId, str) else layerId
        if not 0 <= number < len(self._layers):
            with original.raising_cv2_errors():
                raise DarknetError(f"there is no layer {layerId}. {suggestion(str(layerId), self._ids)}")
        return self._layers[number]

    def getLayerTypes(self) -> tuple[str, ...]:
        return (*sorted({layer.type for layer in self._layers[1:]}), "__NetInputLayer__")

    def getLayersCount(self, layerType: str) -> int:
        return sum(layer.type == layerType for layer in self._layers)

    def getParam(self, layer: int | str, numParam: int = 0) -> Array:
        return self.getLayer(layer).blobs[numParam]

    def getFLOPS(self, netInputShape: Sequence[int]) -> int:
        """As Darknet counts them: only in layers with weights."""
        batch, _, height, width = np.ravel(netInputShape).tolist()
        shapes = self._network.shapes((width, height))
        return int(batch * sum(flops(value, shapes) for value in shapes))

    def getPerfProfile(self) -> tuple[int, Array]:
        """The last `forward` in OpenCV's ticks. The layers run as one, so the last has all of them."""
        ticks, by_layer = round(self._seconds * original.ticks_per_second()), np.zeros(len(self._layers) - 1)
        by_layer[-1] = ticks
        return ticks, by_layer

    def empty(self) -> bool:
        return False

    def setPreferableTarget(self, targetId: int) -> None:
        """Every target runs on the CPU."""

    def setPreferableBackend(self, backendId: int) -> None:
        """Every backend means the default engine."""

    def enableWinograd(self, useWinograd: bool) -> None:
        """The engine decides this for each layer."""

    def enableFusion(self, fusion: bool) -> None:
        """Any layer can be fetched without turning it off."""

    def _engine(self, size: Size, outputs: tuple[Value, ...]) -> Engine:
        engine = self._engines.pop((size, outputs), None)
        if engine is None:
            if self._network.stored and not self._model.arrays:
                raise DarknetError(f"{self._network.cfg.path} was read without its weights")
            engine = start_engine(self._model, size, Settings(threads=original.threads()), outputs=outputs)
        self._engines[size, outputs] = engine  # The one used longest ago is now first.
        if len(self._engines) > self._most_engines:
            del self._engines[next(iter(self._engines))]
        return engine


def _formed(layer: NetLayer, x: Array, size: Size, with_nms: bool) -> Array:
    if layer.head:
        return region_rows(layer.head, x, size, layer.nms if with_nms else 0)
    if layer.form == "permuted":
        x = x.transpose(0, 2, 3, 1)
    return np.array(x.reshape(len(x), -1) if layer.form == "flat" else x, order="C")
