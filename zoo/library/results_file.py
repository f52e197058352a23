"""The results file of `zoo score --out`: one row per image, in CSV or JSON Lines.

Each row records its image's size and modification time, and the checkpoint that scored it. A later
run can therefore resume from the file alone.
"""

import contextlib
import csv
import itertools
import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from zoo.components.details import DETAIL_DECIMALS, SIGNATURE_BITS
from zoo.errors import ZooError
from zoo.inference.base_scorer import ScoreRange, ScoreRow
from zoo.io.files import attribute_errors_to, replace_file
from zoo.io.text import format_csv_row, unescape_csv_cell

FORMAT_VERSION = 1
SUFFIXES = (".csv", ".jsonl")
# In file order. A row's other keys are columns that the user added.
ROW_KEYS = (
    *("path", "score", "error", "flags", "details", "burst", "best", "missing"),
    *("taken", "spot", "signature"),
    *("base", "stamp", "scale", "checkpoint", "precision", "format"),
)
_CSV_COLUMNS = [
    column for key in ROW_KEYS for column in (DETAIL_DECIMALS if key == "details" else [key])
]
_SIGNATURE_DIGITS = SIGNATURE_BITS // 4
_SIGNATURE_PATTERN = re.compile(f"[0-9a-f]{{{_SIGNATURE_DIGITS}}}")


class IncompatibleResultsError(ZooError):
    """A file is not a valid results file, or was scored with another checkpoint or precision."""


class _InvalidRowError(ValueError):
    """A row is malformed. `column` is the column at fault, if there is one."""

    def __init__(self, reason: str, column: str | None = None) -> None:
        super().__init__(reason)
        self.column = column


class ResultsFile:
    """Reader and writer of a results file.

    Args:
        path: A `.csv` or `.jsonl` file, which need not exist.

    Attributes:
        path: The file's path.
        is_appendable: Whether the file is known to exist and to end with a complete row.

    Raises:
        ZooError: If `path` has another suffix.
    """

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in SUFFIXES:
            raise ZooError(f"--out must end in .csv or .jsonl, got {path}")
        self.path = path
        self.is_appendable = False
        self._is_csv = path.suffix.lower() == ".csv"
        self._columns = _CSV_COLUMNS

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the file's exclusive lock, or raise `ZooError` if another job holds it."""
        real_path = self.path.resolve()
        lock = FileLock(real_path.with_name(f".{real_path.name}.lock"), blocking=False)
        with attribute_errors_to(self.path):
            try:
                lock.acquire()
            except Timeout:
                raise ZooError(f"another job is writing {self.path}") from None
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                os.unlink(lock.lock_file)
            lock.release()

    def read_rows(self) -> Iterator[ScoreRow]:
        """Yield the validated rows, except a last row truncated by a kill or a full disk.

        Raises:
            IncompatibleResultsError: If the header or any other row is malformed.
            ZooError: If a row's format is newer than `FORMAT_VERSION`.
        """
        ends_with_newline = False

        def read_lines(file: IO[str]) -> Iterator[str]:
            nonlocal ends_with_newline
            for line in file:
                ends_with_newline = line.endswith("\n")
                yield line

        with _open_text(self.path, "r") as file:
            records = self._split_records(read_lines(file))
            for row_number, record in enumerate(records, 1):
                try:
                    row = self._parse_record(record)
                    _validate_row(row)
                except _InvalidRowError as error:
                    lacks_cells = self._is_csv and len(record) < len(self._columns)
                    # The first row is written atomically with the file, so it is never truncated.
                    is_truncated = row_number > 1 and (lacks_cells or not ends_with_newline)
                    if is_truncated and next(records, None) is None:
                        return
                    column = f", column `{error.column}`" if error.column else ""
                    raise IncompatibleResultsError(
                        f"{self.path}: row {row_number}{column}: {error}"
                    ) from error
                yield row
            self.is_appendable = ends_with_newline

    def write_rows(self, rows: Iterable[ScoreRow]) -> None:
        """Atomically replace the file's content with `rows`."""
        with (
            replace_file(self.path, in_place=True) as temporary_path,
            _open_text(temporary_path, "w") as file,
        ):
            if self._is_csv:
                file.write(f"{format_csv_row(self._columns)}\n")
            file.writelines(map(self._format_line, rows))
        self.is_appendable = True

    def append_row(self, row: ScoreRow) -> None:
        """Append one row. `is_appendable` must be true."""
        with attribute_errors_to(self.path), _open_text(self.path, "a") as file:
            file.write(self._format_line(row))

    def reset(self) -> None:
        """Discard the state read from the existing file, so that the next write replaces it."""
        self._columns = _CSV_COLUMNS
        self.is_appendable = False

    def _split_records(self, lines: Iterator[str]) -> Iterator[Any]:
        """Yield the non-blank records: lines of JSON, or lists of cells after the CSV header."""
        if not self._is_csv:
            yield from filter(str.strip, lines)
            return
        try:
            records = (cells for cells in csv.reader(lines) if "".join(cells).strip())
            self._columns = next(records, _CSV_COLUMNS)  # Includes columns that the user added.
            self._validate_header()
            yield from records
        except csv.Error as error:
            raise IncompatibleResultsError(f"{self.path}: {error}") from error

    def _validate_header(self) -> None:
        missing_columns = [column for column in _CSV_COLUMNS if column not in self._columns]
        if missing_columns:
            raise IncompatibleResultsError(
                f"{self.path}: the header has no column `{missing_columns[0]}`; expected a file "
                "written by zoo score --out, saved as comma-separated UTF-8"
            )
        for column, count in Counter(self._columns).items():
            if count > 1:
                raise IncompatibleResultsError(f"{self.path}: the header repeats column `{column}`")

    def _parse_record(self, record: Any) -> ScoreRow:
        if not self._is_csv:
            return _parse_json_row(record)
        if len(record) != len(self._columns):
            raise _InvalidRowError(f"expected {len(self._columns)} cells, got {len(record)}")
        row = {
            column: _parse_cell(column, cell)
            for column, cell in zip(self._columns, record, strict=True)
            if cell
        }
        details = {name: row.pop(name) for name in DETAIL_DECIMALS if name in row}
        if details:
            row |= {"details": details, "flags": row.get("flags", [])}
        return row

    def _format_line(self, row: ScoreRow) -> str:
        if self._is_csv:
            cells = flatten_row(row)
            return format_csv_row(cells.get(column) for column in self._columns) + "\n"
        ordered_row = {key: row[key] for key in itertools.chain(ROW_KEYS, row) if key in row}
        return json.dumps(ordered_row) + "\n"


def flatten_row(row: ScoreRow) -> ScoreRow:
    """Convert a row to CSV cells.

    Args:
        row: A result row.

    Returns:
        A copy with each detail as a top-level key, and `flags` and `spot` joined by spaces.
    """
    joined = {key: " ".join(map(str, row[key])) for key in ("flags", "spot") if key in row}
    return row | row.get("details", {}) | joined


def format_score_range(score_range: ScoreRange) -> str:
    """Return the value of the `scale` column."""
    return f"from {score_range.worst} to {score_range.best}"


def get_score_range(row: ScoreRow) -> ScoreRange:
    """Parse the `scale` column.

    Args:
        row: A result row with a score.

    Returns:
        The worst and best score of the checkpoint that scored it.
    """
    worst, best = map(float, row["scale"].split()[1::2])
    return ScoreRange(worst, best)


def _parse_integer(cell: str) -> int:
    return int(cell.removesuffix(".0"))  # pandas saves a column with empty cells as floats.


def _parse_boolean(cell: str) -> bool:
    if cell.lower() not in ("true", "false"):
        raise ValueError(cell)
    return cell.lower() == "true"


def _parse_floats(cell: str) -> list[float]:
    return [float(part) for part in cell.split()]


_NUMBER = (float, "a number")
_INTEGER = (_parse_integer, "an integer")
_BOOLEAN = (_parse_boolean, "true or false")
# Per column: its parser, and a description of a valid cell. Other columns are text.
_CELL_TYPES: dict[str, tuple[Callable[[str], Any], str]] = {
    **{name: _NUMBER if decimals else _INTEGER for name, decimals in DETAIL_DECIMALS.items()},
    "score": _NUMBER,
    "burst": _INTEGER,
    "format": _INTEGER,
    "best": _BOOLEAN,
    "missing": _BOOLEAN,
    "flags": (str.split, "flag names"),
    "spot": (_parse_floats, "two numbers"),
}


def _parse_cell(column: str, cell: str) -> Any:
    if column not in _CELL_TYPES:
        return unescape_csv_cell(cell)
    parse, expected = _CELL_TYPES[column]
    try:
        return parse(cell)
    except ValueError as error:
        raise _InvalidRowError(f"expected {expected}, got {json.dumps(cell)}", column) from error


def _parse_json_row(line: str) -> ScoreRow:
    try:
        row = json.loads(line)
    except ValueError as error:
        raise _InvalidRowError(f"invalid JSON: {error}") from error
    if not isinstance(row, dict):
        raise _InvalidRowError(f"expected a JSON object, got {type(row).__name__}")
    return row


def _validate_row(row: ScoreRow) -> None:
    def require(key: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            actual = json.dumps(row[key]) if key in row else "no value"
            raise _InvalidRowError(f"expected {expected}, got {actual}", key)

    require("format", isinstance(row.get("format"), int | float), "an integer")
    if row["format"] > FORMAT_VERSION:
        raise ZooError(f"results format {row['format']} requires a newer release of uhd-iqa-zoo")
    for key in ("path", "checkpoint", "precision"):
        require(key, isinstance(row.get(key), str), "a string")
    if "error" not in row:
        score = row.get("score")
        spot = row.get("spot")
        require("score", isinstance(score, int | float) and math.isfinite(score), "a finite number")
        require("spot", isinstance(spot, list) and len(spot) == 2, "two numbers")
        require("scale", _has_score_range(row), '"from WORST to BEST"')
    if "details" in row:
        details = row["details"]
        signature = row.get("signature")
        has_all_details = isinstance(details, dict) and details.keys() == DETAIL_DECIMALS.keys()
        is_signature = isinstance(signature, str) and bool(_SIGNATURE_PATTERN.fullmatch(signature))
        require("details", has_all_details, f"all {len(DETAIL_DECIMALS)} measurements")
        require("flags", isinstance(row.get("flags"), list), "a list")
        require("signature", is_signature, f"{_SIGNATURE_DIGITS} hexadecimal digits")


def _has_score_range(row: ScoreRow) -> bool:
    if not isinstance(row.get("scale"), str):
        return False
    try:
        get_score_range(row)
    except ValueError:
        return False
    return True


def _open_text(path: Path, mode: str) -> IO[str]:
    encoding = "utf-8-sig" if mode == "r" else "utf-8"  # A spreadsheet may add a byte order mark.
    return open(path, mode, encoding=encoding, errors="surrogateescape", newline="")
