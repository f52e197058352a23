"""A sampler that combines downscaled views with native-resolution patches."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from zoo.components.samplers.base import (
    PatchCount,
    Patches,
    Sampler,
    SideLength,
    View,
    compute_boxes,
    compute_max_offsets,
    compute_reflected_indices,
    cut,
    gather_pixels,
)
from zoo.components.samplers.placement import build_grid_corners, compute_cell_offsets, fit_grid
from zoo.components.samplers.resizing import shrink, sides, to_int, to_scalar_tensor


class MultiScale(Sampler):
    """Downscaled views for the scene, and native-resolution patches for fine detail.

    There is one downscaled view per entry of `short_sides`, and all views share `budget` patches.
    An image is never enlarged. Its native view is empty if its shorter side is at most 1.25 times
    the largest of `short_sides`. `symmetric` mirrors the patches of the left half, so that an image
    and its mirror yield the same patches in one pass.
    """

    fixed_count = False

    def __init__(
        self,
        *,
        size: SideLength = 224,
        budget: PatchCount = 32,
        short_sides: Annotated[tuple[SideLength, ...], Field(min_length=1)] = (512, 224),
        symmetric: bool = False,
        jitter: bool = True,
    ) -> None:
        self.short_sides = sorted(set(short_sides), reverse=True)
        self.views = ("native", *(f"short_{side}" for side in self.short_sides))
        min_budget = len(self.views) * (2 if symmetric else 1)
        if budget < min_budget:
            raise ValueError(
                f"budget must be at least {min_budget} for {len(self.views)} views, got {budget}"
            )
        self.size = size
        self.symmetric = symmetric
        self.jitter = jitter
        self.shape = (size, size)
        self.most = budget

    def __call__(self, image: Tensor, random: np.random.Generator | None = None) -> Patches:
        rng = random if self.jitter else None
        view_budget = to_scalar_tensor(self.most // len(self.views))
        downscaled = image
        views = []
        for side in self.short_sides:
            downscaled = shrink(downscaled, side)
            views.append(self._sample_view(downscaled, view_budget, rng))
        remaining_budget = to_scalar_tensor(self.most - sum(boxes.shape[0] for _, boxes in views))
        has_native_view = torch.minimum(*sides(image)) > 1.25 * self.short_sides[0]
        return Patches.of(self._sample_view(image, remaining_budget * has_native_view, rng), *views)

    def _sample_view(self, image: Tensor, budget: Tensor, rng: np.random.Generator | None) -> View:
        """Crop at most `budget` patches, one from each cell of a grid."""
        height, width = sides(image)
        part_count = 2 if self.symmetric else 1
        # An image too narrow for a left and a right half gets one centered column.
        is_single_column = (width < 1.5 * self.size) & torch.tensor(self.symmetric)
        columns, rows = fit_grid((budget / part_count).floor(), width / part_count, height)
        columns = columns.minimum((width / part_count / self.size).round().clamp(min=1))
        rows = torch.where(is_single_column, budget, rows)
        rows = rows.minimum((height / self.size).round().clamp(min=1))
        column_count = part_count * columns * ~is_single_column
        lefts = compute_cell_offsets(width, self.size, column_count, rng)
        tops = compute_cell_offsets(height, self.size, rows, rng)
        if not self.symmetric:
            return cut(image, build_grid_corners(lefts, tops), self.size)

        max_left = compute_max_offsets(image, self.size)[0]
        right_offsets = lefts[torch.arange(lefts.shape[0]) >= columns]
        center_offsets = (max_left / 2).floor()[None][is_single_column[None]]
        left_corners = build_grid_corners(max_left - right_offsets, tops)
        right_corners = build_grid_corners(right_offsets, tops)
        center_corners = build_grid_corners(center_offsets, tops)
        left_pixels, left_boxes = cut(image, left_corners, self.size)
        right_pixels, right_boxes = cut(image, right_corners, self.size)
        center_pixels, center_boxes = self._crop_center(image, center_corners, is_single_column)
        boxes = torch.cat([left_boxes, right_boxes, center_boxes])
        return torch.cat([left_pixels.flip(-1), right_pixels, center_pixels]), boxes

    def _crop_center(self, image: Tensor, corners: Tensor, is_enabled: Tensor) -> View:
        """Crop the center column, mirrored so that the image's brighter half is on the right.

        Unless `is_enabled`, `corners` is empty and no image row is read.
        """
        height, width = image.shape[1:]
        summed_rows = torch.arange(to_int(sides(image)[0] * is_enabled), device=image.device)
        column_sums = image.detach().index_select(1, summed_rows).double().sum((0, 1)).cpu()
        half_signs = (torch.arange(width).double() * 2 + 1 - width).sign()  # -1 left, +1 right
        is_mirrored = (column_sums * half_signs).sum() < 0
        columns = compute_reflected_indices(corners[:, 0].long(), self.size, width)
        columns = torch.where(is_mirrored, width - 1 - columns, columns)
        rows = compute_reflected_indices(corners[:, 1].long(), self.size, height)
        return gather_pixels(image, rows, columns), compute_boxes(image, corners, self.size)
