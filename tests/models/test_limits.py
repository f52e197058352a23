"""Input validation, and size limits that apply before any allocation."""

import dataclasses
from pathlib import Path

import pytest
import torch

import zoo
from zoo.checkpoints.file import Checkpoint
from zoo.config.recipe import load_recipe

VALID_IMAGE = torch.rand(3, 40, 40, generator=torch.Generator().manual_seed(0))
INVALID_IMAGES = {
    "0..255": VALID_IMAGE * 255,
    "normalized": (VALID_IMAGE - 0.45) / 0.22,
    "-1..1": 2 * VALID_IMAGE - 1,
    "NaN": VALID_IMAGE.index_fill(2, torch.tensor([7]), torch.nan),
    "infinite": VALID_IMAGE.index_fill(2, torch.tensor([7]), torch.inf),
    "channels last": VALID_IMAGE.permute(1, 2, 0),
    "long": VALID_IMAGE.long(),
    "empty": VALID_IMAGE[:, :0],
}


@pytest.fixture(scope="module")
def scorer(trained_run):
    return zoo.load(trained_run, device="cpu")


@pytest.fixture(scope="module")
def model(trained_run):
    return zoo.load(trained_run, device="cpu").model


@pytest.mark.parametrize("name", INVALID_IMAGES)
def test_every_entry_point_rejects_an_invalid_image(scorer, model, name):
    image = INVALID_IMAGES[name]
    (streamed_error,) = scorer.stream([image])
    assert isinstance(streamed_error, zoo.ImageError)
    for entry_point in (scorer.score, scorer, scorer.loss, model):
        with pytest.raises(zoo.ImageError) as error:
            entry_point(image[None])
        assert str(error.value) == str(streamed_error)


def test_every_entry_point_agrees_on_a_valid_image(trained_run):
    scorer = zoo.load(trained_run, device="cpu", precision="fp32")
    image = VALID_IMAGE
    inputs = (image, image[None], [image], image.double(), image.permute(1, 2, 0).numpy())
    scores = [scorer(images).item() for images in inputs]
    assert scores == pytest.approx([scorer.score(image)] * 5, abs=0.01)
    with pytest.raises(zoo.ZooError, match="at least 1 image, got 0"):
        scorer.loss(image[None][:0])


def test_pixels_slightly_outside_the_range_are_accepted(scorer):
    assert scorer.loss(1.8 * VALID_IMAGE[None] - 0.4).isfinite()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.projection.width=16384 model.layers.depth=64", "over the limit of 250 M"),
        ("model.sampler.size=4096 model.sampler.budget=4096", "over the limit of 250 megapixels"),
        ("model.backbone=aimv2_3b_patch14_224", "over the limit of 2,000 M"),
    ],
)
def test_oversized_model_is_rejected_before_allocation(
    overrides, message, trained_run, tiny_recipe, invoke_cli
):
    checkpoint = Checkpoint.read(trained_run.directory / "model.safetensors")
    recipe = load_recipe(tiny_recipe, overrides.split())
    dataclasses.replace(checkpoint, recipe=recipe).save(Path("huge.safetensors"))
    assert message in invoke_cli("show", tiny_recipe, *overrides.split(), status=2).stderr
    with pytest.raises(zoo.ZooError, match=message):
        zoo.load("huge.safetensors")
