"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from zoo.plugins.loading import load_plugin

OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
OUTPUT_DIRECTORY = click.Path(file_okay=False, path_type=Path)


def _load_plugins(_context: click.Context, _option: click.Parameter, files: list[Path]) -> None:
    for file in files:
        load_plugin(file)


overrides_argument = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
checkpoint_option = click.option(
    "--checkpoint",
    default="uhd-fast",
    show_default=True,
    help="A name from `zoo list checkpoints`, a run directory, a file, or a Hugging Face "
    "repository.",
)
format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    help="Format of the results on stdout.",
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace existing files that this command did not write."
)
plugin_option = click.option(
    "--plugin",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=_load_plugins,
    expose_value=False,
    help="A Python file that registers components. Can be repeated.",
)
_device_option = click.option(
    "--device", default="auto", help="Device to run on: auto, cpu, cuda or cuda:N."
)
_precision_option = click.option(
    "--precision",
    type=click.Choice(["auto", "fp32", "bf16"]),
    default="auto",
    help="Precision of the backbone. On hardware with native bf16, auto selects it for training "
    "steps and for checkpoints validated in bf16; otherwise it selects fp32.",
)


def add_model_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add --device, --precision and --plugin to `command`."""
    return _device_option(_precision_option(plugin_option(command)))
