"""Agreement between predictions and labels. An undefined metric is None, never NaN."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

Metrics = dict[str, float | None]

METRIC_NAMES = ("srcc", "plcc", "plcc_logistic", "krcc", "rmse", "mae")
METRIC_TITLES = {name: name.upper() for name in METRIC_NAMES} | {"plcc_logistic": "PLCC (logistic)"}
ERROR_METRICS = ("rmse", "mae")

_MIN_LOGISTIC_POINTS = 5  # Four parameters would fit any four points.


def compute_metrics(
    predicted: ArrayLike, labels: ArrayLike, *, with_errors: bool = True, with_logistic: bool = True
) -> Metrics:
    """Compute the correlations and errors between predictions and labels.

    Args:
        predicted: Predicted scores, [images].
        labels: Reference scores, [images].
        with_errors: Include `rmse` and `mae`, which require both arguments to be on one scale.
        with_logistic: Fit the logistic curve for `plcc_logistic`. If false, that metric is None.

    Returns:
        The metrics in `METRIC_NAMES`, and the image count `n`. `plcc` is the correlation of the
        unmapped scores.
    """
    x = np.asarray(predicted, float)
    y = np.asarray(labels, float)
    names = [name for name in METRIC_NAMES if with_errors or name not in ERROR_METRICS]
    metrics: Metrics = dict.fromkeys(names)
    if len(x) > 1 and np.ptp(x) > 0 and np.ptp(y) > 0:
        metrics["srcc"] = float(stats.spearmanr(x, y).statistic)
        metrics["plcc"] = float(np.corrcoef(x, y)[0, 1])
        metrics["krcc"] = float(stats.kendalltau(x, y).statistic)
        if with_logistic and len(x) >= _MIN_LOGISTIC_POINTS:
            metrics["plcc_logistic"] = _compute_logistic_plcc(x, y)
    if with_errors and len(x):
        metrics["rmse"] = float(np.sqrt(np.mean((x - y) ** 2)))
        metrics["mae"] = float(np.mean(np.abs(x - y)))
    return metrics | {"n": len(x)}


def compute_pair_accuracy(
    predicted: ArrayLike, labels: ArrayLike, groups: Sequence[str | None]
) -> Metrics:
    """Compute the fraction of within-group pairs that the predictions order correctly.

    Args:
        predicted: Predicted scores, [images].
        labels: Reference scores, [images]. Pairs with equal labels are not counted.
        groups: The group of each image.

    Returns:
        `pair_accuracy`, and the image count `n`.
    """
    rows_by_group: dict[str | None, list[int]] = defaultdict(list)
    for row, group in enumerate(groups):
        rows_by_group[group].append(row)
    x = np.asarray(predicted)
    y = np.asarray(labels)
    correct_count = 0
    pair_count = 0
    for rows in rows_by_group.values():
        is_higher = y[rows, None] > y[rows]
        correct_count += int((is_higher & (x[rows, None] > x[rows])).sum())
        pair_count += int(is_higher.sum())
    return {"pair_accuracy": correct_count / pair_count if pair_count else None, "n": len(groups)}


def _compute_logistic_plcc(x: np.ndarray, y: np.ndarray) -> float:
    """Return the PLCC after a least-squares fit of VQEG's monotonic four-parameter logistic.

    The sign is preserved, so predictions in the wrong direction give a negative value.
    """
    x = (x - np.median(x)) / (stats.iqr(x) or x.std())
    y = stats.zscore(y)

    def evaluate_curves(log_slope: ArrayLike, center: ArrayLike) -> np.ndarray:
        """Return curves with mean 0 and norm 1. PLCC ignores the other two, affine, parameters."""
        values = special.expit(np.exp(np.clip(log_slope, -8, 8)) * (x - center))
        values = values - values.mean(-1, keepdims=True)
        return values / np.linalg.norm(values, axis=-1, keepdims=True).clip(1e-300)

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        curve = evaluate_curves(*parameters)
        return y - curve * (curve @ y)

    # The fit often stalls from a fixed initial guess, so it starts from the best point of a grid.
    centers = np.quantile(x, np.linspace(0, 1, 9))
    grid = np.array([(log_slope, center) for log_slope in range(-2, 4) for center in centers])
    initial_guess = grid[np.abs(evaluate_curves(grid[:, :1], grid[:, 1:]) @ y).argmax()]
    solution = optimize.least_squares(compute_residuals, initial_guess, method="lm", max_nfev=300)
    fitted_curve = evaluate_curves(*solution.x)
    line = stats.zscore(x) / len(x) ** 0.5  # The limit of the curve as its slope approaches 0.
    return float(np.clip(max(fitted_curve @ y, line @ y, key=abs) / len(x) ** 0.5, -1, 1))
