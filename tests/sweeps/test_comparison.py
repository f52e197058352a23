"""`zoo compare` on one split: outputs, reuse of runs, failures and worker processes."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from reports.html_checks import assert_self_contained

import zoo
from zoo.config.recipe import load_recipe
from zoo.datasets.synthetic import write_synthetic_dataset
from zoo.sweeps import runner


def get_checkpoint_times():
    files = Path("out").glob("runs/*/*/model.safetensors")
    return {file: file.stat().st_mtime_ns for file in files}


def test_sweep_writes_its_results_and_a_second_call_reuses_the_runs(tiny_recipe, invoke_cli):
    other_labels = write_synthetic_dataset(Path("other"), pattern_count=3, size=64, seed=9)
    command = [
        "compare",
        tiny_recipe,
        "--vary=model.layers=gcn,mlp",
        "--vary=model.graph=hybrid_knn,grid",
        f"evaluate.other.labels={other_labels}",
        "--seeds=2",
        "--out=out",
    ]
    log = invoke_cli(*command).stderr
    assert "Variants: 4, over 2 seeds. Runs to train: 6." in log
    assert "model.layers: gcn -> mlp" in log
    checkpoint_times = get_checkpoint_times()
    assert len(checkpoint_times) == 6  # The two mlp variants share their runs.
    assert not list(Path("out/runs").glob("*/*/state.safetensors"))
    assert not list(Path("out/runs").glob("*/*/report.html"))

    rows = json.loads(invoke_cli(*command, "--format=json").stdout)
    assert get_checkpoint_times() == checkpoint_times
    assert [(row["set"], row["n"]) for row in rows] == (
        [("test", 12)] * 4 + [("validation", 6)] * 4 + [("other", 18)] * 4
    )
    test_rows = rows[:4]
    validation_srcc = [row["validation_srcc"] for row in test_rows]
    assert validation_srcc == sorted(validation_srcc, reverse=True)
    assert validation_srcc == [row["srcc"] for row in rows[4:8]]
    (baseline,) = [row for row in test_rows if row["verdict"] == "baseline"]
    metrics_files = Path("out").glob("runs/layers-gcn-graph-hybrid*/*/metrics.json")
    seed_srcc = [json.loads(file.read_text())["test"]["srcc"] for file in metrics_files]
    assert baseline["srcc"] == pytest.approx(np.mean(seed_srcc))
    assert baseline["srcc_std"] == pytest.approx(np.std(seed_srcc, ddof=1))
    for row in test_rows:
        if row is not baseline:
            assert row["srcc_difference"] == pytest.approx(row["srcc"] - baseline["srcc"])
    assert [row["rmse"] for row in rows[8:]] == [None] * 4

    assert len(list(csv.DictReader(Path("out/results.csv").read_text().splitlines()))) == 12
    assert r"hybrid\_knn" in Path("out/results.tex").read_text()
    assert "| Verdict |" in Path("out/results.md").read_text()
    assert_self_contained(Path("out/report.html").read_text(), expected_image_count=2)
    assert "other settings" in invoke_cli(*command, "train.epochs=3", status=2).stderr


def test_overwrite_retrains_only_the_outdated_runs(tiny_recipe):
    def run_sweep(epoch_count, **options):
        variants = {"same": {}, "changed": {"train.epochs": epoch_count}}
        zoo.compare({"recipes": [str(tiny_recipe)], "variants": variants}, seeds=1, **options)

    run_sweep(3, out="out")
    checkpoint_times = get_checkpoint_times()
    run_sweep(1, out="out", overwrite=True)
    (retrained,) = get_checkpoint_times().items() - checkpoint_times.items()
    history_file = retrained[0].with_name("history.csv")
    assert history_file.parts[2].startswith("changed-")
    assert len(history_file.read_text().splitlines()) == 2  # The header and one epoch.


def test_failed_variant_does_not_stop_the_others(tiny_recipe, invoke_cli):
    options = ("--vary=train.lr=1e-3,1e30,1e-2", "--seeds=1", "--out=out", "--format=json")
    result = invoke_cli("compare", tiny_recipe, "loss=mse", *options, status=1)
    rows = {row["variant"]: row for row in json.loads(result.stdout) if row["set"] == "test"}
    assert rows["train.lr=1e+30"]["verdict"] == "failed"
    assert "diverged" in rows["train.lr=1e+30"]["errors"]
    (metrics_file,) = Path("out").glob("runs/train.lr-0.01-*/seed-0/metrics.json")
    assert rows["train.lr=0.01"]["srcc"] == json.loads(metrics_file.read_text())["test"]["srcc"]
    assert Path("out/results.md").read_text().endswith("\nOne seed; ranked on validation.\n")


def test_variant_with_one_failed_seed_has_no_metrics(tiny_recipe, invoke_cli, monkeypatch):
    load_result = runner._load_result

    def fail_one_seed(run, hardware):
        if run.recipe.seed == 1 and "mlp" in run.variant.name:
            raise zoo.ZooError("diverged")
        return load_result(run, hardware)

    monkeypatch.setattr(runner, "_load_result", fail_one_seed)
    command = ("compare", tiny_recipe, "--vary=model.layers=gcn,mlp", "--seeds=2", "--format=json")
    row = json.loads(invoke_cli(*command, status=1).stdout)[1]
    assert (row["variant"], row["srcc"], row["verdict"]) == ("layers=mlp", None, "failed")
    assert row["errors"] == "1 of 2 seeds failed; diverged"


def test_runs_of_a_frozen_variant_share_one_encoder(tiny_recipe, monkeypatch):
    encoders = []
    execute = runner.TrainingRun.execute

    def record_encoder(run, *args, **kwargs):
        encoders.append(run.setup.model.encoder)
        return execute(run, *args, **kwargs)

    monkeypatch.setattr(runner.TrainingRun, "execute", record_encoder)
    zoo.compare(tiny_recipe, splits=3)
    assert len(encoders) == 3
    assert all(encoder is encoders[0] for encoder in encoders)


@pytest.mark.parametrize(
    ("is_frozen", "run_count", "seconds_per_run", "expected_count"),
    [(True, 10, 5, 1), (True, 10, 7, 4), (True, 3, 30, 3), (False, 10, 30, 1)],
)
def test_only_long_sweeps_on_cached_features_use_worker_processes(
    tiny_recipe, monkeypatch, is_frozen, run_count, seconds_per_run, expected_count
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    run = SimpleNamespace(recipe=load_recipe(tiny_recipe, {"model.backbone.frozen": is_frozen}))
    assert runner.choose_worker_count([run] * run_count, seconds_per_run) == expected_count
