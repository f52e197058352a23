"""The resumable state of a training or pre-training run, and its file."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from zoo.errors import ZooError
from zoo.io.tensor_files import TensorFormat
from zoo.training.optimizing import get_optimizer_tensors, list_parameters, load_optimizer_tensors
from zoo.utils import distributed

type HistoryRow = dict[str, Any]

_MIN_SAVE_INTERVAL_SECONDS = 1
_SAVE_INTERVAL_FACTOR = 30  # Saving takes at most 1/30 of the training time.


def select_metrics(row: HistoryRow) -> dict[str, float]:
    """Return the defined losses and metrics of a history row, without its counters."""
    return {
        name: value
        for name, value in row.items()
        if name not in ("epoch", "step", "seconds") and value is not None
    }


class TrainingState:
    """Everything that the steps of a run change.

    Args:
        file_format: The kind and version of the state file.
        optimizer: The optimizer.
        tensors: The other tensors to save, by key. The task must update them in place, and `load`
            overwrites them in place.
        device: The device that the model is on.
        data_id: A hash of the data. `load` refuses a file that records another.
        lr_key: The recipe key of the learning rate, for the message on divergence.

    Attributes:
        step: The number of completed optimizer steps.
        history: One row per validation.
        best_epoch: The selected epoch, counted from 1, or 0 if none has been selected.
    """

    def __init__(
        self,
        file_format: TensorFormat,
        optimizer: Optimizer,
        tensors: Mapping[str, Tensor],
        *,
        device: torch.device,
        data_id: str,
        lr_key: str,
    ) -> None:
        self.file_format = file_format
        self.optimizer = optimizer
        self.tensors = dict(tensors)
        self.device = device
        self.data_id = data_id
        self.lr_key = lr_key
        self.step = 0
        self.history: list[HistoryRow] = []
        self.best_epoch = 0
        self._is_loss_finite = torch.ones((), dtype=torch.bool, device=device)
        self._seconds_before_resume = 0.0
        self._start_time = time.monotonic()
        self._next_save_time = self._start_time + _MIN_SAVE_INTERVAL_SECONDS

    @property
    def has_trainable_parameters(self) -> bool:
        """False if everything that the model learns has a closed form."""
        return bool(list_parameters(self.optimizer))

    @property
    def elapsed_seconds(self) -> float:
        """The training time, including the time before the run was resumed."""
        return self._seconds_before_resume + time.monotonic() - self._start_time

    def record_loss(self, loss: Tensor) -> None:
        """Record for `check_finite` whether `loss` is finite, without a GPU synchronization."""
        self._is_loss_finite &= loss.isfinite().all()

    def check_finite(self) -> None:
        """Raise `ZooError` if a recorded loss or a trainable parameter is not finite."""
        flags = [parameter.isfinite().all() for parameter in list_parameters(self.optimizer)]
        if not torch.stack([self._is_loss_finite, *flags]).all():
            raise ZooError(
                f"training diverged by step {self.step}: the loss or the weights are not finite. "
                f"Lower {self.lr_key}."
            )

    def save_if_due(self, file: Path) -> None:
        """Save the state if the save interval has elapsed."""
        if time.monotonic() >= self._next_save_time:
            self.save(file)

    def save(self, file: Path) -> None:
        """Write the state to `file` on rank 0. A diverged state raises, and is not written."""
        if distributed.get_rank() > 0:
            return
        start_time = time.monotonic()
        self.check_finite()
        header = {
            "step": self.step,
            "best_epoch": self.best_epoch,
            "data_id": self.data_id,
            # Rows are stored as pairs, because the header's keys are sorted.
            "history": [list(row.items()) for row in self.history],
            "seconds": self.elapsed_seconds,
        }
        self.file_format.write(file, self.tensors | get_optimizer_tensors(self.optimizer), header)
        interval = _SAVE_INTERVAL_FACTOR * (time.monotonic() - start_time)
        self._next_save_time = start_time + max(_MIN_SAVE_INTERVAL_SECONDS, interval)

    def load(self, file: Path) -> None:
        """Restore the state from `file`.

        Raises:
            ZooError: If the file is corrupt, or was written for other data or another model.
        """
        stored_tensors, header = self.file_format.read(file)
        # In a pre-training state, only `step` and `history` are required.
        if header.get("data_id", self.data_id) != self.data_id:
            raise ZooError(
                f"{file}: the images, scores or splits have changed since the run started"
            )
        self.step = header["step"]
        self.history = [dict(row) for row in header["history"]]
        self.best_epoch = header.get("best_epoch", 0)
        self._seconds_before_resume = header.get("seconds", 0.0)
        for key, tensor in self.tensors.items():
            if key not in stored_tensors or stored_tensors[key].shape != tensor.shape:
                raise ZooError(
                    f"{file}: tensor {key} is missing or does not have the model's shape "
                    f"{list(tensor.shape)}. Check whether a plugin has changed."
                )
            tensor.copy_(stored_tensors.pop(key))
        load_optimizer_tensors(self.optimizer, stored_tensors)
