"""The `pixels` backbone: contrast-normalized RGB and CIELAB, as feature maps."""

import torch
from torch import Tensor
from torch.nn import functional

from zoo.components.backbones.base import Backbone
from zoo.utils.tensors import make_constant

# Linear sRGB to XYZ, with each row divided by the D65 white point.
_SRGB_TO_XYZ = ((0.4339, 0.3762, 0.1899), (0.2126, 0.7152, 0.0722), (0.0177, 0.1095, 0.8728))


class Pixels(Backbone):
    """Two maps at full resolution: contrast-normalized RGB, and CIELAB. It has no parameters."""

    channels = [3, 3]
    stride = 1

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return both maps, in fp32."""
        with torch.autocast("cuda" if pixels.is_cuda else "cpu", enabled=False):
            normalized, _ = normalize_local_contrast(255 * pixels)
            return [normalized, _convert_to_lab(pixels)]


def normalize_local_contrast(levels: Tensor) -> tuple[Tensor, Tensor]:
    """Compute `(level - mean) / (std + 1)`, with both statistics from a 7x7 Gaussian window.

    Args:
        levels: `[patches, channels, height, width]` in 0..255.

    Returns:
        The normalized levels and the local standard deviation, each of the input's shape.
    """
    levels = levels - levels.mean((2, 3), keepdim=True)  # Reduces cancellation in the variance.
    mean, mean_square = _apply_gaussian_blur(torch.cat([levels, levels.square()], 1)).chunk(2, 1)
    std = (mean_square - mean.square()).clamp(min=1e-6).sqrt()
    return (levels - mean) / (std + 1), std


def _apply_gaussian_blur(maps: Tensor) -> Tensor:
    """Filter with 7 taps of standard deviation 7/6 along each axis, replicating the edges."""
    taps = (-0.5 * (torch.arange(-3, 4, device=maps.device) * 6 / 7) ** 2).softmax(0)
    height, width = maps.shape[2:]
    maps = functional.pad(maps.contiguous(), (3, 3, 3, 3), "replicate")
    for axis, length in ((2, height), (3, width)):
        total = taps[0] * maps.narrow(axis, 0, length)
        for offset in range(1, 7):
            total = total.addcmul(maps.narrow(axis, offset, length), taps[offset])
        maps = total
    return maps


def _convert_to_lab(pixels: Tensor) -> Tensor:
    """Convert `[patches, 3, height, width]` from sRGB in 0..1 to CIELAB."""
    linear = torch.where(pixels > 0.04045, ((pixels + 0.055) / 1.055) ** 2.4, pixels / 12.92)
    matrix = make_constant(_SRGB_TO_XYZ, linear.device).to(linear.dtype)
    xyz = torch.einsum("oc,pchw->ophw", matrix, linear)
    knee = (6 / 29) ** 3
    x, y, z = torch.where(xyz > knee, xyz.clamp(min=knee) ** (1 / 3), xyz * 841 / 108 + 4 / 29)
    return torch.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], 1)
