"""The loader neither changes nor depends on Pillow's process-wide settings."""

import io
import struct
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from conftest import make_image
from PIL import Image, ImageFile, PngImagePlugin
from sample_files import save_image

from zoo import ImageError
from zoo.io.images import limits, pillow
from zoo.io.images.loading import convert_to_srgb, load_image, read_image_size
from zoo.io.images.pillow import crop_image, decode_rgb_image

IMAGE = make_image()
SUFFIXES = ["jpg", "png", "tiff", "webp", "bmp", "gif", "avif", "heic"]

# Compares the settings at every function call, so that temporary changes are detected too.
SCRIPT = """
import sys, warnings
from pathlib import Path
import imagecodecs, numpy, pillow_heif, simplejpeg
from PIL import Image, ImageFile, PngImagePlugin

Image.init()
if sys.argv[1] != "default":
    Image.MAX_IMAGE_PIXELS = int(sys.argv[1])
warnings.simplefilter("error")

def get_settings():
    return (
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, PngImagePlugin.MAX_TEXT_CHUNK,
        PngImagePlugin.MAX_TEXT_MEMORY, dict(Image.OPEN), dict(Image.SAVE), dict(Image.EXTENSION),
        list(warnings.filters), warnings.warn, dict(vars(pillow_heif.options)),
    )

def check_settings(*event):
    if get_settings() != expected:
        print("settings changed")

expected = get_settings()
import zoo
from zoo.io.images.capture_time import read_capture_time
from zoo.io.images.loading import load_image, read_image_size

check_settings()
for path in Path().glob("image*"):
    assert load_image(path).shape == (64, 96, 3), path
    sys.settrace(check_settings)
    load_image(path)
    assert read_image_size(path) == (96, 64), path
    read_capture_time(str(path))
    sys.settrace(None)
    print("loaded")
"""


@pytest.mark.parametrize("pixel_limit", ["default", "100"])
def test_loading_in_a_new_process_changes_no_setting_and_emits_no_warning(pixel_limit):
    for suffix in SUFFIXES:
        save_image(IMAGE, f"image.{suffix}")
    Path("image.jxl").write_bytes(imagecodecs.jpegxl_encode(np.asarray(IMAGE)))
    text = PngImagePlugin.PngInfo()
    text.add_itxt("workflow", " " * 3_000_000, zip=True)
    IMAGE.save("image-large-text.png", pnginfo=text)
    IMAGE.save("image-malformed-exif.jpg", exif=b"Exif\0\0MM\0*\x7f\xff\xff\xff")
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, pixel_limit], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "loaded\n" * (len(SUFFIXES) + 3)


def test_header_of_a_200_megapixel_jpeg_exceeds_only_pillows_limit():
    IMAGE.save("a.jpg")
    content = bytearray(Path("a.jpg").read_bytes())
    struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, 12_240, 16_320)
    assert read_image_size(content) == (16_320, 12_240)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(content))


def test_avif_decoder_accepts_the_full_pixel_limit(monkeypatch):
    scale = limits.MAX_PIXELS // (256 * 256)
    scaled_limit = pillow._isolated.Image.MAX_IMAGE_PIXELS // scale
    monkeypatch.setattr(pillow._isolated.Image, "MAX_IMAGE_PIXELS", scaled_limit)
    make_image(256, 256).save("a.avif", speed=10)
    assert load_image("a.avif").shape == (256, 256, 3)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_pixel_limit_applies_when_pillows_limit_is_disabled(suffix, monkeypatch):
    save_image(IMAGE, f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    monkeypatch.setattr(limits, "MAX_PIXELS", 96 * 64 - 1)
    with pytest.raises(ImageError, match="exceeds the limit"):
        load_image(f"a.{suffix}")


@pytest.mark.parametrize("suffix", ["png", "bmp", "tiff", "heic"])
def test_truncated_file_is_rejected_when_pillow_accepts_truncation(suffix, monkeypatch):
    path = Path(f"a.{suffix}")
    save_image(IMAGE, path)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(ImageError):
        load_image(path.read_bytes()[:-200])


def test_in_memory_operations_ignore_pillows_limit(monkeypatch):
    IMAGE.convert("L").save("a.jpg")
    expected = Image.open("a.jpg").convert("RGB")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert decode_rgb_image(Path("a.jpg").read_bytes()) == Image.fromarray(np.asarray(expected))
    np.testing.assert_array_equal(convert_to_srgb(IMAGE.convert("RGBA")), IMAGE)


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA", "CMYK", "I;16", "I;16B", "F"])
@pytest.mark.parametrize("box", [(3, 5, 90, 60), (0, 0, 96, 64), (-4, -2, 100, 30), (7, 7, 7, 20)])
def test_crop_image_equals_pillows_crop(mode, box, monkeypatch):
    image = (IMAGE.convert("L") if mode.startswith("I") else IMAGE).convert(mode)
    expected = image.crop(box)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert crop_image(image, box) == expected
