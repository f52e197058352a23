"""The command `zoo eval`."""

import logging
from typing import Any

import click

from zoo.cli.options import (
    OUTPUT_FILE,
    add_model_options,
    format_option,
    overrides_argument,
    overwrite_option,
)
from zoo.cli.output import print_rows

logger = logging.getLogger(__name__)


@click.command("eval")
@click.argument("predictor", metavar="CHECKPOINT_OR_TABLE")
@overrides_argument
@click.option(
    "--split",
    type=click.Choice(["auto", "test", "validation", "all"]),
    default="auto",
    help="Split to evaluate. auto selects the dataset's own test split if it has one, and "
    "otherwise every unseen image.",
)
@click.option(
    "--same-scale",
    is_flag=True,
    help="Declare that the labels and the predictions share a scale, to report RMSE and MAE.",
)
@click.option(
    "--predictions", type=OUTPUT_FILE, help="Write the per-image predictions to this CSV file."
)
@overwrite_option
@add_model_options
@format_option
def evaluate_predictor(
    predictor: str, overrides: tuple[str, ...], output_format: str, **options: Any
) -> None:
    """Evaluate a checkpoint on rated images it has not seen.

    The first argument can also be another tool's predictions, as a table with the columns image
    and score. If lower is better in that table, pass scores.higher_is_better=false. If the labels
    are keep and reject, the command suggests a score threshold.
    """
    from zoo.evaluation.run import evaluate

    result = evaluate(predictor, overrides, **options)
    row = {"split": result.split, **result.metrics, "left_out": result.excluded_count}
    if result.threshold_suggestion:
        logger.info("%s", result.threshold_suggestion.format_message())
        row |= result.threshold_suggestion.to_dict()
    elif "srcc" in result.metrics and "rmse" not in result.metrics:
        logger.info(
            "No RMSE or MAE: the labels may be on a different scale than the predictions. "
            "If the scale is the same, pass --same-scale."
        )
    print_rows([row], output_format, row)
