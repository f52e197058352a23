"""Loss terms. Each is finite for a single image, and for a batch of equal labels."""

import math

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.structures import Prediction, Targets
from zoo.utils.tensors import make_constant


class Term:
    """Base class of the `loss` slot: one term of the training objective.

    A subclass implements `__call__`. If it is also an `nn.Module`, it implements `forward`, and
    its parameters are trained with the model. A term is called once per data source in a batch.

    Attributes:
        applies_to_rated: Whether the term is applied to sources whose labels are scores.
        applies_to_order_only: Whether it is applied to order-only sources, whose labels only rank
            the images within a group.
        needs_pairs: Whether it has no gradient for a single image. `train.batch_size=1` is
            rejected if this holds for every term.
        required_extras: The keys of `Prediction.extras` that the readout must provide.
        pair_margin: For a margin loss on ranked groups, the margin in standard deviations and the
            weight of tied pairs. Solvers that fit a readout without calling the term read it.
    """

    applies_to_rated: bool = True
    applies_to_order_only: bool = False
    needs_pairs: bool = False
    required_extras: tuple[str, ...] = ()
    pair_margin: tuple[float, float] | None = None

    def __call__(self, prediction: Prediction, targets: Targets) -> Tensor:
        """Compute the loss over one source's images in a batch.

        Args:
            prediction: The model's output before calibration. `score` is `[images]`, and each of
                `extras` is `[images, ...]`.
            targets: `score` is `[images]`: the standardized labels, where higher is better.
                `comparable` is `[images, images]`, boolean: the pairs whose order is meaningful.

        Returns:
            A finite scalar, of shape `[]`, that is differentiable with respect to `prediction`.
        """
        raise NotImplementedError


class Mse(Term):
    """Mean squared error."""

    def __call__(self, prediction: Prediction, targets: Targets) -> Tensor:
        return functional.mse_loss(prediction.score, targets.score)


class L1(Term):
    """Mean absolute error."""

    def __call__(self, prediction: Prediction, targets: Targets) -> Tensor:
        return functional.l1_loss(prediction.score, targets.score)


class Huber(Term):
    """Huber loss: quadratic up to an error of `delta` standard deviations, and linear beyond."""

    def __init__(self, *, delta: PositiveFloat = 1.0) -> None:
        self.delta = delta

    def __call__(self, prediction: Prediction, targets: Targets) -> Tensor:
        return functional.huber_loss(prediction.score, targets.score, delta=self.delta)


class Correlation(Term):
    """One minus the Pearson correlation over the batch, or zero if the labels are constant."""

    needs_pairs = True

    def __call__(self, prediction: Prediction, targets: Targets) -> Tensor:
        scores = prediction.score - prediction.score.mean()
        labels = targets.score - targets.score.mean()
        deviation_product = (scores.square().mean() * labels.square().mean() + 1e-12).sqrt()
        # A mask, since `if` on a tensor would synchronize with the GPU.
        has_variance = labels.abs().max() > 1e-6
        return (1 - (scores * labels).mean() / deviation_product) * has_variance


class Variance(Term):
    """The squared difference between the standard deviations of predictions and labels."""

    needs_pairs = True

    def __call__(self, prediction: Prediction, targets: Targets) -> Tensor:
        score_deviation = (prediction.score.var(correction=0) + 1e-8).sqrt()
        label_deviation = (targets.score.var(correction=0) + 1e-8).sqrt()
        return (score_deviation - label_deviation).square()


class Rank(Term):
    """Logistic loss on every comparable pair whose labels differ."""

    applies_to_order_only = True
    needs_pairs = True

    def __call__(self, prediction: Prediction, targets: Targets) -> Tensor:
        is_better = targets.comparable & (_subtract_pairwise(targets.score) > 0)
        losses = functional.softplus(-_subtract_pairwise(prediction.score))
        return _compute_masked_mean(losses, is_better)


class Fidelity(Term):
    """Fidelity loss between a pair's labeled order and its probability under Thurstone's model."""

    applies_to_order_only = True
    needs_pairs = True

    def __call__(self, prediction: Prediction, targets: Targets) -> Tensor:
        predicted = torch.special.ndtr(_subtract_pairwise(prediction.score) / math.sqrt(2))
        target = (_subtract_pairwise(targets.score).sign() + 1) / 2
        fidelity = (predicted * target + 1e-8).sqrt()
        fidelity = fidelity + ((1 - predicted) * (1 - target) + 1e-8).sqrt()
        return _compute_masked_mean((1 - fidelity).clamp(min=0), targets.comparable)


class Ordinal(Term):
    """Binary cross-entropy on whether the label exceeds each of the readout's thresholds."""

    required_extras = ("ordinal_logits", "thresholds")

    def __call__(self, prediction: Prediction, targets: Targets) -> Tensor:
        logits = prediction.extras["ordinal_logits"]
        is_above = targets.score[:, None] > prediction.extras["thresholds"]
        return functional.binary_cross_entropy_with_logits(logits, is_above.to(logits.dtype))


class RankedGroupMargin(Term):
    """Margin loss within the ranked groups of an order-only source.

    A better level should score at least `margin` standard deviations higher. Images of the same
    level should score equally; `ties` weights their absolute difference.
    """

    applies_to_rated = False
    applies_to_order_only = True
    pair_margin: tuple[float, float]

    def __init__(self, *, margin: PositiveFloat = 0.5, ties: PositiveFloat = 1.0) -> None:
        self.pair_margin = (margin, ties)

    def __call__(self, prediction: Prediction, targets: Targets) -> Tensor:
        margin, tie_weight = self.pair_margin
        score_differences = _subtract_pairwise(prediction.score)
        label_differences = _subtract_pairwise(targets.score)
        is_better = targets.comparable & (label_differences > 0)
        is_tied = targets.comparable & (label_differences == 0)
        order_loss = _compute_masked_mean((margin - score_differences).relu(), is_better)
        return order_loss + tie_weight * _compute_masked_mean(score_differences.abs(), is_tied)


class Differences(Huber):
    """Huber loss between the pairwise differences of the predictions and of the labels."""

    needs_pairs = True

    def __call__(self, prediction: Prediction, targets: Targets) -> Tensor:
        score_differences = _subtract_pairwise(prediction.score)
        label_differences = _subtract_pairwise(targets.score)
        losses = functional.huber_loss(score_differences, label_differences, "none", self.delta)
        return _compute_masked_mean(losses, targets.comparable)


class Triplet(Term):
    """Triplet loss anchored on the best and the worst image of the batch.

    The best image should score closer to the second best than to the worst, and likewise for the
    worst image. The loss is zero for fewer than three images.
    """

    needs_pairs = True

    def __call__(self, prediction: Prediction, targets: Targets) -> Tensor:
        return _compute_triplet_loss(prediction.score, targets.score)


class Mirror(Term):
    """Consistency between a crop and its mirror, in their features and their `triplet` loss."""

    required_extras = ("mirror_scores", "mirror_gap")

    def __call__(self, prediction: Prediction, targets: Targets) -> Tensor:
        crop_scores, mirror_scores = prediction.extras["mirror_scores"].unbind(1)
        crop_loss = _compute_triplet_loss(crop_scores, targets.score)
        mirror_loss = _compute_triplet_loss(mirror_scores, targets.score)
        return 2 * prediction.extras["mirror_gap"].mean() + (crop_loss - mirror_loss).abs()


class PivotDistance(nn.Module, Term):
    """Huber loss between an image's distance to each pivot and their difference in score.

    The scale that converts distances to scores is learned.
    """

    required_extras = ("pivot_distances", "pivot_scores")

    def __init__(self) -> None:
        super().__init__()
        self.log_unit = nn.Parameter(torch.zeros(()))

    def forward(self, prediction: Prediction, targets: Targets) -> Tensor:
        differences = (targets.score[:, None] - prediction.extras["pivot_scores"]).abs()
        distances = prediction.extras["pivot_distances"] / self.log_unit.exp()
        return functional.huber_loss(distances, differences)


def _compute_triplet_loss(scores: Tensor, labels: Tensor) -> Tensor:
    if len(labels) < 3:
        return 0 * scores.sum()
    order = labels.argsort(stable=True)
    # Two triplets: (best, second best, worst) and (worst, second worst, best).
    anchor, positive, negative = order[make_constant([[-1, 0], [-2, 1], [0, -1]], order.device)]
    negative_distance = (scores[anchor] - scores[negative]).abs()
    positive_distance = (scores[anchor] - scores[positive]).abs()
    margin = (labels[positive] - labels[negative]).abs()
    return (margin - (negative_distance - positive_distance)).relu().sum()


def _subtract_pairwise(values: Tensor) -> Tensor:
    """Return the matrix of `values[i] - values[j]`."""
    return values[:, None] - values


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true, or zero if it is true nowhere."""
    return (values * mask).sum() / mask.sum().clamp(min=1)
