"""The pooling readouts and the summary's weights, checked against worked examples."""

import pytest
import torch
from conftest import build_component
from torch.testing import assert_close

from zoo.components.readouts.base import LinearRegressor, compute_summary_weights
from zoo.components.structures import SummarySegment


@pytest.mark.parametrize(
    ("name", "expected"),
    [("mean", [2.0, -4]), ("max", [3.0, -2]), ("mean_std", [2.0, -4, 1, 2])],
)
def test_pooling_ignores_padding(name, expected):
    x = torch.tensor([[[1.0, -2], [3, -6], [99, 99]]])
    valid = torch.tensor([[True, True, False]])
    pooled, weights = build_component("readout", name, 2).pool_nodes(x, valid)
    assert_close(pooled[0], torch.tensor(expected))
    assert weights.tolist() == [[0.5, 0.5, 0]]


def test_summary_weights_are_normalized_per_backbone():
    segments = [
        SummarySegment(0, 0, "mean", 1),
        SummarySegment(0, 0, "std", 1),
        SummarySegment(0, 1, "mean", 4),
        SummarySegment(0, 1, "std", 4),
        SummarySegment(0, 2, "pooled", 3),
        SummarySegment(1, 0, "mean", 2),
        SummarySegment(1, 0, "std", 2),
        SummarySegment(1, None, "custom", 5),
    ]
    # The pooled map has 0.3, and the other two share 0.7 in the ratio sqrt(1) : sqrt(4).
    first_backbone = [0.7 / 3 / 2] * 2 + [0.7 * 2 / 3 / 8] * 8 + [0.1] * 3
    expected = first_backbone + [0.25] * 4 + [0.2] * 5
    assert compute_summary_weights(segments) == pytest.approx(expected)


def test_standardization_sets_variances_and_limits_constant_features():
    features = torch.tensor([[0.0, 0, 5], [2, 4, 5], [4, 8, 5]])  # The stds are 2, 4 and 0.
    regressor = LinearRegressor([9.0, 4.0, 12.0])
    regressor.standardize(features)
    assert regressor.centre.tolist() == [2, 4, 5]
    expected = torch.tensor([0.6 / 2, 0.4 / 4, 0.48**0.5 / 0.2])  # The floor is 0.1 * median.
    assert_close(regressor.scale, expected, atol=0, rtol=1e-4)
