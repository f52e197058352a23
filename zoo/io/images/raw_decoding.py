"""Decoding of camera raw sensor data with LibRaw."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from zoo.errors import DecodeError, format_missing_extra

# Cameras underexpose by one stop and compensate in their tone curve. A fixed gain, unlike
# automatic brightness, keeps a dark image dark.
_EXPOSURE_GAIN = 2.0


@contextmanager
def open_raw(file: BinaryIO) -> Iterator[Any]:
    """Yield a `rawpy.RawPy`, and convert LibRaw errors inside the block to `DecodeError`."""
    try:
        import rawpy
    except ImportError:
        raise DecodeError(format_missing_extra("camera raw", "raw")) from None
    file.seek(0)
    try:
        with rawpy.imread(file) as raw:
            yield raw
    except rawpy.LibRawError:
        reason = "the camera raw file is corrupt, or LibRaw does not support its camera"
        raise DecodeError(reason) from None


def get_raw_size(raw: Any) -> tuple[int, int]:
    """Return `(width, height)` before rotation."""
    return raw.sizes.width, raw.sizes.height


def decode_raw(raw: Any) -> np.ndarray:
    """Return upright `[height, width, 3]` uint8 sRGB, without sharpening or denoising."""
    import rawpy

    pixels = raw.postprocess(
        demosaic_algorithm=rawpy.DemosaicAlgorithm.PPG,
        use_camera_wb=True,
        no_auto_bright=True,
        exp_shift=_EXPOSURE_GAIN,
        exp_preserve_highlights=1.0,
        gamma=(2.4, 12.92),
    )
    is_monochrome = pixels.shape[2] != 3
    return pixels.repeat(3, 2) if is_monochrome else pixels
