"""CSV, TSV, JSON Lines and xlsx files as rows of text, and the parsing of their scores.

A `key_path` argument is the section of the options, such as "data", for error messages.
"""

import csv
import io
import json
import math
import re
from pathlib import Path
from typing import NamedTuple

from zoo.config.schema import SourceConfig
from zoo.errors import ZooError, format_list, format_suggestion
from zoo.io.images.formats import has_image_extension

_NUMBER_PATTERN = re.compile(r"[-+\u2212]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_KEEP_REJECT_SCORES = {
    **dict.fromkeys(("keep", "kept", "keeper", "pick", "picked", "accept", "accepted"), 1.0),
    **dict.fromkeys(("reject", "rejected", "discard", "delete"), 0.0),
}
_BINARY_LABEL_SCORES = {
    **_KEEP_REJECT_SCORES,
    **dict.fromkeys(("yes", "true", "good"), 1.0),
    **dict.fromkeys(("no", "false", "bad"), 0.0),
}
_WHITESPACE = " \t\r\n\xa0\u200b\u200e\u200f\u202f\ufeff"
_DELIMITERS = "\t;|, "
_DELIMITER_SAMPLE_LENGTH = 65536


class TableRow(NamedTuple):
    """A row's number in its file, from 1, and its cells."""

    number: int
    cells: list[str]


def read_rows(path: Path, config: SourceConfig, key_path: str = "data") -> list[TableRow]:
    """Read the non-empty rows of a table, using the `sheet` and `encoding` of `config`."""
    if not path.is_file():
        raise ZooError(f"{key_path}.labels: no such file: {path}")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise ZooError(f"{path}: {suffix} is not supported; save it as .xlsx or .csv")
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(path, config.sheet, key_path)
    text = _read_text(path, config.encoding, key_path)
    if suffix == ".jsonl":
        return _parse_json_lines(path, text)
    sample = text[:_DELIMITER_SAMPLE_LENGTH]
    try:
        delimiter = max(
            _DELIMITERS, key=lambda candidate: _count_label_rows(_parse_csv(sample, candidate))
        )
        return _parse_csv(text, delimiter)
    except csv.Error as error:
        raise ZooError(f"{path}: {error}; check for an unclosed quotation mark") from None


def is_numeric(cell: str) -> bool:
    """Return whether a cell is a number with either decimal separator."""
    return bool(_NUMBER_PATTERN.fullmatch(cell))


def parse_binary_label(cell: str) -> float | None:
    """Return 1 for a word such as "keep" or "yes", 0 for "reject" or "no", and otherwise None."""
    return _BINARY_LABEL_SCORES.get(cell.casefold())


def is_binary_label(cell: str) -> bool:
    """Return whether `parse_binary_label` accepts a cell."""
    return cell.casefold() in _BINARY_LABEL_SCORES


def is_keep_reject_label(cell: str) -> bool:
    """Return whether a cell is a binary label that, unlike "yes" or "no", can only be a rating."""
    return cell.casefold() in _KEEP_REJECT_SCORES


def detect_decimal_separator(cells: list[tuple[int, str]], path: Path, key_path: str) -> str:
    """Return "." or "," for a column of `(row number, cell)` pairs.

    Raises:
        ZooError: A comma could be either a decimal or a thousands separator.
    """
    numbers = [(row_number, cell) for row_number, cell in cells if is_numeric(cell)]
    with_commas = [(row_number, cell) for row_number, cell in numbers if "," in cell]
    if not with_commas:
        return "."
    has_periods = any("." in cell for _, cell in numbers)
    could_be_thousands = all(
        re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", cell) for _, cell in with_commas
    )
    if has_periods or could_be_thousands:
        row_number, cell = with_commas[0]
        detail = ", and other scores contain periods" if has_periods else ""
        raise ZooError(
            f'{path} row {row_number}: the comma in "{cell}" could be a decimal or a thousands '
            f"separator{detail}. Set {key_path}.decimal=, or {key_path}.decimal=."
        )
    return ","


def parse_number(cell: str, decimal_separator: str) -> float | None:
    """Return the finite number in a cell, which may have thousands separators, or None."""
    if not is_numeric(cell):
        return None
    cell = cell.replace("\u2212", "-")
    thousands_separator = "," if decimal_separator == "." else "."
    grouped = rf"[-+]?[1-9]\d{{0,2}}(\{thousands_separator}\d{{3}})+(\{decimal_separator}\d*)?"
    if re.fullmatch(grouped, cell):
        cell = cell.replace(thousands_separator, "")
    try:
        value = float(cell.replace(decimal_separator, "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _read_text(path: Path, encoding: str, key_path: str) -> str:
    try:
        text = path.read_bytes().decode(encoding).removeprefix("\ufeff")
        if "\0" in text:  # UTF-16 without a byte-order mark can be valid UTF-8.
            raise UnicodeError
    except (UnicodeError, LookupError):
        raise ZooError(
            f"{path}: cannot be decoded as {encoding}. Save it as CSV UTF-8, or set "
            f"{key_path}.encoding (Excel also writes cp1252 and utf-16)."
        ) from None
    return text


def _to_table_rows(rows: list[list[str]]) -> list[TableRow]:
    """Strip the cells, number the rows, and drop the empty rows."""
    stripped = ([cell.strip(_WHITESPACE) for cell in row] for row in rows)
    return [TableRow(number, cells) for number, cells in enumerate(stripped, 1) if any(cells)]


def _parse_csv(text: str, delimiter: str) -> list[TableRow]:
    stream = io.StringIO(text, newline=None)
    return _to_table_rows(list(csv.reader(stream, delimiter=delimiter, skipinitialspace=True)))


def _count_label_rows(rows: list[TableRow]) -> tuple[int, int, int]:
    """Count the multi-cell rows with an image name and a score, with a score, and with a name."""
    complete_count = 0
    score_count = 0
    name_count = 0
    for _, cells in rows:
        if len(cells) > 1:
            has_name = any(map(has_image_extension, cells))
            has_score = any(is_numeric(cell) or is_binary_label(cell) for cell in cells)
            complete_count += has_name and has_score
            score_count += has_score
            name_count += has_name
    return complete_count, score_count, name_count


def _parse_json_lines(path: Path, text: str) -> list[TableRow]:
    try:
        records = [dict(json.loads(line)) for line in text.split("\n") if line.strip()]
    except (ValueError, TypeError) as error:
        raise ZooError(f"{path}: each line must be a JSON object: {error}") from None
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = [TableRow(0, header)]
    for number, record in enumerate(records, 1):
        rows.append(TableRow(number, [str(record.get(key, "")) for key in header]))
    return rows


def _read_workbook(path: Path, sheet: str | None, key_path: str) -> list[TableRow]:
    import pandas as pd

    try:
        frames = pd.read_excel(
            path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    except Exception as error:  # Zip, XML and openpyxl errors share no base class.
        raise ZooError(f"{path}: not a readable workbook: {error}") from error
    sheets = {
        str(name): _to_table_rows(frame.fillna("").to_numpy().tolist())
        for name, frame in frames.items()
    }
    if sheet is not None:
        if sheet not in sheets:
            suggestion = format_suggestion(sheet, sheets)
            raise ZooError(f'{path}: {key_path}.sheet: no sheet "{sheet}". {suggestion}')
        return sheets[sheet]
    non_empty = [name for name, rows in sheets.items() if rows]
    candidates = [name for name in non_empty if _count_label_rows(sheets[name])[0]] or non_empty
    if len(candidates) > 1:
        raise ZooError(
            f"{path}: several sheets contain data ({format_list(candidates)}). "
            f"Set {key_path}.sheet."
        )
    return sheets[candidates[0]] if candidates else []
