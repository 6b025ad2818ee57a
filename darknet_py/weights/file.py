"""The .weights format: a short header, then each stored array as bare float32, in the cfg's order."""

import io
import os
import struct
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from math import prod, sqrt
from pathlib import Path

import numpy as np

from darknet_py.graph import ops
from darknet_py.network import Network
from darknet_py.support.arrays import Array
from darknet_py.support.errors import WeightsError
from darknet_py.support.files import StrPath, reporting
from darknet_py.support.writing import replacing
from darknet_py.weights import Header

_OTHER_FILES = {
    b"<": "an HTML page, which the server sent in place of the file; download it again",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, or a PyTorch checkpoint, which must be given by its path",
    b"\xff\xd8\xff": "a JPEG picture. The order of the arguments is CFG WEIGHTS SOURCE",
    b"\x89PNG": "a PNG picture. The order of the arguments is CFG WEIGHTS SOURCE",
}


class WeightsFile:
    """An open .weights file, which knows nothing of a cfg yet."""

    def __init__(self, path: StrPath, content: bytes | None = None) -> None:
        """With `content`, `path` is only for messages."""
        self.path = Path(path)
        with reporting(path, WeightsError):
            self._file = self.path.open("rb") if content is None else io.BytesIO(content)
            weakref.finalize(self, self._file.close)
            self.size = self._file.seek(0, os.SEEK_END)
            self._file.seek(0)
            start = self._file.read(256)
        self._refuse_other_files(start)
        major, minor, revision, self._seen_low, self._seen_high = struct.unpack_from("<3i2I", start.ljust(20, b"\0"))
        self._version = (major, minor, revision)
        self.header = self._header(wide=10 * major + minor >= 2 and max(major, minor) < 1000)

    @property
    def other_header(self) -> Header | None:
        """The header at its other length, if the file's bytes 16 to 19 fit that length better.

        In a 20-byte header they are the upper half of `seen`, and nearly 0. After a 16-byte header they are a trained
        bias, which is not. This tells a header of the wrong length from a file that lost or gained four bytes at
        its end.
        """
        wide = self._seen_high < 1 << 16
        return self._header(wide) if wide != self.header.wide else None

    def floats_after(self, header: Header) -> float:
        return (self.size - len(bytes(header))) / 4

    def read(self, offset: int, count: int) -> Array:
        values = np.empty(count, "<f4")
        with reporting(self.path, WeightsError):
            self._file.seek(offset)
            if self._file.readinto(values.data) != values.nbytes:
                raise WeightsError(f"{self.path}: it shrank while it was being read")
        return values

    def _header(self, wide: bool) -> Header:
        return Header(self._version, self._seen_low + (self._seen_high << 32 if wide else 0), wide)

    def _refuse_other_files(self, start: bytes) -> None:
        text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
        for signature, what in _OTHER_FILES.items():
            if text.startswith(signature) and b"\0\0" not in start[:4]:
                raise WeightsError(f"{self.path}: not Darknet weights, but {what}")
        if len(start) < 16:
            raise WeightsError(f"{self.path}: {len(start)} bytes, too short for Darknet weights; download it again")
        if b"\0" not in start:
            raise WeightsError(
                f"{self.path}: text, not Darknet weights. Are the arguments swapped? The order is CFG WEIGHTS"
            )


class LazyArrays(Mapping[str, Array]):
    """A network's stored arrays by key. Each look-up makes a new array, so no caller holds more than it needs."""

    def __init__(self, network: Network, make: Callable[[ops.Stored], Array]) -> None:
        self._stored = {stored.key: stored for stored in network.stored}
        self._make = make

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, key: str) -> Array:
        return self._make(self._stored[key])


def read_arrays(network: Network, header: Header, file: WeightsFile | None, seed: int) -> LazyArrays:
    """Those that `file` does not reach are freshly initialised from `seed`."""
    ends = accumulate((4 * stored.floats_in_file for stored in network.stored), initial=len(bytes(header)))
    starts = dict(zip(network.stored, ends, strict=False))

    def read(stored: ops.Stored) -> Array:
        if file is None or starts[stored] >= file.size or not stored.rows:
            return fresh_array(stored, seed)
        values = checked(file.read(starts[stored], stored.floats_in_file), stored, file.path)
        if stored.transposed:
            values = np.ascontiguousarray(values.reshape(-1, stored.rows).T)
        values = values.reshape(stored.rows, *stored.dims[1:])
        if stored.rows < stored.dims[0]:
            return np.concatenate([values, fresh_array(stored, seed)[stored.rows :]])
        return values

    return LazyArrays(network, read)


def fresh_array(stored: ops.Stored, seed: int) -> Array:
    if stored.fill is not None:
        return np.full(stored.dims, stored.fill, np.float32)
    generator = np.random.default_rng([seed, zlib.crc32(stored.key.encode())])
    bound = sqrt(2 / prod(stored.dims[1:][-3:]))
    return generator.random(stored.dims, np.float32) * np.float32(2 * bound) - np.float32(bound)


def checked(values: Array, stored: ops.Stored, path: Path) -> Array:
    layer, _, name = stored.key.partition(".")
    if not np.isfinite(values).all():
        raise WeightsError(
            f"{path}: NaN or infinite values in layer {layer} ({name}); training diverged or the file is damaged"
        )
    if name.endswith("running_var") and values.min() <= -ops.BATCH_NORM_EPSILON:
        raise WeightsError(f"{path}: negative variances in layer {layer}, which give NaN; is this the right cfg?")
    return values


def write_weights(path: StrPath, header: Header, stored: Sequence[ops.Stored], arrays: Mapping[str, Array]) -> None:
    with replacing(path, sync=True) as scratch, scratch.open("wb") as file:
        file.write(bytes(header))
        for array in stored:
            if array.rows:
                rows = arrays[array.key][: array.rows].reshape(array.rows, -1)
                file.write(np.ascontiguousarray(rows.T if array.transposed else rows, "<f4").data)
