"""Ridge regressions on the mean node: linear, and with a Gaussian kernel."""

from collections.abc import Hashable, Sequence
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from zoo.components.readouts.base import (
    ClosedForm,
    LinearRegressor,
    compute_floored_std,
    compute_summary_weights,
    compute_uniform_weights,
    pool_mean,
)
from zoo.components.readouts.least_squares import fit_ridge
from zoo.components.structures import Layout, Nodes, Prediction

_GAMMAS = (1 / 16, 1 / 4, 1.0)  # The kernel's candidate gammas, times the number of features.


class RidgeRegression(ClosedForm):
    """A linear score of each view's mean node and of any summary, solved in closed form.

    Without `penalty`, leave-one-group-out validation on the training images chooses it.
    `standardize` scales each feature by its standard deviation first.
    """

    reads_summary = True

    def __init__(
        self,
        width: int,
        layout: Layout,
        *,
        penalty: PositiveFloat | None = None,
        standardize: bool = True,
    ) -> None:
        super().__init__()
        self.layout = layout
        self.penalty = penalty
        self.standardize = standardize
        channel_count = sum(part.channels for part in layout.get_parts(width))
        self.node_feature_count = layout.view_count * channel_count
        node_weights = [1 / max(1, self.node_feature_count)] * self.node_feature_count
        self.line = LinearRegressor(node_weights + compute_summary_weights(layout.summary_segments))

    def describe(self, x: Tensor, nodes: Nodes) -> Tensor:
        """Return the mean node of each view, followed by the summary."""
        return _append_summary(self._pool_views(self._pool_maps(x), nodes), nodes)

    def solve(self, descriptors: Tensor, labels: Tensor, groups: Sequence[Hashable]) -> None:
        """Standardize the descriptors, and fit the regression."""
        regressor = self.line
        regressor.standardize(descriptors)
        if not self.standardize:
            regressor.scale.fill_(1)
        x = (descriptors - regressor.centre) * regressor.scale
        fit = fit_ridge(x, labels, groups, self.penalty)
        regressor.weight.copy_(fit.weight)
        regressor.bias.copy_(fit.bias)

    def score_graphs(self, x: Tensor, nodes: Nodes) -> Prediction:
        """Score each graph, and each node as if its whole view consisted of that node."""
        x = self._pool_maps(x)
        view_means = self._pool_views(x, nodes)
        score = self.line(_append_summary(view_means, nodes))
        slopes = (self.line.scale * self.line.weight)[: self.node_feature_count]
        slopes = slopes.view(view_means.shape[1:])
        score_changes = x @ slopes.T - (view_means * slopes).sum(2)[:, None]
        node_scores = score[:, None] + score_changes.gather(2, nodes.view[..., None])[..., 0]
        return Prediction(score, compute_uniform_weights(nodes.valid), node_scores=node_scores)

    def _pool_maps(self, x: Tensor) -> Tensor:
        """Replace each map in the node vectors with its spatial mean."""
        return torch.cat([maps.mean((-2, -1)) for maps in self.layout.unpack(x)], -1)

    def _pool_views(self, x: Tensor, nodes: Nodes) -> Tensor:
        """Return `[graphs, views, width]`. A view without nodes gets the mean of all nodes."""
        views = torch.arange(self.layout.view_count, device=x.device)
        valid = nodes.valid[:, None]
        is_member = valid & (nodes.view[:, None] == views[:, None])
        is_member = is_member | (valid & ~is_member.any(2, keepdim=True))
        return is_member / is_member.sum(2, keepdim=True) @ x


class KernelRidge(ClosedForm):
    """A Gaussian-kernel ridge regression on the mean node, solved in closed form.

    Leave-one-group-out validation chooses the kernel's width and the penalty. It stores the
    features of `landmarks` training images. With more images, it is the Nystroem approximation.
    """

    centre: Tensor
    scale: Tensor
    landmarks: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(
        self, width: int, *, landmarks: Annotated[int, Field(ge=2, le=8192)] = 1024
    ) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.zeros(width))
        self.register_buffer("landmarks", torch.zeros(landmarks, width))
        self.register_buffer("weight", torch.zeros(landmarks))
        self.register_buffer("bias", torch.zeros(()))

    def describe(self, x: Tensor, nodes: Nodes) -> Tensor:
        """Return the mean node."""
        return pool_mean(x, nodes.valid)

    def solve(self, descriptors: Tensor, labels: Tensor, groups: Sequence[Hashable]) -> None:
        """Fit one regression per kernel width, and keep the one with the lowest error."""
        center = descriptors.mean(0)
        landmark_count = min(len(descriptors), len(self.landmarks))
        landmark_rows = torch.linspace(0, len(descriptors) - 1, landmark_count).round().long()
        candidates = []
        for gamma in _GAMMAS:
            scale = (gamma / len(center)) ** 0.5 / compute_floored_std(descriptors, 0.001)
            x = (descriptors - center) * scale
            landmarks = x[landmark_rows]
            kernel = _compute_gaussian_kernel(x.double(), landmarks.double())
            eigenvalues, vectors = torch.linalg.eigh(kernel[landmark_rows])
            is_significant = eigenvalues > 1e-7 * eigenvalues[-1]
            whitening = vectors[:, is_significant] / eigenvalues[is_significant].sqrt()
            fit = fit_ridge(kernel @ whitening, labels, groups)
            candidates.append((fit.error, scale, landmarks, whitening @ fit.weight, fit.bias))
        _, scale, landmarks, weight, bias = min(candidates, key=lambda candidate: candidate[0])
        self.centre.copy_(center)
        self.scale.copy_(scale)
        self.landmarks[:landmark_count] = landmarks
        self.weight.zero_()
        self.weight[:landmark_count] = weight
        self.bias.copy_(bias)

    def forward(self, x: Tensor, valid: Tensor) -> Prediction:
        """Score each graph."""
        scaled = (pool_mean(x, valid) - self.centre) * self.scale
        # The weights are large and cancel, so in fp32 a score would depend on its batch.
        kernel = _compute_gaussian_kernel(scaled.double(), self.landmarks.double())
        score = (kernel @ self.weight.double()).float() + self.bias
        return Prediction(score, compute_uniform_weights(valid))


def _append_summary(view_means: Tensor, nodes: Nodes) -> Tensor:
    features = view_means.flatten(1)
    return features if nodes.summary is None else torch.cat([features, nodes.summary], 1)


def _compute_gaussian_kernel(x: Tensor, y: Tensor) -> Tensor:
    """Return `exp(-|x_i - y_j|^2)` for every pair of rows."""
    return (2 * x @ y.T - x.square().sum(1, keepdim=True) - y.square().sum(1)).exp()
