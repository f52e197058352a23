"""The one check of an input image's shape, dtype and range, shared by every entry point."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from zoo.errors import ImageError
from zoo.io.images.loading import convert_to_srgb

# A generator's output, as passed to `Scorer.loss`, may lie this far outside 0..1.
_RANGE_TOLERANCE = 0.5


def to_image_tensor(pixels: np.ndarray) -> Tensor:
    """View a [height, width, channels] array as a [channels, height, width] tensor."""
    return torch.from_numpy(pixels).permute(2, 0, 1)


def validate_image(image: object) -> Tensor:
    """Check an in-memory image, and convert it to a tensor. Gradients flow through.

    Args:
        image: A PIL image, a [channels, height, width] tensor or a [height, width, channels]
            array. It has 1 or 3 channels, in uint8 or 0..1.

    Returns:
        [3, height, width], in uint8 or float32.

    Raises:
        ImageError: If it has another type, shape, dtype or range, or holds NaN.
    """
    actual = tuple(getattr(image, "shape", ())) or type(image).__name__
    if isinstance(image, Image.Image):
        image = to_image_tensor(convert_to_srgb(image))
    elif isinstance(image, np.ndarray) and image.ndim == 3 and image.dtype.kind in "uif":
        image = to_image_tensor(np.array(image, image.dtype.newbyteorder("=")))
    if not (
        isinstance(image, Tensor) and image.ndim == 3 and len(image) in (1, 3) and image.numel()
    ):
        expected = "a PIL image, a [3, height, width] tensor or a [height, width, 3] array"
        raise ImageError("image", f"expected {expected}, got {actual}")
    if image.is_floating_point():
        low, high = map(float, image.detach().aminmax())
        if not -_RANGE_TOLERANCE <= low <= high <= 1 + _RANGE_TOLERANCE:
            raise ImageError(
                "image",
                "floating-point pixels must lie in 0..1, without normalization or NaN, "
                f"got values from {low:.3g} to {high:.3g}",
            )
        image = image.float()
    elif image.dtype != torch.uint8:
        raise ImageError("image", f"pixels must be uint8 or floating-point, got {image.dtype}")
    return image.expand(3, -1, -1)
