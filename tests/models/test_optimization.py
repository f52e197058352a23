"""A backbone that is optimized for inference, compared with the original."""

import platform

import pytest
import torch
from torch import nn

import zoo
from zoo.models.optimization import (
    Float32Conv2d,
    Float32StemMode,
    PackedLinear,
    optimize_for_inference,
)
from zoo.utils.hardware import Hardware

PIXELS = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def build_branches(backbone, precision="fp32"):
    """Return a branch with random biases and adapters, and an optimized copy of it."""
    overrides = {"model.backbone": {"pretrained": False, **backbone}, "model.sampler.size": 32}
    (branch,) = zoo.build("quickstart", overrides).encoder.branches
    generator = torch.Generator().manual_seed(0)
    for name, tensor in branch.backbone.state_dict().items():
        if name.endswith(("bias", "running_mean", "low_rank.up")):
            tensor.normal_(0, 0.1, generator=generator)
    optimized = branch.copy()
    optimize_for_inference([optimized], (32, 32), Hardware.select("cpu", precision))
    return branch, optimized


def count_layers(branch, layer_class):
    return sum(type(module) is layer_class for module in branch.backbone.modules())


@torch.no_grad()
def assert_same_features(actual, expected):
    torch.testing.assert_close(actual.encode(PIXELS), expected.encode(PIXELS), rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="packing is x86 only")
def test_linear_layers_are_packed_for_onednn():
    original, optimized = build_branches({"name": "test_vit"})
    assert count_layers(optimized, PackedLinear) == count_layers(original, nn.Linear) > 0
    assert_same_features(optimized, original)
    layers = dict(original.backbone.named_modules())
    for name, module in optimized.backbone.named_modules():
        if isinstance(module, PackedLinear):
            assert torch.equal(module.weight, layers[name].weight)


def test_batch_norms_are_folded_and_adapters_merged():
    original, optimized = build_branches({"name": "resnet10t", "frozen": False, "low_rank": 2})
    # One remains: the stem's follows a `Sequential`, and not a convolution.
    assert count_layers(optimized, nn.BatchNorm2d) == 1 < count_layers(original, nn.BatchNorm2d)
    assert any("low_rank" in name for name in original.backbone.state_dict())
    assert not any("low_rank" in name for name in optimized.backbone.state_dict())
    assert_same_features(optimized, original)


def test_only_stem_convolutions_stay_in_fp32_under_bf16():
    original, optimized = build_branches({"name": "resnet10t"}, "bf16")
    stem, *_, last = (
        module for module in optimized.backbone.modules() if isinstance(module, nn.Conv2d)
    )
    assert type(stem) is Float32Conv2d and last.weight.dtype == torch.bfloat16
    assert {parameter.dtype for parameter in original.backbone.parameters()} == {torch.float32}
    with torch.autocast("cpu", torch.bfloat16):
        assert stem(PIXELS).dtype == torch.float32


def test_stem_mode_keeps_only_stem_convolutions_in_fp32():
    stem = nn.Conv2d(3, 64, 7)
    wide = nn.Conv2d(64, 64, 1)
    expected = stem(PIXELS)
    with torch.autocast("cpu", torch.bfloat16), Float32StemMode():
        assert torch.equal(stem(PIXELS), expected)
        assert wide(expected).dtype == torch.bfloat16
