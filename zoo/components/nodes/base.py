"""The base class of node builders, with the average pooling that they share."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.structures import FeatureInfo, Part


class Embedding(nn.Module):
    """The learned stage of a node builder. It runs after the cache and before the projection.

    `forward(x)` maps `[valid_nodes, node_width]` to `[valid_nodes, width]`.

    Attributes:
        width: The output width.
    """

    width: int


class NodeBuilder:
    """The base class of the `nodes` slot. By default it averages each map over each cell.

    Its output is cached, so it must have no parameters; those belong in `embedding`.

    Args:
        map_shape: The rows and columns of the backbone's last selected stage.

    Attributes:
        grid: The rows and columns of cells in a patch. Each cell becomes a node.
        deviation: Whether the default pooling appends each map's standard deviation to its mean.
    """

    grid: tuple[int, int] = (1, 1)
    deviation: bool = False

    def __init__(self, map_shape: tuple[int, int] = (1, 1)) -> None:
        pass

    def __call__(self, maps: list[Tensor]) -> Tensor:
        """Pool a backbone's feature maps into node vectors.

        Args:
            maps: One `[patches, channels, rows, columns]` tensor per feature map.

        Returns:
            `[patches, cells, width]` in fp32, with the cells in row-major order.
        """
        return torch.cat([pooled for stage in maps for pooled in self._pool_map(stage.float())], -1)

    def parts(self, channels: list[int]) -> list[Part]:
        """Return the shapes that maps with these channel counts have in a node vector."""
        statistic_count = 2 if self.deviation else 1
        return [Part(statistic_count * channel_count) for channel_count in channels]

    def width(self, channels: list[int]) -> int:
        """Return the width of a node vector, for maps with these channel counts."""
        return sum(part.size for part in self.parts(channels))

    def embedding(self, parts: list[Part]) -> Embedding | None:
        """Create the learned stage for node vectors that consist of `parts`, or return None."""
        return None

    def summary_width(self, channels: list[int]) -> int:
        """Return the width of `summarize`'s output, or 0 if the builder has no summary."""
        return 0

    def summarize(self, maps: list[Tensor]) -> Tensor:
        """Compute the values that bypass the layers, and reach the readout in `Nodes.summary`.

        Args:
            maps: As for `__call__`.

        Returns:
            `[patches, summary_width]` in fp32.
        """
        raise NotImplementedError

    def locate_parts(
        self, feature_info: Sequence[FeatureInfo], offset: int, views: Sequence[bool]
    ) -> list[Part]:
        """Return `parts` with their names, offsets and views, for the model's `Layout`.

        Args:
            feature_info: The maps of one backbone that this builder pools.
            offset: The index at which this backbone's features start in `Nodes.features`.
            views: One flag per view of the sampler: whether this backbone encodes it.

        Returns:
            The parts, in order. They have names only if there is exactly one part per map.
        """
        channels = [info.channels for info in feature_info]
        parts = self.parts(channels)
        end = offset + self.width(channels)
        has_exact_sizes = offset + sum(part.size for part in parts) == end
        located_parts = []
        for index, part in enumerate(parts):
            name = feature_info[index].name if len(parts) == len(feature_info) else ""
            if name and not has_exact_sizes:  # A subclass overrides `width`, but not `parts`.
                offset = end - self.width(channels[index:])
            located_parts.append(replace(part, name=name, offset=offset, views=tuple(views)))
            offset += part.size
        return located_parts

    def _pool_map(self, stage: Tensor) -> list[Tensor]:
        """Return one `[patches, cells, channels]` tensor per statistic of the map."""
        if not self.deviation:
            return [self._average_cells(stage)]
        # Centering first prevents catastrophic cancellation in the variance of flat patches.
        patch_mean = stage.mean((2, 3), keepdim=True)
        centered = stage - patch_mean
        cell_mean = self._average_cells(centered)
        variance = (self._average_cells(centered * centered) - cell_mean * cell_mean).clamp(min=0)
        return [cell_mean + patch_mean.flatten(1)[:, None], (variance + 1e-6).sqrt()]

    def _average_cells(self, stage: Tensor) -> Tensor:
        if stage.shape[2:] != self.grid:
            stage = functional.adaptive_avg_pool2d(stage, self.grid)
        return stage.flatten(2).transpose(1, 2)
