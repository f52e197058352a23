"""A sweep's results as booktabs tables. Names and notes are escaped."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from zoo.reports.columns import (
    COLUMNS,
    ResultRow,
    drop_validation_rows,
    group_rows_by_set,
    is_partial,
    select_columns,
)
from zoo.utils.terminal import escape_control_characters

_HEADER = (
    "% Needs the booktabs and graphicx packages; names beyond Latin and Greek need LuaLaTeX.\n"
)
_DEFAULT_COLUMNS = (
    "variant",
    "srcc",
    "plcc",
    "plcc_logistic",
    "rmse",
    "parameters",
    "gmacs",
    "published",
    "note",
)
_VERDICT_ARROWS = {"better": r"\uparrow", "worse": r"\downarrow"}
_MAX_SINGLE_COLUMN_CHARACTERS = 58  # A wider table spans both columns of the page.
_MAX_UNWRAPPED_CHARACTERS = 40
_GREEK_COMMANDS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)


def _get_greek_letter(command: str) -> str:
    """Return the character that a LaTeX command such as `alpha` or `Gamma` stands for."""
    case = "CAPITAL" if command.istitle() else "SMALL"
    unicode_name = command.upper().replace("LAMBDA", "LAMDA")
    return unicodedata.lookup(f"GREEK {case} LETTER {unicode_name}")


_MATH_COMMANDS = {_get_greek_letter(command): command for command in _GREEK_COMMANDS.split()}
_MATH_COMMANDS |= {"±": "pm", "≤": "leq", "≥": "geq", "≈": "approx", "≠": "neq", "∞": "infty"}
_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*`"}  # After \\, [ and * would parse as its options.
    | {char: f"$\\{command}$" for char, command in _MATH_COMMANDS.items()}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': "''", "\u2212": "$-$"}
)


def escape_latex(text: str) -> str:
    """Return `text` as LaTeX that prints it literally, with no dash ligatures."""
    return re.sub("-(?=-)", "-{}", escape_control_characters(text).translate(_ESCAPES))


def make_default_label(output_directory: Path) -> str:
    """Return the label `tab:NAME`, from the name of `output_directory`."""
    return f"tab:{_to_slug(output_directory.absolute().name) or 'results'}"


def format_latex_tables(
    rows: Sequence[ResultRow], columns: Sequence[str] | None, method: str, label: str
) -> str:
    """Format one table for each image set other than validation.

    Args:
        rows: Rows of results.csv.
        columns: Keys of `COLUMNS`, in order, or None for the default columns.
        method: Description of the statistics, for the captions.
        label: Label of the first table. Later tables append the name of their image set.

    Returns:
        The content of results.tex.
    """
    parts = [_HEADER]
    tables = group_rows_by_set(drop_validation_rows(rows))
    for index, (title, set_rows) in enumerate(tables.items()):
        table_label = f"{label}-{_to_slug(set_rows[0]['set']) or index}" if index else label
        caption = f"{title[0].upper()}{title[1:]}. {method}"
        names = select_columns(set_rows, columns, _DEFAULT_COLUMNS)
        parts.append(_format_table(set_rows, names, caption, table_label))
    return "\n".join(parts)


def _format_table(rows: Sequence[ResultRow], names: Sequence[str], caption: str, label: str) -> str:
    width = sum(2 + max(len(COLUMNS[name].title), _get_cell_width(rows, name)) for name in names)
    environment = "table" if width <= _MAX_SINGLE_COLUMN_CHARACTERS else "table*"
    # The significance test is of SRCC, so its arrows are never attached to another metric.
    arrow_column = next(name for name in ("srcc", "difference", "variant") if name in names)
    columns = [_format_cells(rows, name, with_arrows=name == arrow_column) for name in names]
    alignment = "".join(_get_alignment(rows, name) for name in names)
    caption = re.sub(r'"([^"]*)"', "\u201c\\1\u201d", caption)
    return "\n".join(
        [
            rf"\begin{{{environment}}}",
            r"\centering\small",
            rf"\caption{{{escape_latex(caption)} {_format_legend(rows)}}}",
            rf"\label{{{label}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            _format_row([escape_latex(COLUMNS[name].title) for name in names]),
            r"\midrule",
            *map(_format_row, zip(*columns, strict=True)),
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\end{{{environment}}}",
            "",
        ]
    )


def _format_cells(rows: Sequence[ResultRow], name: str, *, with_arrows: bool) -> list[str]:
    """Return the LaTeX of column `name` for each row."""
    column = COLUMNS[name]
    best_indices = _find_best_rows(rows, name)
    cells = []
    for index, row in enumerate(rows):
        text = column.format_cell(row)
        std_text = ""
        if column.get_ranking_value:
            text, _, std_text = text.partition(" ± ")
        if column.is_numeric:
            text = re.sub(r"(?<![\de])-(?=\d)", "\u2212", text)  # A minus sign, not a hyphen.
        cell = escape_latex(text)
        if index in best_indices:
            cell = rf"\textbf{{{cell}}}"
        if std_text:
            cell += rf"{{\scriptsize\,$\pm$\,{std_text}}}"
        if with_arrows and row["verdict"] in _VERDICT_ARROWS:
            arrow = f"$^{{{_VERDICT_ARROWS[row['verdict']]}}}$"
            cell += rf"\rlap{{{arrow}}}" if column.is_numeric else arrow
        if name == "variant" and is_partial(row):
            cell += r"$^{\ddagger}$"
        if name == "variant" and row["verdict"] == "failed":
            cell += " (failed)"
        if not cell and column.is_numeric:
            cell = "--"
        cells.append(cell)
    return cells


def _find_best_rows(rows: Sequence[ResultRow], name: str) -> set[int]:
    """Return the indices of the best rows in column `name`; none if fewer than two are ranked."""
    get_ranking_value = COLUMNS[name].get_ranking_value
    if get_ranking_value is None:
        return set()
    values = {}
    for index, row in enumerate(rows):
        value = get_ranking_value(row)
        if value is not None and not is_partial(row):
            values[index] = value
    if len(values) < 2:
        return set()
    best_value = max(values.values())
    return {index for index, value in values.items() if value == best_value}


def _get_cell_width(rows: Sequence[ResultRow], name: str) -> int:
    return max(len(COLUMNS[name].format_cell(row)) for row in rows)


def _get_alignment(rows: Sequence[ResultRow], name: str) -> str:
    if COLUMNS[name].is_numeric:
        return "r"
    return "p{5cm}" if _get_cell_width(rows, name) > _MAX_UNWRAPPED_CHARACTERS else "l"


def _format_legend(rows: Sequence[ResultRow]) -> str:
    sentences = ["The best is in bold."]
    if any(row["low"] is not None for row in rows):
        sentences.append(r"$\uparrow$ and $\downarrow$ mark an interval above or below zero.")
    if any(map(is_partial, rows)):
        sentences.append(r"$\ddagger$: only on the images that it scored and had not seen.")
    return " ".join(sentences)


def _format_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _to_slug(name: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "-", name).strip("-")
