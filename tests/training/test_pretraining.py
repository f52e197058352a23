"""`zoo pretrain` and its pretext objectives."""

import math
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import make_sharp_image, require_resource
from safetensors.torch import load_file
from training_helpers import CPU, interrupt_training, read_history, read_predictions

import zoo
from zoo.components.measures import MEASURE_NAMES
from zoo.config.pretraining import load_pretraining_recipe
from zoo.datasets import image_pool
from zoo.training.engine import Trainer
from zoo.training.pretext import classification, contrastive
from zoo.training.pretraining import PretrainingTask, make_result_rows
from zoo.utils.hardware import Hardware

PUBLISHED_RECIPES = ("dbcnn", "graphiqa", "contrique", "arniqa")
STRENGTHS_OVERRIDES = ("photos=photos", "steps=6", "batch_size=8", "crops=24")
SMALL_OVERRIDES = (
    "photos=photos",
    "steps=6",
    "batch_size=12",
    "size=32",
    "short_side=96",
    "backbone=test_resnet",
    "backbone.pretrained=false",
)


@pytest.fixture(scope="module")
def _sharp_image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    for seed in range(4):
        make_sharp_image(seed).save(directory / f"{seed}.png")
    return directory


@pytest.fixture(autouse=True)
def _unlabeled_images(_sharp_image_directory, _working_directory):
    shutil.copytree(_sharp_image_directory, "photos")


def get_small_overrides(recipe_name):
    if recipe_name == "detail":
        return STRENGTHS_OVERRIDES
    return (*SMALL_OVERRIDES, "graph_size=2") if recipe_name == "graphiqa" else SMALL_OVERRIDES


def build_pretext_model(recipe_name, *overrides):
    recipe = load_pretraining_recipe(recipe_name, [*get_small_overrides(recipe_name), *overrides])
    return PretrainingTask(recipe, CPU).model


def make_training_batch(model, rng=None):
    return model.make_batch(model.load_images("train"), 12, rng or np.random.default_rng(0))


def test_backbone_learns_to_measure_blur_in_a_held_out_image():
    overrides = ["photos=photos", "steps=40", "batch_size=16", "crops=60"]
    task = PretrainingTask(load_pretraining_recipe("detail", overrides), Hardware.select("cpu"))
    model = task.model
    pixels, strengths = model.make_batch(
        model.load_images("validation"), 256, np.random.default_rng(1)
    )
    Trainer(task).fit()
    with torch.no_grad():
        predicted = model.eval()(pixels)
    blur_index = MEASURE_NAMES.index("blur")
    assert np.corrcoef(predicted[:, blur_index], strengths[:, blur_index])[0, 1] > 0.5


@pytest.mark.parametrize("name", ["detail", *PUBLISHED_RECIPES])
def test_resumed_pretraining_matches_an_uninterrupted_run(name, invoke_cli):
    arguments = ("pretrain", name, *get_small_overrides(name), "--device=cpu")
    uninterrupted = Path("uninterrupted")
    resumed = Path("runs", name)
    invoke_cli(*arguments, f"--out={uninterrupted}")
    with interrupt_training(after_step=5):
        assert "--resume" in invoke_cli(*arguments, status=130).stderr
    result = invoke_cli(*arguments, "lr=0.1", f"--out={resumed}", "--resume", status=2)
    assert "lr was" in result.stderr
    assert "Resuming from step 4" in invoke_cli(*arguments, "--resume").stderr
    torch.testing.assert_close(
        load_file(resumed / "weights.safetensors"),
        load_file(uninterrupted / "weights.safetensors"),
        rtol=0,
        atol=0,
    )
    assert (resumed / "metrics.json").read_text() == (uninterrupted / "metrics.json").read_text()
    assert read_history(resumed) == read_history(uninterrupted)


def test_pretrained_weights_load_and_their_images_are_never_tested_on(
    tiny_recipe, writable_label_table
):
    backbone_overrides = ["backbone=resnet10t", "backbone.stages=all"]
    pretrained = zoo.pretrain("detail", [*STRENGTHS_OVERRIDES, *backbone_overrides])
    weights_file = pretrained.directory / "weights.safetensors"
    with writable_label_table.open("a") as file:
        for index in range(4):
            file.write(f"{Path(f'photos/{index}.png').resolve()},50,group{index}\n")
    overrides = [
        f"model.backbone.weights={weights_file}",
        f"data.labels={writable_label_table}",
        "data.test_fraction=0.7",
    ]
    run = zoo.train(tiny_recipe, overrides)
    key = "network.bn1.weight"
    stored = load_file(run.directory / "model.safetensors")[f"encoder.backbones.0.{key}"]
    assert torch.equal(stored, load_file(weights_file)[key])
    assert [row["split"] for row in read_predictions(run)[-4:]] == ["train"] * 4
    with pytest.raises(zoo.ZooError, match="is for resnet10t"):
        zoo.train(tiny_recipe, ["model.backbone=test_resnet", *overrides])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ((), "photos: Field required"),
        (("photos=absent",), "at least 2 images, got 0"),
        ((*STRENGTHS_OVERRIDES, "backbone.frozen=true"), "backbone.frozen has no effect"),
        ((*STRENGTHS_OVERRIDES, "step=3"), 'Did you mean "steps"'),
        ((*STRENGTHS_OVERRIDES, "backbone=levels"), "no weights to train"),
        (
            (*STRENGTHS_OVERRIDES, "size=96"),
            "detail: size has no effect on the objective strengths",
        ),
        ((*STRENGTHS_OVERRIDES, "objective=classes"), "crops has no effect"),
        ((*SMALL_OVERRIDES, "objective=classes", "size=128"), "larger than short_side"),
        ((*SMALL_OVERRIDES, "objective=graph_triplets", "batch_size=8"), "whole triplets"),
    ],
)
def test_invalid_recipe_is_rejected_before_a_run_is_created(overrides, message, invoke_cli):
    assert message in invoke_cli("pretrain", "detail", *overrides, status=2).stderr
    assert not Path("runs").exists()


def test_diverging_pretraining_stops_without_weights():
    with pytest.raises(zoo.ZooError, match=r"diverged.*Lower lr"):
        zoo.pretrain("dbcnn", [*SMALL_OVERRIDES, "lr=1e30"], out="a", device="cpu")
    assert not Path("a/weights.safetensors").exists()


def test_pretraining_logs_validation_metrics_to_tensorboard_by_step():
    require_resource(find_spec("tensorboard") is not None, "the tensorboard package")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = zoo.pretrain("graphiqa", get_small_overrides("graphiqa"), out="a", device="cpu")
    events = EventAccumulator("a").Reload().Scalars("validation/level_srcc")
    assert [event.step for event in events] == list(range(7))
    assert events[0].value == pytest.approx(run.metrics["start"]["level_srcc"])
    assert events[-1].value == pytest.approx(run.metrics["validation"]["level_srcc"])


def test_backbone_learns_to_classify_distortions_in_a_held_out_image(monkeypatch):
    monkeypatch.setattr("zoo.training.pretext.base._MAX_VALIDATION_CROPS", 256)
    overrides = ["steps=100", "batch_size=16", "optimizer=adamw", "lr=3e-3"]
    run = zoo.pretrain(
        "dbcnn", [*SMALL_OVERRIDES, *overrides, "backbone.stages=[0, 1]"], device="cpu"
    )
    (row,) = make_result_rows(run.metrics)
    assert row["chance"] == pytest.approx(1 / 39)
    assert row["end"] > 3 * max(row["chance"], row["start"])


@pytest.mark.parametrize("name", PUBLISHED_RECIPES)
@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_gradient_reaches_the_first_convolution(name, backbone):
    model = build_pretext_model(name, f"backbone={backbone}", "backbone.stages=all")
    pixels, labels = make_training_batch(model)
    assert pixels.shape == (12, 3, 32, 32)
    assert pixels.dtype == torch.uint8
    model.compute_loss(model(pixels), labels).backward()
    kernel = next(parameter for parameter in model.backbone.parameters() if parameter.ndim == 4)
    assert kernel.grad.isfinite().all()
    assert kernel.grad.any()


def test_contrastive_loss_and_metrics_match_their_definitions():
    model = build_pretext_model("contrique")
    labels = torch.tensor([0, 0, 5, 5, 0, 0])
    embeddings = torch.nn.functional.normalize(torch.randn(6, 2, 8), dim=2)
    cells = [(cell, labels[index]) for index in range(6) for cell in embeddings[index]]
    total_loss = 0.0
    for index, (anchor, label) in enumerate(cells):
        others = cells[:index] + cells[index + 1 :]
        weights = np.array([math.exp(anchor @ other / 0.1) for other, _ in others])
        is_positive = np.array([other_label == label for _, other_label in others])
        total_loss -= np.log(weights[is_positive] / weights.sum()).mean()
    assert float(model.compute_loss(embeddings, labels)) == pytest.approx(total_loss / 12, rel=1e-4)
    assert model.compute_metrics(torch.eye(6)[labels][:, None], labels) == {"matched": 1}
    guesses = [model.compute_metrics(torch.randn(6, 1, 8), labels)["matched"] for _ in range(1000)]
    chance = model.compute_chance_metrics(labels)["matched"]
    assert np.mean(guesses) == pytest.approx(chance, abs=0.04)


@pytest.mark.parametrize(
    ("positions", "triplet_loss", "accuracy"), [([0, 1, 3], 0, 1), ([0, 3, 1], 2.1, 0)]
)
def test_triplet_loss_treats_the_second_graph_as_the_positive(
    positions, triplet_loss, accuracy, monkeypatch
):
    model = build_pretext_model("graphiqa")
    embeddings = torch.tensor(positions, dtype=torch.float).view(3, 1, 1)
    levels = torch.arange(6.0)
    monkeypatch.setattr(model, "_encode_graphs", lambda _: (embeddings, levels + 2, 0 * levels))
    assert float(model.compute_loss(None, levels)) == pytest.approx(triplet_loss + 0.25 * 2**2)
    expected_metrics = {"triplets": accuracy, "level_srcc": 1}
    assert model.compute_metrics(None, levels) == pytest.approx(expected_metrics)


def test_error_estimate_does_not_weaken_the_gradient_of_the_strengths():
    model = build_pretext_model("detail")
    measure_count = len(MEASURE_NAMES)
    output = torch.zeros(1, 2 * measure_count, requires_grad=True)
    model.compute_loss(output, torch.full((1, measure_count), 2.0)).backward()
    strength_gradient, log_error_gradient = output.grad[0].chunk(2)
    weights = model.measure_weights / measure_count
    torch.testing.assert_close(strength_gradient, -weights)
    torch.testing.assert_close(log_error_gradient, 0.05 * (1 - 2) * weights)


def test_labels_match_the_applied_distortions(monkeypatch):
    applied_steps = []
    rng = np.random.default_rng(0)

    def record_steps(image, steps, rng):
        applied_steps.append(list(steps))
        return image

    def sample_labels(recipe_name):
        applied_steps.clear()
        return make_training_batch(build_pretext_model(recipe_name), rng).labels.tolist()

    monkeypatch.setattr("zoo.training.pretext.base.apply_steps", record_steps)
    monkeypatch.setattr(contrastive, "apply_steps", record_steps)

    assert sample_labels("arniqa") == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    assert applied_steps[:4] == [applied_steps[0]] * 4
    assert applied_steps[4:8] == [applied_steps[4]] * 4
    assert applied_steps[0] != applied_steps[4]

    assert [[classification.CLASSES[label]] for label in sample_labels("dbcnn")] == applied_steps

    levels = sample_labels("graphiqa")
    kinds, strengths = zip(*(step for (step,) in applied_steps), strict=True)
    assert kinds[6:] == (kinds[6],) * 4 + (kinds[-1],) * 2
    assert kinds[0] != kinds[6] != kinds[-1]
    assert levels == [4 * strength for strength in strengths]

    labels = sample_labels("contrique")
    assert labels[::2] == labels[1::2]
    assert min(labels[::4]) >= len(contrastive.CLASSES) == 126
    assert [contrastive.CLASSES[label] for label in labels[2::4]] == applied_steps


def test_images_beyond_the_cache_limit_give_the_same_crops(monkeypatch):
    model = build_pretext_model("arniqa", "size=64")  # At half scale, images are smaller than this.
    expected = make_training_batch(model).pixels
    monkeypatch.setattr(image_pool, "_MAX_CACHED_BYTES", 0)
    assert torch.equal(make_training_batch(model).pixels, expected)
