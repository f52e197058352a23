"""GraphIQA's distortion graph, whose nodes are the crops of a training batch."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.layers.block import TorchLayer
from zoo.components.structures import Graph
from zoo.config.schema import Width

# The edge count grows with the square of this, and the edges' adjacency with the fourth power.
_MAX_GRAPH_NODES = 32


class DistortionGraph(TorchLayer):
    """An MLP on each node, concatenated with three graph convolutions on its self-edge.

    An edge's features are the elementwise product of its two L2-normalized nodes. In training, the
    convolutions connect all edges among up to 32 nodes of the batch, weighted by cosine similarity.
    In evaluation, each node is processed independently. `hidden` is the MLP's width; the
    convolutions have 1/2, 1/4 and 1/32 of it.
    """

    bypasses_block = True
    uses_graph = False

    def __init__(self, width: int, *, hidden: Width | None = None) -> None:
        super().__init__()
        hidden = hidden or width
        widths = [width, *(max(1, hidden // divisor) for divisor in (2, 4, 32))]
        self.width = hidden + widths[-1]
        self.nodes = nn.Sequential(
            nn.Linear(width, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
        )
        self.convolutions = nn.ModuleList(nn.Linear(*pair, bias=False) for pair in pairwise(widths))

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        normalized = functional.normalize(x, dim=1)
        if self.training:
            chunks = normalized.split(_MAX_GRAPH_NODES)
            self_edges = torch.cat([self._compute_self_edges(chunk) for chunk in chunks])
        else:
            self_edges = self._convolve_edges(normalized * normalized, None)
        return torch.cat([self.nodes(x), self_edges], 1)

    def _compute_self_edges(self, x: Tensor) -> Tensor:
        """Convolve all edges among the normalized nodes `x`, and return each node's self-edge."""
        node_count = len(x)
        # Edges (i, j) and (j, i) are equal: keep the upper triangle, and count those edges twice.
        rows, columns = torch.triu_indices(node_count, node_count, device=x.device)
        edges = x.index_select(0, rows) * x.index_select(0, columns)
        directions = functional.normalize(edges.detach(), dim=1)
        weights = (directions @ directions.T).relu() * (2 - (rows == columns).float())
        weights = weights + torch.eye(len(edges), device=x.device)
        inverse_root_degrees = weights.sum(1).rsqrt()
        adjacency = inverse_root_degrees[:, None] * weights * inverse_root_degrees
        node_indices = torch.arange(node_count, device=x.device)
        # A self-edge is the first entry of its row in the triangle.
        self_edge_indices = node_indices * node_count - node_indices * (node_indices - 1) // 2
        return self._convolve_edges(edges, adjacency)[self_edge_indices]

    def _convolve_edges(self, edges: Tensor, adjacency: Tensor | None) -> Tensor:
        for index, convolution in enumerate(self.convolutions):
            edges = convolution(edges.relu() if index else edges)
            if adjacency is not None:
                edges = adjacency @ edges
        return edges
