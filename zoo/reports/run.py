"""The HTML report of a training run: learning curves, predictions and the largest errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from zoo.config import strict_yaml
from zoo.config.schema import Recipe
from zoo.datasets.samples import Dataset, Sample
from zoo.evaluation.metrics import METRIC_TITLES
from zoo.reports.pages import make_thumbnail_uri, render_template, to_data_uri
from zoo.reports.plots import BLUE, GRAY, create_figure, encode_figure

_MAX_ERROR_IMAGES = 12


def render_run_report(
    title: str,
    recipe: Recipe,
    metrics: dict[str, Any],
    history: list[dict[str, Any]],
    dataset: Dataset,
    predictions: np.ndarray,
) -> str:
    """Render a run's report, on the test split, or on validation if there is no test split.

    Args:
        title: Title of the page.
        recipe: The recipe that was trained.
        metrics: The content of metrics.json.
        history: The rows of history.csv.
        dataset: The rated data set.
        predictions: The calibrated score of each of `dataset.samples`, shape [samples].

    Returns:
        A self-contained HTML page.
    """
    split = "test" if dataset.get_split("test") else "validation"
    scored_samples = [
        (sample, float(prediction))
        for sample, prediction in zip(dataset.samples, predictions, strict=True)
        if sample.split == split
    ]
    scored_samples.sort(key=lambda pair: -abs(pair[0].score - pair[1]))
    # A model that is solved in closed form has no learning curves.
    has_curves = any(key.startswith("loss_") for key in history[0])
    with create_figure(11 if has_curves else 4.5, 3.4) as figure:
        panels = figure.subplots(1, 3 if has_curves else 1, squeeze=False)[0]
        if has_curves:
            _draw_learning_curves(panels[0], panels[1], history, metrics["best_epoch"])
        _draw_predictions(panels[-1], scored_samples, split)
        plot = to_data_uri(encode_figure(figure), "png")
    cards = [
        {
            "image": make_thumbnail_uri(sample.path),
            "name": sample.name,
            "text": f"label {sample.score:.4g}, prediction {prediction:.4g}",
        }
        for sample, prediction in scored_samples[:_MAX_ERROR_IMAGES]
    ]
    return render_template(
        "run",
        title=title,
        origin=dataset.origin,
        table=[_format_metrics_row(name, metrics[name]) for name in ("validation", "test")],
        plot=plot,
        cards=cards,
        split=split,
        has_curves=has_curves,
        metrics=metrics,
        recipe=strict_yaml.dump_yaml(recipe.to_dict()),
    )


def _format_metrics_row(split: str, metrics: dict[str, Any]) -> dict[str, Any]:
    row = {"Split": split, "Images": metrics["n"]}
    for name, title in METRIC_TITLES.items():
        row[title] = "" if metrics[name] is None else f"{metrics[name]:.4f}"
    return row


def _draw_predictions(
    axes: Axes, scored_samples: Sequence[tuple[Sample, float]], split: str
) -> None:
    labels = [sample.score for sample, _ in scored_samples]
    predictions = [prediction for _, prediction in scored_samples]
    axes.scatter(labels, predictions, 10, BLUE, alpha=0.6)
    axes.axline((labels[0], labels[0]), slope=1, color=GRAY, linewidth=1)
    axes.set(title=f"Predictions against labels ({split})", xlabel="label", ylabel="prediction")


def _draw_learning_curves(
    loss_axes: Axes, validation_axes: Axes, history: list[dict[str, Any]], best_epoch: int
) -> None:
    epochs = [row["epoch"] for row in history]
    for key in history[0]:
        if key in ("epoch", "seconds"):
            continue
        axes = loss_axes if key.startswith("loss_") else validation_axes
        values = np.array([row[key] for row in history], float)
        axes.plot(epochs, values, ".-", label=key.removeprefix("loss_").removeprefix("validation_"))
    validation_axes.axvline(best_epoch, color=GRAY, linestyle=":", label="selected epoch")
    for axes, title in ((loss_axes, "Training loss"), (validation_axes, "Validation metrics")):
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(frameon=False)
