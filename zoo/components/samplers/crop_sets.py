"""The crop sets of published systems: five crops, mirrored pairs, and two scales."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from zoo.components.samplers.base import (
    PatchCount,
    Patches,
    Sampler,
    SideLength,
    View,
    compute_max_offsets,
    cut,
)
from zoo.components.samplers.regular import Crops, Tiles
from zoo.components.samplers.resizing import resize, sides


class FiveCrops(Crops):
    """The center and four corner crops for scoring, and one random crop for training.

    Each crop is a separate graph.
    """

    def __init__(self, *, size: SideLength = 320) -> None:
        super().__init__(size=size, count=5)

    def __call__(self, image: Tensor, random: np.random.Generator | None = None) -> Patches:
        if random:
            return super().__call__(image, random)
        return Patches.of(_crop_center_and_corners(image, self.size))


class MirroredCrops(Crops):
    """The `crops` sampler with each crop followed by its mirror, for the `mirror` loss."""

    mirrored = True

    def __init__(
        self, *, size: SideLength = 224, count: PatchCount = 25, train_count: PatchCount = 1
    ) -> None:
        super().__init__(size=size, count=count, train_count=train_count)
        self.most *= 2

    def __call__(self, image: Tensor, random: np.random.Generator | None = None) -> Patches:
        crops = super().__call__(image, random)
        pixels = torch.stack([crops.pixels, crops.pixels.flip(-1)], 1).flatten(0, 1)
        return Patches.of((pixels, crops.boxes.repeat_interleave(2, 0)))


class TwoScales(Sampler):
    """Patches at full and at half resolution.

    `cover` selects the patches of each scale: up to `budget` tiles, or five crops.
    """

    views = ("native", "half")

    def __init__(
        self,
        *,
        size: SideLength = 256,
        cover: Literal["tiles", "five"] = "tiles",
        budget: PatchCount = 150,
    ) -> None:
        uses_tiles = cover == "tiles"
        self.tiles = Tiles(size=size, budget=budget) if uses_tiles else None
        self.shape = (size, size)
        self.most = 2 * (budget if uses_tiles else 5)
        self.fixed_count = not uses_tiles
        self.lattice = uses_tiles

    def __call__(self, image: Tensor, random: np.random.Generator | None = None) -> Patches:
        height, width = ((side / 2).floor().clamp(min=1) for side in sides(image))
        half_size = resize(image, height, width)
        return Patches.of(self._sample_view(image), self._sample_view(half_size))

    def _sample_view(self, image: Tensor) -> View:
        if self.tiles is None:
            return _crop_center_and_corners(image, self.shape[0])
        tiles = self.tiles(image)
        return tiles.pixels, tiles.boxes


def _crop_center_and_corners(image: Tensor, size: int) -> View:
    positions = torch.tensor([(0.5, 0.5), (0, 0), (1, 0), (0, 1), (1, 1)])
    return cut(image, positions * compute_max_offsets(image, size), size)
