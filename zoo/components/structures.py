"""The data structures that pass between the slots, from the backbone to the loss."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from zoo.dgl import DGLGraph, dgl


@dataclass(frozen=True)
class FeatureInfo:
    """The description of one feature map of a backbone.

    Attributes:
        channels: The number of channels.
        name: The key by which a readout finds the map, with `Layout.find_part`. An ordinary stage
            has none.
        is_pooled: Whether the map is one pooled vector, `[patches, channels, 1, 1]`. A summary
            holds such a map as it is, and the mean and standard deviation of any other.
        is_local: Whether the map stays with the nodes when the backbone has `summary: true`.
            Local maps must follow all others.
    """

    channels: int
    name: str = ""
    is_pooled: bool = False
    is_local: bool = False


@dataclass(frozen=True)
class Part:
    """The range of a node's features that comes from one feature map.

    Its values are a `[rows, columns, channels]` array, flattened. A pooled vector has one row and
    one column.

    Attributes:
        channels: The number of values per position. If the node builder adds standard deviations,
            this is twice the map's channel count, and the means come first.
        rows: The height of the stored map.
        columns: The width of the stored map.
        name: The map's `FeatureInfo.name`.
        offset: The index of the part's first value in the last axis of `Nodes.features`.
        views: One flag per view of the sampler: whether the map's backbone encodes that view.
            Nodes of the other views hold zeros in this part.
    """

    channels: int
    rows: int = 1
    columns: int = 1
    name: str = ""
    offset: int = 0
    views: tuple[bool, ...] = ()

    @property
    def size(self) -> int:
        """The number of values, `channels * rows * columns`."""
        return self.channels * self.rows * self.columns


@dataclass(frozen=True)
class SummarySegment:
    """A range of `Nodes.summary` that holds one statistic of one feature map.

    Attributes:
        backbone_index: The index of the backbone in `model.backbone`.
        map_index: The index of the map among that backbone's outputs, or None for `custom`.
        statistic: `mean` or `std` over a map's positions, `pooled` for a map that is one vector,
            or `custom` for the output of `NodeBuilder.summarize`.
        width: The number of values.
    """

    backbone_index: int
    map_index: int | None
    statistic: Literal["mean", "std", "pooled", "custom"]
    width: int


@dataclass
class Layout:
    """The static description of a model's graphs, passed to components at construction.

    Attributes:
        max_nodes: The largest number of nodes in a graph.
        has_fixed_node_count: Whether every graph has exactly `max_nodes` nodes.
        grid: The rows and columns of nodes if each graph is the cells of one patch, else None.
        is_node_count_required: Whether a component depends on the node count. The `require_*`
            methods set it, and an export then has a fixed number of patches.
        cell_size: The height of the region of a patch that one node covers, in pixels.
        summary_segments: The contents of `Nodes.summary`, in order. Empty without a summary.
        view_count: The number of views that the sampler produces.
        parts: The contents of `Nodes.features`, in order of backbone and then of map.
        is_mirrored: Whether each graph at an even index is followed by its mirror image.
    """

    max_nodes: int
    has_fixed_node_count: bool
    grid: tuple[int, int] | None
    is_node_count_required: bool = False
    cell_size: int = 1
    summary_segments: list[SummarySegment] = field(default_factory=list)
    view_count: int = 1
    parts: list[Part] = field(default_factory=list)
    is_mirrored: bool = False

    @property
    def summary_width(self) -> int:
        """The number of values in a row of `Nodes.summary`, or 0 without a summary."""
        return sum(segment.width for segment in self.summary_segments)

    def find_part(self, name: str) -> Part | None:
        """Return the last part of `Nodes.features` that has this `name`, or None."""
        return next((part for part in reversed(self.parts) if part.name == name), None)

    def get_parts(self, width: int) -> list[Part]:
        """Return the parts of a node vector at some point in the model.

        Args:
            width: The vector's width at that point.

        Returns:
            `parts` if their sizes add up to `width`. Otherwise a projection or a layer has changed
            the width, and the vector is a single part.
        """
        if self.parts and sum(part.size for part in self.parts) == width:
            return self.parts
        return [Part(width)]

    def unpack(self, x: Tensor) -> list[Tensor]:
        """Split node vectors into their feature maps.

        Args:
            x: `[..., width]`.

        Returns:
            One `[..., channels, rows, columns]` tensor for each of `get_parts(width)`.
        """
        parts = self.get_parts(x.shape[-1])
        chunks = x.split([part.size for part in parts], -1)
        return [
            chunk.unflatten(-1, (part.rows, part.columns, part.channels)).movedim(-1, -3)
            for chunk, part in zip(chunks, parts, strict=True)
        ]

    def require_fixed_node_count(self) -> int:
        """Return the node count of every graph, and record that the caller depends on it.

        Raises:
            ValueError: If the count varies between images.
        """
        if not self.has_fixed_node_count:
            raise ValueError(
                "requires the same node count in every graph, but the sampler's patch count varies"
            )
        self.is_node_count_required = True
        return self.max_nodes

    def require_token_grid(self) -> tuple[int, int]:
        """Return the rows and columns of every graph, and record that the caller depends on them.

        Raises:
            ValueError: If a graph is not the token grid of one patch.
        """
        if self.grid is None:
            raise ValueError(
                "requires graphs that are the token grid of one patch: use nodes tokens or cells, "
                "with sampler crops, resize or fragments"
            )
        self.is_node_count_required = True
        return self.grid


@dataclass(frozen=True)
class Nodes:
    """The nodes of a batch of graphs, padded to the size of the largest graph.

    An image is usually one graph. With a sampler that keeps its patches separate, each patch is.

    Attributes:
        features: `[graphs, nodes, width]`, the node builder's output, before the projection.
        boxes: `[graphs, nodes, 4]`, left, top, right and bottom as fractions of the image.
        view: `[graphs, nodes]`, each node's index into the sampler's views.
        valid: `[graphs, nodes]`, boolean, false in the padding.
        graph_weights: `[images, graphs]`. Row i averages the graphs of image i.
        valid_index: `[valid_nodes]`, the indices of the valid nodes in `graphs * nodes`, or None
            if there is no padding.
        summary: `[graphs, summary_width]`, the values that bypass the layers, or None.
            `Layout.summary_segments` describes them.
        graph_offsets: `images + 1` indices, such that the graphs of image i are
            `graph_offsets[i]:graph_offsets[i + 1]`. None if every image is one graph.
    """

    features: Tensor
    boxes: Tensor
    view: Tensor
    valid: Tensor
    graph_weights: Tensor
    valid_index: Tensor | None = None
    summary: Tensor | None = None
    graph_offsets: tuple[int, ...] | None = None

    @property
    def positions(self) -> Tensor:
        """`[graphs, nodes, 2]`, the x and y of each box's center, as fractions of the image."""
        return (self.boxes[..., :2] + self.boxes[..., 2:]) / 2  # Eq. 3

    def flatten(self, padded: Tensor) -> Tensor:
        """Remove the padding: `[graphs, nodes, ...]` to `[valid_nodes, ...]`."""
        flat = padded.flatten(0, 1)
        return flat if self.valid_index is None else flat.index_select(0, self.valid_index)

    def pad(self, flat: Tensor) -> Tensor:
        """Pad with zeros: `[valid_nodes, ...]` to `[graphs, nodes, ...]`."""
        if self.valid_index is not None:
            zeros = flat.new_zeros(self.valid.numel(), *flat.shape[1:])
            flat = zeros.index_copy(0, self.valid_index, flat)
        return flat.reshape(*self.valid.shape, *flat.shape[1:])


class Graph:
    """The weighted edges of a batch of graphs, built on first use.

    In `connected` and `adjacency`, row i describes the messages that node i receives.

    Args:
        nodes: The nodes of the batch.
        build: A function that returns `connected` and `adjacency`. It is called at most once.

    Attributes:
        nodes: The nodes of the batch.
    """

    def __init__(self, nodes: Nodes, build: Callable[[], tuple[Tensor, Tensor]]) -> None:
        self.nodes = nodes
        self._build = build

    @cached_property
    def _matrices(self) -> tuple[Tensor, Tensor]:
        return self._build()

    @property
    def connected(self) -> Tensor:
        """`[graphs, nodes, nodes]`, boolean, true for each edge. Self-loops are included."""
        return self._matrices[0]

    @property
    def adjacency(self) -> Tensor:
        """`[graphs, nodes, nodes]`, the normalized edge weights."""
        return self._matrices[1]

    @cached_property
    def edges(self) -> tuple[Tensor, Tensor, Tensor]:
        """Source, destination and weight, each `[edges]`, with indices into `valid_nodes`."""
        valid = self.nodes.valid
        graph_index, target, source = (self.connected & valid[..., None]).nonzero(as_tuple=True)
        node_counts = valid.sum(1)
        offsets = (node_counts.cumsum(0) - node_counts)[graph_index]
        return offsets + source, offsets + target, self.adjacency[graph_index, target, source]

    @cached_property
    def dgl(self) -> DGLGraph:
        """The result of `to_dgl` on the nodes' device."""
        return self.to_dgl(self.nodes.valid.device)

    def to_dgl(self, device: torch.device) -> DGLGraph:
        """Build a batched `DGLGraph` without the padding.

        Args:
            device: The device of the result.

        Returns:
            A graph with `edata["weight"]`, `[edges]`, and `ndata["position"]`, `[valid_nodes, 2]`.
        """
        source, target, weight = (tensor.to(device) for tensor in self.edges)
        positions = self.nodes.flatten(self.nodes.positions).to(device)
        graph = dgl.graph((source, target), num_nodes=len(positions))
        graph.edata["weight"] = weight
        graph.ndata["position"] = positions
        valid = self.nodes.valid
        graph.set_batch_num_nodes(valid.sum(1).to(device))
        graph.set_batch_num_edges((self.connected & valid[..., None]).sum((1, 2)).to(device))
        return graph

    def aggregate(self, x: Tensor) -> Tensor:
        """Compute each node's weighted sum over its neighbors and itself.

        Args:
            x: `[valid_nodes, width]`.

        Returns:
            `[valid_nodes, width]`.
        """
        return self.nodes.flatten(self.adjacency @ self.nodes.pad(x))


@dataclass(frozen=True)
class Prediction:
    """The output of a readout, and the input of a loss term.

    A readout returns one score per graph. The model averages `score` and `extras` over each
    image's graphs, so a loss term receives one score per image.

    Attributes:
        score: `[graphs]` from a readout and `[images]` from the model, on the standardized scale.
        weights: `[graphs, nodes]`, each node's share of the score. Each row sums to 1.
        extras: The outputs named in `Readout.provides`, each with one row per score.
        node_scores: `[graphs, nodes]` if the readout scores each node, else None.
        graph_offsets: As in `Nodes`. The model sets it.
    """

    score: Tensor
    weights: Tensor
    extras: dict[str, Tensor] = field(default_factory=dict)
    node_scores: Tensor | None = None
    graph_offsets: tuple[int, ...] | None = None

    def select_images(self, images: slice) -> "Prediction":
        """Return the scores and extras of a range of images, with the rows of their graphs."""
        graphs = images
        if self.graph_offsets:
            start, stop, _ = images.indices(len(self.score))
            graphs = slice(self.graph_offsets[start], self.graph_offsets[stop])
        extras = {name: extra[images] for name, extra in self.extras.items()}
        node_scores = None if self.node_scores is None else self.node_scores[graphs]
        return Prediction(self.score[images], self.weights[graphs], extras, node_scores)


@dataclass(frozen=True)
class Targets:
    """The labels of the images that one data source contributes to a batch.

    Attributes:
        score: `[images]`, standardized within the source. Higher is better.
        comparable: `[images, images]`, boolean, true for the pairs whose order is meaningful. In
            an order-only source, those are the pairs within a group.
    """

    score: Tensor
    comparable: Tensor
