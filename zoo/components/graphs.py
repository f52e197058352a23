"""Graph builders. Each graph depends only on its image, never on the rest of the batch."""

from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from zoo.components.structures import Nodes
from zoo.config.schema import Fraction

Affinity = Literal["shifted", "literal"]
Normalization = Literal["row", "symmetric"]
_DISTANCE_RESOLUTION = 4096  # Quantization steps per standard deviation of distance.
_POSITION_TOLERANCE = 1e-5  # Closer coordinates are in the same row or column.


class GraphBuilder:
    """Base class of the `graph` slot, which computes weighted edges between nodes.

    A subclass implements `connect`. A graph builder has no trainable parameters, and no gradient
    flows through the graph.

    Args:
        normalization: The initial value of the attribute.

    Attributes:
        normalization: How edge weights are normalized. `"row"` divides by the receiving node's
            weighted degree, so that each row sums to 1. `"symmetric"` divides by the geometric
            mean of both nodes' weighted degrees.
        needs_lattice: Whether the nodes must lie in rows and columns. If so, a sampler whose
            `lattice` is false is rejected.
    """

    normalization: Normalization = "row"
    needs_lattice: bool = False

    def __init__(self, *, normalization: Normalization = "row") -> None:
        self.normalization = normalization

    def connect(self, x: Tensor, nodes: Nodes, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the edges and their unnormalized weights for a padded batch of graphs.

        Args:
            x: `[graphs, nodes, width]`: the projected node features, detached.
            nodes: The batch, with `positions` `[graphs, nodes, 2]`, `boxes` `[graphs, nodes, 4]`,
                and `view` and `valid` `[graphs, nodes]`.
            pairs: `[graphs, nodes, nodes]`, boolean: the candidate edges. `pairs[g, i, j]` is true
                if `i != j` and neither node is padding in graph `g`. Edges outside it are dropped
                afterwards, so it is needed only for statistics and rankings over node pairs, which
                padding and the diagonal would distort.

        Returns:
            The edges, boolean, and their weights, non-negative float32. Both are
            `[graphs, nodes, nodes]` or broadcast to it. Entry `[g, i, j]` is the edge from node
            `j` to node `i`, so row `i` is what node `i` receives. A weight is ignored where there
            is no edge.
        """
        raise NotImplementedError

    def __call__(self, x: Tensor, nodes: Nodes) -> tuple[Tensor, Tensor]:
        """Call `connect`, drop edges of padding, add self-loops of weight 1, and normalize.

        Args:
            x: `[graphs, nodes, width]`: the projected node features.
            nodes: The padded batch.

        Returns:
            The boolean edges and the normalized weights, both `[graphs, nodes, nodes]`.
        """
        self_loops = make_diagonal_mask(x)
        pairs = nodes.valid[:, :, None] & nodes.valid[:, None] & ~self_loops
        edges, weights = self.connect(x.detach(), nodes, pairs)
        edges = edges & pairs
        weights = torch.where(edges, weights, self_loops.to(x.dtype))
        degrees = weights.sum(-1, keepdim=True)
        if self.normalization == "symmetric":
            degrees = (degrees * degrees.transpose(1, 2)).sqrt()
        return edges | self_loops, weights / degrees


class HybridKnn(GraphBuilder):
    """The `k` nearest neighbors by a mix of spatial and feature distance (Eq. 5 to 7).

    `spatial_weight` is the spatial distance's fraction of the mix. Eq. 7 squares a z-score, so with
    `affinity: literal` the nearest neighbors, whose z-scores are the most negative, get the lowest
    weights. `shifted` first subtracts the image's minimum distance, so that nearer neighbors get
    higher weights.
    """

    def __init__(
        self,
        *,
        k: PositiveInt = 24,
        spatial_weight: Fraction = 0.7,
        temperature: PositiveFloat = 0.35,
        affinity: Affinity = "shifted",
        normalization: Normalization = "row",
    ) -> None:
        super().__init__(normalization=normalization)
        self.k = k
        self.spatial_weight = spatial_weight
        self.temperature = temperature
        self.affinity = affinity

    def connect(self, x: Tensor, nodes: Nodes, pairs: Tensor) -> tuple[Tensor, Tensor]:
        distances = torch.zeros_like(pairs, dtype=x.dtype)
        if self.spatial_weight > 0:
            _, _, spatial_distances = compute_pairwise_offsets(nodes)
            distances += self.spatial_weight * _standardize_distances(spatial_distances, pairs)
        if self.spatial_weight < 1:
            cosine_distances = 1 - _compute_cosine_similarity(x)
            distances += (1 - self.spatial_weight) * _standardize_distances(cosine_distances, pairs)
        edges = _select_nearest_neighbors(distances, pairs, self.k)
        if self.affinity == "shifted":
            distances = distances - (distances * pairs).amin((1, 2), keepdim=True)
        return edges, torch.exp(-distances * distances / self.temperature)


class _SingleDistanceKnn(HybridKnn):
    """`HybridKnn` with `spatial_weight` fixed by the subclass."""

    is_spatial: bool

    def __init__(
        self,
        *,
        k: PositiveInt = 24,
        temperature: PositiveFloat = 0.35,
        affinity: Affinity = "shifted",
        normalization: Normalization = "row",
    ) -> None:
        super().__init__(
            k=k,
            spatial_weight=float(self.is_spatial),
            temperature=temperature,
            affinity=affinity,
            normalization=normalization,
        )


class SpatialKnn(_SingleDistanceKnn):
    """The `k` nearest neighbors by position in the image."""

    is_spatial = True


class FeatureKnn(_SingleDistanceKnn):
    """The `k` nearest neighbors by the cosine distance of their features."""

    is_spatial = False


class GridGraph(GraphBuilder):
    """The 8-connected grid within each view. A node on the grid's boundary has fewer neighbors."""

    needs_lattice = True

    def connect(self, x: Tensor, nodes: Nodes, pairs: Tensor) -> tuple[Tensor, Tensor]:
        same_view = (nodes.view[:, :, None] == nodes.view[:, None]) & nodes.valid[:, None]
        edges = same_view
        for offsets in compute_pairwise_offsets(nodes)[:2]:
            # A node's column (or row) index is the number of distinct smaller coordinates.
            is_aligned = same_view & (offsets.abs() < _POSITION_TOLERANCE)
            is_before = same_view & (offsets <= -_POSITION_TOLERANCE)
            grid_index = (is_before / is_aligned.sum(-1).clamp(min=1)[:, None]).sum(-1)
            edges = edges & ((grid_index[:, :, None] - grid_index[:, None]).abs() < 1.5)
        return edges, edges.to(x.dtype)


class AcrossViews(GraphBuilder):
    """Edges between nearby nodes of different views, which link detail to its scene context.

    `reach` is the distance at which an edge's weight falls to zero, in units of the node size of
    the last view.
    """

    def __init__(self, *, reach: PositiveFloat = 1.2, normalization: Normalization = "row") -> None:
        super().__init__(normalization=normalization)
        self.reach = reach

    def connect(self, x: Tensor, nodes: Nodes, pairs: Tensor) -> tuple[Tensor, Tensor]:
        box_sizes = (nodes.boxes[..., 2:] - nodes.boxes[..., :2]).clamp(min=1e-6)
        in_last_view = nodes.view == nodes.view.amax(1, keepdim=True)
        radii = (box_sizes * in_last_view[..., None]).amax(1)[:, None, None] * self.reach
        dx, dy, _ = compute_pairwise_offsets(nodes)
        weights = 1 - (dx / radii[..., 0]).square() - (dy / radii[..., 1]).square()
        return (weights > 0) & (nodes.view[:, :, None] != nodes.view[:, None]), weights


class Threshold(GraphBuilder):
    """Edges where the cosine similarity is at least `threshold`, weighted by the similarity."""

    def __init__(
        self,
        *,
        threshold: Annotated[float, Field(gt=0, le=1)] = 0.7,
        normalization: Normalization = "row",
    ) -> None:
        super().__init__(normalization=normalization)
        self.threshold = threshold

    def connect(self, x: Tensor, nodes: Nodes, pairs: Tensor) -> tuple[Tensor, Tensor]:
        similarity = _compute_cosine_similarity(x)
        return similarity >= self.threshold, similarity


class Complete(GraphBuilder):
    """The complete graph, with equal weights."""

    def connect(self, x: Tensor, nodes: Nodes, pairs: Tensor) -> tuple[Tensor, Tensor]:
        return pairs, pairs.to(x.dtype)


class NoEdges(GraphBuilder):
    """Self-loops only."""

    def connect(self, x: Tensor, nodes: Nodes, pairs: Tensor) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(pairs), pairs.to(x.dtype)


def make_diagonal_mask(x: Tensor) -> Tensor:
    """Return the boolean `[nodes, nodes]` identity matrix for `x` `[graphs, nodes, width]`."""
    indices = torch.arange(x.shape[1], device=x.device)
    return indices[:, None] == indices


def compute_pairwise_offsets(nodes: Nodes) -> tuple[Tensor, Tensor, Tensor]:
    """Return dx, dy and the distance from node i to node j, each `[graphs, nodes, nodes]`."""
    dx, dy = (axis[:, None] - axis[:, :, None] for axis in nodes.positions.unbind(-1))
    return dx, dy, (dx * dx + dy * dy).sqrt()


def _compute_cosine_similarity(x: Tensor) -> Tensor:
    normalized = functional.normalize(x, dim=-1)
    return normalized @ normalized.transpose(1, 2)


def _standardize_distances(distances: Tensor, pairs: Tensor) -> Tensor:
    """Convert to z-scores over each graph's `pairs` (Eq. 6)."""
    pair_count = pairs.sum((1, 2), keepdim=True).clamp(min=1)
    centered = (distances - (distances * pairs).sum((1, 2), keepdim=True) / pair_count) * pairs
    deviation = ((centered * centered).sum((1, 2), keepdim=True) / pair_count).sqrt()
    # The lower bound keeps rounding noise from being amplified when all distances are equal.
    return centered / deviation.clamp(min=1e-3)


def _select_nearest_neighbors(distances: Tensor, pairs: Tensor, k: int) -> Tensor:
    """Mask the `k` smallest distances of each row; entries outside `pairs` rank last."""
    # A grid has many equal distances. One integer key breaks ties by index, not by rounding noise.
    node_count = distances.shape[1]
    quantized = torch.where(pairs, (distances * _DISTANCE_RESOLUTION).round(), 1e9).long()
    keys = quantized * node_count + torch.arange(node_count, device=distances.device)
    return keys <= keys.topk(torch.sym_min(k, node_count), largest=False).values[..., -1:]
