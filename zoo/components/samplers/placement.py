"""Patch coordinates for regular grids.

Sizes and counts are float64 tensors and conditions are masks, so an export holds for any image
size.
"""

import numpy as np
import torch
from torch import Tensor

from zoo.components.samplers.resizing import to_int, to_scalar_tensor


def fit_grid(budget: int | Tensor, width: Tensor, height: Tensor) -> tuple[Tensor, Tensor]:
    """Return the columns and rows of a grid with the aspect ratio `width / height`.

    The count along the longer side follows Eq. 4. The other count is rounded down, so that the
    grid has at most `budget` patches.
    """
    budget = budget if isinstance(budget, Tensor) else to_scalar_tensor(budget)
    long_count = (budget * width.maximum(height) / width.minimum(height)).sqrt().round()
    long_count = long_count.minimum(budget)
    short_count = (budget / long_count.clamp(min=1)).floor()
    return orient_grid(long_count, short_count, width >= height)


def orient_grid(columns: Tensor, rows: Tensor, is_landscape: Tensor) -> tuple[Tensor, Tensor]:
    """Return `columns` and `rows`, swapped unless `is_landscape`."""
    return torch.where(is_landscape, columns, rows), torch.where(is_landscape, rows, columns)


def build_grid_corners(lefts: Tensor, tops: Tensor) -> Tensor:
    """Return every (left, top) pair, `[tops * lefts, 2]` in row-major order."""
    x = lefts + 0 * tops[:, None]
    y = tops[:, None] + 0 * lefts
    return torch.stack([x.flatten(), y.flatten()], 1)


def compute_even_offsets(
    max_offset: Tensor, count: Tensor, rng: np.random.Generator | None
) -> Tensor:
    """Return `count` evenly spaced offsets from 0 to `max_offset`; a single one is centered.

    `rng` shifts each offset by up to half of `max_offset / count`.
    """
    spacing = max_offset / (count - 1).clamp(min=1)
    offsets = _make_range(count) * spacing + (count < 2) * max_offset / 2
    if rng:
        shifts = torch.from_numpy(rng.uniform(-0.5, 0.5, len(offsets)))
        offsets = offsets + shifts * max_offset / count
    return offsets.clamp(min=0).minimum(max_offset).round()


def compute_cell_offsets(
    length: Tensor, size: int, count: int | Tensor, rng: np.random.Generator | None
) -> Tensor:
    """Return the offset of one `size` patch in each of `count` equal cells of `length` pixels.

    A patch is centered in its cell, or at a uniformly random position if `rng` is set.
    """
    cell_size = length / count
    cell_indices = _make_range(count)
    fractions = torch.from_numpy(rng.random(len(cell_indices))) if rng else 0.5
    offsets = cell_indices * cell_size + fractions * (cell_size - size)
    return offsets.minimum(length - size).clamp(min=0).round()


def _make_range(count: int | Tensor) -> Tensor:
    return torch.arange(to_int(count)).double()
