"""The readout that compares an image with learned score pivots, after QCN (Shin et al. 2024)."""

from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.layers.message_passing import validate_head_count
from zoo.components.readouts.base import Readout, compute_uniform_weights, pool_weighted
from zoo.components.structures import Prediction


class Pivots(Readout):
    """Interpolates between learned pivot vectors, each of which has a fixed score.

    The mean node and the pivots pass through `comparisons` transformer layers together. The node is
    then projected onto each segment between adjacent pivots. The score is the mean of the scores at
    those projections, weighted by a softmin of the squared distances.
    """

    provides = ("pivot_distances", "pivot_scores")
    levels: Tensor

    def __init__(
        self,
        width: int,
        *,
        pivots: Annotated[int, Field(ge=2, le=1024)] = 101,
        comparisons: Annotated[int, Field(ge=1, le=16)] = 3,
        heads: PositiveInt = 4,
    ) -> None:
        super().__init__()
        validate_head_count(width, heads)
        self.register_buffer("levels", torch.linspace(-3, 3, pivots))
        # The pivots start in order along a random line.
        self.pivots = nn.Parameter(self.levels.outer(torch.randn(width) / width**0.5))
        self.comparisons = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    width, heads, 2 * width, dropout=0.0, batch_first=True, norm_first=True
                )
                for _ in range(comparisons)
            )
        )

    def prepare(self, labels: Tensor) -> None:
        """Spread the pivots' scores evenly over the labels' range."""
        self.levels.copy_(
            torch.linspace(float(labels.min()), float(labels.max()), len(self.levels))
        )

    def forward(self, x: Tensor, valid: Tensor) -> Prediction:
        """Score each graph. The extras are each `[graphs, pivots]`."""
        weights = compute_uniform_weights(valid)
        # Scaled to about the pivots' unit length, or the initial distances would be noise.
        image = pool_weighted(x, weights)[:, None] * x.shape[2] ** -0.5
        tokens = self.comparisons(torch.cat([image, self.pivots.expand(x.shape[0], -1, -1)], 1))
        offsets = tokens[:, :1] - tokens[:, 1:]
        segments = tokens[:, 2:] - tokens[:, 1:-1]
        fractions = (offsets[:, :-1] * segments).sum(2) / segments.square().sum(2).clamp(min=1e-8)
        fractions = fractions.clamp(0, 1)
        squared_distances = (offsets[:, :-1] - fractions[..., None] * segments).square().sum(2)
        segment_scores = self.levels[:-1] + fractions * self.levels.diff()
        extras = {
            "pivot_distances": (offsets.square().sum(2) + 1e-8).sqrt(),
            "pivot_scores": self.levels.expand(x.shape[0], -1),
        }
        score = (functional.softmin(squared_distances, 1) * segment_scores).sum(1)
        return Prediction(score, weights, extras)
