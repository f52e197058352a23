"""Readouts that pool the node vectors, or the node scores."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from zoo.components.layers.agaiqa import SwinStack
from zoo.components.readouts.base import (
    Readout,
    compute_uniform_weights,
    pool_mean,
    pool_mean_and_std,
    pool_weighted,
)
from zoo.components.structures import Layout, Prediction
from zoo.config.schema import FractionBelowOne, Width

_MAX_CONCATENATED_WIDTH = 1 << 18


def _build_mlp(width: int, hidden: int, dropout: float = 0.0, out_features: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, out_features)
    )


class Mean(Readout):
    """An MLP on the mean node."""

    statistic_count = 1

    def __init__(
        self, width: int, *, hidden: Width = 256, dropout: FractionBelowOne = 0.15
    ) -> None:
        super().__init__()
        self.regressor = _build_mlp(self.statistic_count * width, hidden, dropout)

    def forward(self, x: Tensor, valid: Tensor) -> Prediction:
        """Score each graph."""
        pooled, weights = self.pool_nodes(x, valid)
        return Prediction(self.regressor(pooled)[:, 0], weights)

    def pool_nodes(self, x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Return the MLP's input, `[graphs, features]`, and the weights, `[graphs, nodes]`."""
        weights = compute_uniform_weights(valid)
        return pool_weighted(x, weights), weights


class GatedAttention(Mean):
    """An MLP on a learned weighted mean, so a few poor patches can set the score (Eq. 10 to 12)."""

    def __init__(
        self, width: int, *, hidden: Width = 256, dropout: FractionBelowOne = 0.15
    ) -> None:
        super().__init__(width, hidden=hidden, dropout=dropout)
        self.gate = _build_mlp(width, hidden)

    def pool_nodes(self, x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Pool with a softmax over the gate's logits."""
        weights = self.gate(x)[..., 0].masked_fill(~valid, -torch.inf).softmax(1)
        return pool_weighted(x, weights), weights


class Max(Mean):
    """An MLP on each channel's maximum. A node's weight is its fraction of the maxima."""

    def pool_nodes(self, x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Take the maximum over the valid nodes."""
        x = x.masked_fill(~valid[..., None], -torch.inf)
        maxima = x.amax(1)
        maximum_counts = (x == maxima[:, None]).sum(2)
        return maxima, maximum_counts / maximum_counts.sum(1, keepdim=True)


class MeanStd(Mean):
    """An MLP on the mean and standard deviation of the nodes."""

    statistic_count = 2

    def pool_nodes(self, x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Concatenate the mean and the standard deviation."""
        weights = compute_uniform_weights(valid)
        return pool_mean_and_std(x, weights), weights


class Concatenate(Mean):
    """An MLP on the concatenation of all nodes."""

    def __init__(
        self, width: int, layout: Layout, *, hidden: Width = 256, dropout: FractionBelowOne = 0.15
    ) -> None:
        node_count = layout.require_fixed_node_count()
        if width * node_count > _MAX_CONCATENATED_WIDTH:
            raise ValueError(
                f"the concatenation must have at most {_MAX_CONCATENATED_WIDTH:,} values, got "
                f"{node_count} nodes of width {width}"
            )
        super().__init__(width * node_count, hidden=hidden, dropout=dropout)

    def pool_nodes(self, x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Flatten the nodes."""
        return x.flatten(1), compute_uniform_weights(valid)


class Linear(Readout):
    """Two linear layers on the mean node, with `hidden` units and no activation."""

    def __init__(self, width: int, *, hidden: Width = 128) -> None:
        super().__init__()
        self.regressor = nn.Sequential(nn.Linear(width, hidden), nn.Linear(hidden, 1))

    def forward(self, x: Tensor, valid: Tensor) -> Prediction:
        """Score each graph."""
        return Prediction(self.regressor(pool_mean(x, valid))[:, 0], compute_uniform_weights(valid))


class Gaussian(Readout):
    """An MLP from the mean node to a Gaussian. Training samples it, and scoring takes its mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.regressor = _build_mlp(width, max(1, width // 2), out_features=2)

    def forward(self, x: Tensor, valid: Tensor) -> Prediction:
        """Score each graph."""
        mean, scale = self.regressor(pool_mean(x, valid)).unbind(1)
        score = mean + scale * torch.randn_like(scale) if self.training else mean
        return Prediction(score, compute_uniform_weights(valid))


class PatchWeighted(Readout):
    """The weighted mean of per-node scores, with one MLP for the scores and one for the weights."""

    def __init__(
        self, width: int, *, hidden: Width = 256, dropout: FractionBelowOne = 0.15
    ) -> None:
        super().__init__()
        self.regressor = _build_mlp(width, hidden, dropout)
        self.gate = _build_mlp(width, hidden, dropout)

    def forward(self, x: Tensor, valid: Tensor) -> Prediction:
        """Score each graph and each node."""
        node_scores = self.regressor(x)[..., 0]
        weights = (self.gate(x)[..., 0].sigmoid() + 1e-6) * valid
        weights = weights / weights.sum(1, keepdim=True)
        return Prediction((node_scores * weights).sum(1), weights, node_scores=node_scores)


class Php(Readout):
    """AGAIQA's readout: the mean of a patch-weighted regression and an ordinal regression.

    `levels` is the number of ordinal thresholds. `swin` inserts a Swin block before the
    patch-weighted branch, and requires a token grid.
    """

    provides = ("ordinal_logits", "thresholds")
    label_range: Tensor

    def __init__(
        self,
        width: int,
        layout: Layout,
        *,
        hidden: Width = 256,
        dropout: FractionBelowOne = 0.15,
        levels: PositiveInt = 30,
        swin: bool = False,
    ) -> None:
        super().__init__()
        self.level_count = levels
        self.swin = SwinStack(width, layout, 2, 4, 4, 0.8) if swin else nn.Identity()
        self.regression = PatchWeighted(width, hidden=hidden, dropout=dropout)
        self.ordinal = _build_mlp(width, hidden, dropout, levels)
        self.register_buffer("label_range", torch.tensor([-3.0, 3.0]))

    def prepare(self, labels: Tensor) -> None:
        """Record the labels' range, which the thresholds divide evenly."""
        self.label_range.copy_(torch.stack(labels.aminmax()))

    def forward(self, x: Tensor, valid: Tensor) -> Prediction:
        """Score each graph and each node. The extras are each `[graphs, levels]`."""
        regression = self.regression(self.swin(x), valid)
        logits = self.ordinal(pool_mean(x, valid))
        low = self.label_range[0]
        step = (self.label_range[1] - low) / self.level_count
        thresholds = low + step * (torch.arange(self.level_count, device=x.device) + 0.5)
        ordinal_score = low + step * logits.sigmoid().sum(1)
        extras = {"ordinal_logits": logits, "thresholds": thresholds.expand_as(logits)}
        score = (regression.score + ordinal_score) / 2
        return Prediction(score, regression.weights, extras, regression.node_scores)
