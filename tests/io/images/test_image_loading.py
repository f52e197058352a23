"""Decoding to upright, opaque sRGB, and the handling of corrupt files and metadata."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from conftest import get_sample_path, make_image
from PIL import ExifTags, Image, ImageOps, PngImagePlugin
from sample_files import BGR_PROFILE, compute_mean_error, save_image

from zoo import ImageError
from zoo.io.images import conversion
from zoo.io.images.capture_time import read_capture_time
from zoo.io.images.formats import find_images
from zoo.io.images.loading import acquire_large_image_lock, load_image, read_image_size

# Pillow's metadata warnings must not reach the caller.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RGB = make_image()
GRAY = RGB.convert("L")


def save_and_load(image, name, **options):
    save_image(image, name, **options)
    return load_image(Path(name))


def write_png_with_declared_size(name, width, height):
    RGB.save(name)
    content = bytearray(Path(name).read_bytes())
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path(name).write_bytes(content)


@pytest.mark.parametrize("suffix", ["png", "tiff", "bmp", "webp"])
def test_lossless_formats_round_trip(suffix):
    assert compute_mean_error(save_and_load(RGB, f"a.{suffix}", lossless=True), RGB) == 0


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp", "jpg", "avif", "heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    tagged = RGB.copy()
    tagged.info["exif"] = exif.tobytes()
    options = {
        "jpg": {"quality": 100, "subsampling": 0},
        "avif": {"quality": 100, "subsampling": "4:4:4", "speed": 10},
        "heic": {"quality": -1, "chroma": 444, "matrix_coefficients": 0},
    }.get(suffix, {"lossless": True})
    actual = save_and_load(RGB, f"a.{suffix}", exif=exif.tobytes(), **options)
    assert compute_mean_error(actual, ImageOps.exif_transpose(tagged)) < 1


def test_rotation_covers_every_column_block(monkeypatch):
    monkeypatch.setattr(conversion, "_COPY_BLOCK_WIDTH", 7)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    actual = save_and_load(RGB, "a.png", exif=exif)
    assert compute_mean_error(actual, np.rot90(RGB, -1)) == 0
    assert actual.flags.c_contiguous


def test_gray_palette_cmyk_and_high_bit_depth_give_the_same_pixels():
    expected = GRAY.convert("RGB")
    samples_16_bit = np.asarray(GRAY).astype(np.uint16) * 257
    images = {
        "gray.png": GRAY,
        "palette.png": GRAY.convert("P"),
        "alpha.png": GRAY.convert("LA"),
        "16-bit.png": Image.fromarray(samples_16_bit),
        "16-bit.tiff": Image.fromarray(samples_16_bit),
        "big-endian.tiff": Image.fromarray(samples_16_bit.astype(">u2")),
        "float.tiff": Image.fromarray(np.asarray(GRAY, np.float32) / 255),
        "cmyk.tiff": expected.convert("CMYK"),
    }
    errors = {
        name: compute_mean_error(save_and_load(image, name), expected)
        for name, image in images.items()
    }
    assert errors == dict.fromkeys(images, 0)


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.float32(1.5), r"must be in 0\.\.1, got 1\.5"), (np.int32(-1), r"must be in 0\.\.65535")],
)
def test_gray_values_out_of_range_are_rejected(value, message):
    with pytest.raises(ImageError, match=message):
        save_and_load(Image.fromarray(np.full((4, 4), value)), "a.tiff")


def test_transparent_pixels_are_white():
    rgba = Image.fromarray(np.dstack([RGB, np.zeros((64, 96), np.uint8)]))
    palette = Image.new("RGB", (4, 4), "red").quantize()
    gray_16_bit = Image.fromarray(np.full((4, 4), 999, np.uint16))
    assert (save_and_load(rgba, "a.png") == 255).all()
    assert (save_and_load(palette, "b.png", transparency=0) == 255).all()
    assert (save_and_load(gray_16_bit, "c.png", transparency=999) == 255).all()


def test_partial_transparency_is_blended_with_white():
    image = Image.new("RGBA", (4, 4), (0, 100, 255, 51))
    assert (save_and_load(image, "a.png") == (204, 224, 255)).all()


def test_icc_profile_is_converted_to_srgb():
    bgr = Image.merge("RGB", RGB.split()[::-1])
    assert compute_mean_error(bgr, RGB) > 0.5
    assert compute_mean_error(save_and_load(bgr, "a.png", icc_profile=BGR_PROFILE), RGB) < 0.5
    palette = bgr.quantize()
    actual = save_and_load(palette, "b.png", icc_profile=BGR_PROFILE)
    assert compute_mean_error(actual, np.asarray(palette.convert("RGB"))[..., ::-1]) < 0.5
    actual = save_and_load(GRAY, "c.png", icc_profile=BGR_PROFILE)
    assert compute_mean_error(actual, GRAY.convert("RGB")) == 0


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize(("dtype", "scale"), [(np.uint16, 257), (np.float32, 1 / 255)])
def test_high_bit_depth_white_is_zero_tiff_is_inverted(dtype, scale, compression):
    inverted = (255 - np.asarray(GRAY)).astype(dtype) * dtype(scale)
    path = Path("a.tiff")
    Image.fromarray(inverted).save(path, compression=compression)
    entry = struct.pack("<HHI", ExifTags.Base.PhotometricInterpretation, 3, 1)
    path.write_bytes(path.read_bytes().replace(entry + b"\1", entry + b"\0"))
    assert compute_mean_error(load_image(path), GRAY.convert("RGB")) == 0


def test_jpeg_icc_profile_is_applied_to_every_strip(monkeypatch):
    monkeypatch.setattr(conversion, "_STRIP_PIXELS", 500)
    actual = save_and_load(RGB, "a.jpg", icc_profile=BGR_PROFILE)
    assert compute_mean_error(actual, save_and_load(RGB, "b.jpg")[..., ::-1]) < 0.5


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "avif", "heic"])
@pytest.mark.parametrize("length", [40, 140, 400])
def test_truncated_icc_profile_is_ignored(suffix, length):
    actual = save_and_load(RGB, f"a.{suffix}", icc_profile=BGR_PROFILE[:length])
    assert compute_mean_error(actual, save_and_load(RGB, f"b.{suffix}")) == 0


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "heic"])
@pytest.mark.parametrize("header", [b"garbage!", b"MM\0*\x7f\xff\xff\xff", b"MM\0*\0\0\0\x09"])
def test_malformed_exif_is_ignored(suffix, header):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "A maker of cameras"
    path = Path(f"a.{suffix}")
    expected = save_and_load(RGB, path, exif=exif.tobytes())
    content = bytearray(path.read_bytes())
    offset = content.index(b"MM\0*\0\0\0\x08")
    content[offset : offset + 8] = header
    path.write_bytes(content)  # In a PNG, this also invalidates the chunk's checksum.
    assert compute_mean_error(load_image(path), expected) == 0
    assert read_image_size(path) == RGB.size


def test_orientation_and_profile_are_applied_despite_a_malformed_tag():
    exif = b"".join(
        [
            b"Exif\0\0II*\0\x08\0\0\0\3\0",
            struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6),
            struct.pack("<HHII", ExifTags.Base.XResolution, 7, 1, 72),
            struct.pack("<HHII", ExifTags.Base.ResolutionUnit, 3, 2, 2),
        ]
    )
    expected = np.rot90(save_and_load(RGB, "b.jpg", icc_profile=BGR_PROFILE), -1)
    actual = save_and_load(RGB, "a.jpg", exif=exif, icc_profile=BGR_PROFILE)
    assert compute_mean_error(actual, expected) == 0


@pytest.mark.parametrize(("keyword", "rotation_count"), [("workflow", 0), ("XML:com.adobe.xmp", 2)])
def test_png_with_oversized_text_chunk_keeps_profile_and_orientation(keyword, rotation_count):
    text = PngImagePlugin.PngInfo()
    text.add_itxt(keyword, 'tiff:Orientation="3"' + " " * 3_000_000, zip=True)
    text.add_text("gamma", "a word")
    actual = save_and_load(RGB, "a.png", pnginfo=text, icc_profile=BGR_PROFILE)
    assert compute_mean_error(actual, np.rot90(RGB, rotation_count)[..., ::-1]) < 0.5


def test_strips_cover_every_row(monkeypatch):
    monkeypatch.setattr(conversion, "_STRIP_PIXELS", 500)
    assert compute_mean_error(save_and_load(RGB.convert("RGBA"), "a.png"), RGB) == 0


@pytest.mark.parametrize("reader", [load_image, read_image_size])
@pytest.mark.parametrize("size", [(25_000, 10_001), (16_000, 16_000), (100_000, 100_000)])
def test_pixel_limit_is_checked_from_the_header(size, reader):
    write_png_with_declared_size("a.png", *size)
    with pytest.raises(ImageError, match="250 megapixels"):
        reader(Path("a.png"))


def test_only_images_over_50_megapixels_share_a_lock():
    write_png_with_declared_size("at-threshold.png", 10_000, 5_000)
    write_png_with_declared_size("large.png", 10_000, 5_001)
    write_png_with_declared_size("at-limit.png", 25_000, 10_000)
    lock = acquire_large_image_lock("at-limit.png")
    with acquire_large_image_lock("at-threshold.png"):
        assert not lock.locked()
    with acquire_large_image_lock("large.png"):
        assert lock.locked()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "bmp", "avif", "heic"])
def test_truncated_file_is_rejected(suffix):
    path = Path(f"a.{suffix}")
    save_image(RGB, path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ImageError, match=path.name):
        load_image(path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "heic"])
@pytest.mark.parametrize(
    ("timestamp", "expected"),
    [
        ("2026:05:04 10:00:00", "2026-05-04T10:00:00.050000"),
        ("1980:01:01 00:00:00", None),
        ("0000:00:00 00:00:00", None),
    ],
)
def test_capture_time_is_read_from_exif(suffix, timestamp, expected):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {
        ExifTags.Base.DateTimeOriginal: timestamp,
        ExifTags.Base.SubsecTimeOriginal: "05",
    }
    save_image(RGB, f"a.{suffix}", exif=exif.tobytes())
    assert read_capture_time(f"a.{suffix}") == expected


def test_sample_files_agree_across_orientations_and_heif_bit_depths():
    directory = get_sample_path("formats")
    upright, *rotated = map(load_image, sorted(directory.glob("exif_orientation/*.jpg")))
    assert max(compute_mean_error(pixels, upright) for pixels in rotated) < 5
    avif = load_image(directory / "avif/kimono.avif")
    assert compute_mean_error(load_image(directory / "avif/kimono.rotate90.avif"), avif) < 5
    for prefix in ("L_", "RGB_1", "RGBA_1"):  # The 8-bit color files show a different image.
        first, *others = map(load_image, directory.glob(f"heif/heif/{prefix}*"))
        assert max(compute_mean_error(pixels, first) for pixels in others) < 3


def test_every_sample_file_loads_or_raises_an_error_with_its_name():
    loaded_count = 0
    rejected_paths = []
    for path in find_images([get_sample_path("formats")]):
        try:
            pixels = load_image(path)
        except ImageError as error:
            assert path.name in str(error)
            rejected_paths.append(path)
        else:
            assert pixels.dtype == np.uint8 and pixels.shape[2] == 3
            loaded_count += 1
    assert loaded_count > 200
    # In PngSuite, only the files whose names start with "x" are corrupt.
    assert not [path for path in rejected_paths if "pngsuite" in path.parts and path.name[0] != "x"]
