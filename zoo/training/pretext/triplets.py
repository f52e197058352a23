"""GraphIQA's pretext objective: graphs of crops encode a distortion's kind, and nodes its level."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.backbones import Backbone
from zoo.config.pretraining import PretrainingRecipe
from zoo.datasets.image_pool import ImageCache, ImagePool
from zoo.distortions.graded import KADID_KINDS, LEVEL_COUNT, level_to_strength
from zoo.evaluation.metrics import Metrics, compute_metrics
from zoo.training.pretext.base import CropBatch, PretextModel, make_distorted_crop, stack_crops

TRIPLET_MARGIN = 0.1
LEVEL_LOSS_WEIGHT = 0.25
_EDGE_WIDTH = 64
_EMBEDDING_WIDTH = 256


class GraphTripletModel(PretextModel):
    """Learns from triplets of graphs: two with one kind of distortion, then one with another.

    Its output is the pooled features, [crops, width]. The labels are the crops' levels.

    Attributes:
        nodes: The network from pooled features to node vectors.
        edges: The network over a graph's edges.
        kind: The network from nodes and edges to the graph's embedding.
        level: The network that predicts the mean and scale of each crop's level.
    """

    def __init__(self, backbone: Backbone, recipe: PretrainingRecipe, pool: ImagePool) -> None:
        super().__init__(backbone, recipe, pool)
        width = self.width
        self.nodes = nn.Sequential(
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, width),
        )
        self.edges = _DenseGcn(width, _EDGE_WIDTH)
        self.kind = _DenseGcn(width, _EMBEDDING_WIDTH)
        joint_width = width + _EDGE_WIDTH
        self.level = nn.Sequential(
            nn.Linear(joint_width, joint_width // 2), nn.ReLU(), nn.Linear(joint_width // 2, 2)
        )

    def make_batch(
        self, images: ImageCache, crop_count: int, rng: np.random.Generator
    ) -> CropBatch:
        """Sample whole triplets, with a random level for each crop."""
        graph_size = self.recipe.graph_size
        kinds = []
        for _ in range(crop_count // (3 * graph_size)):
            anchor_kind, negative_kind = rng.choice(KADID_KINDS, 2, replace=False)
            kinds += [anchor_kind] * (2 * graph_size) + [negative_kind] * graph_size
        levels = rng.integers(LEVEL_COUNT, size=crop_count)
        crops = []
        for kind, level in zip(kinds, levels.tolist(), strict=True):
            steps = [(kind, level_to_strength(level))]
            crops.append(
                make_distorted_crop(images.sample_image(rng), self.recipe.size, steps, rng)
            )
        return CropBatch(stack_crops(crops), torch.from_numpy(levels).float())

    def forward(self, pixels: Tensor) -> Tensor:
        return self.pool_features(pixels)

    def compute_loss(self, output: Tensor, labels: Tensor) -> Tensor:
        """Return the triplet loss of the graphs, plus the squared error of sampled levels."""
        embeddings, level_mean, level_scale = self._encode_graphs(output)
        sampled_levels = level_mean + level_scale * torch.randn_like(level_scale)
        triplet_loss = functional.triplet_margin_loss(
            embeddings[0], embeddings[1], embeddings[2], TRIPLET_MARGIN
        )
        return triplet_loss + LEVEL_LOSS_WEIGHT * functional.mse_loss(sampled_levels, labels)

    def compute_metrics(self, output: Tensor, labels: Tensor) -> Metrics:
        """Return the fraction of correctly ordered triplets, and the SRCC of the levels."""
        embeddings, level_mean, _ = self._encode_graphs(output)
        positive_distance, negative_distance = (embeddings[1:] - embeddings[0]).norm(dim=2)
        level_metrics = compute_metrics(level_mean.cpu(), labels.cpu(), with_logistic=False)
        return {
            "triplets": float((positive_distance < negative_distance).float().mean()),
            "level_srcc": level_metrics["srcc"] or 0.0,
        }

    def compute_chance_metrics(self, labels: Tensor) -> Metrics:
        """Return the metrics of random embeddings and levels."""
        return {"triplets": 0.5, "level_srcc": 0.0}

    def _encode_graphs(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return graph embeddings, [3, triplets, width], and level means and scales, [crops]."""
        graph_size = self.recipe.graph_size
        features = features.unflatten(0, (-1, graph_size))  # [graphs, crops, width]
        nodes = self.nodes(features)
        unit_features = functional.normalize(features, dim=2)
        # One edge vector per ordered pair of crops: [graphs, crops * crops, width].
        products = (unit_features[:, :, None] * unit_features[:, None]).flatten(1, 2)
        unit_products = functional.normalize(products, dim=2)
        edges = self.edges(products, unit_products @ unit_products.mT).unflatten(
            1, (graph_size, -1)
        )
        embeddings = self.kind(nodes, edges.mean(3)).mean(1)
        levels = self.level(torch.cat([nodes, edges.mean(2)], 2)).flatten(0, 1)
        level_mean, level_scale = levels.unbind(1)
        return embeddings.unflatten(0, (-1, 3)).transpose(0, 1), level_mean, level_scale


class _DenseGcn(nn.Module):
    """Three dense graph convolutions, with self-loops and symmetric normalization."""

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        widths = (
            input_width,
            max(input_width // 2, output_width),
            max(input_width // 4, output_width),
            output_width,
        )
        self.linears = nn.ModuleList(nn.Linear(*pair, bias=False) for pair in pairwise(widths))

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        # A negative weight could make a degree negative, and its square root undefined.
        adjacency = adjacency.abs() + torch.eye(x.shape[1], device=x.device)
        scale = adjacency.sum(2, keepdim=True).rsqrt()
        adjacency = scale * adjacency * scale.mT
        for index, linear in enumerate(self.linears):
            x = adjacency @ linear(x.relu() if index else x)
        return x
