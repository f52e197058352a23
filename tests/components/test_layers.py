"""The layer contract over every registered layer, backend equivalence, and individual layers."""

import pytest
import torch
from component_helpers import (
    TOKEN_LAYOUT,
    build_graph,
    build_with_batch,
    extract_first_graph,
    make_batch,
    parametrize_over_slot,
)
from conftest import build_component

from zoo import dgl, registry
from zoo.components.layers.block import Block
from zoo.config.schema import BlockSettings

CPU = torch.device("cpu")
DUAL_BACKEND_LAYERS = [
    name for name, entry in registry.get_entries("layers").items() if entry.load().forward_torch
]


def compute_outputs_and_gradients(block, nodes):
    x = nodes.flatten(nodes.features).clone().requires_grad_()
    output = block(build_graph(nodes), x)
    return [output, *torch.autograd.grad(output.sin().mean(), [x, *block.parameters()])]


@parametrize_over_slot("layers")
def test_layer_contract(name):
    layer, nodes = build_with_batch("layers", name)
    block = Block(layer, 8, BlockSettings()).eval()
    x = nodes.flatten(nodes.features).requires_grad_()
    output = block(build_graph(nodes), x)
    assert output.shape == (len(x), block.width)
    first_graph = extract_first_graph(nodes)
    unbatched = block(build_graph(first_graph), first_graph.features[0])
    torch.testing.assert_close(output[: len(unbatched)], unbatched, atol=1e-5, rtol=1e-4)
    output.square().sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in (x, *block.parameters()))
    output_without_edges = block(build_graph(nodes, "none"), x)
    assert torch.allclose(output, output_without_edges) != layer.uses_graph


@pytest.mark.parametrize("name", DUAL_BACKEND_LAYERS)
def test_torch_backend_matches_dgl_backend(name, monkeypatch):
    layer, nodes = build_with_batch("layers", name)
    for parameter in layer.parameters():
        parameter.data.normal_(0, 0.5)
    block = Block(layer, 8, BlockSettings(block="plain"))
    assert block.get_backend(CPU) == "dgl"
    expected = compute_outputs_and_gradients(block, nodes)
    monkeypatch.setattr(dgl, "has_kernels", lambda device: False)
    assert block.get_backend(CPU) == "torch"
    actual = compute_outputs_and_gradients(block, nodes)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)


def test_layer_without_forward_torch_falls_back_to_the_cpu(monkeypatch):
    layer = registry.apply_base_class("layers", dgl.dglnn.TAGConv)(8, 8)
    block = Block(layer, 8, BlockSettings(block="plain"))
    nodes = make_batch((5, 9))
    expected = compute_outputs_and_gradients(block, nodes)
    monkeypatch.setattr(dgl, "has_kernels", lambda device: False)
    assert block.get_backend(CPU) == "dgl-on-cpu"
    torch.testing.assert_close(compute_outputs_and_gradients(block, nodes), expected)


def test_mlp_has_the_parameter_count_of_gcn():
    def count_parameters(name):
        return sum(tensor.numel() for tensor in build_component("layers", name, 512).parameters())

    assert count_parameters("mlp") == count_parameters("gcn")


@pytest.mark.parametrize("edges", ["adaptive", "per_edge"])
def test_aga_self_weight_and_total_neighbor_weight_are_one(edges):
    layer = build_component("layers", "aga", 16, TOKEN_LAYOUT, edges=edges, asm=False)
    graph = build_graph(make_batch((16,)), "grid")
    for parameter in layer.parameters():
        parameter.data.normal_()
    weights = layer(graph, torch.eye(16))
    torch.testing.assert_close(weights.diagonal(), torch.ones(16))
    torch.testing.assert_close(weights.sum(1), torch.full((16,), 2.0))
    assert torch.equal(weights > 0, graph.connected[0])
    assert len(weights[5].unique()) > 5


def test_transposed_attention_attends_over_channels():
    layer = build_component("layers", "transposed_attention", 8, TOKEN_LAYOUT)
    nodes = make_batch((16,))
    x = nodes.features[0]
    query, key, value = layer.qkv(x.T).split(16, 1)
    expected = x + ((query @ key.T / 4).softmax(1) @ value).T
    torch.testing.assert_close(layer(build_graph(nodes), x), expected)


def test_plain_block_adds_the_input_to_the_layer_output():
    layer = build_component("layers", "mlp", 8)
    nodes = make_batch((5,))
    x = nodes.features[0]
    actual = Block(layer, 8, BlockSettings(block="plain"))(build_graph(nodes), x)
    torch.testing.assert_close(actual, x + layer.linear(x))


def test_batch_norm_uses_running_statistics_for_a_single_training_node():
    block = Block(build_component("layers", "mlp", 8), 8, BlockSettings(dropout=0))
    nodes = make_batch((1,))
    graph = build_graph(nodes)
    expected = block.eval()(graph, nodes.features[0])
    torch.testing.assert_close(block.train()(graph, nodes.features[0]), expected)
