"""Draw labelled scenes for the demo model: python examples/draw_shapes.py FOLDER [PICTURES] [SEED]

The folder gets pictures, label files and shapes.data, ready for `darknet-py train` and `darknet-py eval`.
"""

import colorsys
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

NAMES = ["circle", "square", "triangle", "star", "ring", "cross"]
OVERSAMPLING = 2


def outline(name):
    """Corners on or within the unit circle, as complex numbers."""
    if name == "cross":
        return np.outer(1j ** np.arange(4), [0.95 - 0.3j, 0.95 + 0.3j, 0.3 + 0.3j]).ravel()
    corners = {"square": 4, "triangle": 3, "star": 10}.get(name, 48)
    return np.exp(2j * np.pi * np.arange(corners) / corners) * np.resize([1, 0.45 if name == "star" else 1], corners)


def background(size, rng):
    """Blotches of colour, with strokes and specks as clutter."""
    blotches = rng.uniform(40, 215) + rng.normal(0, 28, (rng.integers(2, 7), rng.integers(2, 9), 3))
    image = Image.fromarray(blotches.clip(0, 255).astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image, "RGBA")
    for _ in range(rng.integers(5, 30)):
        start, ink = rng.random(2) * size, (*rng.integers(0, 256, 3).tolist(), int(rng.integers(60, 200)))
        path = start + rng.normal(0, rng.choice([0.01, 0.15]) * size[0], (3, 2)).cumsum(axis=0)
        pen.line(path.ravel().tolist(), ink, round(rng.uniform(0.002, 0.012) * size[0]), joint="curve")
    return image


def scene(rng, size=(320, 240), most=7):
    """A picture, and its labels as rows of class, x, y, width and height."""
    width, height = large = (size[0] * OVERSAMPLING, size[1] * OVERSAMPLING)
    image, labels, placed = background(large, rng), [], []
    for _ in range(rng.integers(2, 2 * most)):
        class_id, radius = rng.integers(len(NAMES)), rng.uniform(0.07, 0.2) * height
        centre = complex(rng.uniform(radius, width - radius), rng.uniform(radius, height - radius))
        if len(placed) == most or any(abs(centre - other) < 0.85 * (radius + reach) for other, reach in placed):
            continue
        placed.append((centre, radius))
        points = outline(NAMES[class_id]) * radius * np.exp(2j * np.pi * rng.random())
        mask = Image.new("1", large)
        for scale, fill in [(1, 1), (0.58, 0)][: 2 if NAMES[class_id] == "ring" else 1]:
            ImageDraw.Draw(mask).polygon([(p.real, p.imag) for p in centre + scale * points], fill)
        colour = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.55, 1), rng.uniform(0.6, 1))
        image.paste(tuple(round(255 * part) for part in colour), mask=mask)
        left, top, right, bottom = np.divide(mask.getbbox(), large * 2)
        labels.append([class_id, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top])
    return image.reduce(OVERSAMPLING).filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.7))), labels


def write_dataset(folder, count, seed=0):
    """One picture in twenty is for validation."""
    (folder / "images").mkdir(parents=True)
    rng, paths = np.random.default_rng(seed), [f"images/{number:05}.jpg" for number in range(count)]
    for path in paths:
        image, labels = scene(rng)
        image.save(folder / path, quality=90)
        np.savetxt((folder / path).with_suffix(".txt"), labels, "%d %.5f %.5f %.5f %.5f")
    held_out = max(1, count // 20)
    lists = {"valid.txt": paths[:held_out], "train.txt": paths[held_out:], "shapes.names": NAMES}
    lists["shapes.data"] = ["train=train.txt", "valid=valid.txt", "names=shapes.names"]
    for name, lines in lists.items():
        (folder / name).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    write_dataset(Path(sys.argv[1]), *(list(map(int, sys.argv[2:])) or [4000]))
