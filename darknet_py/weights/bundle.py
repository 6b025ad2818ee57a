"""A whole model in one .safetensors file: its arrays, with the cfg and class names as metadata."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from darknet_py.cfg import parse_cfg
from darknet_py.network import Conventions, Network
from darknet_py.sections import lower
from darknet_py.support.arrays import Array
from darknet_py.support.errors import WeightsError
from darknet_py.support.files import StrPath, reporting
from darknet_py.weights import Header
from darknet_py.weights.file import LazyArrays, checked

FORMAT_VERSION = 1
# With it, the keys are those of `Darknet.state_dict`.
KEY_PREFIX = "module_list."


def is_bundle(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".safetensors"


def write_bundle(
    path: Path, network: Network, arrays: Mapping[str, Array], header: Header, names: Sequence[str] | None
) -> None:
    from safetensors.numpy import save

    facts = {
        "darknet_py_format": FORMAT_VERSION,
        "cfg": network.cfg.text,
        "attachments": network.cfg.attachments,
        "conventions": asdict(network.conventions),
        "header": asdict(header),
        "names": names,
    }
    tensors = {KEY_PREFIX + key: np.ascontiguousarray(array) for key, array in arrays.items()}
    path.write_bytes(save(tensors, {key: json.dumps(value) for key, value in facts.items()}))


def read_bundle(path: Path) -> tuple[Network, Mapping[str, Array], Header, Path, tuple[str, ...] | None]:
    """The fields of a `Model`."""
    from safetensors import SafetensorError, safe_open

    try:
        with reporting(path, WeightsError):
            file: Any = safe_open(path, "numpy")
        metadata = file.metadata() or {}
        if "darknet_py_format" not in metadata:
            raise WeightsError(f"{path} holds no cfg; it was not written by `darknet-py export`")
        if json.loads(metadata["darknet_py_format"]) > FORMAT_VERSION:
            raise WeightsError(f"{path} was written by a later darknet-py; upgrade to read it")
        text, attachments, conventions, header, names = (
            json.loads(metadata[key]) for key in ("cfg", "attachments", "conventions", "header", "names")
        )
        network = lower(replace(parse_cfg(text, path), attachments=attachments), Conventions(**conventions))
        header = Header(tuple(header["version"]), header["seen"], header["wide"])
        return network, _tensors(file, network, path), header, path, names and tuple(names)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise WeightsError(f"{path} is damaged: {error}") from error


def same_model(first: Path, second: Path) -> bool:
    """Whether both bundles hold the same. Their bytes differ even then, as the metadata has no order."""
    from safetensors import SafetensorError, safe_open

    try:
        a, b = (cast(Any, safe_open(path, "numpy")) for path in (first, second))
        keys = a.keys()
        if (a.metadata(), keys) != (b.metadata(), b.keys()):
            return False
        return all(np.array_equal(a.get_tensor(key), b.get_tensor(key)) for key in keys)
    except (SafetensorError, TypeError):
        return False


def _tensors(file: Any, network: Network, path: Path) -> LazyArrays:
    for stored in network.stored:
        found = file.get_slice(KEY_PREFIX + stored.key)
        if (tuple(found.get_shape()), found.get_dtype()) != (stored.dims, "F32"):
            raise WeightsError(f"{path}: {KEY_PREFIX}{stored.key} is not float32 of shape {stored.dims}")
    return LazyArrays(network, lambda stored: checked(np.array(file.get_tensor(KEY_PREFIX + stored.key)), stored, path))
