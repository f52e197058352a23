"""Bicubic resizing that yields the same 8-bit pixels on every device and in an exported graph."""

from typing import cast

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as vision

_BLOCK_SIZE = 16  # Output pixels per matrix product.


def sides(image: Tensor) -> tuple[Tensor, Tensor]:
    """Return the height and width of an image as tensors.

    An export traces arithmetic on tensors, but may turn arithmetic on Python integers into
    constants. A sampler that computes its corners from these values exports for any image size.

    Args:
        image: `[3, height, width]`.

    Returns:
        The height and the width, as float64 scalars on the CPU.
    """
    height = torch.scalar_tensor(image.shape[1], dtype=torch.float64)
    width = torch.scalar_tensor(image.shape[2], dtype=torch.float64)
    return height, width


def to_int(value: int | Tensor) -> int:
    """Truncate a scalar to an integer. Unlike `int(value)`, an export can trace this."""
    return cast(int, value.long().item()) if isinstance(value, Tensor) else value


def to_scalar_tensor(value: int) -> Tensor:
    """Convert an integer to a float64 scalar."""
    return torch.scalar_tensor(value, dtype=torch.float64)


def resize(image: Tensor, height: int | Tensor, width: int | Tensor) -> Tensor:
    """Resize an image with antialiased bicubic interpolation.

    Args:
        image: `[3, rows, columns]`, in uint8 or as floats in 0..1.
        height: The output height, as an integer or a scalar tensor.
        width: The output width, as an integer or a scalar tensor.

    Returns:
        `[3, height, width]`, in the dtype and value range of `image`.
    """
    height, width = to_int(height), to_int(width)
    if image.is_floating_point() or (image.is_cpu and not torch.compiler.is_exporting()):
        resized = vision.resize(image, [height, width], vision.InterpolationMode.BICUBIC)
        return resized.clamp(0, 1) if resized.is_floating_point() else resized
    return resize_with_matmul(image, height, width)


def shrink(image: Tensor, short_side: int) -> Tensor:
    """Downscale an image, preserving its aspect ratio.

    Args:
        image: `[3, height, width]`, in uint8 or as floats in 0..1.
        short_side: The maximum length of the shorter side. A smaller image keeps its size.

    Returns:
        `[3, new height, new width]`, in the dtype of `image`.
    """
    height, width = sides(image)
    scale = (torch.full_like(height, short_side) / height.minimum(width)).clamp(max=1)
    return resize(image, (height * scale).round(), (width * scale).round())


def resize_with_matmul(image: Tensor, height: int, width: int) -> Tensor:
    """Reproduce torch's CPU-only uint8 bicubic kernel with matrix products.

    The rounding must match: a difference of one 8-bit level can change which window
    `SceneAndDetail` selects.

    Args:
        image: `[3, rows, columns]` in uint8, on any device.
        height: The output height.
        width: The output width.

    Returns:
        `[3, height, width]` in uint8.
    """
    with torch.autocast(image.device.type, enabled=False):
        resized = _resize_first_axis(image.permute(2, 0, 1), width)  # [width, 3, rows]
        return _resize_first_axis(resized.permute(2, 0, 1), height).permute(2, 0, 1)


def _resize_first_axis(pixels: Tensor, size: int) -> Tensor:
    """Resize uint8 `pixels` from `[length, ...]` to `[size, ...]`."""
    input_size = to_scalar_tensor(pixels.shape[0])
    output_size = to_scalar_tensor(size)
    step = input_size / output_size
    kernel_scale = step.clamp(min=1)  # Downscaling widens the kernel, for antialiasing.
    block_count = (size + _BLOCK_SIZE - 1) // _BLOCK_SIZE
    outputs = torch.arange(block_count)[:, None] * _BLOCK_SIZE + torch.arange(_BLOCK_SIZE)
    # [blocks, _BLOCK_SIZE, 1]
    centers = step * (outputs.double().minimum(output_size - 1)[..., None] + 0.5)
    support = to_int((_BLOCK_SIZE - 1) * step + 4 * kernel_scale + 2)
    # [blocks, 1, support]
    sources = (centers[:, :1] - 2 * kernel_scale + 0.5).floor() + torch.arange(support)
    in_bounds = (sources >= 0) & (sources < input_size)
    weights = _evaluate_cubic_kernel((sources - centers + 0.5) / kernel_scale) * in_bounds
    weights = _quantize_weights(weights / weights.sum(2, keepdim=True))
    indices = sources.clamp(min=0).minimum(input_size - 1).long()[:, 0]
    weights = weights.float().to(pixels.device, non_blocking=True)
    indices = indices.to(pixels.device, non_blocking=True)
    sums = weights @ torch.embedding(pixels.flatten(1), indices).float()
    resized = (sums + 0.5).clamp(0, 255).to(torch.uint8).flatten(0, 1)
    resized = resized.index_select(0, torch.arange(size, device=pixels.device))
    return resized.view(size, *pixels.shape[1:])


def _quantize_weights(weights: Tensor) -> Tensor:
    """Round to the finest fixed-point scale that fits int16, as torch's kernel does."""
    scales = torch.tensor([2.0**bits for bits in range(1, 23)], dtype=torch.float64)
    scale = (scales * (weights.amax((0, 1, 2)) * scales + 0.5 < 2**15)).amax(0)
    return weights.sign() * (weights.abs() * scale + 0.5).floor() / scale


def _evaluate_cubic_kernel(offsets: Tensor) -> Tensor:
    """Evaluate the cubic convolution kernel with a = -0.5."""
    x = offsets.abs()
    inner = (1.5 * x - 2.5) * x * x + 1
    outer = ((2.5 - 0.5 * x) * x - 4) * x + 2
    return torch.where(x < 1, inner, outer) * (x < 2)
