"""The pooling of node builders, and the structures that describe and batch their output."""

import pytest
import torch
from conftest import build_component
from torch.testing import assert_close

from zoo.components.nodes import NodeBuilder
from zoo.components.structures import FeatureInfo, Layout, Part, Prediction

FEATURE_INFO = [FeatureInfo(5), FeatureInfo(3, "target")]


def test_cells_hold_mean_then_std_in_row_major_order():
    stage = torch.rand(2, 3, 4, 4)
    nodes = build_component("nodes", "cells", (4, 4), cells=2)([stage])
    top_right = stage[..., :2, 2:]
    expected = torch.cat([top_right.mean((2, 3)), top_right.std((2, 3), correction=0)], 1)
    assert_close(nodes[:, 1], expected, atol=1e-4, rtol=0)


def test_unit_mean_normalizes_each_stage_separately():
    maps = [torch.tensor([3.0, 4]).view(1, 2, 1, 1), torch.tensor([0.0, 7]).view(1, 2, 1, 1)]
    nodes = build_component("nodes", "unit_mean")(maps)
    assert_close(nodes.flatten(), torch.tensor([0.6, 0.8, 0, 1]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("patch_mean", Part(3, name="target", offset=15, views=(False, True))),
        ("patch_stats", Part(6, name="target", offset=20, views=(False, True))),
        ("maps", Part(3, 2, 2, name="target", offset=30, views=(False, True))),
    ],
)
def test_located_part_has_name_offset_and_views(name, expected):
    parts = build_component("nodes", name, (2, 2)).locate_parts(FEATURE_INFO, 10, [False, True])
    assert parts[0].offset == 10
    assert Layout(1, True, None, parts=parts).find_part("target") == expected


def test_located_part_offset_follows_overridden_width():
    class TripleWidth(NodeBuilder):
        def width(self, channels):
            return 3 * sum(channels)

    assert TripleWidth().locate_parts(FEATURE_INFO, 10, [True])[1].offset == 25


def test_find_part_returns_last_match_or_none():
    layout = Layout(1, True, None, parts=[Part(2, name="a"), Part(2, name="a", offset=2)])
    assert layout.find_part("a").offset == 2
    assert layout.find_part("b") is None


def test_select_images_includes_all_graphs_of_selected_images():
    weights = torch.arange(6.0)[:, None]
    scores = torch.tensor([10.0, 20, 30])
    prediction = Prediction(scores, weights, {"extra": -scores}, -weights, (0, 1, 4, 6))
    selected = prediction.select_images(slice(1, 2))
    assert selected.score.tolist() == [20]
    assert selected.extras["extra"].tolist() == [-20]
    assert selected.weights.flatten().tolist() == [1, 2, 3]
    assert selected.node_scores.flatten().tolist() == [-1, -2, -3]
