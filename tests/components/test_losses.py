"""The loss contract over every registered term, and the values of individual ones."""

import math

import pytest
import torch
from component_helpers import parametrize_over_slot
from conftest import build_component

from zoo.components.structures import Prediction, Targets


def compute_loss(name, scores, labels, comparable=None, **term_options):
    """Evaluate a term with every extra that any term requires, and check that it is finite."""
    scores = torch.tensor(scores, requires_grad=True)
    labels = torch.tensor(labels)
    thresholds = torch.linspace(-2, 2, 5).expand(len(scores), 5)
    mirror_scores = torch.stack([scores, labels], 1)
    extras = {
        "thresholds": thresholds,
        "ordinal_logits": 4 * (scores[:, None] - thresholds),
        "pivot_scores": thresholds,
        "pivot_distances": (scores[:, None] - thresholds).abs(),
        "mirror_scores": mirror_scores,
        "mirror_gap": mirror_scores.diff()[:, 0].abs(),
    }
    if comparable is None:
        comparable = ~torch.eye(len(scores), dtype=torch.bool)
    term = build_component("loss", name, **term_options)
    loss = term(Prediction(scores, None, extras), Targets(labels, comparable))
    loss.backward()
    assert loss.shape == () and loss.isfinite() and scores.grad.isfinite().all()
    return loss.item()


@parametrize_over_slot("loss")
def test_loss_contract(name):
    labels = [-1.5, -0.5, 0.5, 1.5]
    loss_if_exact = compute_loss(name, labels, labels)
    loss_if_reversed = compute_loss(name, [0.3, 0.1, -0.1, -0.3], labels)
    assert 0 <= loss_if_exact + 1e-6 < loss_if_reversed
    assert compute_loss(name, [0.3], [1.0]) >= 0
    assert compute_loss(name, [0.0] * 4, labels) >= 0
    assert compute_loss(name, labels, [0.7] * 4) >= 0
    assert compute_loss(name, [40.0, -40.0], [0.0, 1.0]) >= 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("l1", 1.25),
        ("huber", (0.125 + 1.5) / 2),
        ("ladder", 2.0),
        ("fidelity", 1 - math.sqrt(math.erfc(0.75) / 2)),
    ],
)
def test_loss_value_on_a_misordered_pair(name, expected):
    assert compute_loss(name, [0.5, -1.0], [0.0, 1.0]) == pytest.approx(expected, abs=1e-3)


def test_huber_loss_is_linear_beyond_delta():
    assert compute_loss("huber", [3.0], [0.0], delta=2.0) == pytest.approx(2 * (3 - 2 / 2))


def test_ladder_loss_applies_its_margin_and_tie_weight():
    loss = compute_loss("ladder", [0.0, 0.5, 1.0], [0.0, 0.0, 1.0], margin=2.0, ties=3.0)
    assert loss == pytest.approx((1.0 + 1.5) / 2 + 3 * 0.5)


@pytest.mark.parametrize("name", ["rank", "fidelity", "ladder", "differences"])
def test_pairwise_loss_ignores_pairs_that_are_not_comparable(name):
    comparable = torch.tensor([[0, 1, 0], [1, 0, 0], [0, 0, 0]], dtype=torch.bool)
    actual = compute_loss(name, [0.5, -1.0, 9.0], [0.0, 1.0, -2.0], comparable)
    assert actual == pytest.approx(compute_loss(name, [0.5, -1.0], [0.0, 1.0]))
