"""The contracts of the backbone, nodes and readout slots, over every registered component."""

import copy
import dataclasses
import math

import pytest
import torch
from component_helpers import (
    TOKEN_LAYOUT,
    build_with_batch,
    extract_first_graph,
    has_option,
    make_batch,
    parametrize_over_slot,
)
from conftest import build_component

from zoo.components.readouts import ClosedForm
from zoo.models.batch_norm_folding import fold_batch_norm


@parametrize_over_slot("backbone")
def test_backbone_contract(name):
    backbone_options = {
        option: value
        for option, value in {"stages": [-2, -1], "pretrained": False}.items()
        if has_option("backbone", name, option)
    }
    with torch.device("meta"):
        backbone = build_component("backbone", name, name, (224, 224), **backbone_options).eval()
        maps = backbone(torch.empty(2, 3, 224, 224))
    assert [stage.shape[:2] for stage in maps] == [(2, width) for width in backbone.channels]
    assert maps[-1].shape[2:] == (224 // backbone.stride,) * 2


@pytest.mark.parametrize(
    ("name", "is_foldable"),
    [
        ("resnet10t", True),
        ("mobilenetv3_small_050", True),
        ("test_vit", False),
        ("densenet121", None),
    ],
)
def test_batch_norm_folding_preserves_features(name, is_foldable):
    backbone = build_component("backbone", name, name, (64, 64), pretrained=False).eval()
    for module in backbone.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
            module.weight.data.uniform_(0.5, 1)
    folded = fold_batch_norm(backbone, torch.rand(1, 3, 64, 64))
    pixels = torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(folded(pixels), backbone(pixels), atol=1e-4, rtol=1e-3)
    if is_foldable is not None:
        assert (len(folded.state_dict()) < len(backbone.state_dict())) == is_foldable


@parametrize_over_slot("nodes")
def test_nodes_contract(name):
    builder = build_component("nodes", name, (4, 6))
    maps = [torch.randn(3, 5, 8, 12).bfloat16(), torch.zeros(3, 7, 4, 6)]
    maps = [stage.requires_grad_() for stage in maps]
    features = builder(maps)
    assert features.shape == (3, math.prod(builder.grid), builder.width([5, 7]))
    assert features.dtype == torch.float32
    features.sum().backward()
    gradients = [stage.grad for stage in maps if stage.grad is not None]
    assert gradients and all(gradient.isfinite().all() for gradient in gradients)


def test_cell_features_are_the_mean_and_deviation_of_the_cell():
    stage = torch.randn(1, 2, 4, 4) + 100
    cell = stage[0, :, :2, 2:].flatten(1)
    expected = torch.cat([cell.mean(1), cell.std(1, correction=0)])
    actual = build_component("nodes", "cells", (4, 4))([stage])[0, 1]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def add_measurements(nodes):
    """Add the summary, measurements, levels and box sizes that some readouts require."""
    features = nodes.features.repeat(1, 1, 3).sigmoid()
    boxes = nodes.boxes + torch.tensor([-0.1, -0.1, 0.1, 0.1]) * nodes.valid[..., None]
    return dataclasses.replace(nodes, features=features, boxes=boxes, summary=features[:, 0, :2])


@parametrize_over_slot("readout")
def test_readout_contract(name):
    readout, nodes = build_with_batch("readout", name)
    x = nodes.features.masked_fill(~nodes.valid[..., None], 1e3).requires_grad_()
    for parameter in readout.parameters():
        parameter.data += 0.01
    if isinstance(readout, ClosedForm):
        training_nodes = add_measurements(make_batch([16] * 12, seed=1))
        descriptions = readout.describe(training_nodes.features[..., :8].logit(), training_nodes)
        readout.solve(descriptions, descriptions[:, 1], range(12))
    prediction = readout.eval().score_graphs(x, add_measurements(nodes))
    assert prediction.score.shape == (len(x),)
    torch.testing.assert_close(prediction.weights.sum(1), torch.ones(len(x)))
    assert not prediction.weights[~nodes.valid].any()
    assert set(prediction.extras) == set(readout.provides)
    first_graph = extract_first_graph(nodes)
    unbatched = readout.score_graphs(first_graph.features, add_measurements(first_graph))
    torch.testing.assert_close(prediction.score[:1], unbatched.score)
    prediction.score.sum().backward()
    assert x.grad.isfinite().all() and x.grad.any()


def test_php_averages_the_regression_and_ordinal_scores():
    readout = build_component("readout", "php", 8, TOKEN_LAYOUT, levels=10).eval()
    readout.prepare(torch.tensor([-1.0, 4.0]))
    readout.ordinal[3].weight.data.zero_()
    readout.ordinal[3].bias.data = torch.tensor([50.0] * 6 + [-50.0] * 4)
    nodes = make_batch()
    regression_score = copy.deepcopy(readout.regression)(nodes.features, nodes.valid).score
    actual = readout(nodes.features, nodes.valid).score
    torch.testing.assert_close(actual, (regression_score + 2.0) / 2)
