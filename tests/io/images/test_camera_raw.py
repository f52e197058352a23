"""Decoding of camera raw files."""

import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import make_image
from PIL import ImageFilter
from sample_files import compute_mean_error, write_dng

from zoo import ImageError
from zoo.io.images import limits
from zoo.io.images.capture_time import read_capture_time
from zoo.io.images.loading import load_image, read_image_size

IMAGE = make_image(200, 120).filter(ImageFilter.GaussianBlur(3))


@pytest.fixture
def dng_path():
    write_dng("a.dng", IMAGE)
    return Path("a.dng")


def test_raw_file_is_decoded_upright_without_automatic_brightness(dng_path):
    dark_image = IMAGE.point(lambda level: level // 4)
    write_dng("dark.dng", dark_image)
    write_dng("rotated.dng", IMAGE, orientation=6)
    pixels = load_image(dng_path)
    assert compute_mean_error(pixels, IMAGE) < 6
    assert compute_mean_error(load_image("dark.dng"), dark_image) < 3
    np.testing.assert_array_equal(load_image("rotated.dng"), np.rot90(pixels, -1))
    np.testing.assert_array_equal(load_image(dng_path.read_bytes()), pixels)


def test_raw_size_and_capture_time_are_read(dng_path):
    assert read_image_size(dng_path) == (200, 120)
    assert read_capture_time(str(dng_path)) == "2026-05-04T10:00:00"


def test_truncated_raw_file_is_rejected(dng_path):
    content = dng_path.read_bytes()
    with pytest.raises(ImageError):
        load_image(content[: len(content) // 2])


@pytest.mark.parametrize("reader", [load_image, read_image_size])
def test_raw_file_over_the_pixel_limit_is_rejected(reader, dng_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PIXELS", 1000)
    with pytest.raises(ImageError, match="exceeds the limit"):
        reader(dng_path)


def test_missing_rawpy_names_the_extra(dng_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(ImageError, match=r"pip install .*\[raw\]"):
        load_image(dng_path)
