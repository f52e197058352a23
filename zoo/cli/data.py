"""The commands `zoo data check` and `zoo data synth`."""

import logging
import sys
from pathlib import Path
from typing import Any

import click

from zoo.cli.error_handling import EXIT_FAILED_INPUTS, EXIT_INVALID_USAGE
from zoo.cli.options import OUTPUT_DIRECTORY, format_option, overrides_argument
from zoo.cli.output import print_rows, print_text
from zoo.errors import ZooError, format_list

logger = logging.getLogger(__name__)

_HISTOGRAM_WIDTH = 40

data_group = click.Group("data", help="Validate a dataset, or generate a synthetic one.")


@data_group.command("check")
@overrides_argument
@format_option
def check_data(overrides: tuple[str, ...], output_format: str) -> None:
    """Validate a dataset, and summarize it.

    Decodes every image, and reports all problems with the split counts, image sizes and score
    distribution. The arguments are data.* overrides, optionally preceded by a recipe. The exit
    status is 2 if there is a problem.
    """
    from zoo.config.recipe import load_data_config
    from zoo.datasets.loading import inspect_datasets
    from zoo.datasets.validation import summarize_dataset

    recipe = None
    if overrides and "=" not in overrides[0]:
        recipe = overrides[0]
        overrides = overrides[1:]
    datasets = inspect_datasets(load_data_config(recipe, overrides))
    summaries = [summarize_dataset(dataset) for dataset in datasets]
    if output_format == "table":
        print_text("\n\n".join(map(_format_summary, summaries)))
    else:
        document = summaries[0] | {"other_sources": summaries[1:]}
        print_rows(list(map(_flatten_summary, summaries)), output_format, document)
    if any(summary["problems"] for summary in summaries):
        sys.exit(EXIT_INVALID_USAGE)


def _flatten_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """Return the scalar fields and the problems of `summary`, as a CSV row."""
    row = {key: value for key, value in summary.items() if not isinstance(value, dict | list)}
    return row | {"problems": "; ".join(summary["problems"])}


def _format_summary(summary: dict[str, Any]) -> str:
    splits = ", ".join(f"{count} {split}" for split, count in summary["splits"].items())
    sizes = format_list([f"{size} ({count})" for size, count in summary["sizes"].items()], 5)
    lines = [
        summary["source"],
        f"Images: {summary['images']} ({splits})",
        f"Groups: {summary['groups']}; duplicate files: {summary['duplicates']}",
        f"Sizes: {sizes}",
    ]
    if summary["histogram"]:
        direction = "higher" if summary["higher_is_better"] else "lower"
        statistics = (
            f"{key} {summary[key]:.4g}" for key in ("mean", "std", "min", "median", "max")
        )
        lines.append(f"Scores ({direction} is better): {', '.join(statistics)}")
        lines += _format_histogram(summary["histogram"])
    lines += [f"Note: {note}" for note in summary["notes"]]
    lines += [f"Problem: {problem}" for problem in summary["problems"]] or ["No problems."]
    return "\n".join(lines)


def _format_histogram(intervals: list[dict[str, Any]]) -> list[str]:
    max_count = max(interval["images"] for interval in intervals)
    lines = []
    for interval in intervals:
        bar = "#" * round(_HISTOGRAM_WIDTH * interval["images"] / max_count)
        lines.append(
            f"{interval['from']:10.4g} to {interval['to']:<8.4g}{bar} {interval['images']}"
        )
    return lines


@data_group.command("synth")
@click.argument(
    "paths", nargs=-1, metavar="[PHOTOS]...", type=click.Path(exists=True, path_type=Path)
)
@click.option(
    "--out",
    type=OUTPUT_DIRECTORY,
    required=True,
    help="Output directory for the images and labels.csv.",
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, help="Seed of the distortion kinds and strengths."
)
@click.option(
    "--rounds",
    "round_count",
    type=click.IntRange(1),
    default=1,
    help="Number of times that every distortion family is sampled per image.",
)
@click.option(
    "--subtle",
    is_flag=True,
    help="Generate quality-neutral edits, slight distortions and blurred subjects instead.",
)
def synthesize_data(
    paths: tuple[Path, ...], out: Path, seed: int, round_count: int, subtle: bool
) -> None:
    """Generate a dataset with synthetic labels.

    PHOTOS are files or directories of undistorted, unlabeled images. Their distorted variants form
    ranked groups, for use as an order-only source. Without PHOTOS, generates distorted patterns
    that are labeled by distortion strength.
    """
    from zoo.datasets.ranked_groups import find_source_images, write_ranked_groups
    from zoo.datasets.synthetic import TABLE_FILENAME, write_synthetic_dataset

    if (out / TABLE_FILENAME).exists():
        raise ZooError(f"{out / TABLE_FILENAME} already exists; choose another --out")
    if not paths:
        if subtle:
            raise ZooError("--subtle requires PHOTOS")
        table = write_synthetic_dataset(out, seed=seed)
        print_text(f"Synthetic labels, computed from distortion strength: {table}")
        return
    image_paths = find_source_images(paths, out)
    table, errors = write_ranked_groups(image_paths, out, seed, round_count, subtle)
    for error in errors:
        logger.warning("%s", error)
    print_text(
        f"Synthetic ranked groups. Add to data.sources: {{labels: {table}, order_only: true}}"
    )
    if errors:
        sys.exit(EXIT_FAILED_INPUTS)
