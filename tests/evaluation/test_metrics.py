"""The metrics, against independent computations."""

import numpy as np
import pytest
from scipy import optimize, special

from zoo.evaluation.metrics import compute_metrics, compute_pair_accuracy


def evaluate_logistic(x, high, low, center, width):
    return low + (high - low) * special.expit((x - center) / abs(width))


def compute_logistic_plcc(predicted, labels):
    return compute_metrics(predicted, labels)["plcc_logistic"]


def test_metrics_match_hand_computed_values():
    predicted = [1, 3, 2, 6]
    labels = [1, 2, 3, 4]
    correlations = {"srcc": 0.8, "plcc": 7 / 70**0.5, "plcc_logistic": None, "krcc": 4 / 6, "n": 4}
    errors = {"rmse": 1.5**0.5, "mae": 1}
    assert compute_metrics(predicted, labels) == pytest.approx(correlations | errors)
    assert compute_metrics(predicted, labels, with_errors=False) == pytest.approx(correlations)


def test_pair_accuracy_counts_strictly_ordered_pairs_within_groups():
    # Group a has 2 of 3 pairs correct. In b, one pair has tied labels and one tied predictions.
    predicted = [1, 3, 2, 5, 5, 4]
    labels = [1, 2, 3, 2, 1, 1]
    assert compute_pair_accuracy(predicted, labels, "aaabbb") == {"pair_accuracy": 3 / 5, "n": 6}
    assert compute_pair_accuracy([1, 2], [1, 2], "ab")["pair_accuracy"] is None


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0), (300, 1e6)])
def test_logistic_plcc_matches_the_vqeg_fit_on_any_scale(scale, offset):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = evaluate_logistic(x, 90, 10, 0.5, 0.3) + 5 * rng.normal(size=200)
    parameters, _ = optimize.curve_fit(evaluate_logistic, x, y, [90, 10, 0.5, 0.3])
    expected = np.corrcoef(evaluate_logistic(x, *parameters), y)[0, 1]
    metrics = compute_metrics(scale * x + offset, y)
    assert metrics["plcc_logistic"] == pytest.approx(expected, abs=1e-6)
    assert metrics["plcc"] == pytest.approx(np.corrcoef(x, y)[0, 1])
    assert compute_logistic_plcc(-x, y) == pytest.approx(-metrics["plcc_logistic"], abs=1e-6)


def test_logistic_plcc_handles_degenerate_scores():
    y = np.linspace(0, 1, 50)
    assert compute_logistic_plcc(y, y) == pytest.approx(1)
    assert compute_logistic_plcc([*y[:-1], 1e9], y) > 0.98
    binary_metrics = compute_metrics(y > 0.9, y)
    assert binary_metrics["plcc_logistic"] == pytest.approx(binary_metrics["plcc"])
    assert compute_logistic_plcc(0 * y, y) is None
    assert compute_logistic_plcc(y[:4], y[:4]) is None
