"""Files written by release 0.1.0. Its four checkpoints are tested with the catalog."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, assert_same_weights

import zoo
from zoo.config.recipe import load_recipe

FP32 = ("--precision=fp32", "--device=cpu")
RESUME_STOPPED_RUN = ("train", "small.yaml", "--out=stopped", "--resume", *FP32)


@pytest.fixture(autouse=True)
def _released_files(_working_directory):
    shutil.copytree(ROOT / "tests/released/4282949", ".", dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/released/data", "data")


def test_finished_run_reproduces_its_predictions_and_metrics(invoke_cli):
    with open("finished/predictions.csv") as file:
        rows = list(csv.DictReader(file))
    scores = zoo.load("finished").score([f"data/{row['image']}" for row in rows])
    assert len(rows) == 48
    assert scores == pytest.approx([float(row["prediction"]) for row in rows], abs=0.01)
    expected = json.loads(Path("finished/metrics.json").read_text())["test"]
    actual = json.loads(invoke_cli("eval", "finished", "--format=json").stdout)
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-3)
    result = invoke_cli("train", "small.yaml", "--out=finished", "--resume", *FP32)
    assert "already finished" in result.stderr
    invoke_cli("train", "small.yaml", "init=finished", "--out=fine-tuned")


def test_stopped_run_resumes_to_the_released_weights(invoke_cli):
    assert "Resuming from step 7" in invoke_cli(*RESUME_STOPPED_RUN).stderr
    assert_same_weights("stopped", "finished", 1e-4)


def test_stopped_run_refuses_changed_labels(invoke_cli):
    table = Path("data/labels.csv")
    labels = table.read_text()
    table.write_text(labels.replace(".png,", ".png,1"))
    assert "have changed" in invoke_cli(*RESUME_STOPPED_RUN, status=2).stderr
    table.write_text(labels)
    invoke_cli(*RESUME_STOPPED_RUN)


def test_sweep_reuses_its_runs_and_backs_up_its_results(invoke_cli):
    expected_rows = json.loads(Path("sweep/results.json").read_text())["results"]
    models = Path("sweep").glob("runs/*/*/model.safetensors")
    modification_times = {path: path.stat().st_mtime_ns for path in models}
    Path("sweep/results.tex").write_text("edited")
    result = invoke_cli("compare", "sweep.yaml", "--out=sweep", "--format=json", *FP32)
    rows = json.loads(result.stdout)
    assert len(modification_times) == 4
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times
    for row, expected in zip(rows, expected_rows, strict=True):
        assert {key: row[key] for key in expected} == pytest.approx(expected)
    # Release 0.1.0 stored no plcc_logistic, so it is computed from the runs' predictions.
    correlations = [row["plcc_logistic"] for row in rows]
    assert correlations == pytest.approx([0.381, 0.084, 0.755, 0.641], abs=2e-3)
    assert Path("sweep/results-format-1/results.tex").read_text() == "edited"


def test_format_1_recipes_keep_their_meaning():
    assert load_recipe("finished") == load_recipe("small.yaml")
    assert load_recipe("copy.yaml") == load_recipe("uhd-fast-v1")
    Path("mine.yaml").write_text("format: 1\nextends: uhd-best\ninit: uhd-best\nmodel.graph.k: 2")
    expected = load_recipe("uhd-best-v1", ["init=uhd-best-v1", "model.graph.k=2"])
    assert load_recipe("mine.yaml") == expected


def test_format_1_source_keys_beside_sources_are_ignored():
    original = Path("copy.yaml").read_text()
    text = original.replace("\ndata:\n", "\ndata:\n  higher_is_better: false\n")
    Path("ignored.yaml").write_text(text)
    assert text != original
    assert load_recipe("ignored.yaml") == load_recipe("copy.yaml")
