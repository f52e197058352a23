"""The commands `zoo train` and `zoo pretrain`."""

import logging
from collections.abc import Callable
from typing import Any

import click

from zoo.cli.error_handling import set_resume_hint
from zoo.cli.options import OUTPUT_DIRECTORY, add_model_options, format_option, overrides_argument
from zoo.cli.output import print_rows

logger = logging.getLogger(__name__)

_RESUME_HINT = "Add --resume to continue."


def _add_run_parameters[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the arguments and options that training and pre-training share."""
    decorators = (
        click.argument("recipe"),
        overrides_argument,
        click.option(
            "--out",
            type=OUTPUT_DIRECTORY,
            help="The run directory. Default: a new directory in runs/.",
        ),
        click.option(
            "--resume",
            is_flag=True,
            help="Continue a stopped run, or extend a run to a larger train.epochs.",
        ),
        click.option(
            "--overwrite",
            is_flag=True,
            help="Replace the run in --out, after the new run has finished.",
        ),
        add_model_options,
        format_option,
    )
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


@click.command("train")
@_add_run_parameters
def train_model(
    recipe: str, overrides: tuple[str, ...], output_format: str, **options: Any
) -> None:
    """Train a model from RECIPE.

    RECIPE is a YAML file, or a name from `zoo list recipes`. KEY=VALUE overrides a recipe key.
    """
    set_resume_hint(_RESUME_HINT)
    from zoo.config.recipe import read_recipe_tree

    read_recipe_tree(recipe)  # Rejects an invalid file before the slow import of torch.

    from zoo.io.resolver import format_checkpoint_argument
    from zoo.training.run import train
    from zoo.utils.parallel import is_rank_zero

    run = train(recipe, overrides, **options)
    if not is_rank_zero():
        return
    rows = [{"split": split, **run.metrics[split]} for split in ("validation", "test")]
    print_rows(rows, output_format, run.metrics | {"folder": str(run.directory)})
    logger.info("Report: %s", run.directory / "report.html")
    checkpoint = format_checkpoint_argument(run.directory)
    logger.info("Score images with: zoo score IMAGE --checkpoint %s", checkpoint)


@click.command("pretrain")
@_add_run_parameters
def pretrain_backbone(
    recipe: str, overrides: tuple[str, ...], output_format: str, **options: Any
) -> None:
    """Pre-train a backbone on unlabeled images.

    The images are distorted during training. RECIPE is a YAML file, or a name from
    `zoo list pretraining`. Pass the images as photos=DIRECTORY.
    """
    set_resume_hint(_RESUME_HINT)
    from zoo.training.pretraining import make_result_rows, pretrain

    run = pretrain(recipe, overrides, **options)
    document = run.metrics | {"folder": str(run.directory)}
    print_rows(make_result_rows(run.metrics), output_format, document)
    weights_file = run.directory / "weights.safetensors"
    logger.info("Use it in any recipe with: model.backbone.weights=%s", weights_file)
