"""An image's declared color space: ICC profile, H.273 code points, or PNG's `gAMA` and `cHRM`."""

import functools
import io
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import pillow_heif
from PIL import Image, ImageCms

from zoo.io.images import png
from zoo.io.images.color import (
    D65,
    SRGB_PRIMARIES,
    ColorSpace,
    Primaries,
    Transfer,
    compute_xyz_matrix,
)

_PROFILE_SIGNATURES = {"RGB": b"RGB ", "L": b"GRAY", "CMYK": b"CMYK"}
_ILLUMINANT_C = (0.310, 0.316)
_P3_COLORS = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
# H.273, tables 2 and 3. Codes 0, 2 and 3 are reserved or unspecified.
_PRIMARIES_BY_CODE: dict[int, Primaries] = {
    **dict.fromkeys((0, 1, 2, 3), SRGB_PRIMARIES),
    4: (*_ILLUMINANT_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    **dict.fromkeys((6, 7), (*D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070)),
    8: (*_ILLUMINANT_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    10: (1 / 3, 1 / 3, 1, 0, 0, 1, 0, 0),
    11: (0.314, 0.351, *_P3_COLORS),
    12: (*D65, *_P3_COLORS),
    22: (*D65, 0.630, 0.340, 0.295, 0.605, 0.155, 0.077),
}
_TRANSFERS_BY_CODE: dict[int, Transfer] = {
    # Encoders tag sRGB images with the video transfer functions and with gamma 2.2.
    **dict.fromkeys((0, 1, 2, 3, 4, 6, 7, 11, 12, 13, 14, 15), "srgb"),
    5: 2.8,
    8: 1.0,
    16: "pq",
    17: 2.6,
    18: "hlg",
}
_HDR_TRANSFER_CODES = (16, 18)


def detect_color_space(image: Image.Image, file: BinaryIO | None) -> ColorSpace | None:
    """Return the declared color space, or None if it is sRGB or an ICC profile describes it.

    The precedence in PNG is `cICP`, the profile, `sRGB`, then `gAMA` with `cHRM`. In HEIF and
    AVIF it is the profile, then `nclx`.

    Raises:
        ValueError: The code points are not supported.
    """
    if image.format == "PNG" and file and (chunk := png.read_cicp_chunk(file)):
        return _parse_code_points(chunk[0], chunk[1], full_range=bool(chunk[3]))
    color_space = None
    if profile := _get_valid_profile(image):
        color_space = _read_hdr_color_space(profile)
    elif nclx := image.info.get("nclx_profile") or _read_avif_nclx(image, file):
        # The range flag applies to YCbCr, which the decoder has already converted.
        color_space = _parse_code_points(nclx["color_primaries"], nclx["transfer_characteristics"])
    elif "srgb" not in image.info:
        color_space = _parse_gamma_chunks(image.info.get("gamma"), image.info.get("chromaticity"))
    return None if color_space == ColorSpace() else color_space


def get_profile_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or None if the profile is sRGB, absent or invalid."""
    profile = _get_valid_profile(image)
    return _build_transform(profile, get_color_mode(image)) if profile else None


def get_color_mode(image: Image.Image) -> str:
    """Return the mode of the color channels alone: "L", "CMYK" or "RGB"."""
    if image.mode in ("1", "L", "LA") or image.mode.startswith(("I", "F")):
        return "L"
    return "CMYK" if image.mode == "CMYK" else "RGB"


def _get_valid_profile(image: Image.Image) -> bytes | None:
    """Return the ICC profile. Like viewers, ignore one that is corrupt or for other channels."""
    profile = image.info.get("icc_profile")
    mode = get_color_mode(image)
    if isinstance(profile, bytes) and profile[16:20] == _PROFILE_SIGNATURES[mode]:
        with suppress(OSError, ImageCms.PyCMSError):
            _build_transform(profile, mode)
            return profile
    return None


@functools.lru_cache(maxsize=16)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    transform = ImageCms.buildTransform(
        ImageCms.ImageCmsProfile(io.BytesIO(profile)),
        ImageCms.createProfile("sRGB"),
        mode,
        "RGB",
        flags=ImageCms.Flags.NOCACHE,  # Threads share the transform.
    )
    if mode == "RGB":  # Most images have some sRGB profile; applying it doubles the load time.
        test_colors = (np.indices((16, 16, 16)).reshape(3, 64, 64).T * 17).astype(np.uint8)
        converted = np.asarray(transform.apply(Image.fromarray(test_colors)), np.int16)
        if np.abs(converted - test_colors).max() <= 1:
            return None
    return transform


def _parse_code_points(primaries: int, transfer: int, full_range: bool = True) -> ColorSpace:
    if primaries not in _PRIMARIES_BY_CODE or transfer not in _TRANSFERS_BY_CODE:
        raise ValueError(
            f"unsupported color space: H.273 primaries {primaries}, transfer function {transfer}"
        )
    return ColorSpace(_PRIMARIES_BY_CODE[primaries], _TRANSFERS_BY_CODE[transfer], full_range)


def _read_hdr_color_space(profile: bytes) -> ColorSpace | None:
    """Read the `cicp` tag of an HDR profile. ICC curves cannot describe HDR."""
    if profile[16:20] != _PROFILE_SIGNATURES["RGB"]:
        return None
    tag_count = int.from_bytes(profile[128:132])
    for entry in range(132, 132 + 12 * tag_count, 12):
        if profile[entry : entry + 4] == b"cicp":
            tag_offset = int.from_bytes(profile[entry + 4 : entry + 8])
            codes = profile[tag_offset + 8 : tag_offset + 10]
            if len(codes) == 2 and codes[1] in _HDR_TRANSFER_CODES:
                return _parse_code_points(codes[0], codes[1])
    return None


def _read_avif_nclx(image: Image.Image, file: BinaryIO | None) -> dict[str, Any] | None:
    """Read `nclx`, which Pillow omits. libheif parses the container without an AV1 decoder."""
    if image.format == "AVIF" and file:
        with suppress(ValueError, EOFError, SyntaxError, RuntimeError):
            return pillow_heif.open_heif(file).info.get("nclx_profile")
    return None


def _parse_gamma_chunks(gamma: object, chromaticity: object) -> ColorSpace:
    """Interpret `gAMA` and `cHRM`. Either may be None, or a text chunk with the same key."""
    primaries = SRGB_PRIMARIES
    if isinstance(chromaticity, tuple) and len(chromaticity) == 8 and chromaticity[1] > 0:
        with suppress(np.linalg.LinAlgError):
            is_white_in_gamut = (compute_xyz_matrix(chromaticity).sum(0) > 0).all()
            if is_white_in_gamut and not np.allclose(chromaticity, SRGB_PRIMARIES, atol=0.005):
                primaries = chromaticity
    if not isinstance(gamma, float) or gamma <= 0:
        return ColorSpace(primaries)
    if primaries == SRGB_PRIMARIES and abs(2.2 * gamma - 1) < 0.05:
        return ColorSpace()
    return ColorSpace(primaries, 1 / gamma)
