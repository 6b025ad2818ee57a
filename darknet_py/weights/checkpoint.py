"""The checkpoints of PyTorch ports, and our own `state_dict` files. Nothing in such a file is ever run."""

import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_py.graph import ops
from darknet_py.network import Network
from darknet_py.support.arrays import Array
from darknet_py.support.errors import WeightsError, is_out_of_memory
from darknet_py.support.extras import needing_torch
from darknet_py.support.files import StrPath, reporting
from darknet_py.weights.file import LazyArrays, checked

# A zip archive, and the magic number of torch before 1.6.
_STARTS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")
_KEY = re.compile(r"(?:module\.)?(?:module_list|models)\.(\d+)\.(.+)")
# The ports' names for our modules and arrays.
_RENAMED = {
    r"^(Conv2d|DepthWise2d|conv_?\d+)\.": "conv.",
    r"^(BatchNorm2d|batch_norm_\d+|bn\d+)\.": "bn.",
    r"^(w|implicit)$": "weight",
    r"^se\.fc\.0\.": "squeeze.",
    r"^se\.fc\.2\.": "excite.",
    r"^yolo_\d+\.": "yolo.",
}
_NO_WEIGHTS = re.compile(r"\.yolo\.|num_batches_tracked$|total_ops$|total_params$")
_OTHER_FAMILY = "a YOLOv5, YOLOv8 or similar checkpoint, whose network no Darknet cfg describes; use its own package"


class Guess(NamedTuple):
    """A dialect's name, and why. `others` could have written the same files."""

    dialect: str
    reason: str
    others: str = ""


def is_checkpoint(path: StrPath) -> bool:
    with reporting(path, WeightsError), open(path, "rb") as file:
        return file.read(4) in _STARTS


class Checkpoint:
    """`tensors` are by our keys, such as "3.conv.weight"."""

    def __init__(self, path: StrPath) -> None:
        self.path, self._content = Path(path), _load(Path(path))
        state = next((self._content[key] for key in ("model", "state_dict") if key in self._content), self._content)
        self._names = [name for name in state if isinstance(name, str)] if isinstance(state, Mapping) else []
        self.tensors: dict[str, Any] = {}
        for name in self._names:
            if (match := _KEY.fullmatch(name)) and hasattr(state[name], "shape"):
                rest = match[2]
                for theirs, ours in _RENAMED.items():
                    rest = re.sub(theirs, ours, rest)
                self.tensors[f"{match[1]}.{rest}"] = state[name]
        if not self.tensors:
            is_other_family = any(re.match(r"(module\.)?model\.\d+\.", name) for name in self._names)
            found = _OTHER_FAMILY if is_other_family else "a PyTorch file without the layers of a Darknet cfg"
            raise WeightsError(f"{self.path}: {found}")

    @property
    def floats(self) -> int:
        """How many weights it holds."""
        return sum(tensor.numel() for key, tensor in self.tensors.items() if not _NO_WEIGHTS.search(key))

    def guess(self, from_cfg: Guess | None) -> Guess | None:
        """`from_cfg` is what the cfg's sections tell. None stands for our own `state_dict`, which tells nothing."""
        content, names = self._content, " ".join(self._names)
        if "best_fitness_p" in content or "wandb_id" in content:
            return Guess("wongkinyiu", "the checkpoint has the entries of WongKinYiu's training")
        if from_cfg:
            return from_cfg
        if re.search(r"models\.\d+\.conv\d", names):
            return Guess("alexeyab", "the checkpoint is from Tianxiaomo's port, which computes what Darknet does")
        if not re.search(r"\.(Conv2d|conv_\d+)\.", names):
            return None
        if content.get("epoch") == -1 and content.get("best_fitness", content.get("best_loss")) is None:
            return Guess("alexeyab", "the checkpoint was converted from a .weights file, and not trained")
        if ".Conv2d." in names:
            return Guess("ultralytics", "the checkpoint has the layout of ultralytics/yolov3", "tanluren, spurslipu")
        if "model" in content:
            return Guess("ultralytics-2019", "the checkpoint has the layout of ultralytics/yolov3 up to v6")
        return Guess("eriklindernoren", "the checkpoint has the layout of PyTorch-YOLOv3")

    def anchors(self, layer: int) -> Array | None:
        """A head's (anchors, 2) sizes in pixels, where the port saves them."""
        tensor = self.tensors.get(f"{layer}.yolo.anchors")
        return None if tensor is None else _as_array(tensor).reshape(-1, 2)

    def arrays(self, network: Network) -> LazyArrays:
        """Raises if it has other arrays than `network`, and names the first."""
        for stored in network.stored:
            self._check(stored, network)
        # Our own `state_dict` repeats the arrays that layers share.
        sharing = [n for n, section in enumerate(network.cfg.sections[1:]) if "share_index" in section.options]
        wanted = {stored.key for stored in network.stored}
        for key, tensor in self.tensors.items():
            if key not in wanted and not _NO_WEIGHTS.search(key) and int(key.partition(".")[0]) not in sharing:
                layer, _, name = key.partition(".")
                raise WeightsError(
                    f"{self.path} has {name} of shape {tuple(tensor.shape)} in layer {layer}, "
                    f"but {network.cfg.path} has none there"
                )

        def read(stored: ops.Stored) -> Array:
            return checked(_as_array(self.tensors[stored.key]).reshape(stored.dims), stored, self.path)

        return LazyArrays(network, read)

    def _check(self, stored: ops.Stored, network: Network) -> None:
        index, _, name = stored.key.partition(".")
        tensor = self.tensors.get(stored.key)
        found = None if tensor is None else tuple(tensor.shape)
        if found is None or [n for n in found if n != 1] != [n for n in stored.dims if n != 1]:
            raise WeightsError(
                f"{network.cfg.path} needs {name} of shape {stored.dims} in {network.layers[int(index)]}, "
                f"but {self.path} has {found or 'none'}"
            )


def _as_array(tensor: Any) -> Array:
    return np.array(tensor.detach().float().numpy(), order="C")


def _load(path: Path) -> Mapping[str, Any]:
    with needing_torch():
        import torch

    # A trained checkpoint has its best score as a NumPy value, under the names of NumPy 1 or 2.
    makers: tuple[Any, Any] = np.ndarray.__reduce__(np.empty(0))[0], np.float64(0).__reduce__()[0]
    modules = "numpy.core.multiarray", "numpy._core.multiarray"
    harmless: list[Any] = [(maker, f"{module}.{maker.__name__}") for maker in makers for module in modules]
    harmless += [np.ndarray, np.dtype, np.dtypes.Float64DType, np.dtypes.Float32DType, np.dtypes.Int64DType]
    # `safe_globals` removes its list afterwards, so it must not get what the host program has allowed.
    harmless = [each for each in harmless if each not in torch.serialization.get_safe_globals()]
    try:
        with torch.serialization.safe_globals(harmless), warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        needed = re.search(r"GLOBAL (\S+)", str(error))
        if needed and re.match(r"(models\.(yolo|common)|ultralytics)\.", needed[1]):
            raise WeightsError(f"{path}: {_OTHER_FAMILY}") from None
        raise WeightsError(
            f"{path}: it holds more than arrays{f', such as {needed[1]}' if needed else ''}, and reading that could "
            "run code. In the program that wrote it, save model.state_dict()"
        ) from None
    except Exception as error:  # A damaged pickle can fail in any way.
        if is_out_of_memory(error):
            raise
        raise WeightsError(f"{path}: a zip archive, or a damaged PyTorch checkpoint") from error
    return content if isinstance(content, Mapping) else {}
