"""The outputs of a training run: calibration, checkpoint, predictions, metrics and report."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from zoo.checkpoints.file import (
    SEEN_SPLITS,
    Checkpoint,
    CheckpointMetadata,
    Preprocessing,
    ScoreScale,
    compute_probe_scores,
)
from zoo.datasets.samples import Dataset
from zoo.evaluation.metrics import Metrics
from zoo.evaluation.predictions import (
    calibrate_scores,
    compute_dataset_metrics,
    make_prediction_row,
    predict_raw_scores,
)
from zoo.io.files import write_file
from zoo.io.text import format_csv
from zoo.models.complexity import count_parameters
from zoo.plugins.identity import get_plugin_hashes, list_model_components
from zoo.training.data import TrainingSource
from zoo.training.fine_tuning import FineTuningComparison
from zoo.training.model_setup import ModelSetup
from zoo.training.run_directory import RunDirectory
from zoo.training.supervised import SupervisedTask
from zoo.utils import distributed

logger = logging.getLogger(__name__)


def fit_calibration(
    raw_scores: np.ndarray, labels: np.ndarray, source: TrainingSource
) -> tuple[tuple[float, float], str | None]:
    """Fit the line from raw scores to labels by least squares (Eq. 13).

    Args:
        raw_scores: Held-out scores before calibration, [images].
        labels: Their labels, [images].
        source: The training split. If the fit fails, the line inverts its standardization.

    Returns:
        The slope and offset, and a warning if the fit failed.
    """
    fallback = (source.sign * source.std, source.mean)
    if len(raw_scores) < 3 or np.ptp(labels) == 0:
        return fallback, (
            "Too few distinct validation scores to calibrate on: the scale is approximate."
        )
    slope = 0.0
    if np.ptp(raw_scores) > 1e-6:
        slope = np.cov(raw_scores, labels)[0, 1] / raw_scores.var(ddof=1)
    if slope * source.sign <= 0:
        return fallback, "The model learned nothing: its slope on validation is not positive."
    return (float(slope), float(labels.mean() - slope * raw_scores.mean())), None


def write_results(
    setup: ModelSetup,
    task: SupervisedTask,
    comparison: FineTuningComparison | None,
    report_title: str | None,
    directory: RunDirectory,
) -> dict[str, Any]:
    """Calibrate and evaluate the trained model, and write its files on rank 0.

    Args:
        setup: The trained model and its provenance.
        task: The finished task.
        comparison: The comparison with the `init` checkpoint, if the run has one.
        report_title: The title of `report.html`, or None to write no report.
        directory: The directory to write to.

    Returns:
        The metrics of the run.
    """
    model = setup.model
    datasets = task.data.datasets
    primary = datasets[0]
    fine_tuning = comparison.select_weights() if comparison else None
    raw_scores = [
        predict_raw_scores(model, task.features, dataset.samples, model.augmentation_indices)
        for dataset in datasets
    ]
    if fine_tuning:
        held_out_scores = fine_tuning.raw_scores
        held_out_labels = fine_tuning.labels
    else:
        held_out_scores = raw_scores[0][_get_split_mask(primary, "validation")]
        held_out_labels = np.array([sample.score for sample in primary.get_split("validation")])
    (slope, offset), warning = fit_calibration(
        held_out_scores, held_out_labels, task.data.sources[0]
    )
    if warning:
        logger.warning("%s", warning)
    model.calibration.copy_(torch.tensor([slope, offset]))
    scores = [calibrate_scores(model, dataset_scores) for dataset_scores in raw_scores]

    metrics_by_dataset = [
        _compute_split_metrics(dataset, dataset_scores, primary)
        for dataset, dataset_scores in zip(datasets, scores, strict=True)
    ]
    metrics = {
        **metrics_by_dataset[0],
        "other_sources": metrics_by_dataset[1:],
        "calibration": {"slope": slope, "offset": offset},
        "warnings": [warning] if warning else [],
        "fine_tuning": fine_tuning.report if fine_tuning else None,
        "best_epoch": task.state.best_epoch,
        "extended_from": directory.read_earlier_lengths(),
        **_describe_execution(setup, task),
    }
    if distributed.get_rank() == 0:
        _create_checkpoint(setup, datasets).save(directory.model_file)
        write_file(directory.predictions_file, _format_predictions(datasets, scores))
        if report_title is not None:
            from zoo.reports.run import render_run_report  # matplotlib is slow to import.

            page = render_run_report(
                report_title, setup.recipe, metrics, task.state.history, primary, scores[0]
            )
            write_file(directory.report_file, page)
    return metrics


def _get_split_mask(dataset: Dataset, split: str) -> np.ndarray:
    return np.array([sample.split == split for sample in dataset.samples], bool)


def _compute_split_metrics(
    dataset: Dataset, scores: np.ndarray, primary: Dataset
) -> dict[str, Metrics]:
    """Return the validation and test metrics of `scores`, which are on the scale of `primary`."""
    aligned_scores = scores * dataset.sign * primary.sign
    return {
        split: compute_dataset_metrics(
            dataset,
            dataset.get_split(split),
            aligned_scores[_get_split_mask(dataset, split)],
            with_errors=dataset is primary,
        )
        for split in ("validation", "test")
    }


def _describe_execution(setup: ModelSetup, task: SupervisedTask) -> dict[str, Any]:
    """Return the entries of `metrics.json` on the run's cost, hardware and data."""
    model = setup.model
    encoded_count = len(task.features.encoded_content_ids) if model.encoder.is_frozen else None
    return {
        "parameters": count_parameters(model),
        "gmacs": setup.count_gmacs(task.data.datasets[0].samples[0].path),
        "seconds": round(task.state.elapsed_seconds, 2),
        "encoded_images": encoded_count,
        "device": setup.hardware.device.type,
        "precision": setup.precision,
        "processes": distributed.get_world_size(),
        "message_passing": sorted(set(model.head.get_backends(model.device).values())),
        "data_id": task.data.data_id,
    }


def _format_predictions(datasets: Sequence[Dataset], scores: Sequence[np.ndarray]) -> str:
    rows = [
        make_prediction_row(sample, float(score)) | {"source": index}
        for index, dataset in enumerate(datasets)
        for sample, score in zip(dataset.samples, scores[index], strict=True)
    ]
    return format_csv(rows)


def _create_checkpoint(setup: ModelSetup, datasets: Sequence[Dataset]) -> Checkpoint:
    model = setup.model
    primary = datasets[0]
    labels = [sample.score for sample in primary.get_split("train")]
    paths = {sample.path for dataset in datasets for sample in dataset.get_split("train")}
    short_sides = [min(setup.read_image_size(path)) for path in paths]
    if setup.init_checkpoint:
        short_sides += setup.init_checkpoint.metadata.preprocessing.trained_short_sides
    plugin_hashes = get_plugin_hashes(list_model_components(setup.recipe))
    branches = model.encoder.branches
    metadata = CheckpointMetadata(
        scale=ScoreScale(
            name=primary.get_scale_name(),
            low=min(labels),
            high=max(labels),
            higher_is_better=primary.higher_is_better,
        ),
        preprocessing=Preprocessing(
            reference_size=model.encoder.reference_size,
            trained_short_sides=(min(short_sides), max(short_sides)),
        ),
        backbones=[branch.compute_fingerprint(include_lora=False) for branch in branches],
        revisions=[branch.backbone.revision for branch in branches],
        plugins=plugin_hashes,
        probe=compute_probe_scores(model) if plugin_hashes else None,
        precision=setup.precision,
    )
    seen_hashes = {
        split: _collect_content_hashes(datasets, split) | setup.seen[split] for split in SEEN_SPLITS
    }
    return Checkpoint(setup.recipe, metadata, model.get_checkpoint_state(), seen_hashes)


def _collect_content_hashes(datasets: Sequence[Dataset], split: str) -> set[str]:
    return {sample.content_hash for dataset in datasets for sample in dataset.get_split(split)}
