"""Solving for the summary regressor, and fine-tuning a checkpoint on few ratings."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import DETAIL_OVERRIDES, load_weights
from training_helpers import CPU, rewrite_scores

import zoo
from zoo.config.recipe import load_recipe
from zoo.datasets.synthetic import write_synthetic_dataset
from zoo.training.fine_tuning import FineTuningComparison
from zoo.training.run import TrainingRun


@pytest.fixture
def new_label_table():
    return write_synthetic_dataset(Path("new"), pattern_count=10, size=64, seed=9)


def load_head_weights(run):
    return {key: tensor for key, tensor in load_weights(run).items() if key.startswith("head.")}


def test_summary_solver_with_squared_errors_is_ridge_regression(label_table):
    overrides = {
        "model.readout": {"delta": 1e3, "favour": 0, "costs": 0, "penalty": 2},
        "data.labels": label_table,
    }
    recipe = load_recipe("uhd-fast", DETAIL_OVERRIDES | overrides)
    task = TrainingRun.from_recipe(recipe, CPU).create_trainer().task
    source = task.data.sources[0]
    regressor = task.model.head.readout.get_summary_regressor()
    images = list(task.features.stream((sample, [0]) for sample in source.samples))
    summaries = task.model.encoder.collate(images, task.model.device).summary
    x = (summaries - summaries.mean(0)) * regressor.scale
    y = source.standardize_labels(source.samples)
    expected = torch.linalg.solve(x.T @ x + 2 * torch.eye(x.shape[1]), x.T @ y)
    assert (regressor.weight - expected).norm() < 0.01 * expected.norm()


def test_summary_solver_loss_matches_its_definition(label_table, new_label_table):
    def compute_huber(error):
        return error**2 if abs(error) <= 0.5 else abs(error) - 0.25  # Twice Huber's, for delta 0.5.

    overrides = {
        "model.readout": {"delta": 0.5, "favour": 0.7},
        "loss": {"mse": 1, "ladder": {"weight": 0.3, "margin": 0.2, "ties": 0.4}},
        "data.sources": [
            {"labels": str(label_table)},
            {"labels": str(new_label_table), "order_only": True},
        ],
    }
    rewrite_scores(new_label_table, lambda row: float(row["score"]) // 25)  # Creates ties.
    recipe = load_recipe("uhd-fast", DETAIL_OVERRIDES | overrides)
    task = TrainingRun.from_recipe(recipe, CPU).create_trainer().task
    rated, ranked = task.data.sources
    scores = torch.randn(len(task.solver.samples), generator=torch.Generator().manual_seed(0))
    score_by_sample = dict(zip(task.solver.samples, scores.tolist(), strict=True))

    labels = rated.standardize_labels(rated.samples).numpy()
    errors = [score_by_sample[sample] for sample in rated.samples] - labels
    sample_weights = np.exp(0.7 * labels.clip(-2, 2))
    expected = len(labels) * np.average(list(map(compute_huber, errors)), weights=sample_weights)
    for first, second in itertools.combinations(ranked.samples, 2):
        if first.group != second.group:
            continue
        difference = score_by_sample[first] - score_by_sample[second]
        if first.score == second.score:
            expected += 0.3 * 0.4 * compute_huber(difference)
        else:
            lead = np.sign(first.score - second.score) * difference
            expected += 0.3 * compute_huber(max(0, 0.2 - lead))
    assert float(task.solver._compute_data_loss(scores)) == pytest.approx(expected, rel=1e-4)


def test_few_ratings_are_cross_validated_and_an_improvement_is_kept(tiny_recipe, new_label_table):
    untrained = zoo.train(tiny_recipe, ["train.lr=1e-9"])
    overrides = {
        "init": str(untrained.directory),
        "data.labels": new_label_table,
        "train.epochs": 12,
        "train.lr": 1e-2,
    }
    metrics = zoo.train(tiny_recipe, overrides).metrics
    report = metrics["fine_tuning"]
    assert report["by"] == "5-fold cross-validation"
    assert report["after"]["n"] == 48
    assert report["kept"] == "after"
    assert report["after"]["srcc"] > report["before"]["srcc"] + 0.1
    assert metrics["best_epoch"] == 12


def test_each_fold_starts_from_the_checkpoint_and_holds_out_whole_groups(
    trained_run, tiny_recipe, new_label_table, monkeypatch
):
    overrides = {"init": str(trained_run.directory), "data.labels": new_label_table}
    run = TrainingRun.from_recipe(load_recipe(tiny_recipe, overrides), CPU)
    training_samples = set(run.data.sources[0].samples)
    held_out_samples = []

    def record_fold(trainer):
        remaining = set(trainer.task.data.sources[0].samples)
        fold = training_samples - remaining
        assert not {sample.group for sample in fold} & {sample.group for sample in remaining}
        held_out_samples.extend(fold)
        weight = trainer.task.model.head.projection.linear.weight.detach()
        assert torch.equal(weight, load_weights(trained_run)["head.projection.linear.weight"])
        weight += 1  # Simulates training.

    monkeypatch.setattr("zoo.training.engine.Trainer.fit", record_fold)
    FineTuningComparison(run.setup, run.data, run.features).measure_baseline()
    assert len(held_out_samples) == len(training_samples)
    assert set(held_out_samples) == training_samples


def test_initial_weights_are_kept_if_fine_tuning_is_worse(tiny_recipe, new_label_table, invoke_cli):
    initial = zoo.train(tiny_recipe, ["train.epochs=30", "train.lr=1e-2", "train.select_after=0.9"])
    overrides = (f"init={initial.directory}", f"data.labels={new_label_table}", "train.lr=30")
    result = invoke_cli("train", tiny_recipe, *overrides, "loss=mse", "--out=a")
    assert "the starting weights are kept" in result.stderr
    torch.testing.assert_close(load_head_weights("a"), load_head_weights(initial), rtol=0, atol=0)
