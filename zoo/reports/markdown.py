"""Markdown tables whose cells are escaped, so that names render as plain text."""

import re
from collections.abc import Iterable, Mapping, Sequence

from zoo.utils.terminal import escape_control_characters

# An underscore between two alphanumeric characters is not emphasis, so it needs no escape.
_SPECIAL_CHARACTER = re.compile(r"([\\`*|<>\[\]&~$]|(?<!\w)_|_(?![^\W_]))")


def format_markdown_table(title: str, rows: Sequence[Mapping[str, str]]) -> str:
    """Format a table under a level-3 heading.

    Args:
        title: Text of the heading.
        rows: At least one row, as cell text by column title. All rows have the same keys.

    Returns:
        Markdown that ends in a newline.
    """
    header = _format_row(rows[0])
    separator = "|---" * len(rows[0]) + "|\n"
    body = "".join(_format_row(row.values()) for row in rows)
    return f"### {_escape_markdown(title)}\n\n{header}{separator}{body}"


def _format_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escape_markdown, cells))} |\n"


def _escape_markdown(text: str) -> str:
    return _SPECIAL_CHARACTER.sub(r"\\\1", escape_control_characters(text))
