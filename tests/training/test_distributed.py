"""Training in two CPU processes on the loopback interface."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import two_processes
from safetensors.torch import load_file
from training_helpers import interrupt_training

import zoo
from zoo.training.launch import build_torchrun_command


@pytest.fixture(autouse=True)
def _loopback_interface(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")


def test_gradients_and_scores_match_one_process(tiny_recipe):
    subprocess.run([*build_torchrun_command(2), two_processes.__file__, tiny_recipe], check=True)
    expected_tensors = two_processes.compute_gradients_and_scores(tiny_recipe)
    for rank in (0, 1):
        actual_tensors = load_file(f"rank{rank}.safetensors")
        for name, expected in expected_tensors.items():
            assert (actual_tensors[name] - expected).norm() < 1e-4 * expected.norm(), name


def test_two_processes_resume_a_run_and_match_one_process(tiny_recipe, empty_cache):
    with interrupt_training(after_step=6), pytest.raises(KeyboardInterrupt):
        zoo.train(tiny_recipe, out="two", device="cpu")
    actual = zoo.train(tiny_recipe, ["train.devices=2"], out="two", resume=True, device="cpu")
    expected = zoo.train(tiny_recipe, device="cpu")
    assert actual.metrics["processes"] == 2
    assert actual.metrics["test"] == pytest.approx(expected.metrics["test"], abs=0.01)
    assert len(Path("two/predictions.csv").read_text().splitlines()) == 61


def test_compare_distributes_runs_over_processes(tiny_recipe, invoke_cli, request):
    def compute_plccs(device_count):
        result = invoke_cli(
            "compare",
            tiny_recipe,
            f"train.devices={device_count}",
            "--vary=model.layers=gcn,mlp",
            "--seeds=2",
            "--format=json",
            "--device=cpu",
            f"--out=out{device_count}",
        )
        return [row["plcc"] for row in json.loads(result.stdout)]

    # Training amplifies rounding differences, so both sides use one thread per run.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    expected = compute_plccs(1)
    assert compute_plccs(2) == pytest.approx(expected, abs=1e-4)
