"""Layouts, batches and graphs for the tests that run over every registered component."""

import copy
import dataclasses

import pytest
import torch
from conftest import build_component, make_grid_positions, make_nodes

from zoo import registry
from zoo.components.structures import Graph, Layout, Part, SummarySegment
from zoo.config import options
from zoo.errors import ZooError

TOKEN_LAYOUT = Layout(max_nodes=16, has_fixed_node_count=True, grid=(4, 4))
RAGGED_LAYOUT = Layout(
    max_nodes=16,
    has_fixed_node_count=False,
    grid=None,
    summary_segments=[SummarySegment(0, 0, "mean", 1), SummarySegment(0, 0, "std", 1)],
    parts=[Part(5), Part(3)],
)
# For readouts that look up named parts in `Nodes.features`, which is wider than their input.
MEASUREMENT_LAYOUT = dataclasses.replace(
    RAGGED_LAYOUT,
    parts=[
        Part(17, name="measurements", offset=0, views=(True,)),
        Part(6, name="levels", offset=17, views=(True,)),
    ],
)


def parametrize_over_slot(slot):
    """Run a test once per component of `slot`, with the argument `name`."""
    return pytest.mark.parametrize("name", list(registry.get_entries(slot)))


def has_option(slot, name, option):
    return option in options.get_options_schema(slot, name).model_fields


def make_batch(node_counts=(16, 16), seed=0):
    """Return graphs of random features of width 8, on a 4x4 grid."""
    torch.manual_seed(seed)
    features = [torch.randn(count, 8) for count in node_counts]
    return make_nodes(features, [make_grid_positions(4, 4)[:count] for count in node_counts])


def build_graph(nodes, name="hybrid_knn", **builder_options):
    if not builder_options and "knn" in name:
        builder_options = {"k": 3}
    builder = build_component("graph", name, **builder_options)
    return Graph(nodes, lambda: builder(nodes.features, nodes))


def extract_first_graph(nodes):
    node_count = int(nodes.valid[0].sum())
    return make_nodes([nodes.features[0, :node_count]], [nodes.positions[0, :node_count]])


def build_with_batch(slot, name):
    """Return a component of input width 8 and a batch for it, ragged if it supports that."""
    component_options = {"heads": 4} if has_option(slot, name, "heads") else {}
    for layout, node_counts in (
        (RAGGED_LAYOUT, (11, 16, 1)),
        (MEASUREMENT_LAYOUT, (11, 16, 1)),
        (TOKEN_LAYOUT, (16, 16)),
    ):
        try:
            component = build_component(slot, name, 8, copy.copy(layout), **component_options)
        except ZooError as error:
            assert "requires" in str(error)
        else:
            return component, make_batch(node_counts)
    raise AssertionError(f"{name} supports none of the test layouts")
