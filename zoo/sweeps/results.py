"""The results of a sweep: the metrics of each run, and their summary for each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from zoo.errors import format_exception
from zoo.evaluation.metrics import ERROR_METRICS, METRIC_NAMES, Metrics
from zoo.evaluation.predictors import Evaluation
from zoo.plugins.error_location import format_plugin_error
from zoo.reports.columns import DisplayTable, ResultRow, drop_validation_rows, format_tables
from zoo.sweeps.planning import SweepPlan
from zoo.sweeps.specification import SweepSettings
from zoo.sweeps.statistics import ERROR_RATE, PairedPredictions, estimate_srcc_difference

COST_NAMES = ("parameters", "gmacs", "seconds")


class ImagePrediction(NamedTuple):
    """A prediction for one image, identified by content, since its name may change between runs."""

    content_hash: str
    label: float
    group: str
    prediction: float


@dataclass(frozen=True)
class SetResult:
    """A run's result on one image set.

    Attributes:
        metrics: The metrics by name.
        images: The predictions, sorted by content hash.
        excluded_count: The number of the set's images that this run was not evaluated on.
    """

    metrics: Metrics
    images: list[ImagePrediction]
    excluded_count: int = 0

    @classmethod
    def from_rows(
        cls, metrics: Metrics, rows: Sequence[Mapping[str, Any]], excluded_count: int = 0
    ) -> Self:
        """Create it from rows of predictions.csv. An image without a group is its own group."""
        images = [
            ImagePrediction(
                content_hash=row["content"],
                label=float(row["label"]),
                group=row["group"] or row["content"],
                prediction=float(row["prediction"]),
            )
            for row in rows
        ]
        return cls(metrics, sorted(images), excluded_count)

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation) -> Self:
        """Create it from the evaluation of a finished scorer."""
        return cls.from_rows(evaluation.metrics, evaluation.rows(), evaluation.excluded_count)


@dataclass(frozen=True)
class RunResult:
    """The result of one run, or of a finished scorer, on one split.

    Attributes:
        split_index: The index of the split.
        seed: The run's seed. None for a finished scorer.
        sets: The results by set name. Empty if the run failed.
        costs: Those of `COST_NAMES` that apply.
        error: The error message, if the run failed.
    """

    split_index: int
    seed: int | None
    sets: dict[str, SetResult] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)
    error: str | None = None

    @classmethod
    def from_error(cls, split_index: int, seed: int | None, error: Exception) -> Self:
        """Create the result of a failed run."""
        return cls(split_index, seed, error=format_plugin_error(error) or format_exception(error))


@dataclass(frozen=True)
class SweepResults:
    """The results of `zoo.compare`.

    After a dry run, or if every variant had a failed run, only `directory` is set.

    Attributes:
        directory: The output directory.
        method: A description of the statistics and confidence intervals.
        rows: The rows of `results.csv`: one for each variant and image set.
        runs: The rows of `runs.csv`: one for each run and image set.
        tables: The printed tables by title, each a list of rows of cell text by column title.
    """

    directory: Path
    method: str = ""
    rows: list[ResultRow] = field(default_factory=list)
    runs: list[dict[str, Any]] = field(default_factory=list)
    tables: dict[str, DisplayTable] = field(default_factory=dict)


def summarize_results(plan: SweepPlan, results: Mapping[str, Sequence[RunResult]]) -> SweepResults:
    """Aggregate the runs of each row, and test each row against the baseline.

    Args:
        plan: The sweep's plan.
        results: The results for each `PlannedRow.result_key`.
    """
    rows = _make_result_rows(plan, results)
    if not rows:
        return SweepResults(plan.output_directory)
    runs = [
        {"set": set_name, "variant": row.name, "split": run.split_index, "seed": run.seed}
        | set_result.metrics
        for row in plan.rows
        for run in results[row.result_key]
        for set_name, set_result in run.sets.items()
    ]
    tables = format_tables(drop_validation_rows(rows), plan.settings.columns)
    return SweepResults(plan.output_directory, _describe_method(plan, rows), rows, runs, tables)


def describe_protocol(settings: SweepSettings) -> str:
    """Return a phrase such as "3 seeds" or "2 rounds of 5 folds"."""
    seeds = "1 seed" if settings.seed_count == 1 else f"{settings.seed_count} seeds"
    if settings.split_count == 1:
        return seeds
    splits = f"{settings.folds} folds" if settings.folds else f"{settings.splits} random splits"
    if settings.folds and settings.split_count > settings.folds:
        splits = f"{settings.splits} rounds of {splits}"
    return f"{splits} of {seeds} each" if settings.seed_count > 1 else splits


def _make_result_rows(
    plan: SweepPlan, results: Mapping[str, Sequence[RunResult]]
) -> list[ResultRow]:
    """Return a row for each image set and planned row, ranked by validation SRCC only."""
    # The mean of the runs that did not fail is biased upward, so one failure discards them all.
    valid_results = {
        key: [] if any(run.error for run in runs) else runs for key, runs in results.items()
    }
    baseline = plan.rows[0]
    comparison_count = max(1, len(results) - 1)
    validation_srcc = {
        key: _aggregate_metrics(runs, "validation")["srcc"] for key, runs in valid_results.items()
    }
    ranked_rows = sorted(plan.rows, key=lambda row: _get_sort_key(validation_srcc[row.result_key]))
    set_names = dict.fromkeys(
        name for runs in valid_results.values() for run in runs for name in run.sets
    )
    rows = []
    for set_name in sorted(set_names, key=lambda name: name != "test"):
        for rank, planned_row in enumerate(ranked_rows, 1):
            key = planned_row.result_key
            runs = [run for run in valid_results[key] if set_name in run.sets]
            if valid_results[key] and not runs:  # A finished scorer may lack this set.
                continue
            row: ResultRow = {"set": set_name, "rank": rank, "variant": planned_row.name}
            row |= _count_runs_and_images(runs, set_name, plan.settings)
            row["validation_srcc"] = validation_srcc[key]
            row |= _aggregate_metrics(runs, set_name)
            row |= dict.fromkeys(("srcc_difference", "low", "high"))
            if not runs:
                row["verdict"] = "failed"
            elif key == baseline.result_key:
                row["verdict"] = "baseline"
            else:
                baseline_runs = valid_results[baseline.result_key]
                row |= _compare_to_baseline(runs, baseline_runs, set_name, comparison_count)
            for name in COST_NAMES:
                row[name] = _compute_mean([run.costs[name] for run in runs if name in run.costs])
            row["published"] = planned_row.published if set_name in ("test", "all") else None
            row["note"] = planned_row.note
            row["differs"] = planned_row.describe_difference(is_baseline=planned_row is baseline)
            row["errors"] = _describe_errors(results[key], plan.settings)
            rows.append(row)
    return rows


def _get_sort_key(srcc: float | None) -> float:
    """Order by descending SRCC, with rows that have none last."""
    return np.inf if srcc is None else -srcc


def _compute_mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def _group_by_split(runs: Sequence[RunResult], set_name: str) -> dict[int, list[RunResult]]:
    """Return the runs that have `set_name`, by split index."""
    runs_by_split: dict[int, list[RunResult]] = {}
    for run in runs:
        if set_name in run.sets:
            runs_by_split.setdefault(run.split_index, []).append(run)
    return runs_by_split


def _count_runs_and_images(
    runs: Sequence[RunResult], set_name: str, settings: SweepSettings
) -> ResultRow:
    split_count = len(_group_by_split(runs, set_name))
    has_excluded_images = any(run.sets[set_name].excluded_count for run in runs)
    return {
        "splits": split_count,
        "seeds": sum(run.seed is not None for run in runs) // max(1, split_count),
        "n": round(_compute_mean([len(run.sets[set_name].images) for run in runs]) or 0),
        "all_images": split_count == settings.split_count and not has_excluded_images,
    }


def _aggregate_metrics(runs: Sequence[RunResult], set_name: str) -> ResultRow:
    """Aggregate over splits, each the mean of its seeds; or over the seeds of the only split."""
    run_groups = list(_group_by_split(runs, set_name).values())
    if len(run_groups) == 1:
        run_groups = [[run] for run in run_groups[0]]
    metric_groups = [[run.sets[set_name].metrics for run in group] for group in run_groups]
    row: ResultRow = {}
    for name in METRIC_NAMES:
        values = []
        if all(_has_metric(metrics, name) for group in metric_groups for metrics in group):
            values = [
                float(np.mean([metrics[name] or 0.0 for metrics in group]))
                for group in metric_groups
            ]
        row[name] = _compute_mean(values)
        row[f"{name}_std"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
        row[f"{name}_median"] = float(np.median(values)) if values else None
        if name == "srcc":
            row["srcc_min"] = min(values, default=None)
            row["srcc_max"] = max(values, default=None)
    return row


def _has_metric(metrics: Metrics, name: str) -> bool:
    """Return whether a run contributes to metric `name`.

    Constant predictions have no correlation. They count as 0, since omitting them is biased upward.
    """
    is_constant = "srcc" in metrics and metrics["srcc"] is None
    return metrics.get(name) is not None or (is_constant and name not in ERROR_METRICS)


def _compare_to_baseline(
    runs: Sequence[RunResult],
    baseline_runs: Sequence[RunResult],
    set_name: str,
    comparison_count: int,
) -> ResultRow:
    """Return the verdict and, if any split can be paired, the difference and its interval."""
    baseline_by_split = _group_by_split(baseline_runs, set_name)
    pairs = [
        _pair_predictions(split_runs, baseline_by_split[split_index], set_name)
        for split_index, split_runs in _group_by_split(runs, set_name).items()
        if split_index in baseline_by_split
    ]
    splits = [pair for pair in pairs if pair is not None]
    if not splits:
        return {"verdict": "not comparable"}
    difference = estimate_srcc_difference(splits, comparison_count)
    return {
        "srcc_difference": difference.estimate,
        "low": difference.low,
        "high": difference.high,
        "verdict": difference.verdict,
    }


def _pair_predictions(
    runs: Sequence[RunResult], baseline_runs: Sequence[RunResult], set_name: str
) -> PairedPredictions | None:
    """Pair one split's runs on their common images. None if there are under 2, or labels differ."""
    all_images = [run.sets[set_name].images for run in (*runs, *baseline_runs)]
    common_hashes = set.intersection(
        *({image.content_hash for image in images} for images in all_images)
    )
    if len(common_hashes) < 2:
        return None
    common_images = [
        [image for image in images if image.content_hash in common_hashes] for images in all_images
    ]
    label_lists = {
        tuple((image.content_hash, image.label) for image in images) for images in common_images
    }
    if len(label_lists) > 1:
        return None
    predictions = np.array([[image.prediction for image in images] for images in common_images])
    return PairedPredictions(
        variant=_repeat_if_deterministic(predictions[: len(runs)], runs[0]),
        baseline=_repeat_if_deterministic(predictions[len(runs) :], baseline_runs[0]),
        labels=np.array([image.label for image in common_images[0]]),
        groups=np.array([image.group for image in common_images[0]]),
    )


def _repeat_if_deterministic(predictions: np.ndarray, run: RunResult) -> np.ndarray:
    """Give a finished scorer two equal seeds: its variance over seeds is zero, not unknown."""
    return np.repeat(predictions, 2, axis=0) if run.seed is None else predictions


def _describe_errors(runs: Sequence[RunResult], settings: SweepSettings) -> str:
    errors = [run.error for run in runs if run.error]
    if not errors:
        return ""
    unit = "seeds" if settings.split_count == 1 else "runs"
    return "; ".join([f"{len(errors)} of {len(runs)} {unit} failed", *dict.fromkeys(errors)])


def _describe_method(plan: SweepPlan, rows: Sequence[ResultRow]) -> str:
    """Describe only the statistics that `rows` contain."""
    has_several_splits = plan.settings.split_count > 1
    sentences = []
    if any(row["srcc_std"] is not None for row in rows):
        statistic = "Median" if has_several_splits else "Mean"
        protocol = describe_protocol(plan.settings)
        sentences.append(f"{statistic} ± standard deviation over {protocol}; ranked on validation.")
    elif plan.variants:
        sentences.append("One seed; ranked on validation.")
    if any(row["low"] is not None for row in rows):
        variance_sources = "both images and seeds" if plan.variants else "the choice of images"
        if has_several_splits:
            variance_sources = "images and overlapping splits"
        sentences.append(
            f'Intervals are for the mean paired difference in SRCC from "{plan.rows[0].name}", '
            f"allow for {variance_sources}, "
            f"and hold jointly at {1 - ERROR_RATE:.0%} within each table."
        )
    return " ".join(sentences)
