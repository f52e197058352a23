"""The base classes of readouts, and the regressors and pooling functions that they share."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor, nn

from zoo.components.structures import Nodes, Prediction, SummarySegment

_POOLED_MAP_WEIGHT = 0.3  # A pooled map's share of its backbone's weight in a summary.


@dataclass(frozen=True)
class RidgeSettings:
    """The hyperparameters of a ridge regression with the Huber loss.

    Attributes:
        penalty: The factor on the squared weights, relative to the summed errors.
        delta: The error, in standard deviations of the labels, beyond which the loss is linear.
        label_emphasis: An image's weight is `exp(label_emphasis * standardized_label)`.
    """

    penalty: float
    delta: float
    label_emphasis: float


class LinearRegressor(nn.Module):
    """A linear score of one vector per graph. It has only buffers, which a solver sets.

    Args:
        feature_weights: The relative variance that each feature has after standardization.

    Attributes:
        centre: `[width]`, subtracted from the input.
        scale: `[width]`, multiplies the centered input.
        weight: `[width]`, the coefficients of the standardized input.
        bias: A scalar.
    """

    centre: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, feature_weights: list[float]) -> None:
        super().__init__()
        self.feature_weights = feature_weights
        for name in ("centre", "scale", "weight"):
            self.register_buffer(name, torch.zeros(len(feature_weights)))
        self.register_buffer("bias", torch.zeros(()))

    def standardize(self, features: Tensor) -> None:
        """Set `centre` and `scale` from `[images, width]`, so a typical row has unit length."""
        std = compute_floored_std(features)
        variances = std.new_tensor(self.feature_weights) / sum(self.feature_weights)
        self.centre.copy_(features.mean(0))
        self.scale.copy_(variances.sqrt() / std)

    def forward(self, features: Tensor) -> Tensor:
        """Map `[graphs, width]` to scores, `[graphs]`."""
        return (features - self.centre) @ (self.scale * self.weight) + self.bias


class SummaryRegressor(LinearRegressor):
    """The linear score of the summary, within a readout that is otherwise trained by gradients.

    Args:
        segments: The contents of the summary.
        settings: The hyperparameters for the solver.

    Attributes:
        settings: The hyperparameters for the solver.
        units: `[2]`, the slope and offset from the scale of the first solution to the scale of
            the current labels. The readout applies them to its total score.
    """

    units: Tensor

    def __init__(self, segments: Sequence[SummarySegment], settings: RidgeSettings) -> None:
        super().__init__(compute_summary_weights(segments))
        self.settings = settings
        self.register_buffer("units", torch.tensor([1.0, 0.0]))


class Readout(nn.Module):
    """The base class of the `readout` slot.

    `forward(x, valid)` takes the node vectors, `[graphs, nodes, width]`, and the mask of valid
    nodes, `[graphs, nodes]`, and returns a `Prediction`. A readout that needs more overrides
    `score_graphs` instead. The constructor may take the width and the `Layout`.

    Attributes:
        provides: The keys of `Prediction.extras`. Loss terms are checked against them.
        reads_summary: Whether it uses `Nodes.summary`. A summary regressor implies this.
        has_details: Whether `compute_details` returns the columns that `--details` reports.
    """

    provides: tuple[str, ...] = ()
    reads_summary: bool = False
    has_details: bool = False

    def prepare(self, labels: Tensor) -> None:
        """Adapt to the standardized training labels, `[images]`, before training starts."""

    def score_graphs(self, x: Tensor, nodes: Nodes) -> Prediction:
        """Score each graph. By default this calls `forward(x, nodes.valid)`.

        Args:
            x: `[graphs, nodes, width]`, the output of the last layer.
            nodes: The nodes' boxes, views and unprojected features, and the summary.

        Returns:
            A prediction with one score per graph.
        """
        return self(x, nodes.valid)

    def get_summary_regressor(self) -> SummaryRegressor | None:
        """Return the submodule that training solves for on all images at once, or None."""
        return None

    def compute_details(
        self, extras: Mapping[str, Tensor], summary: Tensor | None, image_sizes: Tensor
    ) -> dict[str, Tensor]:
        """Compute the per-image output columns besides the score, if `has_details` is true.

        An ONNX export includes this method, so it must use only tensor operations.

        Args:
            extras: `Prediction.extras`, averaged over each image's graphs and augmentations.
            summary: `[images, summary_width]` of the unaugmented images, or None.
            image_sizes: `[images, 2]`, width and height in pixels.

        Returns:
            The columns of `zoo.components.details`: a float `[images]` for each key of
            `DETAIL_DECIMALS`, a boolean `[images]` for each of `FLAGS`, and `signature`, a boolean
            `[images, SIGNATURE_BITS]`. The default is no columns.
        """
        return {}

    def select_explanation_nodes(self, nodes: Nodes) -> Tensor | None:
        """Select the nodes whose scores form the quality map of `zoo explain`.

        Args:
            nodes: The nodes of one image.

        Returns:
            A boolean `[graphs, nodes]`, or None for the nodes with the smallest boxes.
        """
        return None


class ClosedForm(Readout):
    """A readout that is fitted to all training images at once.

    If the model has no other trainable parameters, training takes no gradient steps. Otherwise the
    readout is solved before the first step and after the last.
    """

    def describe(self, x: Tensor, nodes: Nodes) -> Tensor:
        """Reduce each graph to the descriptor that `solve` needs.

        Args:
            x: `[graphs, nodes, width]`, the output of the last layer.
            nodes: The nodes of the batch.

        Returns:
            `[graphs, descriptor_width]`. The solver averages an image's graphs and augmentations.
        """
        raise NotImplementedError

    def solve(self, descriptors: Tensor, labels: Tensor, groups: Sequence[Hashable]) -> None:
        """Fit the readout's buffers.

        Args:
            descriptors: `[images, descriptor_width]`, from `describe`.
            labels: `[images]`, standardized.
            groups: One key per image. Images with the same key, such as those of one scene, are
                not independent.
        """
        raise NotImplementedError


def compute_summary_weights(segments: Sequence[SummarySegment]) -> list[float]:
    """Return the relative weight of each value in a summary.

    A backbone's maps share a weight of 1, and a `custom` segment has a weight of 1. A map's weight
    grows with the square root of its width, so a wide late stage does not dominate a narrow early
    one.
    """
    weights: list[float] = []
    for _, group in groupby(segments, key=lambda segment: segment.backbone_index):
        backbone_segments = list(group)
        has_pooled_map = any(segment.statistic == "pooled" for segment in backbone_segments)
        spatial_weight = 1 - _POOLED_MAP_WEIGHT if has_pooled_map else 1
        root_sum = sum(
            segment.width**0.5 for segment in backbone_segments if segment.statistic == "mean"
        )
        for segment in backbone_segments:
            if segment.statistic == "custom":
                segment_weight = 1.0
            elif segment.statistic == "pooled":
                segment_weight = _POOLED_MAP_WEIGHT
            else:  # The map's mean and std each get half.
                segment_weight = spatial_weight * segment.width**0.5 / root_sum / 2
            weights += [segment_weight / segment.width] * segment.width
    return weights


def compute_uniform_weights(valid: Tensor) -> Tensor:
    """Return `[graphs, nodes]` weights that are equal over the valid nodes, and sum to 1."""
    return valid / valid.sum(1, keepdim=True)


def pool_weighted(x: Tensor, weights: Tensor) -> Tensor:
    """Sum `[graphs, nodes, width]` over the nodes, with `[graphs, nodes]` weights."""
    return (weights[:, None] @ x)[:, 0]


def pool_mean(x: Tensor, valid: Tensor) -> Tensor:
    """Average `[graphs, nodes, width]` over the valid nodes."""
    return pool_weighted(x, compute_uniform_weights(valid))


def pool_mean_and_std(x: Tensor, weights: Tensor) -> Tensor:
    """Return `[graphs, 2 * width]`: the weighted mean of the nodes, then their weighted std."""
    mean = pool_weighted(x, weights)
    variance = pool_weighted((x - mean[:, None]).square(), weights)
    return torch.cat([mean, (variance + 1e-6).sqrt()], 1)


def compute_floored_std(features: Tensor, floor: float = 0.1) -> Tensor:
    """Return the std of each column of `features`, clamped to `floor` times the median std.

    The floor keeps a channel that was nearly constant in training from dominating later.
    """
    std = features.std(0)
    return std.clamp(min=floor * float(std.median()) + 1e-6)
