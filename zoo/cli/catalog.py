"""The commands `zoo list`, `zoo show`, `zoo new` and `zoo pull`."""

from pathlib import Path

import click

from zoo import registry
from zoo.cli.options import (
    OUTPUT_FILE,
    format_option,
    overrides_argument,
    overwrite_option,
    plugin_option,
)
from zoo.cli.output import print_rows, print_text


@click.command("list")
@click.argument("kind", required=False)
@plugin_option
@format_option
def list_resources(kind: str | None, output_format: str) -> None:
    """List recipes, checkpoints, datasets and components.

    KIND restricts the list to recipes, sweeps, pretraining, checkpoints, datasets, or the
    components of one slot, such as layers.
    """
    from zoo.cli.descriptions import KINDS, list_summaries

    kinds = [registry.normalize_kind(kind, KINDS)] if kind else KINDS
    rows = [
        {"kind": listed_kind, "name": name, "summary": summary}
        for listed_kind in kinds
        for name, summary in list_summaries(listed_kind).items()
    ]
    print_rows(rows, output_format)


@click.command("show")
@click.argument("name")
@overrides_argument
@plugin_option
@format_option
def show_resource(name: str, overrides: tuple[str, ...], output_format: str) -> None:
    """Show a recipe, checkpoint, dataset or component.

    Use KIND/NAME if NAME is ambiguous. KEY=VALUE overrides apply to a recipe.
    """
    from zoo.cli.descriptions import describe_resource, resolve_kind
    from zoo.config.strict_yaml import dump_yaml

    header, fields = describe_resource(*resolve_kind(name), overrides)
    if output_format == "table":
        print_text(f"{header}\n{dump_yaml(fields)}".strip())
    else:
        rows = [{"key": key, "value": value} for key, value in fields.items()]
        print_rows(rows, output_format, fields)


@click.command("new")
@click.argument("recipe")
@click.argument("file", type=OUTPUT_FILE)
@overwrite_option
@plugin_option
def copy_recipe(recipe: str, file: Path, overwrite: bool) -> None:
    """Copy RECIPE to FILE, with every setting explicit."""
    from zoo.cli.descriptions import format_recipe_copy
    from zoo.io import resolver
    from zoo.io.outputs import OutputFiles, check_outputs

    # The copy is the user's own recipe, so even an unedited one is not replaced by default.
    check_outputs([file], lambda _: f"{file} already exists", overwrite=overwrite)
    recipe_file = resolver.resolve_file(recipe, resolver.RECIPE)
    OutputFiles([file], [recipe_file], overwrite=overwrite).write(format_recipe_copy(recipe, file))
    print_text(f"Wrote {file}. Train it with: zoo train {file}")


@click.command("pull")
@click.argument("source", metavar="NAME")
@click.option("--sha256", help="Expected SHA-256 hash of the file. Required for a URL.")
@click.option("--name", help="Local name for a checkpoint from a URL. Default: its file name.")
@plugin_option
def pull_checkpoint(source: str, sha256: str | None, name: str | None) -> None:
    """Download a checkpoint and its backbone for offline use.

    NAME is a name from `zoo list checkpoints`, a URL, or a Hugging Face repository.
    """
    from zoo.checkpoints import catalog

    local_name = catalog.pull_checkpoint(source, sha256, name)
    print_text(f"Ready offline: zoo score IMAGE --checkpoint {local_name}")
