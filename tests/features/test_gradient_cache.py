"""Gradient replay, compared with ordinary back-propagation."""

import numpy as np
import pytest
import torch
from conftest import FINE_TUNING_OVERRIDES, make_noise_tensor

import zoo
from zoo.config.recipe import load_recipe
from zoo.features.gradient_cache import GradientCache
from zoo.features.source import to_sample_request
from zoo.training.run import TrainingRun
from zoo.utils.hardware import Hardware

CPU = Hardware.select("cpu", "fp32")
RESNET = {"name": "resnet10t", "pretrained": False, "stages": [0, 1]}
VIT = {"name": "test_vit", "pretrained": False, "views": ["short_32"]}
MODELS = {
    "nodes": {"model.backbone": [RESNET, VIT], "model.readout.dropout": 0},
    "summary": {
        "model.backbone": [RESNET, VIT | {"summary": True}],
        "model.readout": "joined_statistics",
    },
    "parameter-free backbone": {"model.backbone": [RESNET, "pixels"], "model.readout.dropout": 0},
}


def run_backward(model_name="nodes"):
    """Back-propagate one image. Return the encoder, its patches and their features' gradients."""
    sampler = {"name": "multi_scale", "size": 32, "budget": 8, "short_sides": [32]}
    overrides = {"model.sampler": sampler, "model.layers.dropout": 0} | MODELS[model_name]
    model = zoo.build("quickstart", overrides).train()
    patches = model.encoder.sample(make_noise_tensor(120, 90))
    encoded = model.encoder(patches)
    for tensor in encoded.features:
        if tensor.requires_grad:
            tensor.retain_grad()
    model.predict([encoded]).raw_score.sum().backward()
    return model.encoder, patches, encoded.get_gradients()


def replay_image(encoder, patches, gradients, fraction, rng):
    cache = GradientCache(encoder, CPU, fraction)
    cache.add_image(patches, gradients, rng)
    cache.flush()


def pop_gradient(module):
    """Return all of the module's gradients as one vector, and reset them."""
    gradients = [parameter.grad for parameter in module.parameters()]
    module.zero_grad()
    return torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])


@pytest.mark.parametrize("model_name", MODELS)
def test_replayed_gradients_equal_ordinary_gradients(model_name, monkeypatch):
    encoder, patches, gradients = run_backward(model_name)
    assert gradients.summary.any() == (model_name == "summary")
    expected = pop_gradient(encoder)
    monkeypatch.setattr("zoo.features.chunking.Chunker.chunk_size", 2)
    replay_image(encoder, patches, gradients, 1.0, None)
    assert (pop_gradient(encoder) - expected).norm() < 1e-5 * expected.norm()


def test_replaying_a_fraction_is_unbiased():
    encoder, patches, gradients = run_backward()
    expected = pop_gradient(encoder)
    rng = np.random.default_rng(0)
    replay_image(encoder, patches, gradients, 0.5, rng)
    single_error = (pop_gradient(encoder) - expected).norm()
    for _ in range(100):
        replay_image(encoder, patches, gradients, 0.5, rng)
    assert (pop_gradient(encoder) / 100 - expected).norm() < single_error / 4


@pytest.mark.parametrize("has_summary", [False, True])
def test_training_step_has_ordinary_gradients(tiny_recipe, has_summary):
    overrides = [*FINE_TUNING_OVERRIDES, "model.layers.dropout=0", "train.loss_ema=null"]
    if has_summary:
        overrides += ["model.nodes=l2_pooled", "model.readout=joined_statistics"]
    else:
        overrides.append("model.readout.dropout=0")
    task = TrainingRun.from_recipe(load_recipe(tiny_recipe, overrides), CPU).create_trainer().task
    model = task.model
    assert bool(model.encoder.layout.summary_width) == has_summary
    batch = next(task.iterate_epoch(0))
    task.compute_gradients(batch)
    actual = [pop_gradient(model.encoder), pop_gradient(model.head)]
    sampled = task.features.loader.stream(map(to_sample_request, batch.requests))
    encoded = [model.encoder(image.augmentations[0]) for image in sampled]
    loss, _ = task.objective(model.predict(encoded).prediction, batch.parts)
    loss.backward()
    for module, gradient in zip((model.encoder, model.head), actual, strict=True):
        assert (pop_gradient(module) - gradient).norm() < 1e-3 * gradient.norm()
