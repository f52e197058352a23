"""Comparison of a fine-tuned model with its `init` checkpoint, on images that neither has seen."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from zoo.datasets.leakage import filter_unseen_samples
from zoo.datasets.samples import Sample
from zoo.datasets.splits import compute_cluster_ids
from zoo.evaluation.metrics import compute_metrics
from zoo.evaluation.predictions import predict_raw_scores
from zoo.features.source import FeatureSource
from zoo.training.data import TrainingData
from zoo.training.engine import Trainer
from zoo.training.model_setup import ModelSetup
from zoo.training.supervised import SupervisedTask
from zoo.utils.logging import suppress_status
from zoo.utils.progress import track_progress

logger = logging.getLogger(__name__)

MIN_VALIDATION_IMAGES = 50  # With fewer, selection by validation alone is dominated by noise.
FOLD_COUNT = 5


class FineTuningResult(NamedTuple):
    """The outcome of a `FineTuningComparison`.

    Attributes:
        raw_scores: The held-out raw scores of the kept model, to calibrate on, [images].
        labels: The labels of those images, [images].
        report: The value of `fine_tuning` in `metrics.json`.
    """

    raw_scores: np.ndarray
    labels: np.ndarray
    report: dict[str, Any]


class FineTuningComparison:
    """Compares the model before and after training, and keeps the better weights.

    Call `measure_baseline` before training, and `select_weights` after it. With fewer than
    `MIN_VALIDATION_IMAGES` validation images, cross-validation on the training images adds
    held-out scores.

    Args:
        setup: The model, with the weights of its `init` checkpoint loaded.
        data: The labeled images.
        features: The source of their encoded images.

    Attributes:
        uses_cross_validation: Whether the validation split is too small to be used alone.
    """

    def __init__(self, setup: ModelSetup, data: TrainingData, features: FeatureSource) -> None:
        self._setup = setup
        self._data = data
        self._features = features
        self._dataset = data.datasets[0]
        self._validation_samples = self._dataset.get_split("validation")
        self.uses_cross_validation = len(self._validation_samples) < MIN_VALIDATION_IMAGES
        self._initial_weights = {
            key: tensor.clone() for key, tensor in setup.model.get_checkpoint_state().items()
        }
        self._held_out_samples = list(self._validation_samples)
        self._initial_scores: list[np.ndarray] = []  # Of the validation split, then of each fold.
        self._trained_fold_scores: list[np.ndarray] = []

    def measure_baseline(self) -> None:
        """Score the held-out images with the initial weights, and run any cross-validation."""
        self._initial_scores.append(self._predict_scores(self._validation_samples))
        if not self.uses_cross_validation:
            return
        folds = list(self._iterate_folds())
        for fold in track_progress(folds, len(folds), "Cross-validating"):
            self._held_out_samples += fold
            self._initial_scores.append(self._predict_scores(fold))
            self._train_without_fold(fold)
            self._trained_fold_scores.append(self._predict_scores(fold))
            self._restore_initial_weights()

    def select_weights(self) -> FineTuningResult:
        """Restore the initial weights if training lowered the held-out SRCC or PLCC."""
        labels = np.array([sample.score for sample in self._held_out_samples])
        initial_scores = np.concatenate(self._initial_scores)
        trained_scores = np.concatenate(
            [self._predict_scores(self._validation_samples), *self._trained_fold_scores]
        )
        before = compute_metrics(self._dataset.sign * initial_scores, labels, with_errors=False)
        after = compute_metrics(self._dataset.sign * trained_scores, labels, with_errors=False)
        fold_count = len(self._trained_fold_scores)
        method = f"{fold_count}-fold cross-validation" if fold_count else "validation"
        logger.info(
            "By %s on %d images: SRCC %.3f before and %.3f after; PLCC %.3f and %.3f.",
            method,
            len(labels),
            before["srcc"] or 0,
            after["srcc"] or 0,
            before["plcc"] or 0,
            after["plcc"] or 0,
        )
        report = {"by": method, "before": before, "after": after}
        if all((after[name] or 0) >= (before[name] or 0) for name in ("srcc", "plcc")):
            return FineTuningResult(trained_scores, labels, report | {"kept": "after"})
        self._restore_initial_weights()
        logger.info(
            "Fine-tuning did not improve both, so the starting weights are kept and calibrated to "
            "your labels."
        )
        return FineTuningResult(initial_scores, labels, report | {"kept": "before"})

    def _predict_scores(self, samples: list[Sample]) -> np.ndarray:
        model = self._setup.model
        return predict_raw_scores(model, self._features, samples, model.augmentation_indices)

    def _restore_initial_weights(self) -> None:
        self._setup.model.load_state_dict(self._initial_weights, strict=False)

    def _train_without_fold(self, fold: list[Sample]) -> None:
        held_out = set(fold)
        samples = [
            replace(sample, split="test") if sample in held_out else sample
            for sample in self._dataset.samples
        ]
        data = TrainingData([replace(self._dataset, samples=samples), *self._data.datasets[1:]])
        with suppress_status():
            Trainer(SupervisedTask(self._setup, data, self._features, select_best=False)).fit()

    def _iterate_folds(self) -> Iterator[list[Sample]]:
        """Yield folds of the training images that the checkpoint has not seen.

        A cluster of related images stays in one fold. A fold is skipped if the remaining images
        would have only one distinct label.
        """
        training_samples = self._dataset.get_split("train")
        samples = filter_unseen_samples(self._dataset, training_samples, self._setup.seen)
        cluster_ids = compute_cluster_ids(
            [sample.content_hash for sample in samples], [sample.group for sample in samples]
        )
        fold_by_cluster = {
            cluster_id: index % FOLD_COUNT
            for index, cluster_id in enumerate(sorted(set(cluster_ids)))
        }
        for fold_index in range(FOLD_COUNT):
            fold = [
                sample
                for sample, cluster_id in zip(samples, cluster_ids, strict=True)
                if fold_by_cluster[cluster_id] == fold_index
            ]
            remaining_labels = {sample.score for sample in set(training_samples) - set(fold)}
            if fold and len(remaining_labels) > 1:
                yield fold
