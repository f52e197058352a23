"""The command `zoo compare`."""

import logging
import os
import sys
from typing import Any

import click

from zoo.cli.error_handling import EXIT_FAILED_INPUTS, set_resume_hint
from zoo.cli.options import OUTPUT_DIRECTORY, add_model_options, format_option
from zoo.cli.output import print_rows, print_table, print_text

logger = logging.getLogger(__name__)


@click.command("compare")
@click.argument("arguments", nargs=-1, required=True, metavar="SOURCE... [KEY=VALUE]...")
@click.option(
    "--vary",
    multiple=True,
    metavar="KEY=A,B",
    help="Add a variant for every listed value of a recipe key. Can be repeated to form a grid.",
)
@click.option("--recipe", help="Base recipe that replaces the sweep's own.")
@click.option("--splits", type=click.IntRange(1, 1000), help="Number of random splits.")
@click.option("--folds", type=click.IntRange(2, 1000), help="Number of cross-validation folds.")
@click.option(
    "--seeds",
    type=click.IntRange(1, 1000),
    help="Number of runs per variant and split. Default: 3 for one split, and 1 for several.",
)
@click.option(
    "--baseline", help="The variant that the others are tested against. Default: the first."
)
@click.option(
    "--columns", metavar="A,B", help="Columns of the tables, such as srcc,plcc_logistic,gmacs."
)
@click.option(
    "--label", help='Label of the LaTeX table. Default: "tab:" followed by the name of --out.'
)
@click.option(
    "--out",
    type=OUTPUT_DIRECTORY,
    default="runs/compare",
    show_default=True,
    help="Output directory for the runs and the results.",
)
@click.option(
    "--dry-run", is_flag=True, help="Validate the data and list the variants, without training."
)
@click.option(
    "--overwrite",
    is_flag=True,
    help="Retrain outdated runs, and replace existing files that this command did not write.",
)
@add_model_options
@format_option
def compare_variants(
    arguments: tuple[str, ...], vary: tuple[str, ...], output_format: str, **options: Any
) -> None:
    """Train variants on the same splits, and compare them.

    A SOURCE is a recipe, a sweep, a finished run, a checkpoint, or another tool's predictions as a
    table with the columns image and score. Use checkpoint:NAME for a checkpoint that has the same
    name as a recipe. Differences from the baseline are tested for statistical significance.
    """
    set_resume_hint("Run it again to continue.")
    from zoo.sweeps.run import compare
    from zoo.sweeps.specification import parse_vary

    overrides = [item for item in arguments if "=" in item and not os.path.exists(item)]
    sources = [item for item in arguments if item not in overrides]
    if not sources:
        raise click.UsageError("Missing argument SOURCE: name a recipe or a sweep.")
    results = compare(sources, overrides, vary=parse_vary(vary), processes=None, **options)
    if options["dry_run"]:
        return
    if not results.rows:
        sys.exit(EXIT_FAILED_INPUTS)
    if output_format == "table":
        for title, table in results.tables.items():
            print_text(title)
            print_table(table)
        print_text(results.method)
    else:
        print_rows(results.rows, output_format)
    logger.info(
        "Report: %s, beside results.csv, .json, .md, .tex and figures/",
        results.directory / "report.html",
    )
    if any(row["errors"] for row in results.rows):
        sys.exit(EXIT_FAILED_INPUTS)
