"""The layers of AGAIQA and MANIQA."""

from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from timm.models.swin_transformer import SwinTransformerBlock
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.graphs import compute_pairwise_offsets, make_diagonal_mask
from zoo.components.layers.block import TorchLayer
from zoo.components.layers.message_passing import validate_head_count
from zoo.components.structures import Graph, Layout
from zoo.config.schema import Width


class Aga(TorchLayer):
    """Adaptive graph attention: learned edge weights (`gab`), then channel mixing (`asm`).

    A node has weight 1, and its neighbors' weights sum to 1. With `edges: adaptive`, an edge's
    weight is computed from its two nodes and their offset. With `per_edge`, each edge of a token
    grid has a learned weight.
    """

    def __init__(
        self,
        width: int,
        layout: Layout,
        *,
        edges: Literal["adaptive", "per_edge"] = "adaptive",
        gab: bool = True,
        asm: bool = True,
    ) -> None:
        super().__init__()
        if not (gab or asm):
            raise ValueError("gab and asm cannot both be false; remove the layer instead")
        self.uses_graph = gab
        self.is_per_edge = edges == "per_edge"
        if gab and self.is_per_edge:
            self.needs_graph = "grid"
            self.column_count = layout.require_token_grid()[1]
            # One logit per position in a node's 3x3 neighborhood.
            self.edge_logits = nn.Parameter(torch.zeros(layout.max_nodes, 9))
        elif gab:
            self.ends = nn.Linear(width, 2)  # A node's logit as target, and as source.
            self.offset = nn.Parameter(torch.zeros(3))  # Coefficients of dx, dy and distance.
        self.mixing = nn.Linear(width, width) if asm else nn.Identity()

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        if self.uses_graph:
            padded = graph.nodes.pad(x)
            is_neighbor = graph.connected & ~make_diagonal_mask(padded)
            # The fill value is finite, since a node may have no neighbors.
            logits = torch.where(is_neighbor, self._compute_edge_logits(graph, padded), -1e9)
            x = x + graph.nodes.flatten((logits.softmax(-1) * is_neighbor) @ padded)
        return self.mixing(x)

    def _compute_edge_logits(self, graph: Graph, padded: Tensor) -> Tensor:
        """Return logits that broadcast to `[graphs, nodes, nodes]`."""
        if self.is_per_edge:
            indices = torch.arange(len(self.edge_logits), device=padded.device)
            rows = indices // self.column_count
            columns = indices % self.column_count
            kernel_rows = (rows - rows[:, None]).clamp(-1, 1) + 1
            kernel_columns = (columns - columns[:, None]).clamp(-1, 1) + 1
            return self.edge_logits.gather(1, 3 * kernel_rows + kernel_columns)
        target_logits, source_logits = self.ends(padded).unbind(-1)
        offsets = compute_pairwise_offsets(graph.nodes)
        position_logits = sum(
            coefficient * offset for coefficient, offset in zip(self.offset, offsets, strict=True)
        )
        logits = target_logits[:, :, None] + source_logits[:, None] + position_logits
        return functional.leaky_relu(logits, 0.2)


class TransposedAttention(TorchLayer):
    """Self-attention in which the channels are the tokens."""

    bypasses_block = True
    uses_graph = False

    def __init__(self, width: int, layout: Layout) -> None:
        super().__init__()
        node_count = layout.require_fixed_node_count()
        self.qkv = nn.Linear(node_count, 3 * node_count)

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        channels = graph.nodes.pad(x).transpose(1, 2)[:, None]  # [graphs, 1, width, nodes]
        attended = functional.scaled_dot_product_attention(*self.qkv(channels).chunk(3, -1))
        return x + graph.nodes.flatten(attended[:, 0].transpose(1, 2))


class SwinStack(nn.Module):
    """Scale Swin transformer block (SSTB): residual groups of two Swin blocks and a convolution.

    Args:
        width: The input and output width.
        layout: The graph layout, which must be a token grid.
        groups: The number of residual groups.
        window: The side of an attention window, in tokens.
        heads: The number of attention heads, which must divide `width`.
        scale: The factor on each group's residual branch.
    """

    def __init__(
        self, width: int, layout: Layout, groups: int, window: int, heads: int, scale: float
    ) -> None:
        super().__init__()
        self.grid = layout.require_token_grid()
        self.scale = scale
        validate_head_count(width, heads)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                *(
                    SwinTransformerBlock(
                        width, self.grid, heads, window_size=window, shift_size=shift, mlp_ratio=1
                    )
                    for shift in (0, window // 2)
                )
            )
            for _ in range(groups)
        )
        self.convs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(groups))

    def forward(self, x: Tensor) -> Tensor:
        """Map `[graphs, nodes, width]` to the same shape."""
        x = x.unflatten(1, self.grid)
        for blocks, conv in zip(self.blocks, self.convs, strict=True):
            x = x + self.scale * conv(blocks(x).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return x.flatten(1, 2)


class Swin(TorchLayer):
    """The scale Swin transformer block (SSTB) over a token grid.

    Each of `groups` residual branches has two Swin blocks and a convolution, and is multiplied by
    `scale`. `window` is the side of an attention window, in tokens.
    """

    bypasses_block = True
    uses_graph = False

    def __init__(
        self,
        width: int,
        layout: Layout,
        *,
        groups: Annotated[int, Field(ge=1, le=16)] = 2,
        window: PositiveInt = 4,
        heads: PositiveInt = 4,
        scale: PositiveFloat = 0.8,
    ) -> None:
        super().__init__()
        self.stack = SwinStack(width, layout, groups, window, heads, scale)

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        return graph.nodes.flatten(self.stack(graph.nodes.pad(x)))


class Project(TorchLayer):
    """A linear projection to `width`, equivalent to a 1x1 convolution."""

    bypasses_block = True
    uses_graph = False

    def __init__(self, input_width: int, *, width: Width = 256) -> None:
        super().__init__()
        self.width = width
        self.linear = nn.Linear(input_width, width)

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        return self.linear(x)
