"""Prints results to stdout. Status messages go to stderr through `logging`."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from zoo.utils.terminal import escape_control_characters

type Rows = Sequence[Mapping[str, Any]]


def print_text(text: str, *, is_data: bool = False) -> None:
    """Print `text` and a newline, escaping control characters.

    Args:
        text: One or more lines. Undecodable bytes of file names are written unchanged.
        is_data: Whether to preserve control characters when stdout is not a terminal.
    """
    if sys.stdout.isatty() or not is_data:
        text = "\n".join(map(escape_control_characters, text.split("\n")))
    click.echo(text.encode(errors="surrogateescape"))


def print_rows(rows: Rows, output_format: str, json_document: Any = None) -> None:
    """Print `rows` in the format that --format selects.

    Args:
        rows: Mappings from column name to value.
        output_format: "table", "csv" or "json".
        json_document: If not None, it is printed instead of `rows` in the JSON format.
    """
    from zoo.io.text import format_csv

    if output_format == "json":
        click.echo(json.dumps(rows if json_document is None else json_document, indent=2))
    elif output_format == "csv":
        print_text(format_csv(rows).removesuffix("\n"), is_data=True)
    elif rows:
        print_table(rows)


def print_table(rows: Rows) -> None:
    """Print `rows` as aligned plain text. Nothing is truncated, so the output can be piped."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, *([_format_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for index, cells in enumerate(lines):
        click.secho("  ".join(map(str.ljust, cells, widths)).rstrip(), bold=index == 0)


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.4f}"
    return escape_control_characters(value)
