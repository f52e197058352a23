"""Readouts that concatenate the pooled nodes with the summary."""

import torch
from torch import Tensor, nn

from zoo.components.readouts.base import (
    Readout,
    compute_uniform_weights,
    pool_mean_and_std,
    pool_weighted,
)
from zoo.components.structures import Layout, Nodes, Prediction
from zoo.config.schema import Width


class Skip(Readout):
    """TReS's readout: a linear score of the mean token and the summary.

    With the sampler `mirrored_crops` it also returns, for the loss `mirror`, the scores of each
    crop and its mirror image, and the distance between their tokens and summaries.
    """

    reads_summary = True

    def __init__(self, width: int, layout: Layout) -> None:
        super().__init__()
        if not layout.summary_segments:
            raise ValueError(
                "requires a summary: use nodes l2_pooled, or a backbone with summary=true"
            )
        self.provides = ("mirror_scores", "mirror_gap") if layout.is_mirrored else ()
        self.norm = nn.LayerNorm(width)
        self.tokens = nn.Linear(width, layout.summary_width)
        self.score = nn.Linear(2 * layout.summary_width, 1)

    def score_graphs(self, x: Tensor, nodes: Nodes) -> Prediction:
        """Score each graph and each node."""
        assert nodes.summary is not None
        x = self.norm(x)
        weights = compute_uniform_weights(nodes.valid)
        mean = pool_weighted(x, weights)
        score = self.score(torch.cat([self.tokens(mean), nodes.summary], 1))[:, 0]
        slope = self.score.weight[0, : self.tokens.out_features] @ self.tokens.weight
        node_scores = score[:, None] + (x - mean[:, None]) @ slope
        extras = {}
        if self.provides:
            gap = _compute_mirror_distance(x) + _compute_mirror_distance(nodes.summary)
            pair_scores = score.view(-1, 1, 2).expand(-1, 2, 2).flatten(0, 1)
            extras = {"mirror_scores": pair_scores, "mirror_gap": gap}
        return Prediction(score, weights, extras, node_scores)


class JoinedStatistics(Readout):
    """NLNet's readout: an ELU MLP on the nodes' mean and standard deviation, and any summary."""

    reads_summary = True

    def __init__(self, width: int, layout: Layout, *, hidden: Width = 512) -> None:
        super().__init__()
        self.regressor = nn.Sequential(
            nn.Linear(2 * width + layout.summary_width, hidden), nn.ELU(), nn.Linear(hidden, 1)
        )

    def score_graphs(self, x: Tensor, nodes: Nodes) -> Prediction:
        """Score each graph. Every node gets the graph's score."""
        weights = compute_uniform_weights(nodes.valid)
        features = pool_mean_and_std(x, weights)
        if nodes.summary is not None:
            features = torch.cat([features, nodes.summary], 1)
        score = self.regressor(features)
        return Prediction(score[:, 0], weights, node_scores=score.expand_as(weights))


def _compute_mirror_distance(values: Tensor) -> Tensor:
    """Return the mean absolute difference between each graph and its detached mirror image."""
    mirror_index = torch.arange(values.shape[0], device=values.device) ^ 1
    return (values - values[mirror_index].detach()).abs().flatten(1).mean(1)
