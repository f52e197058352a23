"""`zoo compare` over splits and folds, with finished scorers."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same_weights, require_resource
from matplotlib.axes import Axes
from scipy import stats

import zoo
from zoo.config import strict_yaml

NOTE = "50% of α & $5 ≥ x_1 -- [a] \\input{b}"  # noqa: RUF001


def read_labels(label_table):
    return pd.read_csv(label_table).iloc[:, :2].set_axis(["image", "score"], axis=1)


def read_test_predictions(run_directory):
    return pd.read_csv(run_directory / "predictions.csv").query("split == 'test'")


def get_test_rows(results):
    """Return the rows of the test set, keyed by the last word of their name."""
    return {row["variant"].split()[-1]: row for row in results.rows if row["set"] == "test"}


@pytest.fixture(scope="module")
def results(tiny_recipe, label_table, trained_run, tmp_path_factory):
    """Four splits of two recipes, a nearly exact score table, and a checkpoint from split 0."""
    directory = tmp_path_factory.mktemp("protocol")
    labels = read_labels(label_table)
    labels.assign(score=np.arange(60) / 100 - labels["score"]).to_csv(directory / "table.csv")
    mlp_recipe = {"extends": str(tiny_recipe), "model.layers": "mlp"}
    variants = {
        "graph": {"recipe": str(tiny_recipe), "published": 0.859, "note": NOTE},
        "*plain": {"recipe": mlp_recipe, "train.lr": 1e-9},
        "table": {"scores": "table.csv", "higher_is_better": False, "published": "0.8?"},
    }
    (directory / "s.yaml").write_text(strict_yaml.dump_yaml({"splits": 4, "variants": variants}))
    return zoo.compare([directory / "s.yaml", trained_run], out=directory / "out", label="tab:mine")


def test_variants_share_their_splits_and_rows_aggregate_the_runs(results):
    test_images = {}
    srcc = {}
    for name in ("graph", "plain"):
        frames = list(
            map(read_test_predictions, sorted(results.directory.glob(f"runs/{name}-*/*")))
        )
        test_images[name] = [frozenset(frame["image"]) for frame in frames]
        srcc[name] = np.array(
            [stats.spearmanr(frame["prediction"], frame["label"]).statistic for frame in frames]
        )
    assert test_images["graph"] == test_images["plain"]
    assert len(set(test_images["graph"])) == 4

    row = get_test_rows(results)["*plain"]
    expected = srcc["plain"]
    assert (row["splits"], row["seeds"], row["n"]) == (4, 1, 12)
    assert [row[f"srcc_{key}"] for key in ("median", "std", "min", "max")] == pytest.approx(
        [np.median(expected), expected.std(ddof=1), expected.min(), expected.max()]
    )
    assert row["srcc_difference"] == pytest.approx(np.mean(expected - srcc["graph"]))
    assert row["low"] < row["srcc_difference"] < row["high"]
    with (results.directory / "runs.csv").open() as file:
        runs = [run for run in csv.DictReader(file) if run["variant"] == "graph"]
    assert [float(run["srcc"]) for run in runs if run["set"] == "test"] == pytest.approx(
        srcc["graph"]
    )


def test_run_on_a_later_split_equals_training_its_recipe_alone(results):
    (run_directory,) = results.directory.glob("runs/graph-*/split-3-*")
    assert_same_weights(run_directory, zoo.train(run_directory))


def test_finished_scorers_are_evaluated_only_on_unseen_images(results, trained_run):
    rows = get_test_rows(results)
    assert rows["table"]["srcc_min"] > 0.9
    assert rows["table"]["all_images"]
    assert (rows["table"]["rmse"], rows["table"]["published"]) == (None, "0.8?")
    assert not rows["(checkpoint)"]["all_images"]
    assert rows["(checkpoint)"]["gmacs"] == pytest.approx(trained_run.metrics["gmacs"])
    assert rows["(checkpoint)"]["parameters"] == trained_run.metrics["parameters"]

    unseen_images = set(read_test_predictions(trained_run.directory)["image"])
    unseen_counts = [
        len(unseen_images & set(read_test_predictions(run_directory)["image"]))
        for run_directory in sorted(results.directory.glob("runs/graph-*/*"))
    ]
    runs = [run for run in results.runs if run["set"] == "test" and "checkpoint" in run["variant"]]
    assert {run["split"]: run["n"] for run in runs} == {
        split_index: count for split_index, count in enumerate(unseen_counts) if count
    }
    assert runs[0]["srcc"] == pytest.approx(trained_run.metrics["test"]["srcc"])


def test_latex_table_and_figures_compile(results):
    require_resource(shutil.which("pdflatex"), "pdflatex")
    shutil.copytree(results.directory, "out", ignore=shutil.ignore_patterns("runs"))
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"\input{out/results.tex}\includegraphics{out/figures/srcc.pdf}"
        r"\includegraphics{out/figures/gmacs.pdf}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], check=True, stdin=subprocess.DEVNULL)
    assert r"\newlabel{tab:mine}" in Path("paper.aux").read_text()


def test_folds_test_each_image_once_and_a_numeric_axis_gives_a_curve(
    tiny_recipe, invoke_cli, monkeypatch
):
    curves = []
    plot = Axes.plot

    def record_curve(axes, x, y, *args, **kwargs):
        curves.append((list(x), list(y)))
        return plot(axes, x, y, *args, **kwargs)

    monkeypatch.setattr(Axes, "plot", record_curve)
    options = ("--folds=2", "--vary=model.graph.k=3,1", "--columns=range,gmacs")
    header = invoke_cli("compare", tiny_recipe, *options).stdout.splitlines()[1]
    assert header.split() == ["Variant", "SRCC", "range", "GMACs"]
    output_directory = Path("runs/compare")
    frames = map(read_test_predictions, output_directory.glob("runs/graph.k-1*/*"))
    test_images = [name for frame in frames for name in frame["image"]]
    assert len(test_images) == len(set(test_images)) == 60
    rows = json.loads((output_directory / "results.json").read_text())["results"]
    medians = {row["variant"]: row["srcc_median"] for row in rows if row["set"] == "test"}
    assert curves[0] == ([1, 3], [medians["graph.k=1"], medians["graph.k=3"]])
    assert (output_directory / "figures/curve-graph.k.pdf").read_bytes().startswith(b"%PDF")
    assert "Runs to train: 0." in invoke_cli("compare", tiny_recipe, *options, "--dry-run").stderr


def test_score_tables_without_a_recipe_are_compared_on_every_image(label_table):
    labels = read_labels(label_table)
    noise = np.random.default_rng(0).normal(size=60)
    for name, noise_scale in (("poor", 100), ("good", 3)):
        labels.assign(score=labels["score"] + noise_scale * noise).to_csv(f"{name}.csv")
    _, row = zoo.compare(["poor.csv", "good.csv"], {"data.labels": label_table}).rows
    assert (row["set"], row["variant"], row["n"], row["verdict"]) == ("all", "good", 60, "better")


def test_dry_run_reports_the_errors_that_the_runs_would_raise(
    tiny_recipe, writable_label_table, trained_run, invoke_cli
):
    def get_error(*arguments):
        command = ("compare", tiny_recipe, *arguments, "--dry-run", "--out=out")
        return invoke_cli(*command, status=2).stderr

    Path("w.safetensors").write_text("not weights")
    assert "does not hold weights" in get_error("model.backbone.weights=w.safetensors")
    assert "cannot be evaluated" in get_error(trained_run.directory, "data.split_seed=2")
    next(writable_label_table.parent.glob("*.png")).write_text("not an image")
    assert "cannot be read" in get_error(f"data.labels={writable_label_table}")
    assert not Path("out").exists()
    Path("out").mkdir()
    Path("out/runs.csv").write_text("user content")
    assert "--overwrite" in get_error()


def test_overwrite_never_replaces_an_input_score_table(label_table):
    read_labels(label_table).to_csv("results.csv")
    sweep = {"variants": {"table": {"scores": "results.csv"}}}
    with pytest.raises(zoo.ZooError, match=r"results\.csv is an input"):
        zoo.compare(sweep, {"data.labels": label_table}, out=".", overwrite=True)
