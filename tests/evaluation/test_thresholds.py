"""Threshold suggestions from keep and reject labels."""

import json
from pathlib import Path

import numpy as np
import pytest

import zoo
from zoo.evaluation.thresholds import suggest_threshold


def write_verdicts(paths, verdicts):
    lines = [f"{path},{verdict}\n" for path, verdict in zip(paths, verdicts, strict=True)]
    Path("verdicts.csv").write_text("".join(["photo,verdict\n", *lines]))


@pytest.mark.parametrize(("sign", "option"), [(1, "--above 32.5"), (-1, "--below -32.5")])
def test_threshold_precision_and_recall_match_hand_computed_values(sign, option):
    scores = np.array([10, 20, 30, 62, 35, 60, 70, 80, 90.0])
    is_kept = np.arange(9) >= 4
    suggestion = suggest_threshold(sign * scores, is_kept, higher_is_better=sign > 0)
    assert suggestion.to_dict() == {
        "threshold": sign * 32.5,
        "precision": 5 / 6,
        "recall": 1,
        "held_out_precision": 4 / 6,
        "held_out_recall": 4 / 5,
    }
    assert option in suggestion.format_message()
    assert suggest_threshold(scores, np.ones(9, bool), higher_is_better=True) is None


def test_suggested_threshold_selects_the_kept_images(image_files, trained_run, invoke_cli):
    results = zoo.scan("photos", trained_run.directory, out="a.jsonl")
    ranked_paths = [row["path"] for row in results.select(sort="best")]
    verdicts = ["Keep", "keep", "KEEP", "keep ", "reject", "Reject"]
    write_verdicts(ranked_paths, verdicts)
    for scorer in (trained_run.directory, "a.jsonl"):
        result = invoke_cli("eval", scorer, "data.labels=verdicts.csv", "--format=json")
        row = json.loads(result.stdout)
        assert (row["precision"], row["recall"]) == (1, 1)
        listing = invoke_cli(
            "score", "a.jsonl", f"--above={row['threshold']}", "--sort=best"
        ).stdout
        assert [line.split()[1] for line in listing.splitlines()] == ranked_paths[:4]
    write_verdicts(ranked_paths, [*verdicts[:5], "maybe"])
    result = invoke_cli("eval", trained_run.directory, "data.labels=verdicts.csv", status=2)
    assert '"maybe"' in result.stderr


def test_threshold_is_on_the_scale_of_a_lower_is_better_scorer(image_files):
    write_verdicts(image_files, ["keep"] * 4 + ["reject"] * 2)
    lines = [f"{path},{10 * index}\n" for index, path in enumerate(image_files)]
    Path("scores.csv").write_text("".join(["image,score\n", *lines]))
    overrides = ["data.labels=verdicts.csv", "scores.higher_is_better=false"]
    suggestion = zoo.evaluate("scores.csv", overrides).threshold_suggestion
    assert (suggestion.threshold, suggestion.precision, suggestion.recall) == (35, 1, 1)
