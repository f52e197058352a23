"""The graph contract over every registered graph builder, and the edges of individual ones."""

import dataclasses

import numpy as np
import pytest
import torch
from component_helpers import build_graph, extract_first_graph, make_batch, parametrize_over_slot
from conftest import make_grid_positions, make_nodes


@parametrize_over_slot("graph")
@pytest.mark.parametrize("seed", range(5))
def test_graph_contract(name, seed):
    nodes = make_batch(np.random.default_rng(seed).integers(1, 17, 3).tolist(), seed)
    graph = build_graph(nodes, name)
    node_count = int(nodes.valid[0].sum())
    torch.testing.assert_close(graph.adjacency.sum(-1), torch.ones(nodes.valid.shape))
    assert graph.adjacency.min() >= 0 and not graph.adjacency[~graph.connected].any()
    assert graph.connected.diagonal(0, 1, 2).all()
    assert not graph.connected[0, :node_count, node_count:].any()
    unbatched = build_graph(extract_first_graph(nodes), name)
    torch.testing.assert_close(
        graph.adjacency[0, :node_count, :node_count], unbatched.adjacency[0], atol=1e-5, rtol=0
    )
    assert graph.dgl.batch_num_nodes().tolist() == nodes.valid.sum(1).tolist()
    if "knn" in name:  # Each node receives from its 3 neighbors, and from itself.
        assert graph.dgl.in_degrees()[:node_count].tolist() == [min(4, node_count)] * node_count


@parametrize_over_slot("graph")
def test_identical_nodes_yield_finite_weights(name):
    nodes = make_nodes([torch.zeros(5, 8)], [torch.full((5, 2), 0.5)])
    assert build_graph(nodes, name).adjacency.isfinite().all()


def test_knn_tie_breaking_ignores_rounding_noise():
    positions = make_grid_positions(6, 6)
    noise = 3e-8 * torch.randn(36, 2, generator=torch.Generator().manual_seed(0))
    exact = build_graph(make_nodes([torch.ones(36, 8)], [positions]), "spatial_knn", k=6)
    noisy = build_graph(make_nodes([torch.ones(36, 8)], [positions + noise]), "spatial_knn", k=6)
    assert torch.equal(exact.connected, noisy.connected)


def test_grid_graph_is_8_connected_with_uneven_spacing():
    graph = build_graph(make_nodes([torch.ones(12, 8)], [make_grid_positions(4, 3) ** 2]), "grid")
    assert (graph.connected[0].sum(1) - 1).tolist() == [3, 5, 5, 3, 5, 8, 8, 5, 3, 5, 5, 3]


@pytest.mark.parametrize(
    ("name", "expected"), [("spatial_knn", [1, 0, 3, 2]), ("feature_knn", [2, 3, 0, 1])]
)
def test_single_distance_knn_uses_only_its_distance(name, expected):
    features = torch.tensor([[1.0, 0.0], [0.0, 1.0], [1.0, 0.1], [0.1, 1.0]])
    positions = torch.tensor([[0.1, 0.5], [0.2, 0.5], [0.8, 0.5], [0.9, 0.5]])
    connected = build_graph(make_nodes([features], [positions]), name, k=1).connected[0]
    assert (connected & ~torch.eye(4, dtype=torch.bool)).nonzero()[:, 1].tolist() == expected


@pytest.mark.parametrize(("threshold", "weights"), [(0.5, [1, 0.8, 0.6]), (0.7, [1, 0.8, 0])])
def test_threshold_graph_weights_are_the_similarities_above_it(threshold, weights):
    features = torch.tensor([[1.0, 0.0], [0.8, 0.6], [0.6, 0.8]])
    nodes = make_nodes([features], [make_grid_positions(3, 1)])
    actual = build_graph(nodes, "threshold", threshold=threshold).adjacency[0, 0]
    torch.testing.assert_close(actual, torch.tensor(weights) / sum(weights))


def test_across_views_connects_only_nearby_nodes_of_other_views():
    centers = torch.tensor([[0.2, 0.5], [0.25, 0.5], [0.3, 0.5], [0.7, 0.5]])
    nodes = make_nodes([torch.ones(4, 8)], [centers])
    boxes = nodes.boxes + torch.tensor([-0.1, -0.1, 0.1, 0.1])
    nodes = dataclasses.replace(nodes, boxes=boxes, view=torch.tensor([[0, 0, 1, 1]]))
    # From node 0, node 2 is at half the radius of 0.2, and node 3 is beyond it.
    actual = build_graph(nodes, "across_views", reach=1.0).adjacency[0, 0]
    torch.testing.assert_close(actual, torch.tensor([1, 0, 0.75, 0]) / 1.75)
