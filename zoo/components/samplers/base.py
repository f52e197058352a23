"""The sampler base class, its output type, and shared cropping functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from zoo.components.samplers.resizing import sides

type View = tuple[Tensor, Tensor]  # pixels, boxes

SideLength = Annotated[int, Field(ge=16, le=4096)]
PatchCount = Annotated[int, Field(ge=1, le=4096)]


@dataclass(frozen=True)
class Patches:
    """The patches of one image, concatenated in the order of `Sampler.views`.

    Attributes:
        pixels: `[patches, 3, height, width]`, in uint8 or as floats in 0..1.
        boxes: `[patches, 4]`: left, top, right and bottom, as fractions of the image size.
            `[patches, cells, 4]` if the sampler sets `cell_grid`.
        counts: The number of patches in each view. It sums to `patches`.
    """

    pixels: Tensor
    boxes: Tensor
    counts: tuple[int, ...]

    @property
    def view(self) -> Tensor:
        """The view index of each patch, `[patches]` in int64."""
        return torch.cat([torch.full((count,), index) for index, count in enumerate(self.counts)])

    @classmethod
    def of(cls, *views: View | None) -> "Patches":
        """Concatenate the views of one image.

        Args:
            *views: One `(pixels, boxes)` pair per name in `Sampler.views`, as `cut` returns it:
                `[patches, 3, height, width]` and `[patches, 4]`. `None` is an empty view. At
                least one view must be a pair.

        Returns:
            The patches of all views.
        """
        pixels, boxes = zip(*(view for view in views if view), strict=True)
        counts = tuple(view[0].shape[0] if view else 0 for view in views)
        return cls(torch.cat(pixels) if len(pixels) > 1 else pixels[0], torch.cat(boxes), counts)


class Sampler:
    """Base class of the `sampler` slot, which extracts patches from one image.

    A subclass sets `shape` and `most`, and implements `__call__`.

    Attributes:
        shape: The height and width of every patch, in pixels.
        most: The maximum number of patches per image, over all views.
        views: The view names, in output order. A view is a group of patches at one scale; the
            recipe key `model.backbone.views` assigns views to backbones.
        fixed_count: Whether every image yields exactly `most` patches. Components whose
            parameters are sized by the node count require it.
        lattice: Whether the patches of each view lie in rows and columns. The `grid` graph
            requires it.
        jitter: Whether `random` shifts the patches. If so, `zoo explain` averages several passes.
        separate: Whether each patch is a separate graph. The image's score is then the mean of
            its graphs' scores.
        crops_only: Whether the sampler neither resizes nor reads pixel values. The patch loader may
            then transfer the whole image to the GPU and run the sampler there.
        mirrored: Whether each patch at an even index is followed by its horizontal mirror.
        cell_grid: The rows and columns of cells in a patch, if each cell comes from a different
            image region and has a separate box. Otherwise `None`.
    """

    shape: tuple[int, int]
    most: int
    views: tuple[str, ...] = ("native",)
    fixed_count: bool = True
    lattice: bool = True
    jitter: bool = False
    separate: bool = False
    crops_only: bool = False
    mirrored: bool = False
    cell_grid: tuple[int, int] | None = None

    def __call__(self, image: Tensor, random: np.random.Generator | None = None) -> Patches:
        """Extract the patches of one image.

        Args:
            image: `[3, height, width]` in sRGB, in uint8 or as floats in 0..1.
            random: The random generator for an augmented training sample. If it is `None`, the
                result must be deterministic.

        Returns:
            Between 1 and `most` patches, with pixels `[patches, 3, *shape]`.
        """
        raise NotImplementedError


def cut(image: Tensor, corners: Tensor | Sequence[Sequence[int]], size: int) -> View:
    """Crop square patches at native resolution.

    An image that is smaller than `size` is padded by reflection, not enlarged.

    Args:
        image: `[3, height, width]`.
        corners: `[patches, 2]`: the left and top of each patch, in pixels. Fractions are
            truncated. Along each axis the range is 0 to `max(0, image side - size)`.
        size: The side length of a patch, in pixels.

    Returns:
        One view for `Patches.of`: the pixels, `[patches, 3, size, size]` in the dtype of `image`,
        and the boxes, `[patches, 4]` as fractions of the image size.
    """
    corners = corners.long() if isinstance(corners, Tensor) else torch.tensor(corners)
    height, width = image.shape[1:]
    if torch.compiler.is_exporting() or min(height, width) < size or not len(corners):
        rows = compute_reflected_indices(corners[:, 1], size, height)
        columns = compute_reflected_indices(corners[:, 0], size, width)
        pixels = gather_pixels(image, rows, columns)
    else:
        # Decoded images are channels-last, so in this layout each row is one contiguous copy.
        channels_last = image.permute(1, 2, 0)
        crops = [channels_last[y : y + size, x : x + size] for x, y in corners.tolist()]
        buffer = None
        if image.is_cpu and image.dtype == torch.uint8:
            # NumPy allocates huge pages, which makes the copy four times as fast.
            buffer = torch.from_numpy(np.empty((len(crops), size, size, 3), np.uint8))
        pixels = torch.stack(crops, out=buffer).permute(0, 3, 1, 2)
    return pixels, compute_boxes(image, corners, size)


def compute_reflected_indices(starts: Tensor, size: int, length: int) -> Tensor:
    """Return `[starts, size]` consecutive indices, reflected into `range(length)`.

    Reflection preserves the texture of a small image, which enlarging would blur.
    """
    period = torch.scalar_tensor(2 * length, dtype=torch.long)
    indices = (starts[:, None] + torch.arange(size)) % period
    return torch.minimum(indices, period - 1 - indices)


def gather_pixels(image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Gather `[patches, 3, h, w]` pixels at `rows` `[patches, h]` and `columns` `[patches, w]`."""
    indices = (rows * image.shape[2])[:, :, None] + columns[:, None]
    pixels = image.permute(1, 2, 0).flatten(0, 1)
    return torch.embedding(pixels, indices.to(image.device, non_blocking=True)).permute(0, 3, 1, 2)


def compute_boxes(image: Tensor, corners: Tensor, size: int) -> Tensor:
    """Convert `[patches, 2]` corners in pixels to `[patches, 4]` boxes in image fractions."""
    height, width = sides(image)
    boxes = torch.cat([corners, corners + size], 1) / torch.stack([width, height, width, height])
    return boxes.float().clamp(max=1)


def compute_cell_boxes(boxes: Tensor, grid: tuple[int, int]) -> Tensor:
    """Divide each box into a grid of equal cells.

    Args:
        boxes: `[patches, 4]`: left, top, right and bottom.
        grid: The rows and columns of cells.

    Returns:
        `[patches, rows * columns, 4]`, in row-major order.
    """
    rows, columns = grid
    cell_index = torch.arange(rows * columns, device=boxes.device)
    column = cell_index % columns
    row = cell_index // columns
    edges = [column / columns, row / rows, (column + 1) / columns, (row + 1) / rows]
    corner = boxes[:, None, :2]
    extent = boxes[:, None, 2:] - corner
    return corner.repeat(1, 1, 2) + torch.stack(edges, 1) * extent.repeat(1, 1, 2)


def compute_max_offsets(image: Tensor, size: int) -> Tensor:
    """Return the largest valid left and top of a `size` patch, `[2]` in float64."""
    height, width = sides(image)
    return (torch.stack([width, height]) - size).clamp(min=0)


def flip_if(pixels: Tensor, condition: Tensor) -> Tensor:
    """Flip the last axis of `pixels` if the boolean scalar `condition` is true."""
    if not torch.compiler.is_exporting():
        return pixels.flip(-1) if condition else pixels
    # An exported graph cannot branch on data.
    indices = torch.arange(pixels.shape[-1])
    return pixels.index_select(-1, torch.where(condition, indices.flip(0), indices))
