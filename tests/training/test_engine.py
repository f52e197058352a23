"""The shared step loop, on a task whose steps can be computed by hand."""

import math
from pathlib import Path

import pytest
import torch

import zoo
from zoo.io.tensor_files import TensorFormat
from zoo.training.engine import LoopConfig, Task, Trainer
from zoo.training.run_directory import RunDirectory
from zoo.training.state import TrainingState


class LinearTask(Task):
    """Minimizes `-slope * weight` by plain SGD, so a step adds `lr * slope` to the weight."""

    def __init__(self, slope=1.0, data_id="data", size=1, **settings):
        defaults = {
            "description": "Test",
            "seed": 0,
            "total_steps": 5,
            "validation_interval": 1,
            "warmup": 0,
            "cosine_decay": False,
            "max_gradient_norm": None,
        }
        self.config = LoopConfig(**defaults | settings)
        self.slope = slope
        self.weight = torch.zeros(size, requires_grad=True)
        self.random_draws = []
        self.state = TrainingState(
            TensorFormat("test state", 1),
            torch.optim.SGD([self.weight], lr=1),
            {"weight": self.weight.detach()},
            device=torch.device("cpu"),
            data_id=data_id,
            lr_key="test.lr",
        )

    def iterate_batches(self, start_step):
        return iter(range(start_step, self.config.total_steps))

    def compute_gradients(self, batch):
        self.random_draws.append(torch.rand(()).item())
        loss = -self.slope * self.weight.sum()
        loss.backward()
        return loss.detach()

    def validate(self):
        return {"step": self.state.step, "weight": self.weight[0].item()}

    def format_progress(self):
        return f"step {self.state.step}"


def fit_task(directory=None, **settings):
    task = LinearTask(**settings)
    Trainer(task).fit(directory)
    return task


def test_learning_rate_warms_up_linearly_and_decays_on_a_cosine():
    task = fit_task(total_steps=10, warmup=0.4, cosine_decay=True, validate_at_start=True)
    weights = torch.tensor([row["weight"] for row in task.state.history])
    warmup_factors = [0.25, 0.5, 0.75, 1, 1, 1, 1, 1, 1, 1]
    expected = [
        factor * math.cos(math.pi * step / 20) ** 2 for step, factor in enumerate(warmup_factors)
    ]
    assert weights.diff().tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("max_gradient_norm", "step_size"), [(None, 3), (0.5, 0.5), (10, 3)])
def test_gradients_are_clipped_to_the_maximum_norm(max_gradient_norm, step_size):
    task = fit_task(slope=3.0, max_gradient_norm=max_gradient_norm)
    assert task.weight.item() == pytest.approx(5 * step_size, rel=1e-5)


def test_validation_runs_at_each_interval_and_after_the_last_step():
    assert [row["step"] for row in fit_task(validation_interval=2).state.history] == [2, 4, 5]


def test_random_draws_depend_on_the_seed_and_the_step():
    draws = fit_task().random_draws
    assert fit_task().random_draws == draws
    assert len({*draws, *fit_task(seed=1).random_draws}) == 10


@pytest.mark.parametrize("non_finite", ["loss", "weight"])
def test_diverged_state_is_never_saved(non_finite):
    task = LinearTask()
    if non_finite == "loss":
        task.state.record_loss(torch.tensor([1, math.nan]))
        task.state.record_loss(torch.tensor([1.0, 1.0]))
    else:
        task.weight.detach().fill_(math.inf)
    with pytest.raises(zoo.ZooError, match=r"diverged by step 0.*Lower test\.lr"):
        task.state.save(Path("state.safetensors"))
    assert not Path("state.safetensors").exists()


def test_state_of_other_data_or_another_model_is_rejected():
    directory = RunDirectory(Path())
    fit_task(directory)
    with pytest.raises(zoo.ZooError, match="have changed"):
        Trainer(LinearTask(data_id="other")).resume(directory)
    with pytest.raises(zoo.ZooError, match=r"tensor weight .* shape \[2\]"):
        Trainer(LinearTask(size=2)).resume(directory)
