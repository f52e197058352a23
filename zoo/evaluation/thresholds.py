"""Selection of the score threshold that best separates kept from rejected images."""

from dataclasses import asdict, dataclass

import numpy as np

_FOLD_COUNT = 50  # With fewer images than folds, this is leave-one-out cross-validation.


@dataclass(frozen=True)
class ThresholdSuggestion:
    """A score threshold and its accuracy, with kept images as the positive class.

    Attributes:
        threshold: The threshold, on the scorer's scale.
        higher_is_better: Whether images pass above the threshold, rather than below it.
        precision: The fraction of passing images that were kept.
        recall: The fraction of kept images that pass.
        held_out_precision: The cross-validated estimate of `precision`.
        held_out_recall: The cross-validated estimate of `recall`.
    """

    threshold: float
    higher_is_better: bool
    precision: float
    recall: float
    held_out_precision: float
    held_out_recall: float

    def to_dict(self) -> dict[str, float]:
        """Return the threshold, precisions and recalls as output columns."""
        return {name: value for name, value in asdict(self).items() if name != "higher_is_better"}

    def format_message(self) -> str:
        """Return the suggestion as text for the user."""
        option = "--above" if self.higher_is_better else "--below"
        return (
            f"Suggested: zoo score {option} {self.threshold}. On your kept images, its precision "
            f"is {self.precision:.0%} and its recall is {self.recall:.0%}.\n"
            f"Cross-validation estimates {self.held_out_precision:.0%} and "
            f"{self.held_out_recall:.0%} on other images."
        )


def suggest_threshold(
    scores: np.ndarray, is_kept: np.ndarray, higher_is_better: bool
) -> ThresholdSuggestion | None:
    """Select the threshold that maximizes Youden's J statistic.

    Args:
        scores: Scores on the scorer's scale, [images].
        is_kept: Whether the user kept each image, [images].
        higher_is_better: The direction of `scores`.

    Returns:
        The suggestion, or None if there is only one class or one distinct score.
    """
    if is_kept.all() or not is_kept.any() or not np.ptp(scores):
        return None
    sign = 1 if higher_is_better else -1
    quality = sign * scores
    passes_held_out = np.zeros_like(is_kept)
    fold_indices = np.argsort(np.argsort(quality)) % _FOLD_COUNT
    for fold_index in np.unique(fold_indices):
        in_fold = fold_indices == fold_index
        fold_threshold = _find_best_threshold(quality[~in_fold], is_kept[~in_fold])
        passes_held_out[in_fold] = quality[in_fold] >= fold_threshold
    threshold = _find_best_threshold(quality, is_kept)
    return ThresholdSuggestion(
        sign * threshold,
        higher_is_better,
        *_compute_precision_and_recall(quality >= threshold, is_kept),
        *_compute_precision_and_recall(passes_held_out, is_kept),
    )


def _find_best_threshold(quality: np.ndarray, is_kept: np.ndarray) -> float:
    """Return a short decimal near the middle of the score gap that maximizes Youden's J."""
    values = np.unique(quality)
    if len(values) < 2:
        return float(values[0])

    def compute_fraction_below(mask: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.sort(quality[mask]), values[1:]) / max(1, mask.sum())

    youden_j = compute_fraction_below(~is_kept) - compute_fraction_below(is_kept)
    index = np.argmax(youden_j.round(9))
    low, high = values[index : index + 2].tolist()
    midpoint = (low + high) / 2
    for digit_count in range(1, 17):
        rounded = round(midpoint, digit_count)
        if abs(rounded - midpoint) < (high - low) / 4:
            return rounded
    return high


def _compute_precision_and_recall(passes: np.ndarray, is_kept: np.ndarray) -> tuple[float, float]:
    true_positives = int((passes & is_kept).sum())
    return true_positives / max(1, int(passes.sum())), true_positives / int(is_kept.sum())
