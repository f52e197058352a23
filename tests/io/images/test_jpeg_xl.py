"""Decoding of JPEG XL files."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from conftest import make_image
from imagecodecs import jpegxl_encode
from PIL import ExifTags, Image, ImageFilter
from sample_files import BGR_PROFILE, compute_mean_error

from zoo import ImageError
from zoo.io.images import limits
from zoo.io.images.loading import load_image, read_image_size

IMAGE = make_image(200, 120).filter(ImageFilter.GaussianBlur(3))
PIXELS = np.asarray(IMAGE)


def transcode_jpeg(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    IMAGE.save("a.jpg", exif=exif)
    return bytes(imagecodecs.jpegxl_encode_jpeg(Path("a.jpg").read_bytes()))


@pytest.mark.parametrize("use_container", [False, True])
@pytest.mark.parametrize("size", [(200, 120), (64, 64), (160, 120), (1, 9000), (601, 7)])
def test_lossless_file_round_trips(size, use_container):
    pixels = np.asarray(IMAGE.resize(size))
    Path("a.jxl").write_bytes(jpegxl_encode(pixels, usecontainer=use_container))
    assert read_image_size("a.jxl") == size
    np.testing.assert_array_equal(load_image("a.jxl"), pixels)


def test_lossy_file_is_close_to_its_source():
    assert compute_mean_error(load_image(jpegxl_encode(PIXELS, distance=0.5)), PIXELS) < 1.5


def test_transcoded_jpeg_has_the_pixels_of_that_jpeg():
    np.testing.assert_array_equal(load_image(transcode_jpeg(6)), load_image("a.jpg"))


@pytest.mark.parametrize("orientation", [2, 3, 6, 7])
def test_codestream_orientation_is_applied_once(orientation):
    # Without the reconstruction box, the file is decoded as an ordinary codestream.
    content = transcode_jpeg(orientation).replace(b"jbrd", b"skip", 1)
    assert compute_mean_error(load_image(content), load_image("a.jpg")) < 1.5


@pytest.mark.parametrize("has_alpha", [False, True])
@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize(
    ("dtype", "bit_depth"), [(np.uint8, 4), (np.uint8, 8), (np.uint16, 10), (np.uint16, 16)]
)
def test_integer_samples_of_every_depth_and_layout(dtype, bit_depth, channel_count, has_alpha):
    levels = PIXELS[..., :channel_count] // 17 * 17  # Representable in 4 bits.
    expected = np.broadcast_to(levels, PIXELS.shape).copy()
    if has_alpha:
        alpha = np.full(PIXELS.shape[:2], 255)
        alpha[:, 100:] = 0
        expected[:, 100:] = 255
        levels = np.dstack([levels, alpha])
    samples = np.rint(levels / 255 * (2**bit_depth - 1)).astype(dtype).squeeze()
    actual = load_image(jpegxl_encode(samples, bitspersample=bit_depth))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_float_samples_are_clipped_and_quantized(dtype):
    gray = np.array([[-0.5, 0, 0.25, 1, 2]], dtype)
    color = np.dstack([gray] * 3)
    assert load_image(jpegxl_encode(gray, transfer="srgb"))[0, :, 0].tolist() == [
        0,
        0,
        64,
        255,
        255,
    ]
    assert load_image(jpegxl_encode(color, transfer="srgb"))[0, :, 0].tolist() == [
        0,
        0,
        63,
        255,
        255,
    ]


def test_extra_channel_other_than_alpha_is_ignored():
    samples = np.dstack([PIXELS, np.zeros(PIXELS.shape[:2], np.uint8)])
    content = jpegxl_encode(samples, extrasample=imagecodecs.JPEGXL.EXTRA.UNSPECIFIED)
    np.testing.assert_array_equal(load_image(content), PIXELS)


def test_black_channel_is_decoded_as_cmyk(monkeypatch):
    # imagecodecs cannot encode a black channel, so its alpha channel is relabeled.
    samples = np.array([[[255, 255, 255, 255], [0, 255, 255, 255], [255, 255, 255, 0]]], np.uint8)
    content = jpegxl_encode(samples)
    info = imagecodecs.jpegxl_info(content) | {"extrachannels": (imagecodecs.JPEGXL.CHANNEL.BLACK,)}
    monkeypatch.setattr(imagecodecs, "jpegxl_info", lambda *args, **kwargs: info)
    assert load_image(content).tolist() == [[[255, 255, 255], [0, 255, 255], [0, 0, 0]]]


def test_icc_profile_is_converted_to_srgb():
    content = jpegxl_encode(PIXELS[..., ::-1].copy(), iccprofile=BGR_PROFILE)
    assert compute_mean_error(load_image(content), PIXELS) < 0.5


@pytest.mark.parametrize(
    ("options", "code", "expected"),
    [
        ({"transfer": "linear"}, (55, 55, 55), (128, 128, 128)),
        ({"primaries": "p3"}, (200, 100, 50), (215, 93, 31)),
        ({"primaries": "bt2100", "transfer": "pq"}, (105, 105, 105), (119, 119, 119)),
    ],
)
def test_enumerated_color_space_is_converted_to_srgb(options, code, expected):
    content = jpegxl_encode(np.full((8, 8, 3), code, np.uint8), **options)
    np.testing.assert_allclose(load_image(content)[0, 0].astype(int), expected, atol=2)


def test_animation_gives_its_first_frame():
    content = jpegxl_encode(np.stack([PIXELS, 255 - PIXELS]))
    np.testing.assert_array_equal(load_image(content), PIXELS)


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.99])
def test_truncated_file_is_rejected(fraction):
    for content in (jpegxl_encode(PIXELS), jpegxl_encode(PIXELS, distance=1), transcode_jpeg(1)):
        Path("a.jxl").write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(ImageError, match=r"a\.jxl"):
            load_image("a.jxl")


@pytest.mark.parametrize("reader", [load_image, read_image_size])
def test_pixel_limit_is_checked_before_decoding(reader, monkeypatch):
    header = jpegxl_encode(PIXELS)[:16]
    monkeypatch.setattr(limits, "MAX_PIXELS", 1000)
    with pytest.raises(ImageError, match="exceeds the limit"):
        reader(header)
