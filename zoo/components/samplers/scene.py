"""A sampler that combines the whole scene with native-resolution windows at strong edges."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from zoo.components.samplers.base import Patches, Sampler, compute_cell_boxes, cut, flip_if
from zoo.components.samplers.borders import detect_content_box
from zoo.components.samplers.resizing import resize, sides


class SceneAndDetail(Sampler):
    """The whole image resized to one patch, and two mosaics of native-resolution windows.

    The image is divided into `cells` x `cells` cells. Each half of a cell contributes the `window`
    x `window` pixels around its strongest edges to one of the mosaics. Edges are located in the
    resized image, so neither noise nor the image size moves the windows. A solid border is cropped
    first. An image and its mirror yield the same patches.
    """

    views = ("detail", "scene")
    most = 3
    lattice = False
    cell_grid: tuple[int, int]

    def __init__(
        self,
        *,
        cells: Annotated[int, Field(ge=1, le=24)] = 7,
        window: Annotated[int, Field(ge=16, le=256, multiple_of=8)] = 64,
    ) -> None:
        self.window = window
        self.cell_grid = (cells, cells)
        self.shape = (cells * window, cells * window)

    def __call__(self, image: Tensor, random: np.random.Generator | None = None) -> Patches:
        content_box = detect_content_box(image)
        left, top, right, bottom = content_box.tolist()
        content = image[:, top:bottom, left:right]
        content_size = content_box[2:] - content_box[:2]  # width, height
        scene = resize(content, *self.shape)

        # Sums of 8-bit values are exact, so every runtime breaks ties between edges identically.
        gray = scene.detach().float().sum(0).cpu()
        # Canonical orientation: the brightness centroid is right of the center.
        center_offsets = torch.arange(self.shape[1]).double() * 2 + 1 - self.shape[1]
        is_mirrored = (gray.sum(0) * center_offsets).sum() < 0
        is_landscape = content_size[0] >= content_size[1]
        centers = self._locate_strongest_edges(flip_if(gray, is_mirrored), is_landscape)

        max_offsets = (content_size - self.window).clamp(min=0)
        corners = (centers * content_size - self.window / 2).round().long()
        x, y = corners.clamp(min=0).minimum(max_offsets).T
        corners = torch.stack([torch.where(is_mirrored, max_offsets[0] - x, x), y], 1)
        windows, window_boxes = cut(content, corners, self.window)
        # [2, rows, columns, 3, window, window]
        window_grid = flip_if(windows, is_mirrored).unflatten(0, (2, *self.cell_grid))
        mosaics = window_grid.permute(0, 1, 4, 2, 5, 3).reshape(2, *self.shape, 3)
        pixels = torch.cat([mosaics, flip_if(scene, is_mirrored).permute(1, 2, 0)[None]])

        scene_boxes = compute_cell_boxes(torch.tensor([[0.0, 0.0, 1.0, 1.0]]), self.cell_grid)
        scene_boxes = scene_boxes[0].T.unflatten(1, self.cell_grid)  # [4, rows, columns]
        scene_boxes = flip_if(scene_boxes, is_mirrored).flatten(1).T
        # Convert from fractions of the content box to fractions of the image.
        boxes = torch.cat([window_boxes.view(2, -1, 4), scene_boxes[None]])
        boxes = boxes * content_size.repeat(2) + content_box[:2].repeat(2)
        height, width = sides(image)
        boxes = boxes / torch.stack([width, height, width, height]).float()
        return Patches(pixels.permute(0, 3, 1, 2), boxes, (2, 1))

    def _locate_strongest_edges(self, gray: Tensor, is_landscape: Tensor) -> Tensor:
        """Return the peak of Laplacian energy in each half cell of the square image `gray`.

        Cells are halved along the image's longer side. The result is `[2 * cells * cells, 2]`: x
        and y, as fractions of the image size.
        """
        padded = functional.pad(gray[None], (1, 1, 1, 1), "replicate")[0]
        neighbor_sum = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
        laplacian = functional.avg_pool2d((neighbor_sum - 4 * gray).abs()[None, None], 2)
        energy = functional.avg_pool2d(laplacian, 3, 1, 1)[0, 0]
        cells = self.cell_grid[0]
        length = energy.shape[0]
        flat_indices = torch.arange(length * length).view(length, length)

        def find_peaks(shape: tuple[int, ...], axis_order: tuple[int, ...]) -> Tensor:
            values = energy.view(shape).permute(axis_order).reshape(2 * cells * cells, -1)
            indices = flat_indices.view(shape).permute(axis_order).reshape(2 * cells * cells, -1)
            return indices.gather(1, values.argmax(1, keepdim=True))[:, 0]

        side = self.window // 2
        left_right_peaks = find_peaks((cells, side, cells, 2, side // 2), (3, 0, 2, 1, 4))
        top_bottom_peaks = find_peaks((cells, 2, side // 2, cells, side), (1, 0, 3, 2, 4))
        peaks = torch.where(is_landscape, left_right_peaks, top_bottom_peaks)
        return (torch.stack([peaks % length, peaks // length], 1) + 0.5) / length
