"""`zoo.evaluate` on checkpoints: the images that it uses, and its predictions."""

from pathlib import Path

import pytest

import zoo
from zoo.datasets.synthetic import write_synthetic_dataset
from zoo.evaluation import predictions


@pytest.mark.parametrize(
    ("split", "metrics_key", "excluded_count"),
    [("auto", "test", 48), ("test", "test", 0), ("validation", "validation", 0)],
)
def test_evaluation_reproduces_the_metrics_of_the_run(
    trained_run, split, metrics_key, excluded_count
):
    result = zoo.evaluate(trained_run, split=split, device="cpu")
    assert result.metrics == pytest.approx(trained_run.metrics[metrics_key], abs=1e-3)
    assert result.excluded_count == excluded_count
    assert {row["split"] for row in result.rows()} == {metrics_key}


def test_predictions_match_the_scorer_for_any_batch_size(trained_run, monkeypatch):
    # A batch is full after three encoded images, which would separate an image from its mirror.
    monkeypatch.setattr(predictions, "_NODES_PER_BATCH", 18)
    result = zoo.evaluate(trained_run, device="cpu")
    scorer = zoo.load(trained_run, device="cpu")
    expected = [scorer.score(sample.path) for sample in result.samples]
    assert result.predicted == pytest.approx(expected, abs=1e-2)


def test_errors_on_another_dataset_require_same_scale(trained_run):
    table = write_synthetic_dataset(Path("other"), pattern_count=1, size=64, seed=9)
    overrides = {"data.labels": table.rename(table.with_name("ratings.csv"))}
    assert "mae" not in zoo.evaluate(trained_run, overrides).metrics
    result = zoo.evaluate(trained_run, overrides, same_scale=True)
    errors = [abs(row["prediction"] - row["label"]) for row in result.rows()]
    assert result.metrics["mae"] == pytest.approx(sum(errors) / 6)


def test_unknown_split_is_rejected_with_a_suggestion(trained_run):
    with pytest.raises(zoo.ZooError, match='Did you mean "test"'):
        zoo.evaluate(trained_run, split="tset")
