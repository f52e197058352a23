"""A job's rows in a temporary SQLite database, so that memory use does not grow with them."""

import json
import os
import sqlite3
import weakref
from array import array
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from zoo.inference.base_scorer import ScoreRow


class IndexEntry(NamedTuple):
    """One image in a `RowIndex`.

    Attributes:
        id: The primary key. It counts from 1, in insertion order.
        file: The image's absolute path.
        row: The image's result row.
        position: The image's index among this run's inputs, or `None` if it is not an input.
    """

    id: int
    file: str
    row: ScoreRow
    position: int | None


class RowFilter(StrEnum):
    """The subsets of a `RowIndex`, as SQL conditions."""

    ALL = "1"
    INPUT = "position IS NOT NULL"
    NOT_INPUT = "position IS NULL"
    PENDING = "is_pending"
    NOT_PENDING = "NOT is_pending"
    SCORED = "score IS NOT NULL"
    FAILED_INPUT = "position IS NOT NULL AND score IS NULL AND NOT is_pending"
    # A superset, which avoids parsing every row: the caller checks the `missing` key.
    FAILED_OR_MISSING_INPUT = """position IS NOT NULL
        AND (score IS NULL OR body LIKE '%"missing"%')"""
    REORDERED = "id != position + 1"


class RowOrder(StrEnum):
    """The orders of a `RowIndex`, as SQL sort keys. Ties are in insertion order."""

    INSERTION = "id"
    INPUT = "position IS NULL, position"
    SCORE_ASCENDING = "score IS NULL, score, position"
    SCORE_DESCENDING = "score IS NULL, score DESC, position"


class RowIndex:
    """The rows of a results file and of a run's inputs. A pending row still has to be scored."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript("""
            CREATE TABLE rows (
                id INTEGER PRIMARY KEY, file BLOB, position INTEGER, is_pending INTEGER DEFAULT 0,
                score REAL, body TEXT
            );
            CREATE INDEX by_file ON rows (file);
            CREATE INDEX by_position ON rows (position);
        """)
        weakref.finalize(self, self._database.close)

    def find_entry(self, file: str) -> IndexEntry | None:
        """Return the entry of the absolute path `file`, or `None`."""
        query = "SELECT id, body, position FROM rows WHERE file = ?"
        record = self._database.execute(query, [os.fsencode(file)]).fetchone()
        if record is None:
            return None
        entry_id, body, position = record
        return IndexEntry(entry_id, file, json.loads(body), position)

    def add_row(
        self, file: str, row: ScoreRow, position: int | None = None, *, is_pending: bool = False
    ) -> None:
        """Insert a row for the absolute path `file`."""
        self._database.execute(
            "INSERT INTO rows (file, position, is_pending, score, body) VALUES (?, ?, ?, ?, ?)",
            (os.fsencode(file), position, is_pending, row.get("score"), json.dumps(row)),
        )

    def replace_row(self, entry_id: int, row: ScoreRow, *, is_pending: bool = False) -> None:
        """Replace an entry's row and pending state."""
        self._database.execute(
            "UPDATE rows SET is_pending = ?, score = ?, body = ? WHERE id = ?",
            (is_pending, row.get("score"), json.dumps(row), entry_id),
        )

    def set_position(self, entry_id: int, position: int) -> None:
        """Mark an entry as the input at index `position`."""
        self._database.execute("UPDATE rows SET position = ? WHERE id = ?", (position, entry_id))

    def clear(self) -> None:
        """Delete all entries."""
        self._database.execute("DELETE FROM rows")

    def count_entries(self, row_filter: RowFilter = RowFilter.ALL) -> int:
        """Count the entries that match `row_filter`."""
        return self._database.execute(f"SELECT count(*) FROM rows WHERE {row_filter}").fetchone()[0]

    def iter_entries(
        self, row_filter: RowFilter = RowFilter.ALL, order: RowOrder = RowOrder.INPUT
    ) -> Iterator[IndexEntry]:
        """Yield the matching entries. Only their ids are read ahead, so rows may be replaced."""
        query = f"SELECT id FROM rows WHERE {row_filter} ORDER BY {order}, id"
        for entry_id in array("q", (record[0] for record in self._database.execute(query))):
            yield self._read_entry(entry_id)

    def _read_entry(self, entry_id: int) -> IndexEntry:
        query = "SELECT file, body, position FROM rows WHERE id = ?"
        file, body, position = self._database.execute(query, [entry_id]).fetchone()
        return IndexEntry(entry_id, os.fsdecode(file), json.loads(body), position)
