"""`zoo pretrain`: training a backbone on unlabeled images that are distorted on the fly."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo.components.backbones.base import BACKBONE_WEIGHTS_FORMAT
from zoo.config.options import build_component
from zoo.config.overrides import ConfigTree, Overrides
from zoo.config.pretraining import PretrainingRecipe, load_pretraining_recipe
from zoo.datasets.image_pool import ImagePool
from zoo.errors import ZooError
from zoo.evaluation.metrics import Metrics
from zoo.io import resolver
from zoo.io.hashing import hash_file, hash_settings
from zoo.io.tensor_files import TensorFormat
from zoo.plugins.identity import get_plugin_hashes
from zoo.training.engine import LoopConfig, Task, Trainer
from zoo.training.lifecycle import PreparedRun, execute_run, select_run_directory
from zoo.training.pretext import PRETEXT_MODELS
from zoo.training.pretext.base import CropBatch
from zoo.training.run_directory import Run, RunDirectory, RunSpec
from zoo.training.state import HistoryRow, TrainingState
from zoo.utils.hardware import Hardware
from zoo.utils.parallel import map_in_threads
from zoo.utils.seeds import fork_rng

_STATE_FORMAT = TensorFormat("pre-training state", 1)
_VALIDATIONS_PER_RUN = 10
_VALIDATION_CHUNK_SIZE = 64
_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, betas=(0.9, 0.98)),
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}


def pretrain(
    recipe: str | os.PathLike[str],
    overrides: Overrides = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> Run:
    """Pre-train a backbone on unlabeled images.

    Args:
        recipe: A bundled pre-training recipe's name, or a YAML file.
        overrides: Changes to the recipe, as `KEY=VALUE` strings or a mapping. The key `photos`
            names the directory of images.
        out: The run directory. The default is a new one in `runs/`.
        resume: Continue a stopped run.
        overwrite: Replace the run in `out`, once the new run has finished.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The precision of the forward pass: "auto", "fp32" or "bf16".

    Returns:
        The finished run. Its directory holds `weights.safetensors`, for `model.backbone.weights`.

    Raises:
        ZooError: If the recipe, the images or the run directory is unusable, or training diverges.
    """
    resolved_recipe = load_pretraining_recipe(recipe, overrides)
    hardware = Hardware.select(device, precision).select_training_precision()
    task = PretrainingTask(resolved_recipe, hardware)
    inputs = [resolver.resolve_file(recipe, resolver.PRETRAINING)] if overwrite else []
    spec = _create_run_spec(task, inputs)
    directory = select_run_directory(out, Path(recipe).stem, spec, resume=resume)
    prepare_run = partial(PreparedRun, Trainer(task), partial(_write_results, task))
    return execute_run(spec, directory, hardware, prepare_run, resume=resume, overwrite=overwrite)


def make_result_rows(metrics: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the metrics of a finished pre-training run as table rows, one per measure."""
    if "chance" in metrics:
        columns = {"chance": "chance", "start": "start", "end": "validation"}
    else:
        columns = {"plcc": "validation"}
    return [
        {"measure": name} | {column: metrics[key][name] for column, key in columns.items()}
        for name in metrics["validation"]
    ]


class PretrainingTask(Task[CropBatch]):
    """Trains a backbone and a temporary head on a pretext objective.

    Args:
        recipe: The resolved pre-training recipe.
        hardware: The device and the training precision.

    Attributes:
        pool: The images, split into training and validation.
        model: The backbone with the objective's head.

    Raises:
        ZooError: If the backbone has no parameters, or there are too few images.
    """

    def __init__(self, recipe: PretrainingRecipe, hardware: Hardware) -> None:
        self.recipe = recipe
        self.hardware = hardware
        name = recipe.backbone["name"]
        with fork_rng(recipe.seed):
            backbone = build_component(
                "backbone", recipe.backbone, name, (recipe.size, recipe.size)
            )
            if not list(backbone.parameters()):
                raise ZooError(f"backbone: {name} has no weights to train")
            self.pool = ImagePool(Path(recipe.photos), recipe.validation_fraction)
            backbone.load_pretrained()
            self.model = PRETEXT_MODELS[recipe.objective](backbone, recipe, self.pool)
        self.model.to(hardware.device).to(memory_format=torch.channels_last)
        self.config = LoopConfig(
            description="Pre-training",
            seed=recipe.seed,
            total_steps=recipe.steps,
            validation_interval=math.ceil(recipe.steps / _VALIDATIONS_PER_RUN),
            validate_at_start=self.model.has_chance_level,
            warmup=recipe.warmup,
            max_gradient_norm=recipe.clip,
        )
        optimizer = _OPTIMIZERS[recipe.optimizer](
            self.model.parameters(), recipe.lr, weight_decay=recipe.weight_decay
        )
        self.state = TrainingState(
            _STATE_FORMAT,
            optimizer,
            {f"weights/{key}": tensor for key, tensor in self.model.state_dict().items()},
            device=hardware.device,
            data_id=hash_settings(list(self.pool.paths)),
            lr_key="lr",
        )

    @cached_property
    def validation_batches(self) -> list[CropBatch]:
        """The fixed batches of crops from the held-out images."""
        return self.model.make_validation_batches()

    def iterate_batches(self, start_step: int) -> Iterator[CropBatch]:
        """Return the remaining batches, which are generated ahead in threads."""
        images = self.model.load_images("train")
        _ = self.validation_batches  # Report unusable validation images before the first step.

        def make_batch(step: int) -> CropBatch:
            rng = np.random.default_rng([self.recipe.seed, step])
            return self.model.make_batch(images, self.recipe.batch_size, rng)

        return map_in_threads(make_batch, range(start_step, self.recipe.steps))

    def compute_gradients(self, batch: CropBatch) -> Tensor:
        """Backpropagate the objective's loss, and return it."""
        pixels = batch.pixels.to(self.hardware.device, non_blocking=True)
        labels = batch.labels.to(self.hardware.device, non_blocking=True)
        with self.hardware.autocast():
            output = self.model.train()(pixels)
        loss = self.model.compute_loss(output, labels)
        loss.backward()
        return loss.detach()

    @torch.no_grad()
    def validate(self) -> HistoryRow:
        """Return the step, and the objective's metrics averaged over the validation batches."""
        model = self.model.eval()
        device = self.hardware.device
        batch_metrics = []
        for pixels, labels in self.validation_batches:
            outputs = [model(chunk.to(device)) for chunk in pixels.split(_VALIDATION_CHUNK_SIZE)]
            batch_metrics.append(model.compute_metrics(torch.cat(outputs), labels.to(device)))
        return {"step": self.state.step, **_average_metrics(batch_metrics)}

    def format_progress(self) -> str:
        """Return "step N/TOTAL"."""
        return f"step {self.state.step}/{self.recipe.steps}"


def _create_run_spec(task: PretrainingTask, inputs: Sequence[Path]) -> RunSpec:
    identity = {"precision": task.hardware.precision, "data": task.state.data_id}
    for name, code_hash in get_plugin_hashes([("backbone", task.recipe.backbone)]).items():
        identity[f"the code of {name}"] = code_hash
    weights_file = task.model.backbone.weights_file
    if weights_file:
        identity["the weights file"] = hash_file(weights_file)
        inputs = [*inputs, weights_file]
    return RunSpec(task.recipe.model_dump(mode="json"), _read_recipe, identity, inputs)


def _read_recipe(file: Path) -> ConfigTree:
    return load_pretraining_recipe(file).model_dump(mode="json")


def _write_results(task: PretrainingTask, directory: RunDirectory) -> dict[str, Any]:
    """Write the backbone's weights, and return the metrics of the run."""
    model = task.model
    seen_hashes = sorted({*task.pool.paths, *model.backbone.read_pretraining_image_hashes()})
    header = {"backbone": task.recipe.backbone["name"], "seen": seen_hashes}
    BACKBONE_WEIGHTS_FORMAT.write(directory.weights_file, model.backbone.state_dict(), header)

    metrics: dict[str, Any] = {"validation": _drop_step(task.state.history[-1])}
    if model.has_chance_level:
        metrics["start"] = _drop_step(task.state.history[0])
        metrics["chance"] = _average_metrics(
            [model.compute_chance_metrics(batch.labels) for batch in task.validation_batches]
        )
    return metrics | {
        "photos": {split: len(task.pool.get_ids(split)) for split in ("train", "validation")},
        "device": task.hardware.device.type,
        "precision": task.hardware.precision,
    }


def _drop_step(row: HistoryRow) -> Metrics:
    return {name: value for name, value in row.items() if name != "step"}


def _average_metrics(batch_metrics: Sequence[Metrics]) -> Metrics:
    """Average each metric over the batches in which it is defined."""
    averages: Metrics = {}
    for name in batch_metrics[0]:
        values = [value for metrics in batch_metrics if (value := metrics[name]) is not None]
        averages[name] = sum(values) / len(values) if values else None
    return averages
