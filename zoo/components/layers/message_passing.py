"""DGL's message-passing layers with their plain-torch equivalents, and a baseline without edges."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.layers.block import Layer, TorchLayer
from zoo.components.structures import Graph
from zoo.dgl import DGLGraph, dglnn

_NEGATIVE_SLOPE = 0.2


class Gcn(Layer):
    """Graph convolution with the graph builder's normalized edge weights (Eq. 8)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # DGL's normalization divides by the unweighted degree, and ignores the edge weights.
        self.conv = dglnn.GraphConv(width, width, norm="none", allow_zero_in_degree=True)

    def forward(self, graph: DGLGraph, x: Tensor) -> Tensor:
        return self.conv(graph, x, edge_weight=graph.edata["weight"])

    def forward_torch(self, graph: Graph, x: Tensor) -> Tensor:
        return graph.aggregate(x) @ self.conv.weight + self.conv.bias


class Gat(Layer):
    """Graph attention. Learned attention replaces the graph builder's edge weights."""

    def __init__(self, width: int, *, heads: PositiveInt = 4) -> None:
        super().__init__()
        head_width = compute_head_width(width, heads)
        self.head_shape = (heads, head_width)
        self.conv = dglnn.GATConv(
            width, head_width, heads, negative_slope=_NEGATIVE_SLOPE, allow_zero_in_degree=True
        )

    def forward(self, graph: DGLGraph, x: Tensor) -> Tensor:
        return self.conv(graph, x).flatten(1)

    def forward_torch(self, graph: Graph, x: Tensor) -> Tensor:
        # [graphs, heads, nodes, head width]
        values = graph.nodes.pad(self.conv.fc(x)).unflatten(2, self.head_shape).transpose(1, 2)
        source_logits = (values * self.conv.attn_l[..., None, :]).sum(-1)
        target_logits = (values * self.conv.attn_r[..., None, :]).sum(-1)
        logits = target_logits[..., None] + source_logits[..., None, :]
        logits = functional.leaky_relu(logits, _NEGATIVE_SLOPE)
        attention = logits.masked_fill(~graph.connected[:, None], -torch.inf).softmax(-1)
        return graph.nodes.flatten((attention @ values).transpose(1, 2)).flatten(1) + self.conv.bias


class GatV2(Layer):
    """Dynamic graph attention: the ranking of neighbors depends on the receiving node."""

    def __init__(self, width: int, *, heads: PositiveInt = 4) -> None:
        super().__init__()
        head_width = compute_head_width(width, heads)
        self.head_shape = (heads, head_width)
        self.conv = dglnn.GATv2Conv(
            width, head_width, heads, negative_slope=_NEGATIVE_SLOPE, allow_zero_in_degree=True
        )

    def forward(self, graph: DGLGraph, x: Tensor) -> Tensor:
        return self.conv(graph, x).flatten(1)

    def forward_torch(self, graph: Graph, x: Tensor) -> Tensor:
        # Computed per edge: a dense form would allocate [nodes, nodes, width].
        source, target, _ = graph.edges
        source_features = self.conv.fc_src(x).unflatten(1, self.head_shape).index_select(0, source)
        target_features = self.conv.fc_dst(x).unflatten(1, self.head_shape).index_select(0, target)
        hidden = functional.leaky_relu(source_features + target_features, _NEGATIVE_SLOPE)
        logits = (hidden * self.conv.attn).sum(-1)  # [edges, heads]

        # Softmax over each node's incoming edges.
        target_index = target[:, None].expand_as(logits)
        zeros = x.new_zeros(x.shape[0], self.head_shape[0])
        max_logits = (zeros - torch.inf).scatter_reduce(0, target_index, logits.detach(), "amax")
        weights = (logits - max_logits.index_select(0, target)).exp()
        attention = weights / zeros.scatter_add(0, target_index, weights).index_select(0, target)

        messages = (source_features * attention[..., None]).flatten(1)
        return torch.zeros_like(x).scatter_add(0, target[:, None].expand_as(messages), messages)


class Gin(Layer):
    """Graph isomorphism layer: an MLP over the sum of a node and its weighted neighborhood."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden_width = max(1, width // 2)  # Matches the parameter count of gcn.
        mlp = nn.Sequential(
            nn.Linear(width, hidden_width), nn.ReLU(), nn.Linear(hidden_width, width)
        )
        self.conv = dglnn.GINConv(mlp, "sum", learn_eps=True)

    def forward(self, graph: DGLGraph, x: Tensor) -> Tensor:
        return self.conv(graph, x, edge_weight=graph.edata["weight"])

    def forward_torch(self, graph: Graph, x: Tensor) -> Tensor:
        return self.conv.apply_func((1 + self.conv.eps) * x + graph.aggregate(x))


class Sage(Layer):
    """GraphSAGE: separate linear maps for a node and for its weighted neighborhood."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = dglnn.SAGEConv(width, width, "mean")

    def forward(self, graph: DGLGraph, x: Tensor) -> Tensor:
        # The weights are already normalized, so cancel DGL's division by the in-degree.
        target_degrees = graph.in_degrees()[graph.edges()[1]]
        return self.conv(graph, x, edge_weight=graph.edata["weight"] * target_degrees)

    def forward_torch(self, graph: Graph, x: Tensor) -> Tensor:
        return self.conv.fc_self(x) + self.conv.fc_neigh(graph.aggregate(x))


class Mlp(TorchLayer):
    """The baseline without message passing, with the parameter count of gcn."""

    uses_graph = False

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, width)
        nn.init.xavier_uniform_(self.linear.weight)  # GraphConv's initialization.
        nn.init.zeros_(self.linear.bias)

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        return self.linear(x)


def compute_head_width(width: int, heads: int) -> int:
    """Divide a feature width among attention heads.

    Args:
        width: The total width.
        heads: The number of heads.

    Returns:
        The width of one head.

    Raises:
        ValueError: If `heads` does not divide `width`.
    """
    validate_head_count(width, heads)
    return width // heads


def validate_head_count(width: int, heads: int) -> None:
    """Raise `ValueError` unless `heads` divides `width`."""
    if width % heads:
        raise ValueError(f"heads must divide the width {width}, got {heads}")
