"""MobileNet-IQA's multi-view attention."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.layers.block import TorchLayer
from zoo.components.structures import Graph, Layout
from zoo.config.schema import FractionBelowOne, Width


class MultiView(TorchLayer):
    """Multi-view attention over a backbone's stages.

    Each stage is projected to `width`. Each of `opinions` parallel blocks fuses the stages, by
    attention within each stage and then across all positions and all channels. One more such block
    fuses their outputs.
    """

    bypasses_block = True
    uses_graph = False

    def __init__(
        self,
        input_width: int,
        layout: Layout,
        *,
        width: Width = 256,
        opinions: Annotated[int, Field(ge=1, le=16)] = 3,
        dropout: FractionBelowOne = 0.1,
    ) -> None:
        super().__init__()
        node_count = layout.require_fixed_node_count()
        self.width = width
        self.stage_widths = [part.size for part in layout.get_parts(input_width)]
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Linear(stage_width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
            for stage_width in self.stage_widths
        )
        self.opinions = nn.ModuleList(
            _FusionBlock(len(self.stages), node_count, width, dropout) for _ in range(opinions)
        )
        self.merge = _FusionBlock(opinions, node_count, width, dropout)

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        parts = graph.nodes.pad(x).split(self.stage_widths, 2)
        maps = [stage(part) for stage, part in zip(self.stages, parts, strict=True)]
        return graph.nodes.flatten(self.merge([block(maps) for block in self.opinions]))


class _FusionBlock(nn.Module):
    """Fusion of `map_count` maps of `[graphs, nodes, width]` into one."""

    def __init__(self, map_count: int, node_count: int, width: int, dropout: float) -> None:
        super().__init__()
        # These names are state-dict keys. `own` attends within each map, `places` across
        # positions, and `channels` across channels.
        self.own = nn.ModuleList(
            _SelfAttention(width, max(1, width // 8), 1.0) for _ in range(map_count)
        )
        self.gains = nn.Parameter(torch.zeros(map_count))
        self.places = _SelfAttention(map_count * width)
        self.channels = _SelfAttention(map_count * node_count)
        self.dropout = nn.Dropout(dropout)

    def forward(self, maps: list[Tensor]) -> Tensor:
        attended = [
            feature_map + gain * attention(feature_map)
            for feature_map, gain, attention in zip(
                maps, self.gains.unbind(), self.own, strict=True
            )
        ]
        x = torch.stack(attended, 2)  # [graphs, nodes, maps, width]
        spatial_update = self.places(x.flatten(2)).view_as(x)
        channel_update = self.channels(x.flatten(1, 2).mT).mT.reshape(x.shape)
        return (x + (self.dropout(spatial_update) + self.dropout(channel_update)) / 2).mean(2)


class _SelfAttention(nn.Module):
    """Single-head self-attention on `[graphs, tokens, width]`."""

    def __init__(
        self, width: int, key_width: int | None = None, scale: float | None = None
    ) -> None:
        super().__init__()
        self.qkv_widths = [key_width or width, key_width or width, width]
        self.scale = scale
        self.qkv = nn.Linear(width, sum(self.qkv_widths))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x)[:, None].split(self.qkv_widths, -1)
        return functional.scaled_dot_product_attention(query, key, value, scale=self.scale)[:, 0]
