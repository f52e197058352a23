"""The columns of a sweep's tables, and the text of their cells."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from zoo.errors import ZooError, format_suggestion
from zoo.evaluation.metrics import ERROR_METRICS, METRIC_NAMES, METRIC_TITLES

type ResultRow = dict[str, Any]  # A row of results.csv.
type DisplayTable = list[dict[str, str]]  # For each row, the cell text by column title.


@dataclass(frozen=True)
class Column:
    """A column of a results table.

    Attributes:
        title: The header text.
        format_cell: Returns a row's cell text, or "" if the row has no value.
        get_ranking_value: Returns a value that is highest for the best row, rounded as the cell
            is. None if the column has no best row.
        is_numeric: Whether the cells are numbers, which LaTeX aligns to the right.
    """

    title: str
    format_cell: Callable[[ResultRow], str]
    get_ranking_value: Callable[[ResultRow], float | None] | None = None
    is_numeric: bool = True


def get_central_value(row: ResultRow, metric: str) -> float | None:
    """Return the median over splits, as IQA papers report, or on one split the mean over seeds."""
    return row[f"{metric}_median" if row["splits"] > 1 else metric]


def _format_number(value: float | None, format_spec: str, unit: float = 1) -> str:
    return "" if value is None else format(value / unit, format_spec)


def _format_cost(value: float | None, unit: float = 1) -> str:
    if value and value / unit < 0.01:
        return "<0.01"
    return _format_number(value, ".2f", unit)


def _make_metric_column(metric: str) -> Column:
    def format_cell(row: ResultRow) -> str:
        values = (get_central_value(row, metric), row[f"{metric}_std"])
        return " ± ".join(f"{value:.3f}" for value in values if value is not None)

    def get_ranking_value(row: ResultRow) -> float | None:
        value = get_central_value(row, metric)
        if value is None:
            return None
        return round(-value if metric in ERROR_METRICS else value, 3)

    return Column(METRIC_TITLES[metric], format_cell, get_ranking_value)


def _round_validation_srcc(row: ResultRow) -> float | None:
    value = row["validation_srcc"]
    return None if value is None else round(value, 3)


def _format_validation_srcc(row: ResultRow) -> str:
    return _format_number(_round_validation_srcc(row), ".3f")


def _format_srcc_range(row: ResultRow) -> str:
    return "" if row["srcc_std"] is None else f"{row['srcc_min']:.3f} to {row['srcc_max']:.3f}"


def _format_difference(row: ResultRow) -> str:
    interval = "" if row["low"] is None else f" ({row['low']:+.3f}, {row['high']:+.3f})"
    return _format_number(row["srcc_difference"], "+.3f") + interval


def _format_published_srcc(row: ResultRow) -> str:
    value = row["published"]
    return value if isinstance(value, str) else _format_number(value, ".4f").removesuffix("0")


COLUMNS = {
    "rank": Column("#", lambda row: str(row["rank"])),
    "variant": Column("Variant", lambda row: row["variant"], is_numeric=False),
    "seeds": Column("Seeds", lambda row: str(row["seeds"] or "")),
    "n": Column("Images", lambda row: str(row["n"] or "")),
    "validation_srcc": Column("Val. SRCC", _format_validation_srcc, _round_validation_srcc),
    "srcc": _make_metric_column("srcc"),
    "range": Column("SRCC range", _format_srcc_range),
    **{metric: _make_metric_column(metric) for metric in METRIC_NAMES if metric != "srcc"},
    "difference": Column("ΔSRCC", _format_difference),
    "verdict": Column("Verdict", lambda row: row["verdict"], is_numeric=False),
    "parameters": Column("M params", lambda row: _format_cost(row["parameters"], 1e6)),
    "gmacs": Column("GMACs", lambda row: _format_cost(row["gmacs"])),
    "seconds": Column("Train s", lambda row: _format_number(row["seconds"], ".0f")),
    "published": Column("Published SRCC", _format_published_srcc),
    "note": Column("Note", lambda row: row["note"], is_numeric=False),
}


def validate_column_names(names: Iterable[str]) -> None:
    """Raise `ZooError` if any of `names` is not a key of `COLUMNS`."""
    for name in names:
        if name not in COLUMNS:
            raise ZooError(f'columns: unknown column "{name}". {format_suggestion(name, COLUMNS)}')


def select_columns(
    rows: Sequence[ResultRow], requested: Sequence[str] | None, defaults: Iterable[str] = COLUMNS
) -> list[str]:
    """Return `requested`, always with `variant`, or else the `defaults` that apply to `rows`."""
    if requested:
        names = requested if "variant" in requested else ["variant", *requested]
        return list(dict.fromkeys(names))
    has_several_splits = any(row["splits"] > 1 for row in rows)
    omitted = {"seeds" if has_several_splits else "range"}
    if not any(map(is_partial, rows)):
        omitted.add("n")
    return [
        name
        for name in defaults
        if name not in omitted and any(map(COLUMNS[name].format_cell, rows))
    ]


def is_partial(row: ResultRow) -> bool:
    """Return whether `row` covers only some of the images, so that its metrics are not ranked."""
    return bool(row["n"]) and not row["all_images"]


def group_rows_by_set(rows: Sequence[ResultRow]) -> dict[str, list[ResultRow]]:
    """Return the rows of each image set, keyed by a table title such as "test: 12 images"."""
    rows_by_set: dict[str, list[ResultRow]] = {}
    for row in rows:
        rows_by_set.setdefault(row["set"], []).append(row)
    return {_format_title(name, set_rows): set_rows for name, set_rows in rows_by_set.items()}


def drop_validation_rows(rows: Sequence[ResultRow]) -> list[ResultRow]:
    """Return `rows` without those of the validation set, unless it is the only set."""
    return [row for row in rows if row["set"] != "validation"] or list(rows)


def format_tables(
    rows: Sequence[ResultRow], columns: Sequence[str] | None = None
) -> dict[str, DisplayTable]:
    """Format one table for each image set.

    Args:
        rows: Rows of results.csv.
        columns: Keys of `COLUMNS`, in order. None selects every column that has a value. `n` is
            added to a table that has a partial row.

    Returns:
        The tables by title.
    """
    tables = {}
    for title, set_rows in group_rows_by_set(rows).items():
        names = select_columns(set_rows, columns)
        if "n" not in names and any(map(is_partial, set_rows)):
            names.append("n")
        tables[title] = [
            {COLUMNS[name].title: COLUMNS[name].format_cell(row) for name in names}
            for row in set_rows
        ]
    return tables


def _format_title(set_name: str, rows: Sequence[ResultRow]) -> str:
    title = f"{set_name}: {max(row['n'] for row in rows)} images"
    if set_name in ("test", "validation") and any(row["splits"] > 1 for row in rows):
        return f"{title} per split"
    return title
