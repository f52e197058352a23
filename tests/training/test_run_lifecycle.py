"""Resuming, extending and replacing runs, and their TensorBoard events."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import FINE_TUNING_OVERRIDES, assert_same_weights, require_resource
from filelock import FileLock
from training_helpers import interrupt_training, read_history, rewrite_scores

import zoo


def assert_events_match_history(directory, epoch_count):
    """Assert that the event files hold each epoch once, before TensorBoard purges any."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    (file,) = Path(directory).glob("events.out.tfevents*.zoo")
    events = list(LegacyEventFileLoader(str(file)).Load())
    history = read_history(directory)
    assert len(history) == epoch_count
    for tag, column in (("validation/srcc", "validation_srcc"), ("loss/rank", "loss_rank")):
        actual = [
            (event.step, value.simple_value)
            for event in events
            for value in event.summary.value
            if value.tag == tag
        ]
        assert actual == [(int(row["epoch"]), pytest.approx(float(row[column]))) for row in history]


@pytest.fixture
def require_tensorboard():
    require_resource(find_spec("tensorboard") is not None, "the tensorboard package")


@pytest.mark.parametrize("overrides", [[], FINE_TUNING_OVERRIDES], ids=["frozen", "fine-tuned"])
def test_resume_after_ctrl_c_matches_an_uninterrupted_run(tiny_recipe, overrides, invoke_cli):
    uninterrupted = zoo.train(tiny_recipe, overrides, out="uninterrupted", device="cpu")
    arguments = ("train", tiny_recipe, *overrides, "--device=cpu")
    with interrupt_training(after_step=5):
        assert "--resume" in invoke_cli(*arguments, status=130).stderr
    assert "Resuming from step 4" in invoke_cli(*arguments, "--resume").stderr
    assert_same_weights(uninterrupted, "runs/tiny")
    actual_rows = [list(row.items()) for row in read_history("runs/tiny")]
    assert actual_rows == [list(row.items()) for row in read_history(uninterrupted)]


@pytest.mark.skipif(os.name != "posix", reason="requires SIGKILL")
def test_resume_after_sigkill_matches_an_uninterrupted_run(tiny_recipe, invoke_cli):
    arguments = ["train", str(tiny_recipe), "train.epochs=40", "--device=cpu"]
    process = subprocess.Popen(
        [sys.executable, "-m", "zoo", *arguments, "--out=killed"], stderr=subprocess.DEVNULL
    )
    while not Path("killed/state.safetensors").exists() and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert "Resuming" in invoke_cli(*arguments, "--out=killed", "--resume").stderr
    invoke_cli(*arguments, "--out=uninterrupted")
    assert_same_weights("killed", "uninterrupted")


def test_run_is_replaced_only_with_overwrite(tiny_recipe, invoke_cli):
    def run_train(*arguments, status=0):
        return invoke_cli("train", tiny_recipe, *arguments, "--out=a", status=status).stderr

    run_train()
    original = Path("a/model.safetensors").read_bytes()
    assert "--resume or --overwrite" in run_train("seed=1", status=2)
    assert "seed was 0, is 1" in run_train("seed=1", "--resume", status=2)
    assert "choose one of" in run_train("--resume", "--overwrite", status=2)
    assert "already finished" in run_train("--resume")
    with FileLock("a/.lock"):
        assert "in use" in run_train("--overwrite", status=2)
    run_train("data.labels=absent.csv", "--overwrite", status=2)
    assert Path("a/model.safetensors").read_bytes() == original
    run_train("seed=1", "--overwrite")
    assert Path("a/model.safetensors").read_bytes() != original


def test_resume_without_out_selects_the_run_with_the_same_recipe(tiny_recipe):
    paths = [zoo.train(tiny_recipe, {"seed": seed}).directory for seed in (0, 1)]
    assert paths == [Path("runs/tiny"), Path("runs/tiny-2")]
    assert zoo.train(tiny_recipe, {"seed": 0}, resume=True).directory == paths[0]
    with pytest.raises(zoo.ZooError, match="no run of tiny in runs/ has these settings"):
        zoo.train(tiny_recipe, {"seed": 2}, resume=True)


def test_resume_rejects_changed_labels(tiny_recipe, writable_label_table):
    overrides = {"data.labels": writable_label_table}
    zoo.train(tiny_recipe, overrides, out="a")
    Path("a/metrics.json").unlink()
    rewrite_scores(writable_label_table, lambda row: float(row["score"]) + 1)
    with pytest.raises(zoo.ZooError, match="have changed"):
        zoo.train(tiny_recipe, overrides, out="a", resume=True)


def test_full_disk_leaves_no_partial_checkpoint(tiny_recipe, monkeypatch, invoke_cli):
    fsync = os.fsync

    def fail_once_state_exists(descriptor):
        if Path("a/state.safetensors").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_once_state_exists)
        assert "No space left" in invoke_cli("train", tiny_recipe, "--out=a", status=2).stderr
    assert not Path("a/model.safetensors").exists()
    assert not list(Path("a").glob("*.partial"))
    invoke_cli("train", tiny_recipe, "--out=a", "--resume")
    assert_same_weights("a", zoo.train(tiny_recipe))


def test_more_epochs_extend_a_run_that_stays_intact_meanwhile(tiny_recipe, invoke_cli):
    def run_train(*arguments, status=0):
        overrides = ("train.schedule=constant", "train.warmup=0", "train.select_after=0.6")
        return invoke_cli("train", tiny_recipe, *overrides, *arguments, status=status).stderr

    run_train("train.epochs=5", "--out=uninterrupted")
    run_train()
    original = Path("runs/tiny/model.safetensors").read_bytes()
    with interrupt_training(after_step=16):
        assert "from step 12" in run_train("train.epochs=4", "--resume", status=130)
    assert Path("runs/tiny/model.safetensors").read_bytes() == original
    assert "from step 15" in run_train("train.epochs=5", "--resume")
    assert_same_weights("runs/tiny", "uninterrupted")
    assert read_history("runs/tiny") == read_history("uninterrupted")
    assert json.loads(Path("runs/tiny/metrics.json").read_text())["extended_from"] == [2, 4]

    resume = ("--resume", "--out=runs/tiny")
    assert "already finished" in run_train(*resume, "train.epochs=5")
    assert "epochs was 5, is 3" in run_train(*resume, "train.epochs=3", status=2)
    assert "seed was 0" in run_train(*resume, "train.epochs=9", "seed=1", status=2)
    Path("runs/tiny/state.safetensors").unlink()
    assert "cannot be extended" in run_train(*resume, "train.epochs=9", status=2)


def test_tensorboard_reads_each_epoch_once_after_extending(tiny_recipe, require_tensorboard):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    zoo.train(tiny_recipe, out="a")
    zoo.train(tiny_recipe, ["train.epochs=4"], out="a", resume=True)
    assert_events_match_history("a", epoch_count=4)
    events = EventAccumulator("a").Reload().Scalars("loss/rank")
    assert [event.step for event in events] == [1, 2, 3, 4]


def test_resume_drops_events_after_the_saved_state(tiny_recipe, require_tensorboard):
    overrides = ["train.epochs=3"]
    with interrupt_training(after_step=14, last_saved_step=7), pytest.raises(KeyboardInterrupt):
        zoo.train(tiny_recipe, overrides, out="a")
    assert_events_match_history("a", epoch_count=2)
    zoo.train(tiny_recipe, overrides, out="a", resume=True)
    assert_events_match_history("a", epoch_count=3)


def test_overwrite_removes_only_the_events_of_the_replaced_run(tiny_recipe, require_tensorboard):
    zoo.train(tiny_recipe, ["train.epochs=3"], out="a")
    Path("a/events.out.tfevents.zoo").write_bytes(b"")  # The file name up to release 0.1.0.
    unrelated_file = Path("a/events.out.tfevents.1700000000.host")
    unrelated_file.write_bytes(b"")
    zoo.train(tiny_recipe, ["seed=1"], out="a", overwrite=True)
    assert_events_match_history("a", epoch_count=2)
    assert unrelated_file.exists()
    assert not Path("a/.replacement").exists()


def test_run_writes_no_events_without_tensorboard(tiny_recipe, monkeypatch):
    monkeypatch.setattr("zoo.training.events.find_spec", lambda name: None)
    assert not list(zoo.train(tiny_recipe).directory.glob("events.*"))
