"""A table of another tool's predictions, matched to the images of a dataset."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from zoo.config.schema import ScoreTableConfig, SourceConfig
from zoo.datasets.label_rows import LabelRow, normalize_name
from zoo.datasets.label_tables import ColumnIndices, Table, parse_labels
from zoo.datasets.samples import Sample
from zoo.datasets.spreadsheets import is_numeric
from zoo.errors import ZooError, format_list
from zoo.io.images.formats import has_image_extension
from zoo.io.text import unescape_csv_cell

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_PREDICTION_HEADER_PATTERN = re.compile(
    r"pred(ict(ion|ed)?)?s?([\W_]*(score|mos|quality))?", re.IGNORECASE
)
_READER_KEYS = {"file_column", "score_column", "split_column", "sheet", "decimal", "encoding"}


@dataclass(frozen=True)
class MatchedScores:
    """The scores of a table, by image.

    Attributes:
        scores_by_path: The score of each image that has a valid row.
        errors_by_path: The error message of each image that has only invalid rows.
        seen_hashes: The content hashes that the table marks as "train" or "validation".
    """

    scores_by_path: dict[Path, float]
    errors_by_path: dict[Path, str]
    seen_hashes: dict[str, set[str]]


def is_score_table(name: str | os.PathLike[str]) -> bool:
    """Return whether a path has the suffix of a table, as opposed to a checkpoint."""
    return Path(name).suffix.lower() in _TABLE_SUFFIXES


def read_score_table(
    path: Path, config: ScoreTableConfig, samples: Sequence[Sample], key_path: str
) -> MatchedScores:
    """Read a table of predictions, and match its rows to samples. Other rows are ignored.

    Args:
        path: The table's file.
        config: The options for reading it.
        samples: The images to match.
        key_path: The section in which the user sets `config`, for error messages.

    Returns:
        The scores and errors of the samples that have rows.

    Raises:
        ZooError: The table is unreadable, matches no sample, has an ambiguous name, or has
            different scores for one image.
    """
    if not path.is_file():
        raise ZooError(f"no such score table: {path}")
    table = Table(path, SourceConfig(**config.model_dump(include=_READER_KEYS)), key_path)
    file_column = table.find_file_column()
    score_column = _find_prediction_column(table, file_column)
    labels = parse_labels(
        table, ColumnIndices(file_column, score_column, table.find_split_column())
    )
    rows_by_path = _match_rows(labels.rows, samples, path)
    if not rows_by_path:
        examples = format_list([row.name for row in labels.rows[:2]])
        raise ZooError(
            f"{path}: no row matches an image of the dataset. The table has names such as "
            f"{examples}; the dataset has names such as {samples[0].name}."
        )
    result = MatchedScores({}, {}, {"train": set(), "validation": set()})
    for sample in samples:
        rows = rows_by_path.get(sample.path, [])
        valid_rows = [row for row in rows if row.score is not None]
        scores = {row.score for row in rows if row.score is not None}
        if len(scores) > 1:
            listing = format_list([f"{row.score} in {row.location}" for row in valid_rows], 3)
            raise ZooError(f"{path}: {sample.name} has several scores: {listing}. Keep one.")
        if scores:
            result.scores_by_path[sample.path] = scores.pop()
        elif rows:
            result.errors_by_path[sample.path] = rows[0].error
        for row in valid_rows:
            if row.split in result.seen_hashes:
                result.seen_hashes[row.split].add(sample.content_hash)
    return result


def _find_prediction_column(table: Table, file_column: int) -> int:
    """Return the column of predictions. The table may also have labels, such as "mos"."""
    if table.config.score_column:
        return table.require_single_column("score", table.find_columns_by_header("score"))
    headers = {
        column: header
        for column, header in enumerate(table.header)
        if header and column != file_column
    }
    candidates = (
        [column for column in headers if _PREDICTION_HEADER_PATTERN.fullmatch(headers[column])]
        or [column for column in headers if headers[column].casefold() == "score"]
        or [column for column in table.find_columns_by_content(is_numeric) if column in headers]
    )
    return table.require_single_column("score", candidates)


def _match_rows(
    rows: Sequence[LabelRow], samples: Sequence[Sample], table_path: Path
) -> dict[Path, list[LabelRow]]:
    """Match each row to the file with the longest common path suffix.

    A file that several rows match keeps only those with the longest suffix.
    """
    files_by_stem: dict[str, dict[Path, list[str]]] = defaultdict(dict)
    for sample in samples:
        file_parts = _split_path_reversed(os.path.abspath(sample.path))
        files_by_stem[_get_stem(file_parts[0])][sample.path] = file_parts
    rows_by_length: dict[Path, dict[int, list[LabelRow]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        name, *parents = _split_path_reversed(row.name)
        lengths = {
            path: _count_common_prefix(parents, file_parents)
            for path, (file_name, *file_parents) in files_by_stem.get(_get_stem(name), {}).items()
            if name in (file_name, _get_stem(file_name))
        }
        max_length = max(lengths.values(), default=0)
        best_paths = [path for path, length in lengths.items() if length == max_length]
        if len(best_paths) > 1:
            raise ZooError(
                f"{table_path}: {row.location} ({row.name}) could be {format_list(best_paths, 3)}"
            )
        if best_paths:
            rows_by_length[best_paths[0]][max_length].append(row)
    return {path: matches[max(matches)] for path, matches in rows_by_length.items()}


def _count_common_prefix(first: list[str], second: list[str]) -> int:
    count = 0
    for first_part, second_part in zip(first, second, strict=False):
        if first_part != second_part:
            break
        count += 1
    return count


def _split_path_reversed(name: str) -> list[str]:
    """Return the normalized components of a path, file name first."""
    return normalize_name(unescape_csv_cell(name)).replace("\\", "/").split("/")[::-1]


def _get_stem(name: str) -> str:
    return name.rpartition(".")[0] if has_image_extension(name) else name
