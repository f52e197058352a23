"""The step loop that training and pre-training share."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from zoo.training.events import EventWriter
from zoo.training.optimizing import create_lr_scheduler, list_parameters, seed_step
from zoo.training.run_directory import RunDirectory
from zoo.training.state import HistoryRow, TrainingState, select_metrics
from zoo.utils.progress import track_progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LoopConfig:
    """The settings of the step loop.

    Attributes:
        description: The label of the progress bar.
        seed: The seed from which each step's torch seed is derived.
        total_steps: The number of optimizer steps in the run.
        validation_interval: The number of steps between validations. The last step also validates.
        validate_at_start: Whether to validate before the first step.
        warmup: The fraction of the steps over which the learning rate rises linearly.
        cosine_decay: Whether the learning rate decays on a cosine, rather than staying constant.
        max_gradient_norm: The norm that gradients are clipped to, or None for no clipping.
    """

    description: str
    seed: int
    total_steps: int
    validation_interval: int
    validate_at_start: bool = False
    warmup: float
    cosine_decay: bool = True
    max_gradient_norm: float | None


class Task[BatchType](ABC):
    """The parts of a run that differ between training and pre-training.

    Attributes:
        config: The settings of the step loop.
        state: The optimizer, and every tensor that the steps change.
    """

    config: LoopConfig
    state: TrainingState

    @abstractmethod
    def iterate_batches(self, start_step: int) -> Iterator[BatchType]:
        """Yield the batch of each step from `start_step` on.

        A batch must be a pure function of the seed and the step, so that resuming requires no
        sampler state.
        """

    @abstractmethod
    def compute_gradients(self, batch: BatchType) -> Tensor:
        """Run the forward and backward passes, and return the detached loss or loss terms.

        It must not synchronize with the GPU.
        """

    @abstractmethod
    def validate(self) -> HistoryRow:
        """Return a new row of the history. Its first column is the epoch or step number."""

    @abstractmethod
    def format_progress(self) -> str:
        """Return the prefix of the latest validation's log line, such as "epoch 3/20"."""

    def on_step_end(self) -> None:  # noqa: B027 (an optional hook)
        """Run after each optimizer step, before `state.step` is incremented."""

    def on_fit_end(self) -> None:  # noqa: B027 (an optional hook)
        """Run after the last step, once the final state has been saved."""


class Trainer[TaskType: Task]:
    """Runs the optimizer steps of a task, with validation, logging and periodic saving.

    Attributes:
        task: The model, data and loss.
        state: The task's resumable state.
    """

    def __init__(self, task: TaskType) -> None:
        self.task = task
        self.state = task.state

    def resume(self, directory: RunDirectory) -> None:
        """Load the state saved in `directory`, if there is one."""
        if directory.state_file.is_file():
            self.state.load(directory.state_file)
            logger.info("Resuming from step %d.", self.state.step)

    def fit(self, directory: RunDirectory | None = None) -> None:
        """Run the remaining steps.

        Args:
            directory: Where to write the state, the history and TensorBoard events. If None,
                nothing is written.

        Raises:
            ZooError: If the loss or the weights stop being finite.
        """
        state = self.state
        if not state.has_trainable_parameters:  # The model was solved in closed form.
            self.run_validation()
            return
        if self.task.config.validate_at_start and not state.history:
            self.run_validation()
        # Each step reseeds torch, so the caller's random state is restored afterwards.
        cuda_devices = [state.device] if state.device.type == "cuda" else []
        with torch.random.fork_rng(devices=cuda_devices), EventWriter(directory) as events:
            events.write_new_rows(state.history)
            self._run_remaining_steps(directory, events)
        if directory:
            state.save(directory.state_file)
        self.task.on_fit_end()

    def run_step(self, batch: object) -> None:
        """Run one optimizer step on `batch`, without synchronizing with the GPU."""
        config = self.task.config
        state = self.state
        seed_step(state.device, config.seed, state.step)
        state.optimizer.zero_grad()
        state.record_loss(self.task.compute_gradients(batch))
        if config.max_gradient_norm:
            parameters = list_parameters(state.optimizer)
            torch.nn.utils.clip_grad_norm_(parameters, config.max_gradient_norm, foreach=True)
        state.optimizer.step()
        self.task.on_step_end()
        state.step += 1

    def run_validation(self) -> None:
        """Check for divergence, validate, and append the result to the history."""
        self.state.check_finite()
        row = self.task.validate()
        self.state.history.append(row)
        metrics = [f"{name} {value:.4f}" for name, value in select_metrics(row).items()]
        logger.info("%s", "  ".join([self.task.format_progress(), *metrics]))

    def _run_remaining_steps(self, directory: RunDirectory | None, events: EventWriter) -> None:
        config = self.task.config
        state = self.state
        scheduler = create_lr_scheduler(
            state.optimizer,
            config.total_steps,
            config.warmup,
            cosine_decay=config.cosine_decay,
            start_step=state.step,
        )
        batches = self.task.iterate_batches(state.step)
        for batch in track_progress(batches, config.total_steps - state.step, config.description):
            self.run_step(batch)
            scheduler.step()
            if state.step % config.validation_interval == 0 or state.step == config.total_steps:
                self.run_validation()
                events.write_new_rows(state.history)
                if directory:
                    directory.write_history(state.history)
            if directory:
                state.save_if_due(directory.state_file)
