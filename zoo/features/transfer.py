"""Copies results from a GPU with a single synchronization."""

from collections.abc import Sequence

import torch
from torch import Tensor


def copy_to_cpu(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Copy tensors of one device to the CPU as float32, in one transfer."""
    if not tensors:
        return []
    flat = torch.cat([tensor.flatten().float() for tensor in tensors]).cpu()
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]
