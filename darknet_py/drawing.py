"""Boxes and labels on a picture."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image, ImageDraw, ImageFont

from darknet_py.graph import Array
from darknet_py.images import to_image

if TYPE_CHECKING:
    from darknet_py.results import Detections

_SMALLEST_SIDE = 320
_GOLDEN_TURN = 0.381966
# Pillow's own font has only Latin letters. These come with Linux, Windows or macOS.
_SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc"),
    *("DroidSansFallbackFull.ttf", "arial.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "Arial Unicode.ttf"),
)
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
Box = tuple[float, float, float, float]


class Label(NamedTuple):
    box: Sequence[float]
    name: str
    score: str
    colour: tuple[int, int, int]


def draw(pixels: Array, found: "Detections", *, enlarge: bool = True) -> Image.Image:
    """A copy of the picture with its detections. With `enlarge`, a thumbnail grows until labels fit on it."""
    image = to_image(pixels).convert("RGB")
    zoom = -(-_SMALLEST_SIDE // max(image.size)) if enlarge else 1
    if zoom > 1:
        image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.BICUBIC)
    labels = [
        Label([edge * zoom for edge in row.xyxy], row.name, f"{row.confidence:.0%}", colour(row.class_id))
        for row in found
    ]
    return draw_labels(image, labels)


def draw_labels(image: Image.Image, labels: Sequence[Label]) -> Image.Image:
    """On the RGB `image` itself. Earlier labels lie on top."""
    canvas, placed = ImageDraw.Draw(image), list[Box]()
    font_size = max(12, round((image.width * image.height) ** 0.5 / 42))
    if labels:  # Small objects in a large picture would vanish under labels in proportion to it.
        typical = median(abs(x2 - x1) + abs(y2 - y1) for (x1, y1, x2, y2), *_ in labels)
        font_size = round(min(font_size, max(12, typical / 6, font_size / 4)))
    line, texts = max(2, round(font_size / 6)), list[tuple[str, Font]]()
    for (x1, y1, x2, y2), _, _, fill in reversed(labels):
        canvas.rounded_rectangle((min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)), line, outline=fill, width=line)
    for label in labels:
        name, font = _lettering(" ".join(label.name.split()), font_size)
        texts.append((f"{name} {label.score}".strip(), font))
        size = font.getlength(texts[-1][0]) + 3 * line, font_size + 2 * line
        placed.append(_place((label.box[0], label.box[1] + line), size, image.size, placed))
    for (text, font), label, (left, top, right, bottom) in reversed(list(zip(texts, labels, placed, strict=True))):
        red, green, blue = label.colour
        canvas.rounded_rectangle((left, top, right, bottom), line, fill=label.colour)
        ink = "black" if 0.299 * red + 0.587 * green + 0.114 * blue > 140 else "white"
        canvas.text(((left + right) / 2, (top + bottom) / 2), text, fill=ink, font=font, anchor="mm")
    return image


def colour(class_id: int) -> tuple[int, int, int]:
    """Neighbouring classes get distant hues."""
    red, green, blue = colorsys.hsv_to_rgb((0.58 + class_id * _GOLDEN_TURN) % 1, 0.78, 0.96)
    return round(255 * red), round(255 * green), round(255 * blue)


def _place(corner: tuple[float, float], size: tuple[float, float], picture: tuple[int, int], taken: list[Box]) -> Box:
    """Above the box's corner and inside the picture; a little lower if a better detection's label is there."""
    width, height = size
    left, above = max(0, min(corner[0], picture[0] - width)), max(0, corner[1] - height)
    choices = [(left, top, left + width, top + height) for top in (above, above + height, above + 2 * height)]
    for box in choices:
        covers = any(box[0] < b[2] and b[0] < box[2] and box[1] < b[3] - 1 and b[1] < box[3] - 1 for b in taken[:200])
        if not covers and box[3] <= picture[1]:
            return box
    return choices[0]


@lru_cache(maxsize=1024)
def _lettering(name: str, size: int) -> tuple[str, Font]:
    """The name and a font that has its letters; without one, the name in escapes rather than in empty boxes."""
    for file in () if name.isascii() else _SYSTEM_FONTS:
        with suppress(OSError):
            font = ImageFont.truetype(file, size)
            missing = bytes(font.getmask("\U0010fffe"))
            if all(bytes(font.getmask(letter)) != missing for letter in name.replace(" ", "")):
                return name, font
    return name.encode("ascii", "backslashreplace").decode(), _default_font(size)


_default_font = lru_cache(maxsize=16)(ImageFont.load_default)
