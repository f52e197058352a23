"""The aggregation of run results with known values. Nothing is trained."""

from pathlib import Path

import numpy as np
import pytest

from zoo.evaluation.metrics import compute_metrics
from zoo.sweeps.planning import SweepPlan
from zoo.sweeps.results import RunResult, SetResult, summarize_results
from zoo.sweeps.rows import FinishedScorer
from zoo.sweeps.specification import SweepSettings
from zoo.sweeps.statistics import PairedPredictions, estimate_srcc_difference
from zoo.utils.hardware import Hardware

LABELS = np.arange(12.0)


def make_set_result(predictions, labels=LABELS):
    rows = [
        {"content": f"{index:02}", "label": label, "group": index // 2 + 1, "prediction": value}
        for index, (label, value) in enumerate(zip(labels, predictions, strict=True))
    ]
    return SetResult.from_rows(compute_metrics(predictions, labels, with_logistic=False), rows)


def make_run(test_predictions, validation_predictions=LABELS, seed=0, split_index=0):
    sets = {
        "validation": make_set_result(validation_predictions),
        "test": make_set_result(test_predictions),
    }
    return RunResult(split_index, seed, sets)


def summarize_test_rows(runs_by_name, **settings):
    """Return the rows of the test set by name. The first name is the baseline."""
    rows = [FinishedScorer(name=name, file=Path(name)) for name in runs_by_name]
    plan = SweepPlan(rows, SweepSettings(**settings), Path(), Hardware.select("cpu"), 1, {})
    results = summarize_results(plan, {row.result_key: runs_by_name[row.name] for row in rows})
    return {row["variant"]: row for row in results.rows if row["set"] == "test"}


def test_rows_are_ranked_by_validation_and_failed_rows_come_last():
    rows = summarize_test_rows(
        {
            "failed": [RunResult(0, 0, error="diverged")],
            "best on test": [make_run(LABELS, validation_predictions=-LABELS)],
            "best on validation": [make_run(-LABELS)],
        }
    )
    assert [(name, row["rank"], row["verdict"]) for name, row in rows.items()] == [
        ("best on validation", 1, "not comparable"),
        ("best on test", 2, "not comparable"),
        ("failed", 3, "failed"),
    ]


def test_constant_predictions_count_as_zero_correlation():
    rows = summarize_test_rows({"a": [make_run(LABELS), make_run(np.zeros(12), seed=1)]})
    assert (rows["a"]["srcc"], rows["a"]["srcc_min"]) == pytest.approx((0.5, 0))


def test_seeds_are_averaged_within_each_split():
    signs_by_split = [(1, 1), (1, -1), (1, 1)]
    runs = [
        make_run(sign * LABELS, seed=seed, split_index=split_index)
        for split_index, signs in enumerate(signs_by_split)
        for seed, sign in enumerate(signs)
    ]
    row = summarize_test_rows({"a": runs}, splits=3, seeds=2)["a"]
    assert (row["splits"], row["seeds"], row["n"]) == (3, 2, 12)
    assert [row[key] for key in ("srcc", "srcc_median", "srcc_std", "srcc_min")] == pytest.approx(
        [2 / 3, 1, np.std([1, 0, 1], ddof=1), 0]
    )


def test_intervals_use_the_groups_and_correct_for_the_number_of_comparisons():
    predictions = LABELS + np.random.default_rng(0).normal(0, 3, (3, 2, 12))
    rows = summarize_test_rows(
        {
            name: [make_run(values, seed=seed) for seed, values in enumerate(seeds)]
            for name, seeds in zip("abc", predictions, strict=True)
        }
    )
    split = PairedPredictions(predictions[1], predictions[0], LABELS, np.arange(12) // 2)
    expected = estimate_srcc_difference([split], comparison_count=2)
    assert (rows["b"]["low"], rows["b"]["high"]) == pytest.approx((expected.low, expected.high))


def test_rows_with_different_labels_are_not_compared():
    relabeled = RunResult(0, 0, {"test": make_set_result(LABELS, labels=LABELS + 1)})
    row = summarize_test_rows({"a": [make_run(LABELS)], "b": [relabeled]})["b"]
    assert (row["verdict"], row["srcc_difference"]) == ("not comparable", None)
