"""Evaluation of a checkpoint or a score table on images that it has not seen."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from zoo.checkpoints.file import Checkpoint
from zoo.config.schema import ScoreTableConfig
from zoo.datasets.leakage import SeenHashes, filter_unseen_samples
from zoo.datasets.samples import Dataset, Sample
from zoo.datasets.score_tables import read_score_table
from zoo.errors import ZooError, format_list, format_suggestion
from zoo.evaluation.metrics import Metrics, compute_metrics
from zoo.evaluation.predictions import (
    calibrate_scores,
    compute_dataset_metrics,
    make_prediction_row,
    predict_raw_scores,
)
from zoo.evaluation.thresholds import ThresholdSuggestion, suggest_threshold
from zoo.features.cache import CachedFeatureSource
from zoo.features.source import FeatureSource
from zoo.utils.hardware import Hardware

logger = logging.getLogger(__name__)

_SPLIT_CHOICES = ("auto", "test", "validation", "all")


@dataclass(frozen=True)
class Evaluation:
    """The result of `zoo.evaluate`.

    Attributes:
        split: The evaluated split: "test", "validation" or "all".
        samples: The evaluated images.
        predicted: Their predictions, in the direction of the dataset's labels, [samples].
        metrics: The metrics by name, and the image count `n`. An undefined metric is None.
        excluded_count: The number of images in the split that were excluded, because the scorer
            was trained or selected on them or has no score for them.
        threshold_suggestion: The best threshold, if the labels have only two values.
    """

    split: str
    samples: list[Sample]
    predicted: np.ndarray
    metrics: Metrics
    excluded_count: int
    threshold_suggestion: ThresholdSuggestion | None = None

    def rows(self) -> list[dict[str, Any]]:
        """Return one row per image: its image, split, label, prediction, group and content."""
        return list(map(make_prediction_row, self.samples, self.predicted.tolist()))


class Predictor(ABC):
    """A source of scores that can be evaluated on a dataset.

    Attributes:
        seen_hashes: Content hashes of the images that it was trained and selected on, by split.
        higher_is_better: The direction of its scores.
        same_scale: Whether its scores are on the scale of the labels, so that errors apply.
    """

    seen_hashes: SeenHashes
    higher_is_better: bool
    same_scale: bool

    @abstractmethod
    def predict_scores(self, samples: Sequence[Sample]) -> np.ndarray:
        """Return the scores of `samples` in the predictor's own direction, [samples]."""

    def select_unseen_samples(self, dataset: Dataset, split: str) -> list[Sample]:
        """Return the samples of `split` that the predictor can be evaluated on without leakage."""
        seen_hashes = self.seen_hashes
        if split == "validation":
            seen_hashes = {"train": seen_hashes["train"]}
        return filter_unseen_samples(dataset, _get_samples(dataset, split), seen_hashes)

    def evaluate(self, dataset: Dataset, split: str = "auto") -> Evaluation:
        """Evaluate the predictor on the unseen images of one split.

        Args:
            dataset: The labeled images.
            split: "auto", "test", "validation" or "all". See `resolve_split`.

        Raises:
            ZooError: If the split has no unseen image.
        """
        split = resolve_split(dataset, split)
        split_size = len(_get_samples(dataset, split))
        samples = self.select_unseen_samples(dataset, split)
        if not samples:
            raise ZooError(
                f"{dataset.origin}: nothing to evaluate: the scorer was trained or selected on all "
                f"{split_size} images in split {split}"
            )
        if split != "validation":  # For this predictor they are test images, whatever their split.
            samples = [replace(sample, split="test") for sample in samples]

        scores = self.predict_scores(samples)
        is_same_direction = self.higher_is_better == dataset.higher_is_better
        predicted = scores if is_same_direction else -scores
        metrics = compute_dataset_metrics(
            dataset, samples, predicted, with_errors=is_same_direction and self.same_scale
        )
        suggestion = None
        is_binary = len({sample.score for sample in dataset.samples}) == 2
        if is_binary and not dataset.source.order_only:
            quality = dataset.sign * np.array([sample.score for sample in samples])
            suggestion = suggest_threshold(scores, quality > quality.min(), self.higher_is_better)
        return Evaluation(split, samples, predicted, metrics, split_size - len(samples), suggestion)


class CheckpointPredictor(Predictor):
    """Scores from a checkpoint. Each image is scored once, and its score is then memoized.

    Args:
        checkpoint: The trained model.
        dataset: The dataset that it will be evaluated on.
        hardware: The device and precision.
        same_scale: Report errors even if the checkpoint was calibrated on another dataset.
    """

    def __init__(
        self, checkpoint: Checkpoint, dataset: Dataset, hardware: Hardware, same_scale: bool = False
    ) -> None:
        scale = checkpoint.metadata.scale
        self.checkpoint = checkpoint
        self.hardware = hardware
        self.seen_hashes = checkpoint.seen_hashes
        self.higher_is_better = scale.higher_is_better
        self.same_scale = same_scale or scale.name == dataset.get_scale_name()
        self._scores_by_hash: dict[str, float] = {}

    def predict_scores(self, samples: Sequence[Sample]) -> np.ndarray:
        """Return calibrated scores, [samples]. The model is loaded only if an image is new."""
        unscored = [sample for sample in samples if sample.content_hash not in self._scores_by_hash]
        if unscored:
            for sample, score in zip(unscored, self._run_model(unscored).tolist(), strict=True):
                self._scores_by_hash[sample.content_hash] = score
        return np.array([self._scores_by_hash[sample.content_hash] for sample in samples])

    def _run_model(self, samples: Sequence[Sample]) -> np.ndarray:
        model = self.checkpoint.load_model().to(self.hardware.device)
        features: FeatureSource
        if model.encoder.is_frozen:
            cache = CachedFeatureSource(model.encoder, self.hardware, self.checkpoint.recipe.model)
            cache.populate_cache([(sample, model.augmentation_indices) for sample in samples])
            features = cache
        else:
            features = FeatureSource(model.encoder, self.hardware)
        raw_scores = predict_raw_scores(model, features, samples, model.augmentation_indices)
        return calibrate_scores(model, raw_scores)


class TablePredictor(Predictor):
    """Scores from another tool's table of `image,score`.

    Args:
        file: The table.
        settings: How to read it.
        dataset: The dataset whose images its rows are matched to.
        key_path: The key under which the user sets `settings`, for messages.
    """

    def __init__(
        self, file: Path, settings: ScoreTableConfig, dataset: Dataset, key_path: str
    ) -> None:
        self.file = file
        self.settings = settings
        self.key_path = key_path
        self._table = read_score_table(file, settings, dataset.samples, key_path)
        self.seen_hashes = self._table.seen_hashes
        self.higher_is_better = settings.higher_is_better is not False
        self.same_scale = settings.same_scale
        if settings.higher_is_better is None:
            self._warn_if_anticorrelated(dataset)

    def predict_scores(self, samples: Sequence[Sample]) -> np.ndarray:
        """Return the table's scores, [samples]."""
        return np.array([self._table.scores_by_path[sample.path] for sample in samples])

    def select_unseen_samples(self, dataset: Dataset, split: str) -> list[Sample]:
        """Return the unseen samples of `split` that have a score.

        Raises:
            ZooError: If a score is missing and `allow_missing` is not set, since excluding the
                images that a tool failed on would inflate its metrics; or if all are missing.
        """
        samples = super().select_unseen_samples(dataset, split)
        scored_samples = self._filter_scored(samples)
        missing_names = [
            self._table.errors_by_path.get(sample.path, sample.name)
            for sample in samples
            if sample.path not in self._table.scores_by_path
        ]
        if missing_names and not (scored_samples and self.settings.allow_missing):
            remedy = "Add them"
            if scored_samples:
                remedy += f", or pass {self.key_path}.allow_missing=true to evaluate on the others"
            raise ZooError(
                f"{self.file} has no score for {len(missing_names)} of the {len(samples)} images "
                f"in split {split}: {format_list(missing_names, 3)}. {remedy}."
            )
        return scored_samples

    def _filter_scored(self, samples: Sequence[Sample]) -> list[Sample]:
        return [sample for sample in samples if sample.path in self._table.scores_by_path]

    def _warn_if_anticorrelated(self, dataset: Dataset) -> None:
        samples = self._filter_scored(dataset.samples)
        quality = [dataset.sign * sample.score for sample in samples]
        srcc = compute_metrics(self.predict_scores(samples), quality, with_logistic=False)["srcc"]
        if srcc is not None and srcc < 0:
            logger.warning(
                "%s: its scores correlate negatively with quality. If lower scores are better, "
                "pass %s.higher_is_better=false.",
                self.file,
                self.key_path,
            )


def evaluate_checkpoint(
    checkpoint: Checkpoint, dataset: Dataset, hardware: Hardware, split: str = "auto"
) -> Evaluation:
    """Evaluate `checkpoint` on the unseen images in one split of `dataset`."""
    return CheckpointPredictor(checkpoint, dataset, hardware).evaluate(dataset, split)


def resolve_split(dataset: Dataset, split: str) -> str:
    """Validate `split`, and resolve "auto": the predefined test split if any, or else "all"."""
    if split not in _SPLIT_CHOICES:
        raise ZooError(f'no split "{split}". {format_suggestion(split, _SPLIT_CHOICES)}')
    if split != "auto":
        return split
    return "test" if dataset.has_predefined_split and dataset.get_split("test") else "all"


def _get_samples(dataset: Dataset, split: str) -> list[Sample]:
    return dataset.samples if split == "all" else dataset.get_split(split)
