"""The node builder that keeps each stage's map, for layers and readouts that convolve them."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from zoo.components.nodes.base import NodeBuilder
from zoo.components.structures import Part


class Maps(NodeBuilder):
    """One node per patch, which holds the map of each selected stage.

    `sides` gives the side that each map is average-pooled to. Without it, every map is pooled to
    the shape of the last.
    """

    def __init__(
        self,
        map_shape: tuple[int, int],
        *,
        sides: tuple[Annotated[int, Field(ge=1, le=256)], ...] | None = None,
    ) -> None:
        self.map_shape = map_shape
        self.sides = sides

    def parts(self, channels: list[int]) -> list[Part]:
        """Return the pooled shape of each map."""
        if not self.sides:
            return [Part(channel_count, *self.map_shape) for channel_count in channels]
        if len(self.sides) != len(channels):
            raise ValueError(
                f"sides must have one entry per stage, got {len(self.sides)} sides for "
                f"{len(channels)} stages"
            )
        return [
            Part(channel_count, side, side)
            for channel_count, side in zip(channels, self.sides, strict=True)
        ]

    def __call__(self, maps: list[Tensor]) -> Tensor:
        """Pool each map, and flatten it in channels-last order."""
        parts = self.parts([stage.shape[1] for stage in maps])
        vectors = []
        for stage, part in zip(maps, parts, strict=True):
            pooled = functional.adaptive_avg_pool2d(stage.float(), (part.rows, part.columns))
            vectors.append(pooled.permute(0, 2, 3, 1).flatten(1))
        return torch.cat(vectors, 1)[:, None]
