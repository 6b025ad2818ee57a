"""Saving a picture with the comment by which we know it later."""

from pathlib import Path

from PIL import Image, PngImagePlugin

from darknet_py.support.writing import DRAWN, replacing


def save_picture(image: Image.Image, path: Path, comment: str = DRAWN) -> None:
    text = PngImagePlugin.PngInfo()
    text.add_text("comment", comment)
    with replacing(path) as scratch:
        image.save(scratch, quality=90, compress_level=1, comment=comment, pnginfo=text)
