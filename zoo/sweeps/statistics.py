"""Confidence intervals for a difference in SRCC, over images, seeds and splits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

ERROR_RATE = 0.05
_RESAMPLE_COUNT = 300
# Splits share training images, so more of them must not shrink the training variance to zero.
_MAX_INDEPENDENT_SPLITS = 10


@dataclass(frozen=True)
class Difference:
    """A variant's SRCC minus the baseline's.

    Attributes:
        estimate: The mean paired difference.
        low: The lower confidence limit. None with one seed, or one group of images.
        high: The upper confidence limit, or None as for `low`.
    """

    estimate: float
    low: float | None = None
    high: float | None = None

    @property
    def verdict(self) -> str:
        """The value of the `verdict` column."""
        if self.low is None or self.high is None:
            return "too few seeds or images"
        if self.low > 0:
            return "better"
        return "worse" if self.high < 0 else "no clear difference"


class PairedPredictions(NamedTuple):
    """The predictions of two models for the same images of one split.

    Attributes:
        variant: Shape [seeds, images].
        baseline: Shape [seeds, images]. Its number of seeds may differ.
        labels: Shape [images].
        groups: The bootstrap unit of each image, shape [images].
    """

    variant: np.ndarray
    baseline: np.ndarray
    labels: np.ndarray
    groups: np.ndarray


class _VarianceComponent(NamedTuple):
    variance: float
    degrees_of_freedom: int


def estimate_srcc_difference(
    splits: Sequence[PairedPredictions], comparison_count: int = 1
) -> Difference:
    """Estimate the mean paired difference in SRCC, with a confidence interval.

    The variance has an image component, from a paired bootstrap over groups, and a training
    component: over seeds on one split, and over splits otherwise. Noise that belongs to both is
    counted twice, which is conservative.

    Args:
        splits: The predictions on each split. A group has one bootstrap weight in all splits, so
            testing an image again adds no certainty.
        comparison_count: The number of comparisons that share `ERROR_RATE` (Bonferroni).
    """
    group_count, srcc_pairs = _bootstrap_srcc(splits)
    # [splits, 1 + resamples]
    differences = np.array([variant.mean(0) - baseline.mean(0) for variant, baseline in srcc_pairs])
    if len(splits) == 1:
        components = [_estimate_variance_of_mean(srcc[:, 0], len(srcc)) for srcc in srcc_pairs[0]]
    else:
        independent_count = min(len(splits), _MAX_INDEPENDENT_SPLITS)
        components = [_estimate_variance_of_mean(differences[:, 0], independent_count)]

    mean_differences = differences.mean(0)
    estimate = float(mean_differences[0])
    if group_count < 2 or any(component.degrees_of_freedom == 0 for component in components):
        return Difference(estimate)
    image_variance = mean_differences[1:].var(ddof=1) * group_count / (group_count - 1)
    image_component = _VarianceComponent(image_variance, group_count - 1)
    margin = _compute_margin([image_component, *components], ERROR_RATE / comparison_count)
    return Difference(estimate, estimate - margin, estimate + margin)


def _bootstrap_srcc(
    splits: Sequence[PairedPredictions],
) -> tuple[int, list[tuple[np.ndarray, np.ndarray]]]:
    """Resample the groups once, for both models and all splits.

    Returns:
        The number of groups, and for each split the SRCC of the variant and of the baseline, each
        of shape [seeds, 1 + resamples]. Column 0 is the original sample.
    """
    groups = np.unique(np.concatenate([split.groups for split in splits]))
    group_count = len(groups)
    probabilities = np.full(group_count, 1 / group_count)
    resamples = np.random.default_rng(0).multinomial(group_count, probabilities, _RESAMPLE_COUNT)
    group_weights = np.vstack([np.ones(group_count), resamples])
    srcc_pairs = []
    for split in splits:
        weights = group_weights[:, np.searchsorted(groups, split.groups)]
        weighted_label_ranks = weights * _compute_normalized_ranks(split.labels, weights)
        variant_srcc = _correlate_ranks(split.variant, weighted_label_ranks, weights)
        baseline_srcc = _correlate_ranks(split.baseline, weighted_label_ranks, weights)
        srcc_pairs.append((variant_srcc, baseline_srcc))
    return group_count, srcc_pairs


def _correlate_ranks(
    predictions: np.ndarray, weighted_label_ranks: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the SRCC [seeds, resamples] of `predictions` [seeds, images]."""
    ranks = (_compute_normalized_ranks(run, weights) for run in predictions)
    return np.array([(weighted_label_ranks * run_ranks).sum(1) for run_ranks in ranks])


def _compute_normalized_ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the mid-ranks of `values` [images] under `weights` [resamples, images].

    Each row of the result has weighted mean 0 and weighted norm 1.
    """
    order = values.argsort()
    _, tie_starts, tie_indices = np.unique(values[order], return_index=True, return_inverse=True)
    tie_weights = np.add.reduceat(weights[:, order], tie_starts, axis=1)
    centered = tie_weights.cumsum(1) - tie_weights / 2 - tie_weights.sum(1, keepdims=True) / 2
    norm = np.sqrt((tie_weights * centered**2).sum(1, keepdims=True))
    return (centered / np.maximum(norm, 1e-12))[:, tie_indices[order.argsort()]]


def _estimate_variance_of_mean(values: np.ndarray, independent_count: int) -> _VarianceComponent:
    variance = values.var(ddof=1) / independent_count if len(values) > 1 else 0.0
    return _VarianceComponent(variance, len(values) - 1)


def _compute_margin(components: Sequence[_VarianceComponent], error_rate: float) -> float:
    """Return the half-width of a two-sided t interval, with Welch's degrees of freedom."""
    variance = sum(component.variance for component in components)
    degrees_of_freedom = 1.0
    if variance > 1e-24:
        denominator = sum(
            component.variance**2 / component.degrees_of_freedom for component in components
        )
        degrees_of_freedom = variance**2 / denominator
    # The constant keeps a difference that is only rounding error inside the interval.
    return float(stats.t.ppf(1 - error_rate / 2, degrees_of_freedom) * np.sqrt(variance) + 1e-12)
