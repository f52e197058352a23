"""From node vectors to an uncalibrated score: projection, graph, layers and readout."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from zoo.components.graphs import GraphBuilder
from zoo.components.layers.block import Block
from zoo.components.nodes import Embedding
from zoo.components.readouts import Readout
from zoo.components.structures import Graph, Nodes, Prediction
from zoo.config.options import build_component, report_wiring_errors
from zoo.config.schema import BlockSettings, ModelConfig, ProjectionConfig
from zoo.errors import ZooError
from zoo.models.encoder import Encoder


class Projector(nn.Module):
    """Standardizes, embeds and projects node vectors.

    Args:
        feature_mask: Which features the nodes of each view have, bool [views, width].
        config: `model.projection`.
        embedding: The node builder's learned embedding, if any.

    Attributes:
        width: The output width.
    """

    centre: Tensor  # mean of each feature
    spread: Tensor  # standard deviation of each feature
    feature_mask: Tensor

    def __init__(
        self, feature_mask: Tensor, config: ProjectionConfig, embedding: Embedding | None = None
    ) -> None:
        super().__init__()
        view_count, input_width = feature_mask.shape
        embedded_width = embedding.width if embedding else input_width
        self.width = config.width or embedded_width
        self.standardize = config.standardize
        self.embedding = embedding or nn.Identity()
        self.dropout = nn.Dropout(config.dropout)
        self.linear = nn.Linear(embedded_width, self.width) if config.width else nn.Identity()
        self.views = (
            nn.Parameter(torch.zeros(view_count, self.width)) if config.view_embedding else None
        )
        if self.standardize:
            self.register_buffer("centre", torch.zeros(input_width))
            self.register_buffer("spread", torch.ones(input_width))
            self.register_buffer("feature_mask", feature_mask.float(), persistent=False)

    def fit(self, features: Tensor, view: Tensor) -> None:
        """Estimate each feature's mean and standard deviation over the views that have it.

        Args:
            features: Node vectors of training images, [nodes, width].
            view: The view index of each node, [nodes].
        """
        mask = self.feature_mask[view]
        count = mask.sum(0).clamp(min=1)
        self.centre.copy_(features.sum(0) / count)
        std = (((features - self.centre) * mask).square().sum(0) / count).sqrt()
        # The floor bounds the gain of a feature that was almost constant in training.
        self.spread.copy_(std.clamp(min=0.1 * float(std.median()) + 1e-6))

    def forward(self, nodes: Nodes) -> Tensor:
        """Return the projected vectors of the valid nodes, [nodes, width]."""
        x = nodes.flatten(nodes.features)
        view = nodes.flatten(nodes.view)
        if self.standardize:
            x = (x - self.centre) * (self.feature_mask / self.spread).index_select(0, view)
        x = self.linear(self.dropout(self.embedding(x)))
        return x if self.views is None else x + self.views.index_select(0, view)


class Head(nn.Module):
    """The projection, graph builder, layers and readout. It always runs in fp32.

    Args:
        config: The recipe's `model` section.
        encoder: The encoder whose node vectors it takes.

    Attributes:
        uses_graph: Whether any layer reads the graph's edges.
    """

    def __init__(self, config: ModelConfig, encoder: Encoder) -> None:
        super().__init__()
        layout = encoder.layout
        with report_wiring_errors("nodes", config.nodes):
            embedding = encoder.build_embedding()
        self.projection = Projector(encoder.build_feature_mask(), config.projection, embedding)
        self.builder: GraphBuilder = build_component("graph", config.graph, layout)
        width = self.projection.width
        blocks = []
        for spec in config.layers:
            settings = BlockSettings(**{key: spec[key] for key in BlockSettings.model_fields})
            for _ in range(settings.depth):
                layer = build_component("layers", spec, width, layout)
                if layer.needs_graph and layer.needs_graph != config.graph["name"]:
                    raise ZooError(
                        f"model.layers: {spec['name']} with these options requires "
                        f"model.graph={layer.needs_graph}, got {config.graph['name']}"
                    )
                blocks.append(Block(layer, width, settings))
                width = blocks[-1].width
        self.blocks = nn.Sequential(*blocks)
        self.readout: Readout = build_component("readout", config.readout, width, layout)
        self.uses_graph = any(block.layer.uses_graph for block in blocks)

        reads_summary = self.readout.reads_summary or self.readout.get_summary_regressor()
        if layout.summary_width and not reads_summary:
            is_from_backbone = any(branch.summarized_maps for branch in encoder.branches)
            key_path = "model.backbone.summary" if is_from_backbone else "model.nodes"
            raise ZooError(f"{key_path}: the readout {config.readout['name']} reads no summary")

    def forward(self, nodes: Nodes) -> Prediction:
        """Return one standardized score per encoded image: the mean over its graphs."""
        per_graph = self.readout.score_graphs(nodes.pad(self.propagate(nodes)), nodes)
        return replace(
            per_graph,
            score=nodes.graph_weights @ per_graph.score,
            extras={name: nodes.graph_weights @ extra for name, extra in per_graph.extras.items()},
            graph_offsets=nodes.graph_offsets,
        )

    def connect(self, nodes: Nodes) -> tuple[Tensor, Graph]:
        """Return the projected node vectors, [nodes, width], and their lazily built graph."""
        x = self.projection(nodes)
        return x, Graph(nodes, partial(self.builder, nodes.pad(x), nodes))

    def propagate(self, nodes: Nodes) -> Tensor:
        """Return the node vectors after the last layer, [nodes, width]."""
        x, graph = self.connect(nodes)
        for block in self.blocks:
            x = block(graph, x)
        return x

    def get_backends(self, device: torch.device) -> dict[str, str]:
        """Map each layer's class name to its backend on `device`: dgl, torch or dgl-on-cpu."""
        return {
            type(block.layer).__name__: block.get_backend(device)
            for block in self.blocks
            if isinstance(block, Block)
        }
