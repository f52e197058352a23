"""Format CSV and JSON text. CSV cells are escaped against formula injection."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# Text that already looks escaped is escaped again, so that it survives a round trip.
_FORMULA_PATTERN = re.compile(r"'* *[=+@\t\r-]")


def format_json(content: Any) -> str:
    """Return indented JSON with a final newline. NaN and infinity raise `ValueError`."""
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def format_csv_row(cells: Iterable[Any]) -> str:
    """Return one CSV record without a line ending.

    Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.
    """
    buffer = io.StringIO()
    csv.writer(buffer).writerow(map(_escape_csv_cell, cells))
    return buffer.getvalue().removesuffix("\r\n")


def format_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return a CSV table whose columns are the keys of all `rows`, in order of appearance."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [format_csv_row(columns)]
    lines += [format_csv_row(row.get(column) for column in columns) for row in rows]
    return "".join(f"{line}\n" for line in lines)


def unescape_csv_cell(cell: str) -> str:
    """Remove the apostrophe that `format_csv_row` added, if any."""
    return cell.removeprefix("'") if _FORMULA_PATTERN.match(cell) else cell


def _escape_csv_cell(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) else cell
