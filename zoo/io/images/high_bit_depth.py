"""Color samples at their stored bit depth. Pillow reduces them to 8 bits, which bands in HDR."""

from typing import BinaryIO

import numpy as np
import pillow_heif
from PIL import Image

from zoo.io.images import png


def read_samples(image: Image.Image, file: BinaryIO | None) -> tuple[np.ndarray, int]:
    """Return `[height, width, 3]` integer samples and their bit depth.

    Without `file`, color images have 8 bits.
    """
    if image.mode.startswith("I;16"):
        return np.broadcast_to(np.asarray(image)[..., None], (image.height, image.width, 3)), 16
    is_still_avif = image.format == "AVIF" and not getattr(image, "is_animated", False)
    if file and image.mode in ("RGB", "RGBA") and (image.format == "HEIF" or is_still_avif):
        container = pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        bit_depth = container.info["bit_depth"]
        if bit_depth > 8:
            samples = _decode_avif(file) if is_still_avif else np.asarray(container)
            return _select_rgb_channels(samples), bit_depth
    high_bytes = np.asarray(image if image.mode == "RGB" else image.convert("RGBA"))[..., :3]
    if file and image.format == "PNG":
        low_bytes = png.decode_low_bytes(file)
        if low_bytes is not None:
            return high_bytes.astype(np.uint16) << 8 | low_bytes, 16
    return high_bytes, 8


def _decode_avif(file: BinaryIO) -> np.ndarray:
    import imagecodecs  # Slow to import, and rarely needed.

    file.seek(0)
    return imagecodecs.avif_decode(file.read())


def _select_rgb_channels(samples: np.ndarray) -> np.ndarray:
    """Return three channels from gray or color samples, with or without alpha."""
    samples = np.atleast_3d(samples)
    return samples[..., :3] if samples.shape[2] >= 3 else samples[..., [0, 0, 0]]
