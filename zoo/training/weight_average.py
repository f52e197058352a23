"""The exponential moving average of a model's weights, and its best snapshot."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from zoo.models.network import QualityModel


class WeightAverage:
    """Tracks the trainable parameters and the head's buffers. Every update is in place.

    Args:
        model: The model.
        max_decay: The decay of the average after its warm-up.

    Attributes:
        current: The model's own tensors, by state-dict key.
        average: Their moving average.
        best: The average at the last call of `store_best`.
    """

    def __init__(self, model: QualityModel, max_decay: float) -> None:
        self.max_decay = max_decay
        self.current = {
            key: tensor.detach()
            for key, tensor in model.state_dict(keep_vars=True).items()
            if tensor.requires_grad or key.startswith("head.")
        }
        self.average = _clone_tensors(self.current)
        self.best = _clone_tensors(self.current)

    def update(self, step: int) -> None:
        """Add the weights after optimizer step `step`, counted from 0, to the average."""
        # Without this warm-up, the average of a short run would stay near the initial weights.
        decay = min(self.max_decay, step / (step + 9))
        keys = [key for key, tensor in self.current.items() if tensor.is_floating_point()]
        get_ema_multi_avg_fn(decay)(
            [self.average[key] for key in keys], [self.current[key] for key in keys], step
        )

    @contextmanager
    def use_average(self) -> Iterator[None]:
        """Temporarily load the average into the model."""
        backup = _clone_tensors(self.current)
        _copy_tensors(self.average, self.current)
        try:
            yield
        finally:
            _copy_tensors(backup, self.current)

    def store_best(self) -> None:
        """Snapshot the average."""
        _copy_tensors(self.average, self.best)

    def load_best(self) -> None:
        """Load the snapshot into the model."""
        _copy_tensors(self.best, self.current)

    def get_state_tensors(self) -> dict[str, Tensor]:
        """Return all three sets of tensors, by their keys in the state file."""
        sets = {"weights": self.current, "average": self.average, "best": self.best}
        return {
            f"{prefix}/{key}": tensor
            for prefix, tensors in sets.items()
            for key, tensor in tensors.items()
        }


def _clone_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key: tensor.clone() for key, tensor in tensors.items()}


def _copy_tensors(source: Mapping[str, Tensor], destination: Mapping[str, Tensor]) -> None:
    for key, tensor in destination.items():
        tensor.copy_(source[key])
