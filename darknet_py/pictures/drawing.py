"""Boxes and labels on a picture."""

import colorsys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from statistics import median
from typing import Any, NamedTuple

from PIL import Image, ImageDraw, ImageFont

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


def draw(
    image: Image.Image,
    found: Iterable[tuple[int, str, float, Box]],
    ids: Iterable[int] | None = None,
    *,
    enlarge: bool = True,
) -> Image.Image:
    """Rows of `Detections`, on the RGB `image` itself. With `enlarge`, a thumbnail grows until labels fit on it.

    With a tracker's `ids`, a label has its object's id in place of the score, and its own colour.
    """
    zoom = -(-_SMALLEST_SIDE // max(image.size)) if enlarge else 1
    if zoom > 1:
        image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.BICUBIC)
    labels = [
        Label([edge * zoom for edge in box], name, f"{confidence:.0%}", colour(class_id))
        for class_id, name, confidence, box in found
    ]
    if ids is not None:
        labels = [label._replace(score=f"#{n}", colour=colour(n)) for label, n in zip(labels, ids, strict=True)]
    return draw_labels(image, labels)


def draw_labels(image: Image.Image, labels: Sequence[Label]) -> Image.Image:
    """On the RGB `image` itself. Earlier labels lie on top."""
    canvas, placed = ImageDraw.Draw(image), list[Box]()
    font_size = max(12, round((image.width * image.height) ** 0.5 / 42))
    if labels:  # Small objects in a large picture would vanish under labels in proportion to it.
        typical = median(abs(x2 - x1) + abs(y2 - y1) for (x1, y1, x2, y2), *_ in labels)
        font_size = round(min(font_size, max(12, typical / 6, font_size / 4)))
    line = max(2, round(font_size / 6))
    for label in reversed(labels):
        _rectangle(canvas, label.box, line, outline=label.colour, width=line)
    texts = [[_stencil(text, font_size) for text in (label.name, label.score) if text] for label in labels]
    for label, words in zip(labels, texts, strict=True):
        size = sum(word.width for word in words) + 2 * line, font_size + 2 * line
        placed.append(_place((label.box[0], label.box[1] + line), size, image.size, placed) if words else (0, 0, 0, 0))
    for words, label, (left, top, right, bottom) in reversed(list(zip(texts, labels, placed, strict=True))):
        if not words:
            continue
        red, green, blue = label.colour
        _rectangle(canvas, (left, top, right, bottom), line, fill=label.colour)
        ink = (0, 0, 0) if 0.299 * red + 0.587 * green + 0.114 * blue > 140 else (255, 255, 255)
        for word in words:
            canvas.bitmap((round(left) + line, round((top + bottom - word.height) / 2)), word, ink)
            left += word.width
    return image


def colour(class_id: int) -> tuple[int, int, int]:
    """Neighbouring classes get distant hues."""
    red, green, blue = colorsys.hsv_to_rgb((0.58 + class_id * _GOLDEN_TURN) % 1, 0.78, 0.96)
    return round(255 * red), round(255 * green), round(255 * blue)


def _rectangle(canvas: ImageDraw.ImageDraw, box: Sequence[float], radius: int, **style: Any) -> None:
    """Rounded if there is room. Pillow raises an error for some boxes of a few pixels, between whole coordinates."""
    (left, right), (top, bottom) = (sorted(map(round, box[axis::2])) for axis in (0, 1))
    has_room = min(right - left, bottom - top) > 2 * radius + 2
    canvas.rounded_rectangle((left, top, right, bottom), radius * has_room, **style)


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
def _stencil(text: str, size: int) -> Image.Image:
    """The text with half a space on each side. Rendering it would be most of the work, and the same words recur."""
    text, font = _lettering(" ".join(text.split()), size)
    stencil = Image.new("L", (round(font.getlength(text) + size / 4), 3 * size // 2))
    ImageDraw.Draw(stencil).text((stencil.width / 2, stencil.height / 2), text, 255, font, "mm")
    return stencil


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
