"""Samplers whose patch positions depend only on the image size."""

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
    compute_max_offsets,
    compute_reflected_indices,
    cut,
    gather_pixels,
)
from zoo.components.samplers.placement import (
    build_grid_corners,
    compute_cell_offsets,
    compute_even_offsets,
    fit_grid,
    orient_grid,
)
from zoo.components.samplers.resizing import resize, sides, to_scalar_tensor

_R2_STEP = (0.7548776662, 0.5698402910)  # The increment of the R2 low-discrepancy sequence.


class Grid(Sampler):
    """Native-resolution patches on an evenly spaced grid from edge to edge (Eq. 3, 4).

    `columns` and `rows` are swapped for a portrait image. If `budget` is set, it replaces them
    with a grid of at most that many patches, fitted to each image's aspect ratio. `jitter` shifts
    the rows and columns in augmented training samples.
    """

    crops_only = True

    def __init__(
        self,
        *,
        size: SideLength = 256,
        columns: PatchCount = 18,
        rows: PatchCount = 12,
        budget: PatchCount | None = None,
        jitter: bool = False,
    ) -> None:
        self.size = size
        self.columns = columns
        self.rows = rows
        self.budget = budget
        self.jitter = jitter
        self.shape = (size, size)
        self.most = budget or columns * rows
        self.fixed_count = not budget

    def __call__(self, image: Tensor, random: np.random.Generator | None = None) -> Patches:
        height, width = sides(image)
        if self.budget:
            columns, rows = fit_grid(self.budget, width, height)
        else:
            columns, rows = orient_grid(
                to_scalar_tensor(self.columns), to_scalar_tensor(self.rows), width >= height
            )
        return _crop_grid(image, self.size, columns, rows, random if self.jitter else None)


class Tiles(Sampler):
    """Large native-resolution tiles that cover the image about once.

    If that takes more than `budget` tiles, at most `budget` are spaced evenly over the image. With
    the `cells` nodes, adjacent nodes share one feature map, whereas a grid of overlapping patches
    encodes the same pixels several times.
    """

    fixed_count = False
    crops_only = True

    def __init__(self, *, size: SideLength = 640, budget: PatchCount = 24) -> None:
        self.size = size
        self.shape = (size, size)
        self.most = budget

    def __call__(self, image: Tensor, random: np.random.Generator | None = None) -> Patches:
        height, width = sides(image)
        full_grid = (torch.stack([width, height]) / self.size).ceil()
        limited_grid = full_grid.minimum(torch.stack(fit_grid(self.most, width, height)))
        exceeds_budget = full_grid[0] * full_grid[1] > self.most
        columns, rows = torch.where(exceeds_budget, limited_grid, full_grid)
        return _crop_grid(image, self.size, columns, rows, None)


class Crops(Sampler):
    """Native-resolution crops: `count` fixed ones for scoring, `train_count` random for training.

    If `separate` is set, each crop is a separate graph.
    """

    fixed_count = False
    crops_only = True

    def __init__(
        self,
        *,
        size: SideLength = 224,
        count: PatchCount = 20,
        train_count: PatchCount = 1,
        separate: bool = True,
    ) -> None:
        self.size = size
        self.count = count
        self.train_count = train_count
        self.separate = separate
        self.shape = (size, size)
        self.most = max(count, train_count)
        self.lattice = separate

    def __call__(self, image: Tensor, random: np.random.Generator | None = None) -> Patches:
        if random:
            positions = random.random((self.train_count, 2))
        else:  # The R2 sequence starts at the center, and is evenly spread for any count.
            positions = (0.5 + np.arange(self.count)[:, None] * _R2_STEP) % 1
        corners = torch.from_numpy(positions) * compute_max_offsets(image, self.size)
        return Patches.of(cut(image, corners.round(), self.size))


class Fragments(Sampler):
    """One mosaic of native-resolution fragments, one from each of `cells` x `cells` grid cells.

    `fragment` is a fragment's side in pixels. `context` adds two views of the mosaic's size: the
    resized image, and a center crop. `jitter` shifts the fragments in augmented training samples.
    """

    def __init__(
        self,
        *,
        cells: Annotated[int, Field(ge=1, le=64)] = 15,
        fragment: Annotated[int, Field(ge=16, le=256)] = 32,
        context: bool = False,
        jitter: bool = True,
    ) -> None:
        self.cells = cells
        self.fragment = fragment
        self.context = context
        self.jitter = jitter
        self.views = ("mosaic", "resized", "centre") if context else ("mosaic",)
        self.shape = (cells * fragment, cells * fragment)
        self.most = len(self.views)

    def __call__(self, image: Tensor, random: np.random.Generator | None = None) -> Patches:
        rng = random if self.jitter else None
        height, width = sides(image)
        tops = compute_cell_offsets(height, self.fragment, self.cells, rng)
        lefts = compute_cell_offsets(width, self.fragment, self.cells, rng)
        rows = compute_reflected_indices(tops.long(), self.fragment, image.shape[1])
        columns = compute_reflected_indices(lefts.long(), self.fragment, image.shape[2])
        mosaic = _to_full_image_view(gather_pixels(image, rows.view(1, -1), columns.view(1, -1))[0])
        if not self.context:
            return Patches.of(mosaic)
        size = self.shape[0]
        center = cut(image, compute_max_offsets(image, size)[None] / 2, size)
        return Patches.of(mosaic, _to_full_image_view(resize(image, size, size)), center)


class Resize(Sampler):
    """The whole image resized to one patch: the baseline that discards fine detail.

    The patch is `size` pixels high, and `width` pixels wide if that is set, else square.
    """

    views = ("resized",)
    most = 1

    def __init__(self, *, size: SideLength = 384, width: SideLength | None = None) -> None:
        self.shape = (size, width or size)

    def __call__(self, image: Tensor, random: np.random.Generator | None = None) -> Patches:
        return Patches.of(_to_full_image_view(resize(image, *self.shape)))


def _crop_grid(
    image: Tensor, size: int, columns: Tensor, rows: Tensor, rng: np.random.Generator | None
) -> Patches:
    """Crop `rows` x `columns` patches, evenly spaced from edge to edge."""
    max_left, max_top = compute_max_offsets(image, size)
    lefts = compute_even_offsets(max_left, columns, rng)
    tops = compute_even_offsets(max_top, rows, rng)
    return Patches.of(cut(image, build_grid_corners(lefts, tops), size))


def _to_full_image_view(pixels: Tensor) -> View:
    """Wrap one `[3, height, width]` patch as a view whose box is the whole image."""
    return pixels[None], torch.tensor([[0.0, 0.0, 1.0, 1.0]])
