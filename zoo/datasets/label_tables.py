"""A user's table of file names and scores. Ambiguous headers and columns are errors."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from zoo.config.schema import SourceConfig
from zoo.datasets.label_rows import LabelRow, Labels
from zoo.datasets.spreadsheets import (
    TableRow,
    detect_decimal_separator,
    is_binary_label,
    is_keep_reject_label,
    is_numeric,
    parse_binary_label,
    parse_number,
    read_rows,
)
from zoo.errors import ZooError, format_list, format_suggestion
from zoo.io.images.formats import has_image_extension

type ColumnRole = Literal["file", "score", "split", "group"]

_SAMPLE_ROW_COUNT = 200
_HEADER_PATTERNS: dict[ColumnRole, str] = {
    "file": "file|filename|filepath|image|imagename|imagefile|imagepath|img|name|path|photo",
    "score": "score|mos|dmos|quality|qualitymos|qualityscore|rating|label|meanopinionscore",
    "split": "split|set|partition",
    # "source" and "content" alone usually denote a website or a category.
    "group": "((group|reference|ref|scene|burst)(image|img|photo)?|content(?=id|name)"
    "|(source|src|original|orig|pristine)(image|img|photo))(file)?(name|path|id|idx|index)?",
}
_SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class ColumnIndices(NamedTuple):
    """The index of the column for each role."""

    file: int
    score: int
    split: int | None = None
    group: int | None = None


class Table:
    """The header and data rows of a table, with the detection of its columns.

    Args:
        path: The table's file.
        config: The options that select its sheet, encoding and columns.
        key_path: The section of those options, for error messages.
    """

    def __init__(self, path: Path, config: SourceConfig, key_path: str = "data") -> None:
        self.path = path
        self.config = config
        self.key_path = key_path
        rows = read_rows(path, config, key_path)
        start, has_header = self._find_start(rows)
        self.rows = rows[start + 1 :] if has_header else rows[start:]
        if not self.rows:
            raise ZooError(f"{path}: no rows with a file name and a score")
        self.column_count = max(len(row.cells) for row in self.rows)
        if has_header:
            header = rows[start].cells
        else:
            header = [str(column + 1) for column in range(self.column_count)]
        self.header_length = len(header)
        self.header = header + [""] * (self.column_count - len(header))

    def get_cells(self, column: int | None) -> list[str]:
        """Return a column's cell in each row. Missing cells, and column None, are empty."""
        if column is None:
            return [""] * len(self.rows)
        return [cells[column] if column < len(cells) else "" for _, cells in self.rows]

    def format_column(self, column: int) -> str:
        """Return a column's quoted header, or its position, for messages."""
        return f'"{self.header[column]}"' if self.header[column] else f"column {column + 1}"

    def find_columns_by_header(self, role: ColumnRole) -> list[int]:
        """Return the columns with the configured header for `role`, or else a conventional one."""
        configured = self._get_configured_header(role)
        if configured == "none" and role in ("split", "group"):
            return []
        columns = [index for index, name in enumerate(self.header) if self._is_header(role, name)]
        if configured and not columns:
            suggestion = format_suggestion(configured, filter(None, self.header))
            key = f"{self.key_path}.{role}_column"
            raise ZooError(f'{self.path}: {key}: no column "{configured}". {suggestion}')
        return columns

    def find_columns_by_content(self, predicate: Callable[[str], bool]) -> list[int]:
        """Return the columns in which at least half of the first rows satisfy `predicate`."""
        sample = [row.cells for row in self.rows[:_SAMPLE_ROW_COUNT]]
        columns = []
        for column in range(self.column_count):
            match_count = sum(column < len(cells) and predicate(cells[column]) for cells in sample)
            if 2 * match_count >= len(sample):
                columns.append(column)
        return columns

    def require_single_column(self, role: ColumnRole, candidates: list[int]) -> int:
        """Return the only candidate, or raise a `ZooError` that names the option to set."""
        if len(candidates) == 1:
            return candidates[0]
        columns = candidates or range(len(self.header))
        names = format_list([self.format_column(column) for column in columns])
        cause = "several columns could be" if candidates else "no column is recognized as"
        raise ZooError(
            f"{self.path}: {cause} the {role} ({names}). Set {self.key_path}.{role}_column."
        )

    def find_file_column(self, group_column: int | None = None) -> int:
        """Return the column of file names, preferring one whose cells have image extensions."""
        by_header = self.find_columns_by_header("file")
        if self.config.file_column:
            return self.require_single_column("file", by_header)
        by_extension = self.find_columns_by_content(has_image_extension)
        by_extension = [column for column in by_extension if column != group_column]
        by_both = [column for column in by_header if column in by_extension]
        by_text = [column for column in self._find_text_columns() if column != group_column]
        return self.require_single_column("file", by_both or by_extension or by_header or by_text)

    def find_split_column(self) -> int | None:
        """Return the column of split names, or else one with a conventional header, or None.

        In the second case, `parse_labels` reports each invalid value.
        """
        candidates = self.find_columns_by_header("split")
        if not self.config.split_column:
            excluded = self.find_columns_by_header("file") + self.find_columns_by_header("group")
            by_content = [
                column
                for column in range(self.column_count)
                if column not in excluded and self._has_split_names(column)
            ]
            candidates = by_content or candidates
        return self.require_single_column("split", candidates) if candidates else None

    def find_group_column(self) -> int | None:
        """Return the column of groups, or None."""
        candidates = self.find_columns_by_header("group")
        if not self.config.group_column:
            candidates = [column for column in candidates if any(self.get_cells(column))]
            file_columns = self.find_columns_by_header("file") or self._find_text_columns()
            if len(file_columns) == 1:  # The only file column may be named "source_image".
                candidates = [column for column in candidates if column not in file_columns]
        return self.require_single_column("group", candidates) if candidates else None

    def _find_text_columns(self) -> list[int]:
        """Return the columns that could contain file names, with or without extensions."""
        numeric = self.find_columns_by_content(is_numeric)
        return [
            column
            for column in self.find_columns_by_content(bool)
            if column not in numeric and not self._has_split_names(column)
        ]

    def _has_split_names(self, column: int) -> bool:
        counts = Counter(_parse_split(cell) for cell in self.get_cells(column) if cell)
        invalid_count = counts.pop(None, 0)
        if counts.keys() <= {"validation"}:  # "valid" alone may be a status.
            return False
        return len(counts) > 1 or counts.total() >= invalid_count

    def _get_configured_header(self, role: ColumnRole) -> str | None:
        return getattr(self.config, f"{role}_column")

    def _is_header(self, role: ColumnRole, cell: str) -> bool:
        if configured := self._get_configured_header(role):
            return _normalize_header(cell) == _normalize_header(configured)
        return bool(re.fullmatch(_HEADER_PATTERNS[role], _normalize_header(cell)))

    def _find_start(self, rows: list[TableRow]) -> tuple[int, bool]:
        """Return the index of the first row after any titles, and whether it is a header."""
        name_rows = []
        score_rows = []
        header_rows = []
        for index, (_, cells) in enumerate(rows[:_SAMPLE_ROW_COUNT]):
            if any(map(has_image_extension, cells)):
                name_rows.append(index)
            if _count_filled_cells(cells) > 1:
                if any(map(is_numeric, cells)):
                    score_rows.append(index)
                if any(self._is_header("file", cell) for cell in cells):
                    header_rows.append(index)
        first = min(set(name_rows) & set(score_rows) or score_rows or name_rows or [len(rows)])
        if preceding_headers := [index for index in header_rows if index < first]:
            return preceding_headers[-1], True
        if header_rows and not name_rows:
            return header_rows[-1], True
        first = min([first, *name_rows])
        if not 0 < first < len(rows):
            return first, False
        # Unlike a title, an unconventional header fills every column, except perhaps an index.
        min_header_length = max(2, _count_filled_cells(rows[first].cells) - 1)
        if _count_filled_cells(rows[first - 1].cells) >= min_header_length:
            return first - 1, True
        return first, False


def read_label_table(path: Path, config: SourceConfig) -> Labels:
    """Read a label table, and detect the columns that `config` does not specify."""
    table = Table(path, config)
    split_column = table.find_split_column()
    group_column = table.find_group_column()
    file_column = table.find_file_column(group_column)
    score_column = _find_score_column(table, excluded=(file_column, split_column, group_column))
    score_header = table.header[score_column]
    if "dmos" in _normalize_header(score_header) and config.higher_is_better is None:
        raise ZooError(
            f'{path}: "{score_header}" is lower-is-better in some datasets and not in others. '
            "Set data.higher_is_better=true or false."
        )
    return parse_labels(table, ColumnIndices(file_column, score_column, split_column, group_column))


def parse_labels(table: Table, columns: ColumnIndices) -> Labels:
    """Parse every row of a table. Invalid rows are recorded in `Labels.problems`."""
    score_cells = table.get_cells(columns.score)
    split_cells = table.get_cells(columns.split)
    decimal_separator = table.config.decimal or detect_decimal_separator(
        [(row.number, cell) for row, cell in zip(table.rows, score_cells, strict=True)],
        table.path,
        table.key_path,
    )
    has_numeric_scores = any(map(is_numeric, score_cells))
    has_splits = any(split_cells)

    labels = Labels(str(table.path), [], [Path(table.config.root or table.path.parent)])
    unused_columns = [
        table.format_column(column)
        for column in range(table.column_count)
        if column not in columns and any(table.get_cells(column))
    ]
    if unused_columns:
        labels.notes.append(f"columns not used: {', '.join(unused_columns)}")

    for row, name, score_cell, split_cell, group in zip(
        table.rows,
        table.get_cells(columns.file),
        score_cells,
        split_cells,
        table.get_cells(columns.group),
        strict=True,
    ):
        if has_numeric_scores:
            score = parse_number(score_cell, decimal_separator)
        else:
            score = parse_binary_label(score_cell)
        split = _parse_split(split_cell)
        reason = ""
        if any(row.cells[table.header_length :]):
            reason = "more cells than the header; quote decimal commas, or use ; as the delimiter"
        elif not name:
            reason = "the file name is blank"
        elif not score_cell:
            reason = "the score is blank"
        elif score is None:
            expected = "a number" if has_numeric_scores else "a number, keep or reject"
            reason = f'the score "{score_cell}" is not {expected}'
        elif columns.split is not None and has_splits and not split:
            reason = (
                f'the split "{split_cell}" is not train, validation or test '
                f"({table.key_path}.split_column=none ignores {table.format_column(columns.split)})"
            )
        location = f"row {row.number}"
        error = ""
        if reason:
            error = f"{location} ({name}): {reason}" if name else f"{location}: {reason}"
            labels.problems.append(error)
            score = None
        if name:
            labels.rows.append(LabelRow(location, name, score, split, group or None, error))
    return labels


def _find_score_column(table: Table, excluded: tuple[int | None, ...]) -> int:
    numeric = table.find_columns_by_content(is_numeric)
    numeric = [column for column in numeric if column not in excluded]
    by_header = table.find_columns_by_header("score")
    candidates = (
        [column for column in by_header if column in numeric]
        or by_header
        or table.find_columns_by_content(is_keep_reject_label)
        or numeric
        or table.find_columns_by_content(is_binary_label)
    )
    return table.require_single_column("score", candidates)


def _count_filled_cells(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _normalize_header(header: str) -> str:
    return re.sub(r"[\W_]", "", header).casefold()


def _parse_split(cell: str) -> str | None:
    return _SPLIT_ALIASES.get(cell.casefold().removesuffix("set").rstrip(" _-"))
