"""Evaluation of another tool's table of predictions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import zoo


@pytest.fixture
def predictions(label_table):
    """Noisy predictions, in another order and on another scale than the labels."""
    frame = pd.read_csv(label_table).iloc[::-1, :2].set_axis(["image", "mos"], axis=1)
    noise = np.random.default_rng(0).normal(0, 0.2, len(frame))
    return frame.assign(score=(frame["mos"] / 100 + noise).round(4))


def compute_metrics(label_table, *overrides, path="t.csv", **options):
    return zoo.evaluate(path, [f"data.labels={label_table}", *overrides], **options).metrics


WRITERS = {
    "with labels": lambda frame: frame.to_csv("t.csv"),
    "no header": lambda frame: frame[["image", "score"]].to_csv("t.csv", index=False, header=False),
    "custom header": lambda frame: (
        frame.set_index("image")["score"].rename("musiq").to_csv("t.csv")
    ),
    "decimal commas": lambda frame: frame.to_csv(
        "t.csv", sep=";", decimal=",", encoding="utf-8-sig"
    ),
    "windows paths": lambda frame: frame.assign(
        image="D:\\Set\\" + frame["image"].str.upper()
    ).to_csv("t.csv"),
    "no extension": lambda frame: frame.assign(image=frame["image"].str[:-4]).to_csv("t.csv"),
    "duplicate and unmatched rows": lambda frame: pd.concat(
        [frame, frame[:3], frame[:2].assign(image=["x.jpg", "y.jpg"])]
    ).to_csv("t.csv"),
    "workbook": lambda frame: frame.to_excel("t.xlsx", startrow=2, startcol=1, index=False),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_table_variants_give_the_same_metrics(writer, predictions, label_table):
    WRITERS[writer](predictions)
    metrics = compute_metrics(label_table, path=next(Path().glob("t.*")))
    expected = stats.spearmanr(predictions["score"], predictions["mos"]).statistic
    assert metrics["srcc"] == pytest.approx(expected)
    assert metrics["n"] == 60
    assert "rmse" not in metrics


def test_direction_and_scale_come_from_options(predictions, label_table, invoke_cli):
    predictions.assign(score=-predictions["score"]).to_csv("t.csv")
    result = invoke_cli("eval", "t.csv", f"data.labels={label_table}", "--format=json")
    assert "scores.higher_is_better=false" in result.stderr
    srcc = compute_metrics(label_table, "scores.higher_is_better=false")["srcc"]
    assert srcc > 0.5
    assert json.loads(result.stdout)["srcc"] == pytest.approx(-srcc)
    assert compute_metrics(label_table, "data.higher_is_better=false")["srcc"] == pytest.approx(
        srcc
    )
    predictions.assign(score=predictions["mos"] + 2).to_csv("t.csv")
    assert compute_metrics(label_table, same_scale=True)["rmse"] == pytest.approx(2)


def test_conflicting_ambiguous_and_missing_scores_are_rejected(predictions, label_table):
    def assert_rejected(frame, message):
        frame.to_csv("t.csv", index=False)
        with pytest.raises(zoo.ZooError, match=message):
            compute_metrics(label_table)

    assert_rejected(pd.concat([predictions, predictions[:1].assign(score=7)]), "several scores")
    assert_rejected(predictions.rename(columns={"score": "niqe"}), "Set scores.score_column")
    assert_rejected(
        predictions.assign(image="x-" + predictions["image"]), "no row matches an image"
    )
    with_blank = predictions.assign(score=predictions["score"].where(predictions.index > 0))
    assert_rejected(with_blank[1:], "2 of the 60.*blank")
    assert compute_metrics(label_table, "scores.allow_missing=true")["n"] == 58


@pytest.mark.parametrize(
    ("content", "key"),
    [
        (b"image;score\na.png;1,234", "decimal"),
        ("image,score\na.png,1".encode("utf-16"), "encoding"),
        (b"left,right,score\na.png,b.png,1", "file_column"),
    ],
)
def test_reader_errors_name_keys_of_the_scores_section(content, key, label_table):
    Path("t.csv").write_bytes(content)
    with pytest.raises(zoo.ZooError, match=rf"[Ss]et scores\.{key}"):
        compute_metrics(label_table)


def test_files_with_the_same_name_are_matched_by_directory(label_table):
    for directory, source in zip("abc", label_table.parent.glob("*.png"), strict=False):
        Path(directory).mkdir()
        shutil.copy(source, f"{directory}/1.png")
    Path("l.csv").write_text("a/1.png,1\nb/1.png,2\nc/1.png,3")
    Path("t.csv").write_text("/x/c/1.png,30\n/x/a/1.png,10\n/x/b/1.png,20")
    assert zoo.evaluate("t.csv", "data.labels=l.csv").predicted.tolist() == [10, 20, 30]
    # A row with a longer matching suffix takes precedence, and the other row is ignored.
    Path("t.csv").write_text(f"c/1.png,30\nb/1.png,20\n/x/a/1.png,99\n{Path.cwd()}/a/1.png,10")
    assert zoo.evaluate("t.csv", "data.labels=l.csv").predicted.tolist() == [10, 20, 30]
    Path("t.csv").write_text("1.png,30")
    with pytest.raises(zoo.ZooError, match="could be"):
        compute_metrics("l.csv")


def test_run_predictions_are_evaluated_only_on_unseen_images(trained_run, label_table):
    expected = trained_run.metrics["test"]
    path = trained_run.directory / "predictions.csv"
    assert compute_metrics(label_table, path=path, same_scale=True) == pytest.approx(expected)
    assert zoo.evaluate(trained_run).metrics == pytest.approx(expected, abs=1e-3)
