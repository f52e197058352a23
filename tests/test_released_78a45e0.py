"""Files written by commit 78a45e0. tests/released/README.md lists them."""

import csv
import hashlib
import json
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from conftest import ROOT, assert_same_weights, require_resource
from safetensors.torch import load_file

import zoo
from zoo.components.backbones.empty_weights import init_empty_weights
from zoo.config.recipe import load_recipe
from zoo.models.network import QualityModel
from zoo.plugins.loading import load_plugin

RELEASED = ROOT / "tests/released/78a45e0"
SCORES = json.loads((RELEASED / "scores.json").read_text())
STATE_DICT_HASHES = json.loads((RELEASED / "state_dict_hashes.json").read_text())
IMAGES = [f"photos/{index}.jpg" for index in range(5)]
FP32 = ("--precision=fp32", "--device=cpu")
SCAN_OPTIONS = {"checkpoint": "checkpoints/details.safetensors", "precision": "fp32"}


@pytest.fixture(autouse=True)
def _released_files(_working_directory):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/released/data", "data")


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def restore_modification_times(results_path):
    """Give each image the time in its row's stamp, since git stores none."""
    if results_path.endswith(".csv"):
        rows = read_csv(results_path)
    else:
        rows = map(json.loads, Path(results_path).read_text().splitlines())
    for row in rows:
        nanoseconds = int(row["stamp"].partition("b")[2])
        os.utime(row["path"], ns=(nanoseconds, nanoseconds))


@pytest.mark.parametrize("name", sorted(SCORES.keys() - {"finished"}))
def test_checkpoint_gives_its_released_scores(name, reset_plugins, caplog):
    if name == "plugins":
        for path in Path("plugins").glob("*.py"):
            load_plugin(path)
    scorer = zoo.load(f"checkpoints/{name}.safetensors", device="cpu", precision="fp32")
    assert scorer.score(IMAGES) == pytest.approx(SCORES[name], abs=0.01)
    assert scorer.checkpoint.metadata.release == "0.1.0"
    assert "changed" not in caplog.text  # The plugins' source hashes still match.


@pytest.mark.parametrize("name", STATE_DICT_HASHES)
def test_recipe_keeps_its_state_dict_keys_and_shapes(name):
    with init_empty_weights():
        model = QualityModel(load_recipe(name).model)
    shapes = sorted((key, list(tensor.shape)) for key, tensor in model.state_dict().items())
    assert hashlib.sha256(json.dumps(shapes).encode()).hexdigest()[:16] == STATE_DICT_HASHES[name]


def test_finished_run_reproduces_its_metrics_and_stays_finished(invoke_cli):
    assert zoo.load("finished").score(IMAGES) == pytest.approx(SCORES["finished"], abs=0.01)
    expected = read_json("finished/metrics.json")["test"]
    actual = json.loads(invoke_cli("eval", "finished", "--format=json").stdout)
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-3)
    result = invoke_cli("train", "small.yaml", "--out=finished", "--resume", *FP32)
    assert "already finished" in result.stderr


def test_finished_run_can_be_extended(invoke_cli):
    history = read_csv("finished/history.csv")
    invoke_cli("train", "small.yaml", "train.epochs=5", "--out=finished", "--resume", *FP32)
    assert read_json("finished/metrics.json")["extended_from"] == [4]
    assert read_csv("finished/history.csv")[:-1] == history


def test_stopped_run_resumes_to_the_released_weights(invoke_cli):
    result = invoke_cli("train", "small.yaml", "--out=stopped", "--resume", *FP32)
    assert "Resuming from step 7" in result.stderr
    assert_same_weights("stopped", "finished", 1e-4)


def test_new_run_reproduces_the_released_weights_and_records_this_release():
    run = zoo.train("small.yaml", out="new", device="cpu")
    assert_same_weights(run, "finished", 1e-4)
    assert zoo.load(run).checkpoint.metadata.release == zoo.__version__


def test_stopped_pretraining_resumes_to_the_released_weights(invoke_cli):
    arguments = ("pretrain", "pretraining.yaml", "--resume", *FP32)
    assert "already finished" in invoke_cli(*arguments, "--out=pretraining-finished").stderr
    assert "Resuming from step 6" in invoke_cli(*arguments, "--out=pretraining-stopped").stderr
    actual = load_file("pretraining-stopped/weights.safetensors")
    expected = load_file("pretraining-finished/weights.safetensors")
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


def test_backbone_weights_file_trains_the_released_model():
    overrides = ["model.backbone.weights=pretraining-finished/weights.safetensors"]
    run = zoo.train("small.yaml", overrides, out="new", device="cpu")
    assert zoo.load(run).score(IMAGES) == pytest.approx(SCORES["from-weights"], abs=0.01)


def test_sweep_reuses_its_runs_and_reproduces_its_results(invoke_cli):
    expected_rows = read_json("sweep/results.json")["results"]
    models = Path("sweep").glob("runs/*/*/model.safetensors")
    modification_times = {path: path.stat().st_mtime_ns for path in models}
    invoke_cli("compare", "sweep.yaml", "other.csv", "--splits=2", "--out=sweep", *FP32)
    assert len(modification_times) == 4
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times
    rows = read_json("sweep/results.json")["results"]
    for row, expected in zip(rows, expected_rows, strict=True):
        assert row == pytest.approx(expected, abs=1e-3)


def test_onnx_files_give_the_scores_of_their_checkpoints():
    require_resource(find_spec("onnxruntime"), "the extra `export`")
    from zoo.inference.onnx_session import create_session
    from zoo.io.images.loading import load_image

    assert zoo.load("image.onnx").score(IMAGES) == pytest.approx(SCORES["resized"], abs=0.01)
    session = create_session("patches.onnx")
    encoder = zoo.load("checkpoints/exported.safetensors", device="cpu").model.encoder
    image = torch.from_numpy(load_image(IMAGES[0])).permute(2, 0, 1)
    scores = []
    for patches in (encoder.sample(image), encoder.sample(image.flip(-1))):
        inputs = {"native_patches": patches.pixels.numpy(), "native_boxes": patches.boxes.numpy()}
        scores.append(session.run(["score"], inputs)[0].item())
    assert sum(scores) / 2 == pytest.approx(SCORES["exported"][0], abs=0.01)


@pytest.mark.parametrize("path", ["results.csv", "results.jsonl"])
def test_results_file_is_continued_without_rescoring(path):
    restore_modification_times(path)
    scored_rows = []
    results = zoo.scan("photos", out=path, details=True, on_row=scored_rows.append, **SCAN_OPTIONS)
    assert [row for row in scored_rows if "score" in row] == []
    *rows, truncated_row = results
    assert [row["score"] for row in rows] == pytest.approx(SCORES["details"], abs=1e-3)
    assert "cannot be decoded" in truncated_row["error"]
    assert [row["flags"] for row in rows] == [[], [], [], ["compressed"], []]


def test_rescoring_reproduces_the_released_details_flags_and_signatures():
    zoo.scan("photos", out="new.csv", bursts=True, device="cpu", **SCAN_OPTIONS)
    for row, expected in zip(read_csv("new.csv"), read_csv("results.csv"), strict=True):
        assert list(row) == list(expected)
        for column in expected.keys() - {"score", "error", "stamp"}:
            assert row[column] == expected[column], column


def test_sidecars_are_recognized_and_left_unchanged(invoke_cli):
    restore_modification_times("results.csv")
    sidecars = {path: path.read_bytes() for path in Path("photos").glob("*.xmp")}
    Path("photos/0.jpg.xmp").unlink()
    result = invoke_cli("score", "results.csv", "--xmp", status=1)  # One image is truncated.
    assert "up to date for 5" in result.stderr
    assert len(sidecars) == 5
    assert {path: path.read_bytes() for path in Path("photos").glob("*.xmp")} == sidecars


def test_audit_directory_is_replaced_with_the_same_measurements(invoke_cli):
    expected_checks = read_json("audit/audit.json")["behaviours"]
    invoke_cli("audit", "finished", "--photos=unlabeled", "--out=audit", *FP32, status=1)
    checks = read_json("audit/audit.json")["behaviours"]
    for check, expected in zip(checks, expected_checks, strict=True):
        assert check.keys() == expected.keys()
        for key in ("behaviour", "measured", "bar", "cases", "verdict"):
            assert check[key] == pytest.approx(expected[key], abs=0.05), expected["behaviour"]
