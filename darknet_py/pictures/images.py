"""Any picture as upright 8-bit pixels."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from darknet_py.support.arrays import Array
from darknet_py.support.errors import ImageError
from darknet_py.support.files import StrPath, reporting

Source = StrPath | bytes | Image.Image | Array

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_ORIENTATION = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_LARGE_PIXELS, _MOST_ROWS = 4_000_000, 1 << 16


def read_pixels(source: Source, channels: int = 3) -> Array:
    """`source` as a (height, width, channels) uint8 array. An array in that form is returned as it is."""
    return _from_array(source, channels) if isinstance(source, np.ndarray) else _to_array(read_image(source, channels))


def read_image(source: Source, channels: int = 3) -> Image.Image:
    """`source` decoded and upright, with that many channels. An image in that form is returned as it is."""
    if isinstance(source, np.ndarray):
        return to_image(_from_array(source, channels))
    if not isinstance(source, str | os.PathLike | bytes | Image.Image):
        raise ImageError(f"a source is a path, bytes, a PIL image or an RGB uint8 array, not {type(source).__name__}")
    name = "the bytes" if isinstance(source, bytes) else "the image" if isinstance(source, Image.Image) else source
    with _reading(name):
        if isinstance(source, Image.Image):
            return _from_image(source, channels)
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that is to be turned.
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            image = _from_image(Image.open(file), channels)
    # Saving would pass some of it on, such as the place where a photograph was taken. WebP needs its timestamp.
    image.info = {key: value for key, value in image.info.items() if key == "timestamp"}
    return image


def upright_size(path: StrPath) -> tuple[int, int]:
    """Without decoding the picture."""
    size, turn, _ = _header(path)
    return (size[1], size[0]) if turn in (5, 6, 7, 8) else size


def is_plain_picture(path: StrPath) -> bool:
    """Whether every program shows it as we read it: it is an upright JPEG or PNG of 8 bits."""
    _, turn, kind = _header(path)
    return turn not in _TURNS and kind in {(name, mode) for name in ("JPEG", "PNG") for mode in ("RGB", "L")}


def _header(path: StrPath) -> tuple[tuple[int, int], int, tuple[str | None, str]]:
    with _reading(path), Image.open(path) as image:
        # A PNG's own method would decode it, and a TIFF's size is upright already.
        turn = 1 if image.format == "TIFF" else Image.Image.getexif(image).get(_ORIENTATION, 1)
        return image.size, turn, (image.format, image.mode)


@contextmanager
def _reading(name: StrPath) -> Iterator[None]:
    with reporting(name, ImageError):
        try:
            yield
        except UnidentifiedImageError:
            raise ImageError(f"{name}: not a picture in any format that Pillow reads") from None
        except (Image.DecompressionBombError, ValueError, TypeError, SyntaxError, struct.error) as error:
            raise ImageError(f"{name}: {error}") from error


def is_tensor(source: object) -> bool:
    """Without importing torch."""
    return hasattr(source, "is_cuda")


def from_bgr(source: Source) -> Source:
    """An array or tensor of BGR or BGRA pixels as RGB or RGBA. Files and PIL images know their own order."""
    pixels: Any = source
    if not (isinstance(source, np.ndarray) or is_tensor(source)) or pixels.shape[2:] not in ((3,), (4,)):
        return source
    is_reversed = isinstance(source, np.ndarray) and pixels.shape[2] == 3  # That needs no copy.
    swapped: Source = pixels[..., ::-1] if is_reversed else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    return swapped


def is_large(image: Image.Image) -> bool:
    """Whether copying row by row pays. Pillow's own way to an array makes two more copies of the whole."""
    return image.width * image.height > _LARGE_PIXELS and image.height < _MOST_ROWS


def rows_of(image: Image.Image, rows: Array) -> Array:
    """Those rows of its pixels."""
    pixels = np.empty((len(rows), image.width, len(image.getbands())), np.uint8)
    for out, row in zip(pixels, rows.tolist(), strict=True):
        out.data.cast("B")[:] = image.crop((0, row, image.width, row + 1)).tobytes()
    return pixels


def to_image(pixels: Array) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _from_array(array: Array, channels: int) -> Array:
    pixels = array[..., None] if array.ndim == 2 else array
    if array.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in {*_MODES, channels} or not array.size:
        raise ImageError(
            f"an array must be uint8 RGB of shape (height, width, 3), not {array.dtype} of shape {array.shape}"
        )
    return pixels if pixels.shape[2] == channels else _to_array(_from_image(to_image(pixels), channels))


def _to_array(image: Image.Image) -> Array:
    if is_large(image):
        return rows_of(image, np.arange(image.height))
    return np.asarray(image).reshape(image.height, image.width, -1)


def _from_image(image: Image.Image, channels: int) -> Image.Image:
    if channels not in _MODES:
        raise ImageError(f"a network with channels={channels} takes arrays of that depth, not pictures")
    image.load()  # This turns a TIFF, and drops its tag.
    # `ImageOps.exif_transpose` also rewrites all the other tags, and fails on one of the wrong type.
    if (turn := _TURNS.get(image.getexif().get(_ORIENTATION, 1))) is not None:
        image = image.transpose(turn)
        image.info = {key: value for key, value in image.info.items() if key == "transparency"}
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == _MODES[channels] else image.convert(_MODES[channels])


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    values = np.nan_to_num(np.asarray(image))
    # 32-bit modes do not say which range they use.
    ranges = {"F": (1, 255), "I": (255,)}.get(image.mode, ())
    full_scale = next((limit for limit in ranges if values.max() <= limit), 65535)
    return Image.fromarray((values * np.float32(255 / full_scale)).round().clip(0, 255).astype(np.uint8))
