"""NLNet's attention between similar superpixels."""

from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.layers.block import TorchLayer
from zoo.components.layers.message_passing import compute_head_width
from zoo.components.structures import Graph, Layout
from zoo.config.schema import FractionBelowOne

_INITIAL_RESIDUAL_WEIGHT = 0.2


class BiasedAttention(nn.Module):
    """Dense graph attention with a learned bias for each node and each pair of nodes.

    Args:
        width: The input width.
        node_count: The number of nodes in every graph.
        heads: The number of attention heads.
        head_width: The output width of one head.
        dropout: The dropout probability on the input.
    """

    def __init__(
        self, width: int, node_count: int, heads: int, head_width: int, dropout: float
    ) -> None:
        super().__init__()
        self.values = nn.Linear(width, heads * head_width, bias=False)
        self.dropout = nn.Dropout(dropout)
        # Per head, the attention vectors of an edge's target and source.
        self.ends = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, head_width, 2)))
        self.pair_bias = nn.Parameter(torch.zeros(heads, node_count, node_count))
        self.node_bias = nn.Parameter(torch.zeros(node_count, heads * head_width))

    def forward(self, x: Tensor, connected: Tensor | None = None) -> Tensor:
        """Attend over each node's neighbors.

        Args:
            x: `[graphs, nodes, width]`.
            connected: `[graphs, nodes, nodes]`, boolean. `None` connects all nodes.

        Returns:
            `[graphs, nodes, heads * head_width]`.
        """
        values = self.values(self.dropout(x)).unflatten(2, self.ends.shape[:2]).transpose(1, 2)
        target_logits, source_logits = (values @ self.ends).split(1, -1)
        logits = functional.leaky_relu(target_logits + source_logits.mT, 0.2) + self.pair_bias
        if connected is not None:
            logits = logits.masked_fill(~connected[:, None], -torch.inf)
        return (logits.softmax(-1) @ values).transpose(1, 2).flatten(2) + self.node_bias


class NonLocal(TorchLayer):
    """A stack of `steps` graph attention layers, each with a residual connection to the input.

    The output concatenates the input and the result of every step.
    """

    bypasses_block = True

    def __init__(
        self,
        width: int,
        layout: Layout,
        *,
        steps: Annotated[int, Field(ge=1, le=16)] = 3,
        heads: PositiveInt = 4,
        dropout: FractionBelowOne = 0.35,
    ) -> None:
        super().__init__()
        node_count = layout.require_fixed_node_count()
        head_width = compute_head_width(width, heads)
        self.width = width * (steps + 1)
        self.steps = nn.ModuleList(
            BiasedAttention(width, node_count, heads, head_width, dropout) for _ in range(steps)
        )

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        states = [graph.nodes.pad(x)]
        for step in self.steps:
            x = functional.elu(step(states[-1], graph.connected))
            x = x / (x.var(2, correction=0, keepdim=True) + 1e-6) ** 0.25
            states.append(functional.elu(x.lerp(states[0], _INITIAL_RESIDUAL_WEIGHT)))
        return graph.nodes.flatten(torch.cat(states, 2))
