"""Pixels in: decoding and resizing."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import darknet_py as dn
from darknet_py.engines import Settings, start_engine
from darknet_py.model import open_model
from darknet_py.pictures.images import read_image, read_pixels, to_image
from darknet_py.pictures.resize import Fit
from tests.support import EVERY_ENGINE, picture, write_cfg

GREY = picture()[..., 0]
sizes = st.tuples(st.integers(1, 90), st.integers(1, 90))


@pytest.mark.parametrize(
    ("image", "name"),
    [
        (Image.fromarray(GREY), "grey.png"),
        (Image.fromarray(GREY).convert("LA"), "grey-alpha.png"),
        (Image.fromarray(np.dstack([GREY] * 3 + [GREY // 2])), "rgba.png"),
        (Image.fromarray(GREY).convert("P"), "palette.png"),
        (Image.fromarray(GREY).convert("CMYK"), "cmyk.tiff"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "deep.png"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "deep.pgm"),
        (Image.fromarray(GREY / np.float32(255)), "float.tiff"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_mode_gives_the_clean_pixels(image, name, channels):
    image.save(name)
    assert np.array_equal(read_pixels(name, channels), np.dstack([GREY] * channels))


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_exif_rotation_is_applied(suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(picture(20, 40))).save(f"phone{suffix}", exif=exif)
    assert np.array_equal(read_pixels(f"phone{suffix}"), picture(20, 40))
    assert np.array_equal(read_pixels(Image.open(f"phone{suffix}")), picture(20, 40))


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tiff", ".webp"])
def test_a_picture_is_turned_once_however_often_it_is_read(mode, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new(mode, (40, 20)).save(f"phone{suffix}", exif=exif, xmp=b'<x tiff:Orientation="6"/>')
    for source in (f"phone{suffix}", Image.open(io.BytesIO(Path(f"phone{suffix}").read_bytes()))):
        assert read_pixels(read_image(read_image(source)), 1).shape == (40, 20, 1)


def test_a_turned_grey_scan_is_upright():
    Image.fromarray(np.rot90(GREY)).save("scan.tiff", tiffinfo={0x0112: 6})
    assert np.array_equal(read_pixels("scan.tiff", 1)[..., 0], GREY)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_large_picture_arrives_whole(channels):
    pixels = picture(2100, 2001)[..., :channels]
    assert np.array_equal(read_pixels(to_image(pixels), channels), pixels)


def test_bad_sources_are_named():
    data = io.BytesIO()
    Image.fromarray(picture()).save(data, "JPEG")
    Path("cut.jpg").write_bytes(data.getvalue()[:1000])
    Path("text.jpg").write_text("hello")
    for source, message in [
        ("cut.jpg", "cut.jpg: .*truncated"),
        (Image.open(io.BytesIO(data.getvalue()[:1000])), "the image: .*truncated"),
        ("text.jpg", "text.jpg: not a picture"),
        ("none.jpg", "none.jpg: No such file"),
        (picture() / 255, "uint8"),
        (picture().transpose(2, 0, 1), r"\(3, 48, 64\)"),
        (None, "NoneType"),
    ]:
        with pytest.raises(dn.DarknetError, match=message):
            read_pixels(source)


def bilinear(pixels, size):
    x = torch.from_numpy(pixels / 255).permute(2, 0, 1)[None]
    return F.interpolate(x, size[::-1], mode="bilinear", align_corners=True)[0].numpy()


@pytest.fixture(params=EVERY_ENGINE)
def network_input(request):
    """What a 32x24 network is fed for a picture."""
    engine = start_engine(open_model(write_cfg("[dropout]")), (32, 24), Settings(request.param))
    return lambda pixels, rule: engine.infer([pixels], [Fit.of(pixels.shape[1::-1], (32, 24), rule)])[0][0][0]


@given(size=sizes)
def test_stretch_is_bilinear_with_aligned_corners(network_input, size):
    np.testing.assert_allclose(network_input(picture(*size), "stretch"), bilinear(picture(*size), (32, 24)), atol=2e-5)


def test_letterbox_centres_on_grey(network_input):
    expected = np.full((3, 24, 32), 0.5)
    expected[:, 6:17] = bilinear(picture(96, 33), (32, 11))
    np.testing.assert_allclose(network_input(picture(96, 33), "letterbox"), expected, atol=2e-5)


def test_crop_scales_the_short_side_to_the_networks_width(network_input):
    expected = bilinear(picture(100, 50), (64, 32))[:, 4:28, 16:48]
    np.testing.assert_allclose(network_input(picture(100, 50), "crop"), expected, atol=2e-5)


def test_views_of_arrays_are_read_in_their_own_order(network_input):
    view = picture()[::2, ::-1, ::-1]
    assert np.array_equal(network_input(view, "stretch"), network_input(view.copy(), "stretch"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_every_orientation_is_read_despite_a_tag_of_the_wrong_type(orientation, suffix):
    def saved(name, *tags):
        exif = b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + b"".join(tags) + bytes(4)
        Image.fromarray(picture(20, 12)).save(name + suffix, exif=exif)
        return name + suffix

    turn, resolution_as_text = struct.pack("<HHII", 274, 3, 1, orientation), struct.pack("<HHI4s", 282, 2, 3, b"72")
    expected = ImageOps.exif_transpose(Image.open(saved("clean", turn)))
    for source in (odd := saved("odd", turn, resolution_as_text), read_image(Image.open(odd))):
        np.testing.assert_array_equal(read_pixels(source), expected)
