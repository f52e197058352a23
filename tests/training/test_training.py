"""Supervised training: its results, its use of the data, and its failures."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import FINE_TUNING_OVERRIDES, assert_same_weights, load_weights
from PIL import Image
from safetensors.torch import save_file
from training_helpers import CPU, read_history, read_predictions, rewrite_scores

import zoo
from zoo.checkpoints.file import Checkpoint
from zoo.config.recipe import load_recipe
from zoo.datasets.loading import load_datasets
from zoo.datasets.synthetic import write_synthetic_dataset
from zoo.training import supervised
from zoo.training.data import prepare_training_data
from zoo.training.model_setup import ModelSetup
from zoo.training.results import fit_calibration
from zoo.training.run import TrainingRun

PROJECTION_KEY = "head.projection.linear.weight"


def list_splits(run):
    return [row["split"] for row in read_predictions(run)]


def read_predicted_and_labels(run, split):
    rows = read_predictions(run, split)
    return [float(row["prediction"]) for row in rows], [float(row["label"]) for row in rows]


def test_model_overfits_its_training_images(tiny_recipe):
    # Each epoch is a single step. Dropout is off, since on 16 channels it prevents a close fit.
    overrides = {
        "train.batch_size": 42,
        "train.epochs": 200,
        "train.lr": 1e-2,
        "train.select_after": 0.9,
        "model.layers.dropout": 0,
        "model.readout.dropout": 0,
    }
    run = zoo.train(tiny_recipe, overrides)
    assert np.corrcoef(*read_predicted_and_labels(run, "train"))[0, 1] > 0.99


def test_run_writes_all_of_its_files(trained_run):
    expected_names = {
        "recipe.yaml",
        "identity.json",
        "model.safetensors",
        "metrics.json",
        "predictions.csv",
        "history.csv",
        "report.html",
        "state.safetensors",
    }
    assert expected_names <= {file.name for file in trained_run.directory.iterdir()}
    metrics = json.loads((trained_run.directory / "metrics.json").read_text())
    assert metrics == trained_run.metrics
    assert set(metrics["test"]) == {"srcc", "plcc", "plcc_logistic", "krcc", "rmse", "mae", "n"}
    assert metrics["message_passing"] == ["dgl"]
    splits = list_splits(trained_run)
    assert [splits.count(split) for split in ("train", "validation", "test")] == [42, 6, 12]


def test_selection_and_calibration_use_the_validation_split(trained_run):
    srcc_by_epoch = [float(row["validation_srcc"]) for row in read_history(trained_run)]
    assert srcc_by_epoch[trained_run.metrics["best_epoch"] - 1] == max(srcc_by_epoch)
    line = np.polyfit(*read_predicted_and_labels(trained_run, "validation"), 1)
    np.testing.assert_allclose(line, [1, 0], atol=1e-3)


def test_select_after_excludes_early_epochs(tiny_recipe, monkeypatch):
    monkeypatch.setattr(supervised, "_get_selection_score", lambda row: -row["epoch"])
    run = zoo.train(tiny_recipe, ["train.epochs=4", "train.select_after=0.5"])
    assert run.metrics["best_epoch"] == 3


def test_checkpoint_has_the_weights_of_the_selected_epoch(tiny_recipe, monkeypatch):
    monkeypatch.setattr(supervised, "_get_selection_score", lambda row: -row["epoch"])
    constant_lr = ["train.schedule=constant", "train.warmup=0"]
    assert_same_weights(
        zoo.train(tiny_recipe, [*constant_lr, "train.epochs=3"], device="cpu"),
        zoo.train(tiny_recipe, [*constant_lr, "train.epochs=1"], device="cpu"),
    )


def test_test_labels_do_not_affect_the_weights(trained_run, tiny_recipe, writable_label_table):
    test_images = {row["image"] for row in read_predictions(trained_run, "test")}
    rewrite_scores(
        writable_label_table,
        lambda row: -float(row["score"]) if row["image"] in test_images else row["score"],
    )
    overrides = [f"data.labels={writable_label_table}", "train.epochs=8"]
    assert_same_weights(trained_run, zoo.train(tiny_recipe, overrides, device="cpu"))


def test_seed_changes_the_weights_but_not_the_split_or_global_rng(trained_run, tiny_recipe):
    rng_state = torch.get_rng_state()
    reseeded = zoo.train(tiny_recipe, ["seed=1", "train.epochs=8"])
    assert list_splits(reseeded) == list_splits(trained_run)
    assert not torch.equal(
        load_weights(trained_run)[PROJECTION_KEY], load_weights(reseeded)[PROJECTION_KEY]
    )
    assert torch.equal(rng_state, torch.get_rng_state())


def test_lower_is_better_labels_keep_their_direction(
    trained_run, tiny_recipe, writable_label_table, label_table, invoke_cli
):
    rewrite_scores(writable_label_table, lambda row: 100 - float(row["score"]))
    overrides = [
        f"data.labels={writable_label_table}",
        "data.higher_is_better=false",
        "train.epochs=8",
    ]
    inverted = zoo.train(tiny_recipe, overrides)
    expected = trained_run.metrics["test"]
    assert inverted.metrics["test"] == pytest.approx(expected, abs=0.02)
    result = invoke_cli("eval", inverted.directory, f"data.labels={label_table}", "--format=json")
    metrics_on_original_labels = json.loads(result.stdout)
    assert metrics_on_original_labels["srcc"] == pytest.approx(expected["srcc"], abs=0.02)
    assert "rmse" not in metrics_on_original_labels


def test_calibration_falls_back_to_the_label_scale_with_a_warning():
    source = SimpleNamespace(sign=1, std=2.0, mean=5.0)
    scores = np.arange(4.0)
    assert fit_calibration(scores, 3 * scores + 1, source) == (pytest.approx((3, 1)), None)
    for uninformative_scores in (-scores, 0 * scores):
        line, warning = fit_calibration(uninformative_scores, scores, source)
        assert line == (2, 5)
        assert "learned nothing" in warning
    line, warning = fit_calibration(scores[:2], scores[:2], SimpleNamespace(sign=-1, std=2, mean=5))
    assert line == (-2, 5)
    assert "Too few" in warning


def test_constant_labels_are_rejected(tiny_recipe, writable_label_table):
    rewrite_scores(writable_label_table, lambda row: 3)
    with pytest.raises(zoo.ZooError, match="different scores"):
        zoo.train(tiny_recipe, {"data.labels": writable_label_table})


def test_batch_with_a_single_node_trains(tiny_recipe):
    overrides = ["train.batch_size=1", "loss.mse=1", "model.sampler=resize", "train.epochs=1"]
    assert np.isfinite(zoo.train(tiny_recipe, overrides).metrics["test"]["rmse"])


def test_diverging_run_stops_without_a_checkpoint(tiny_recipe):
    with pytest.raises(zoo.ZooError, match="diverged"):
        zoo.train(tiny_recipe, ["train.lr=1e30", "loss=mse"], out="a")
    assert not Path("a/model.safetensors").exists()


@pytest.mark.parametrize("overrides", [[], FINE_TUNING_OVERRIDES], ids=["frozen", "fine-tuned"])
def test_all_unreadable_images_are_reported_before_training(
    tiny_recipe, writable_label_table, overrides
):
    first, second = sorted(writable_label_table.parent.glob("*.png"))[:2]
    for file in (first, second):
        file.write_bytes(file.read_bytes()[:300])
    with pytest.raises(zoo.ZooError, match=f"(?s){first.name}.*{second.name}"):
        zoo.train(tiny_recipe, [f"data.labels={writable_label_table}", *overrides])


def test_images_seen_by_init_stay_out_of_the_test_split(trained_run, tiny_recipe):
    init = f"init={trained_run.directory}"
    tuned = zoo.train(tiny_recipe, [init, "data.split_seed=1", "train.lr=1e-9"])
    original_splits = {row["image"]: row["split"] for row in read_predictions(trained_run)}
    assert all(original_splits[row["image"]] == "test" for row in read_predictions(tuned, "test"))
    torch.testing.assert_close(
        load_weights(tuned)[PROJECTION_KEY], load_weights(trained_run)[PROJECTION_KEY]
    )
    original_checkpoint = Checkpoint.read(trained_run.directory / "model.safetensors")
    tuned_checkpoint = Checkpoint.read(tuned.directory / "model.safetensors")
    assert original_checkpoint.seen_hashes["train"] <= tuned_checkpoint.seen_hashes["train"]
    with pytest.raises(zoo.ZooError, match="do not fit"):
        zoo.train(tiny_recipe, [init, "model.layers=gat"])


def test_backbone_weights_load_only_from_safetensors(tiny_recipe):
    import timm

    state_dict = timm.create_model("resnet10t").state_dict()
    save_file(state_dict, "w.safetensors")
    run = zoo.train(tiny_recipe, ["model.backbone.weights=w.safetensors"])
    Path("w.safetensors").unlink()
    backbone = zoo.load(run).model.encoder.backbones[0]
    assert torch.equal(backbone.network.bn1.weight.cpu(), state_dict["bn1.weight"])
    assert torch.equal(
        load_weights(run)["encoder.backbones.0.network.conv1.0.weight"],
        state_dict["conv1.0.weight"],
    )
    torch.save(state_dict, "w.pt")
    with pytest.raises(zoo.ZooError, match=r"not a \.safetensors"):
        zoo.train(tiny_recipe, ["model.backbone.weights=w.pt"])


def test_ranked_groups_train_by_order_alongside_rated_data(tiny_recipe, label_table, invoke_cli):
    Path("photos").mkdir()
    for index, file in enumerate(sorted(label_table.parent.glob("*-1-noise.png"))[:5]):
        Image.open(file).save(f"photos/{index}.png")
    synth_arguments = ("data", "synth", "photos", "--out=ranked")
    invoke_cli(*synth_arguments)
    assert "already exists" in invoke_cli(*synth_arguments, status=2).stderr
    sources = [{"labels": str(label_table)}, {"labels": "ranked/labels.csv", "order_only": True}]
    overrides = {"data.sources": sources, "loss": ["mse", "ladder"], "train.epochs": 8}
    task = TrainingRun.from_recipe(load_recipe(tiny_recipe, overrides), CPU).create_trainer().task
    all_groups = [sample.group for sample in task.data.datasets[1].samples]
    for batch in task.iterate_epoch(0):
        ranked_part = batch.parts[1]
        groups = [sample.group for sample, _ in batch.requests[ranked_part.rows]]
        assert len(groups) >= 8
        assert all(groups.count(group) == all_groups.count(group) for group in groups)
        comparable_counts = ranked_part.targets.comparable.sum(1).tolist()
        assert comparable_counts == [all_groups.count(group) - 1 for group in groups]
    metrics = zoo.train(tiny_recipe, overrides).metrics
    assert metrics["other_sources"][0]["validation"]["pair_accuracy"] > 0.6


@pytest.mark.parametrize(
    ("sampler", "graphs_per_image"), [("grid", 1), ("{name: crops, count: 3, train_count: 3}", 3)]
)
def test_loss_receives_only_the_node_weights_of_its_source(
    sampler, graphs_per_image, tiny_recipe, label_table, reset_plugins
):
    ratios = set()

    @zoo.register("loss", "recording")
    class RecordingLoss:
        def __call__(self, prediction, targets):
            ratios.add(len(prediction.weights) / len(targets.score))
            return (prediction.score - targets.score).square().mean()

    second_table = write_synthetic_dataset(Path("second"), pattern_count=4, size=64, seed=9)
    sources = f"data.sources=[{{labels: {label_table}}}, {{labels: {second_table}, share: 0.5}}]"
    zoo.train(tiny_recipe, [sources, "loss=recording", f"model.sampler={sampler}"])
    assert ratios == {graphs_per_image}


def test_epoch_visits_each_image_once_in_balanced_batches(tiny_recipe):
    task = TrainingRun.from_recipe(load_recipe(tiny_recipe), CPU).create_trainer().task
    epochs = [list(task.iterate_epoch(epoch)) for epoch in (0, 1)]
    assert [len(batch.requests) for batch in epochs[0]] == [7] * 6
    first, second = ([request for batch in epoch for request in batch.requests] for epoch in epochs)
    assert {sample for sample, _ in first} == set(task.data.datasets[0].get_split("train"))
    assert {index for _, (index,) in first} == {0, 1}
    assert [sample for sample, _ in first] != [sample for sample, _ in second]


def test_share_sets_the_images_per_batch_of_a_secondary_source(tiny_recipe, label_table):
    second_table = write_synthetic_dataset(Path("second"), pattern_count=4, size=64, seed=9)
    sources = [{"labels": str(label_table)}, {"labels": str(second_table), "share": 0.5}]
    recipe = load_recipe(tiny_recipe, {"data.sources": sources})
    task = TrainingRun.from_recipe(recipe, CPU).create_trainer().task
    assert {len(batch.parts[1].targets.score) for batch in task.iterate_epoch(0)} == {4}


def test_history_records_the_mean_loss_of_each_epoch(tiny_recipe):
    trainer = TrainingRun.from_recipe(load_recipe(tiny_recipe, ["loss=mse"]), CPU).create_trainer()
    step_losses = []
    trainer.task.objective.register_forward_hook(
        lambda module, inputs, output: step_losses.append(output[1].item())
    )
    trainer.fit()
    expected = np.reshape(step_losses, (2, 6)).mean(1)
    assert [row["loss_mse"] for row in trainer.state.history] == pytest.approx(expected)


def test_backbone_lr_applies_only_to_the_backbone(tiny_recipe):
    overrides = [*FINE_TUNING_OVERRIDES, "train.lr=0.1", "train.backbone_lr=0.001"]
    trainer = TrainingRun.from_recipe(load_recipe(tiny_recipe, overrides), CPU).create_trainer()
    groups = trainer.state.optimizer.param_groups
    lr_by_parameter = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    model = trainer.task.model
    assert {lr_by_parameter[parameter] for parameter in model.head.parameters()} == {0.1}
    assert {lr_by_parameter[parameter] for parameter in model.encoder.parameters()} == {0.001}


def test_weight_average_follows_its_warmed_up_decay(tiny_recipe):
    recipe = load_recipe(tiny_recipe, ["train.weight_ema=0.2", "train.lr=0.1"])
    trainer = TrainingRun.from_recipe(recipe, CPU).create_trainer()
    weights = trainer.task.weight_average
    expected = 0
    for decay, batch in zip([0, 1 / 10, 2 / 11, 0.2], trainer.task.iterate_epoch(0), strict=False):
        trainer.run_step(batch)
        expected = decay * expected + (1 - decay) * weights.current[PROJECTION_KEY]
    torch.testing.assert_close(weights.average[PROJECTION_KEY], expected)
    current = weights.current[PROJECTION_KEY].clone()
    trainer.run_validation()
    torch.testing.assert_close(weights.best[PROJECTION_KEY], expected)
    assert torch.equal(weights.current[PROJECTION_KEY], current)


def test_reused_setup_shares_the_encoder_and_trains_like_a_new_one(tiny_recipe):
    def train_setup(setup):
        data = prepare_training_data(load_datasets(setup.recipe.data), setup.seen)
        run = TrainingRun(setup, data)
        run.create_trainer().fit()
        return run

    first = train_setup(ModelSetup(load_recipe(tiny_recipe), CPU))
    first_weight = first.setup.model.state_dict()[PROJECTION_KEY].clone()
    recipe = load_recipe(tiny_recipe, ["seed=1", "data.split_seed=1"])
    reused = train_setup(ModelSetup(recipe, CPU, reuse=first.setup))
    fresh = train_setup(ModelSetup(recipe, CPU))
    assert reused.setup.model.encoder is first.setup.model.encoder
    assert reused.features is first.features
    assert torch.equal(first.setup.model.state_dict()[PROJECTION_KEY], first_weight)
    torch.testing.assert_close(
        reused.setup.model.state_dict(), fresh.setup.model.state_dict(), rtol=0, atol=0
    )


def test_setup_with_a_trainable_backbone_is_not_reused(tiny_recipe):
    recipe = load_recipe(tiny_recipe, FINE_TUNING_OVERRIDES)
    setup = ModelSetup(recipe, CPU)
    assert ModelSetup(recipe, CPU, reuse=setup).model.encoder is not setup.model.encoder
