"""Conversion of an opened image to upright, opaque, 8-bit sRGB pixels."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageCms

from zoo.io.images.color import ColorSpace, convert_samples_to_srgb
from zoo.io.images.color_metadata import get_color_mode, get_profile_transform
from zoo.io.images.high_bit_depth import read_samples
from zoo.io.images.pillow import crop_image

_STRIP_PIXELS = 1 << 19
_COPY_BLOCK_WIDTH = 256
_WHITE_IS_ZERO = 0  # a value of TIFF's PhotometricInterpretation
# EXIF orientation -> (transpose, row step, column step), applied in that order.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def convert_with_profile(image: Image.Image) -> np.ndarray:
    """Return `[height, width, 3]` uint8 sRGB, using the image's ICC profile if it has one."""
    image.load()  # Pillow rotates a TIFF here, and removes its orientation tag.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    transform = get_profile_transform(image)
    for rows in _iterate_strips(image):
        strip = crop_image(image, (0, rows.start, image.width, rows.stop))
        pixels[rows] = _convert_strip(_reduce_to_8_bits(strip, image), transform)
    return pixels


def convert_with_color_space(
    image: Image.Image, color_space: ColorSpace, file: BinaryIO | None
) -> np.ndarray:
    """Return `[height, width, 3]` uint8 sRGB. With `file`, convert from the full bit depth."""
    samples, bit_depth = read_samples(image, file)
    pixels = convert_samples_to_srgb(samples, bit_depth, color_space)
    if not image.has_transparency_data:
        return pixels
    alpha = _reduce_to_8_bits(image, image).convert("RGBA").getchannel("A")
    return composite_over_white(pixels, np.asarray(alpha))


def apply_profile_in_place(pixels: np.ndarray, image: Image.Image) -> None:
    """Convert `[height, width, 3]` pixels, decoded outside Pillow, by the profile of `image`."""
    transform = get_profile_transform(image)
    if transform is None:
        return
    for rows in _iterate_strips(image):
        strip = Image.fromarray(pixels[rows, :, 0] if image.mode == "L" else pixels[rows])
        pixels[rows] = np.asarray(transform.apply(strip))


def apply_orientation(pixels: np.ndarray, image: Image.Image) -> np.ndarray:
    """Return `[height, width, 3]` pixels rotated by the EXIF orientation of `image`, contiguous."""
    transpose, row_step, column_step = False, 1, 1
    with suppress(Exception):  # The tag is absent, or the EXIF data is malformed.
        transpose, row_step, column_step = _ORIENTATIONS[image.getexif()[ExifTags.Base.Orientation]]
    view = (pixels.swapaxes(0, 1) if transpose else pixels)[::row_step, ::column_step]
    if view.flags.c_contiguous:
        return view
    upright = np.empty(view.shape, np.uint8)
    # Copying by column block and channel is 5 times as fast as NumPy's copy of 3-byte items.
    for left, channel in itertools.product(range(0, view.shape[1], _COPY_BLOCK_WIDTH), range(3)):
        columns = slice(left, left + _COPY_BLOCK_WIDTH)
        upright[:, columns, channel] = view[:, columns, channel]
    return upright


def composite_over_white(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Blend `[height, width, 3]` uint8 pixels with white by a `[height, width]` uint8 alpha."""
    foreground = Image.fromarray(pixels)
    background = Image.new("RGB", foreground.size, "white")
    background.paste(foreground, mask=Image.fromarray(alpha))
    return np.array(background)


def _iterate_strips(image: Image.Image) -> Iterator[slice]:
    """Yield row ranges. Converting by strips keeps two copies in memory, not one per step."""
    row_count = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, row_count):
        yield slice(top, min(top + row_count, image.height))


def _convert_strip(strip: Image.Image, transform: ImageCms.ImageCmsTransform | None) -> np.ndarray:
    if strip.mode == "LAB":
        lab_profile = ImageCms.createProfile("LAB")
        srgb_profile = ImageCms.createProfile("sRGB")
        lab_transform = ImageCms.buildTransform(lab_profile, srgb_profile, "LAB", "RGB")
        return np.asarray(lab_transform.apply(strip))
    mode = get_color_mode(strip)
    alpha = None
    if strip.has_transparency_data:
        strip = strip.convert("RGBA")
        alpha = np.asarray(strip.getchannel("A"))
    if strip.mode != mode:
        strip = strip.convert(mode)
    if transform:
        strip = transform.apply(strip)
    elif mode != "RGB":
        strip = strip.convert("RGB")
    pixels = np.asarray(strip)
    return pixels if alpha is None else composite_over_white(pixels, alpha)


def _reduce_to_8_bits(strip: Image.Image, source: Image.Image) -> Image.Image:
    """Scale a high-bit-depth gray strip of `source`. Pillow's `convert` would clip it to white."""
    if not strip.mode.startswith(("I", "F")):
        return strip
    values = np.asarray(strip)
    tiff_tags = getattr(source, "tag_v2", {})
    if strip.mode == "F":
        if not (values.min() >= 0 and values.max() <= 1):
            raise ValueError(
                f"floating-point pixels must be in 0..1, got {values.min():g} to {values.max():g}"
            )
        levels = np.rint(values * 255).astype(np.uint8)
    else:
        bit_depth = min(tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))[0], 16)
        if values.min() < 0 or values.max() >= 1 << bit_depth:
            raise ValueError(
                f"integer pixels must be in 0..{(1 << bit_depth) - 1}, "
                f"got {values.min()} to {values.max()}"
            )
        levels = (values >> (bit_depth - 8)).astype(np.uint8)
    if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        levels = 255 - levels  # Pillow inverts only images of up to 8 bits.
    gray = Image.fromarray(levels)
    if "transparency" in source.info:
        gray.putalpha(Image.fromarray(values != source.info["transparency"]))
    return gray
