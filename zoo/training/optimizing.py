"""The learning-rate schedule, per-step seeding, and serialization of the optimizer."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR


def create_lr_scheduler(
    optimizer: Optimizer, total_steps: int, warmup: float, *, cosine_decay: bool, start_step: int
) -> LambdaLR:
    """Create a schedule that multiplies a linear warm-up by an optional cosine decay.

    Args:
        optimizer: The optimizer, whose current learning rates are the peak rates.
        total_steps: The length of the run.
        warmup: The fraction of `total_steps` over which the rate rises.
        cosine_decay: Whether the rate decays to 0 at `total_steps`.
        start_step: The number of steps already completed, when resuming.
    """

    def compute_factor(scheduler_step: int) -> float:
        step = start_step + scheduler_step
        factor = min(1.0, (step + 1) / max(1.0, warmup * total_steps))
        if cosine_decay:
            factor *= (1 + math.cos(math.pi * step / total_steps)) / 2
        return factor

    return LambdaLR(optimizer, compute_factor)


def seed_step(device: torch.device, seed: int, step: int) -> None:
    """Seed torch from `seed` and `step`, so dropout is equal after resuming and on every rank."""
    step_seed = int(np.random.SeedSequence((seed, step)).generate_state(1)[0])
    torch.default_generator.manual_seed(step_seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(step_seed)


def list_parameters(optimizer: Optimizer) -> list[Tensor]:
    """Return the parameters of all of the optimizer's groups, in order."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def get_optimizer_tensors(optimizer: Optimizer) -> dict[str, Tensor]:
    """Return the optimizer's state, keyed by `optimizer/PARAMETER_INDEX/NAME`."""
    return {
        f"optimizer/{index}/{name}": tensor
        for index, parameter_state in optimizer.state_dict()["state"].items()
        for name, tensor in parameter_state.items()
    }


def load_optimizer_tensors(optimizer: Optimizer, tensors: Mapping[str, Tensor]) -> None:
    """Restore the state that `get_optimizer_tensors` returned. Other keys are ignored."""
    parameters = list_parameters(optimizer)
    state: dict[int, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        if key.startswith("optimizer/"):
            _, index, name = key.split("/")
            # A fused optimizer requires each moment to have the memory layout of its parameter.
            template = tensor if name == "step" else parameters[int(index)]
            state.setdefault(int(index), {})[name] = torch.empty_like(template).copy_(tensor)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
