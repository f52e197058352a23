"""Create small tensors on a device without synchronizing it."""

from typing import Any

import torch
from torch import Tensor


def make_constant(values: Any, device: torch.device) -> Tensor:
    """Copy `values` to `device` asynchronously.

    `torch.tensor(values, device=device)` would wait for all the work queued on a GPU.
    """
    return torch.tensor(values).to(device, non_blocking=True)
