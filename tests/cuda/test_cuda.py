"""Tests that need a GPU. They download nothing. `make cuda` runs them with the benchmark."""

import copy

import pytest
import torch
from conftest import make_noise_tensor

import zoo
from zoo import registry

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("layer", list(registry.get_entries("layers")))
def test_layer_matches_cpu_in_scores_and_gradients(layer):
    overrides = {
        "model.layers": layer,
        "model.sampler": "crops",
        "model.sampler.count": 3,
        "model.nodes": "cells",
        "model.nodes.cells": 4,
    }
    model = zoo.build("quickstart", overrides).eval()
    images = [make_noise_tensor(100, 80), make_noise_tensor(70, 90)]
    results = {}
    for device in ("cpu", "cuda"):
        model.to(device).zero_grad()
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            scores = model(images)
        scores.sum().backward()
        gradient = model.head.projection.linear.weight.grad
        results[device] = [scores.detach().cpu(), gradient.cpu().clone()]
    torch.testing.assert_close(results["cpu"], results["cuda"], atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_scores_match_cpu(trained_run, label_table, precision):
    expected = zoo.load(trained_run, device="cpu", precision="fp32").score(label_table.parent)
    actual = zoo.load(trained_run, device="cuda", precision=precision).score(label_table.parent)
    assert actual == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_edited_model_moves_to_gpu(detail_checkpoint, label_table, precision):
    scorer = zoo.load(detail_checkpoint, device="cpu", precision="fp32")
    scorer.model.calibration[1] += 5
    expected = scorer.score(label_table.parent)
    moved = copy.deepcopy(scorer.to("cuda", precision))
    assert moved.model.device.type == "cuda"
    assert moved.score(label_table.parent) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("frozen", [True, False])
def test_training_converges(frozen):
    overrides = {"model.backbone.frozen": frozen, "train.epochs": 8, "train.backbone_lr": 1e-4}
    metrics = zoo.train("quickstart", overrides).metrics
    assert metrics["device"] == "cuda" and metrics["test"]["srcc"] > 0.7


def test_scoring_runs_on_the_callers_stream(trained_run):
    scorer = zoo.load(trained_run, device="cuda")
    image = make_noise_tensor(300, 200)
    with torch.cuda.stream(torch.cuda.Stream()):
        delayed_image = torch.zeros_like(image, device="cuda")
        torch.cuda._sleep(500_000_000)
        delayed_image.copy_(image.pin_memory(), non_blocking=True)
        actual = scorer.score(delayed_image)
    assert actual == pytest.approx(scorer.score(image), abs=0.01)
