"""TReS's transformer encoder."""

import math

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from zoo.components.layers.block import TorchLayer
from zoo.components.layers.message_passing import validate_head_count
from zoo.components.structures import Graph, Layout
from zoo.config.schema import FractionBelowOne, Width


class Transformer(TorchLayer):
    """A pre-norm transformer encoder layer over a token grid.

    A sinusoidal position encoding is added to the queries and keys. `hidden` is the width of the
    feed-forward network.
    """

    bypasses_block = True
    uses_graph = False
    positions: Tensor

    def __init__(
        self,
        width: int,
        layout: Layout,
        *,
        heads: PositiveInt = 4,
        hidden: Width = 64,
        dropout: FractionBelowOne = 0.15,
    ) -> None:
        super().__init__()
        validate_head_count(width, heads)
        position_encoding = _build_position_encoding(layout.require_token_grid(), width)
        self.register_buffer("positions", position_encoding, persistent=False)
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)
        self.attention = nn.MultiheadAttention(width, heads, dropout, batch_first=True)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, hidden),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(hidden, width),
        )

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        values = graph.nodes.pad(self.norm(x))
        keys = values + self.positions
        attended = self.attention(keys, keys, values, need_weights=False)[0]
        x = x + self.dropout(graph.nodes.flatten(attended))
        return x + self.dropout(self.feed_forward(x))


def _build_position_encoding(grid: tuple[int, int], width: int) -> Tensor:
    """Return `[tokens, width]`: a quarter each for the sines and cosines of row and column."""
    frequency_count = math.ceil(width / 4)
    frequencies = 2 * torch.pi / 10000 ** (torch.arange(frequency_count) / frequency_count)
    positions = torch.cartesian_prod(*(torch.arange(1, side + 1) / side for side in grid))
    angles = positions[:, :, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], 2).flatten(1)[:, :width]
