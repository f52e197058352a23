"""Writers of image formats that Pillow does not write, and pixel comparison."""

from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageCms
from PIL.TiffImagePlugin import IFDRational, ImageFileDirectory_v2

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# sRGB with its red and blue primaries exchanged.
BGR_PROFILE = (
    SRGB_PROFILE.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
)
_XYZ_TO_SRGB = (3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.2040, 1.0570)


def compute_mean_error(actual, expected):
    """Return the mean absolute difference of two images of the same shape."""
    actual = np.asarray(actual, int)
    expected = np.asarray(expected, int)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).mean()


def save_image(image, path, image_format=None, **options):
    """Save like `Image.save`, and also as HEIF, without registering a Pillow plugin."""
    if image_format == "HEIF" or Path(path).suffix == ".heic":
        pillow_heif.from_pillow(image).save(path, **options)
    else:
        image.save(path, image_format, **options)


def write_dng(path, image, orientation=1):
    """Write `image` as an sRGB sensor behind a Bayer filter records it, one stop underexposed."""
    encoded = np.asarray(image) / 255
    linear = np.where(encoded < 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4) / 2
    rows, columns = np.indices(linear.shape[:2])
    mosaic = linear[rows, columns, rows % 2 + columns % 2]
    color_matrix = tuple(IFDRational(round(value * 10000), 10000) for value in _XYZ_TO_SRGB)
    tags = ImageFileDirectory_v2()
    for tag, tag_type, value in (
        (271, 2, "Zoo"),  # Make
        (272, 2, "Test"),  # Model
        (274, 3, orientation),
        (306, 2, "2026:05:04 10:00:00"),  # DateTime
        (33421, 3, (2, 2)),  # CFARepeatPatternDim
        (33422, 1, bytes([0, 1, 1, 2])),  # CFAPattern
        (50706, 1, bytes([1, 4, 0, 0])),  # DNGVersion
        (50717, 4, 65535),  # WhiteLevel
        (50721, 10, color_matrix),
        (50728, 5, (IFDRational(1),) * 3),  # AsShotNeutral
    ):
        tags.tagtype[tag] = tag_type
        tags[tag] = value
    Image.fromarray((mosaic * 65535).astype(np.uint16)).save(path, "TIFF", tiffinfo=tags)
    # Pillow always writes PhotometricInterpretation as gray; change it to a color filter array.
    gray_entry = b"\x06\x01\x03\x00\x01\x00\x00\x00\x01\x00"
    cfa_entry = gray_entry[:-2] + (32803).to_bytes(2, "little")
    Path(path).write_bytes(Path(path).read_bytes().replace(gray_entry, cfa_entry, 1))
