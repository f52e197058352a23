"""The task of `zoo train`: fitting a quality model to labeled images."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from zoo.config.schema import TrainConfig
from zoo.evaluation.predictions import compute_dataset_metrics, predict_raw_scores
from zoo.features.source import FeatureSource
from zoo.io.tensor_files import TensorFormat
from zoo.models.encoded import EncodedImage
from zoo.models.network import QualityModel
from zoo.training.batches import Batch, BatchSampler
from zoo.training.data import TrainingData
from zoo.training.engine import LoopConfig, Task
from zoo.training.model_setup import ModelSetup, build_objective
from zoo.training.objective import Objective
from zoo.training.solving import create_solver
from zoo.training.state import HistoryRow, TrainingState
from zoo.training.weight_average import WeightAverage
from zoo.utils import distributed

_STATE_FORMAT = TensorFormat("training state", 1)
_HISTORY_METRICS = ("srcc", "plcc", "pair_accuracy")
# The projection's statistics come from a random subset of the training images.
_STATISTICS_MIN_NODES = 16384
_STATISTICS_MIN_IMAGES = 32
_STATISTICS_MAX_IMAGES = 1024


class SupervisedTask(Task[Batch]):
    """Trains `setup.model` in place, and leaves it with the averaged weights of its best epoch.

    Constructing the task initializes the head from the training data, and runs the readout's
    solver if it has one.

    Args:
        setup: The model, with its starting weights loaded.
        data: The labeled images.
        features: The source of their encoded images.
        select_best: Select the epoch by validation SRCC. If false, the last epoch is kept.
    """

    def __init__(
        self,
        setup: ModelSetup,
        data: TrainingData,
        features: FeatureSource,
        *,
        select_best: bool = True,
    ) -> None:
        recipe = setup.recipe
        model = setup.model
        self.model = model
        self.data = data
        self.features = features
        self.select_best = select_best
        self.settings = recipe.train
        self.sampler = BatchSampler(data.sources, recipe, is_cached=model.encoder.is_frozen)
        self.steps_per_epoch = self.sampler.steps_per_epoch
        self.config = LoopConfig(
            description="Training",
            seed=recipe.seed,
            total_steps=recipe.train.epochs * self.steps_per_epoch,
            validation_interval=self.steps_per_epoch,
            warmup=recipe.train.warmup,
            cosine_decay=recipe.train.schedule == "cosine",
            max_gradient_norm=recipe.train.clip,
        )

        from_checkpoint = setup.init_checkpoint is not None
        if not from_checkpoint:
            self._initialize_head()
        self.objective = build_objective(recipe, model)
        self.solver = create_solver(
            model, features, data.sources, self.objective, from_checkpoint=from_checkpoint
        )
        self.objective.to(model.device)
        if self.solver:
            self.solver.solve()  # Before the steps, so that they fit its residuals.

        self.weight_average = WeightAverage(model, recipe.train.weight_ema)
        self.epoch_loss_sums = torch.zeros(len(self.objective.terms), device=model.device)
        self.state = TrainingState(
            _STATE_FORMAT,
            _create_optimizer(model, self.objective, recipe.train),
            self._collect_state_tensors(),
            device=model.device,
            data_id=data.data_id,
            lr_key="train.lr",
        )

    def iterate_epoch(self, epoch: int) -> Iterator[Batch]:
        """Yield the batches of `epoch`, counted from 0."""
        return self.sampler.iterate_epoch(epoch, self.model.device)

    def iterate_batches(self, start_step: int) -> Iterator[Batch]:
        """Yield the remaining batches, while the images of the next one are decoded."""
        start_epoch, skipped_count = divmod(start_step, self.steps_per_epoch)
        epochs = map(self.iterate_epoch, range(start_epoch, self.settings.epochs))
        batches = itertools.islice(itertools.chain.from_iterable(epochs), skipped_count, None)
        for batch, next_batch in itertools.pairwise(itertools.chain(batches, [Batch([], [])])):
            self.features.prefetch_batches(
                distributed.shard_items(batch.requests),
                distributed.shard_items(next_batch.requests),
            )
            yield batch
        self.features.prefetch_batches([], [])  # Releases the last batch's patches.

    def compute_gradients(self, batch: Batch) -> Tensor:
        """Encode this rank's shard, run the head on the whole batch, and backpropagate.

        The head is cheap, and running it on every rank lets batch normalization and the losses see
        the global batch. Only the gradients of the backbones are partial sums.

        Returns:
            The detached, unweighted loss terms, [terms].
        """
        model = self.model.train()
        is_fine_tuning = not model.encoder.is_frozen
        local_requests = distributed.shard_items(batch.requests)
        local_images = list(self.features.stream(local_requests, training=True))
        images = _gather_images(local_images, model.device)
        for image in images:
            image.requires_grad_(is_fine_tuning)
        loss, terms = self.objective(model.predict(images).prediction, batch.parts)
        loss.backward()
        if is_fine_tuning:
            gradients = [image.get_gradients() for image in distributed.shard_items(images)]
            self.features.replay_gradients(local_requests, gradients, self.settings.replay_fraction)
        if distributed.get_world_size() > 1:
            _reduce_gradients(model)
        self.epoch_loss_sums += terms
        return terms

    def on_step_end(self) -> None:
        """Update the average of the weights."""
        self.weight_average.update(self.state.step)

    def validate(self) -> HistoryRow:
        """Validate the averaged weights, without mirroring, and store them if they are the best."""
        state = self.state
        row: HistoryRow = {
            "epoch": len(state.history) + 1,
            "seconds": round(state.elapsed_seconds, 2),
        }
        if state.has_trainable_parameters:
            mean_losses = (self.epoch_loss_sums / self.steps_per_epoch).tolist()
            for name, mean_loss in zip(self.objective.terms, mean_losses, strict=True):
                row[f"loss_{name}"] = mean_loss
            self.epoch_loss_sums.zero_()
        with self.weight_average.use_average():
            row |= self._compute_validation_metrics()
        if self._is_best_epoch(row):
            self.weight_average.store_best()
            state.best_epoch = row["epoch"]
        return row

    def format_progress(self) -> str:
        """Return "epoch N/TOTAL", or "solved" for a model that takes no steps."""
        if not self.state.has_trainable_parameters:
            return "solved"
        return f"epoch {len(self.state.history)}/{self.settings.epochs}"

    def on_fit_end(self) -> None:
        """Load the selected weights, and solve the readout again for them."""
        self.weight_average.load_best()
        if self.solver:
            self.solver.solve()

    def _initialize_head(self) -> None:
        """Pass the labels to the readout, and fit the projection's standardization."""
        head = self.model.head
        primary = self.data.sources[0]
        head.readout.prepare(primary.standardize_labels(primary.samples).to(self.model.device))
        if not head.projection.standardize:
            return
        samples = [sample for source in self.data.sources for sample in source.samples]
        indices = np.random.default_rng(0).permutation(len(samples))[:_STATISTICS_MAX_IMAGES]
        images = []
        node_count = 0
        for image in self.features.stream((samples[index], [0]) for index in indices):
            images.append(image)
            node_count += image.node_count
            if len(images) >= _STATISTICS_MIN_IMAGES and node_count >= _STATISTICS_MIN_NODES:
                break
        nodes = self.model.encoder.collate(images, self.model.device)
        head.projection.fit(nodes.flatten(nodes.features), nodes.flatten(nodes.view))

    def _collect_state_tensors(self) -> dict[str, Tensor]:
        tensors = self.weight_average.get_state_tensors()
        for key, tensor in self.objective.learned.state_dict().items():
            tensors[f"loss/learned/{key}"] = tensor
        return tensors | {"loss/running": self.objective.running, "loss/sums": self.epoch_loss_sums}

    def _compute_validation_metrics(self) -> HistoryRow:
        columns = {}
        for index, dataset in enumerate(self.data.datasets):
            samples = dataset.get_split("validation")
            raw_scores = predict_raw_scores(self.model, self.features, samples, (0,))
            metrics = compute_dataset_metrics(
                dataset, samples, dataset.sign * raw_scores, with_errors=False, with_logistic=False
            )
            prefix = f"source{index}" if index else "validation"
            for name, value in metrics.items():
                if name in _HISTORY_METRICS:
                    columns[f"{prefix}_{name}"] = value
        return columns

    def _is_best_epoch(self, row: HistoryRow) -> bool:
        state = self.state
        if not self.select_best or not state.has_trainable_parameters:
            return True
        last_excluded_epoch = int(self.settings.select_after * self.settings.epochs)
        # Either no epoch has been selected, or extending the run has excluded the selected one.
        if state.best_epoch <= last_excluded_epoch:
            return row["epoch"] > last_excluded_epoch
        best_row = state.history[state.best_epoch - 1]
        return _get_selection_score(row) >= _get_selection_score(best_row)


def _get_selection_score(row: HistoryRow) -> float:
    return -math.inf if row["validation_srcc"] is None else row["validation_srcc"]


def _create_optimizer(
    model: QualityModel, objective: Objective, settings: TrainConfig
) -> torch.optim.Optimizer:
    """Create an optimizer over the trainable parameters, of which there may be none."""
    groups = []
    for module, lr in (
        (model.head, settings.lr),
        (model.encoder, settings.backbone_lr or settings.lr),
        (objective, settings.lr),
    ):
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if parameters:
            groups.append({"params": parameters, "lr": lr})
    optimizer_class = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return optimizer_class(
        groups or [{"params": []}], weight_decay=settings.weight_decay, fused=True
    )


def _gather_images(local_images: list[EncodedImage], device: torch.device) -> list[EncodedImage]:
    """Return the encoded images of all ranks, in batch order."""
    if distributed.get_world_size() == 1:
        return local_images
    images = distributed.gather_items(image.to("cpu") for image in local_images)
    return [image.to(device) for image in images]


def _reduce_gradients(model: QualityModel) -> None:
    """Sum the backbones' gradients over the ranks, and average the head's."""
    for parameter in model.encoder.parameters():
        if parameter.requires_grad and parameter.grad is None:  # This rank's shard was empty.
            parameter.grad = torch.zeros_like(parameter)
    for parameter in model.head.parameters():
        if parameter.grad is not None:  # Equal up to rounding; averaging keeps the ranks identical.
            parameter.grad /= distributed.get_world_size()
    distributed.all_reduce_sum(
        [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    )
