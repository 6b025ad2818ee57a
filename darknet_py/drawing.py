"""Boxes and labels on a picture."""

import colorsys
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

from darknet_py.graph import Array
from darknet_py.images import to_image
from darknet_py.results import Detections

_SMALLEST_SIDE = 320
_GOLDEN_TURN = 0.381966
Box = tuple[float, float, float, float]


def draw(pixels: Array, found: Detections, *, enlarge: bool = True) -> Image.Image:
    """A copy of the picture with its detections. With `enlarge`, a thumbnail grows until labels fit on it."""
    image = to_image(pixels).convert("RGB")
    zoom = -(-_SMALLEST_SIDE // max(image.size)) if enlarge else 1
    if zoom > 1:
        image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.BICUBIC)
    canvas = ImageDraw.Draw(image)
    font_size = max(12, round((image.width * image.height) ** 0.5 / 42))
    line = max(2, round(font_size / 6))
    rows = [(row, [edge * zoom for edge in row.xyxy]) for row in found]
    for row, (x1, y1, x2, y2) in reversed(rows):
        box = (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2))
        canvas.rounded_rectangle(box, radius=line, outline=colour(row.class_id), width=line)

    font, placed = _font(font_size), list[Box]()
    labels = [f"{' '.join(row.name.split())} {row.confidence:.0%}" for row, _ in rows]
    for text, (_, (x1, y1, *_)) in zip(labels, rows, strict=True):
        placed.append(
            _place((x1, y1 + line), (font.getlength(text) + 3 * line, font_size + 2 * line), image.size, placed)
        )
    for text, (row, _), (left, top, right, bottom) in reversed(list(zip(labels, rows, placed, strict=True))):
        red, green, blue = fill = colour(row.class_id)
        canvas.rounded_rectangle((left, top, right, bottom), radius=line, fill=fill)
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


@lru_cache(maxsize=8)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
