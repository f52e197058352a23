"""Prints the rows of `zoo score` one at a time, so that results appear while it runs."""

import json
import logging
from typing import Any

import click

from zoo.cli.output import print_text
from zoo.components.details import DETAIL_DECIMALS
from zoo.inference.base_scorer import ScoreRange
from zoo.inference.details import format_details
from zoo.io.text import format_csv_row
from zoo.library.results_file import flatten_row, get_score_range
from zoo.utils.terminal import escape_control_characters

logger = logging.getLogger(__name__)

_SCORE_WIDTH = 7


def log_failure(row: dict[str, Any]) -> None:
    """Log the error of an image that could not be scored."""
    logger.warning("%s: %s", escape_control_characters(row["path"]), row["error"])


class ScorePrinter:
    """Prints result rows to stdout, and logs the errors among them.

    Args:
        output_format: "table", "csv", or "json" for one object per line.
        details: Whether to print the measurements and flags.
        bursts: Whether to print the burst index, and which frame is the best.
    """

    def __init__(self, output_format: str, *, details: bool, bursts: bool) -> None:
        self._output_format = output_format
        self._has_printed_header = False
        self._has_logged_score_range = False
        self._keys = ["path", "score", "error"]
        self._csv_columns = ["path", "score", "error"]
        if details:
            self._keys += ["details", "flags"]
            self._csv_columns += ["flags", *DETAIL_DECIMALS]
        if bursts:
            self._keys += ["burst", "best"]
            self._csv_columns += ["burst", "best"]

    def print_header(self) -> None:
        """Print the CSV header, unless it is already printed. Other formats have none."""
        if self._output_format == "csv" and not self._has_printed_header:
            print_text(",".join(self._csv_columns))
            self._has_printed_header = True

    def print_row(self, row: dict[str, Any]) -> None:
        """Print the requested fields of `row`. A table omits images that have no score."""
        fields = {key: row[key] for key in self._keys if key in row}
        if "error" in row:
            log_failure(row)
        if self._output_format == "json":
            click.echo(json.dumps(fields))
        elif self._output_format == "csv":
            self.print_header()
            cells = map(flatten_row(fields).get, self._csv_columns)
            print_text(format_csv_row(cells), is_data=True)
        elif "score" in row:
            self._print_table_row(fields, get_score_range(row))

    def _print_table_row(self, fields: dict[str, Any], score_range: ScoreRange) -> None:
        if not self._has_logged_score_range:
            logger.info("Scores run from %s.", score_range)
            self._has_logged_score_range = True
        cells = [score_range.format_score(fields["score"]).rjust(_SCORE_WIDTH)]
        if "burst" in fields:
            marker = "best" if fields["best"] else ""
            cells.append(f"burst {fields['burst']:<4} {marker:4}")
        cells.append(escape_control_characters(fields["path"]))
        if fields.get("flags"):
            cells.append(f"[{', '.join(fields['flags'])}]")
        print_text("  ".join(cells))
        if "details" in fields:
            indent = " " * (_SCORE_WIDTH + 2)
            print_text(indent + format_details(fields["details"]))
