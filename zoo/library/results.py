"""The result of `zoo.scan`: selection, summary, contact sheet and sidecars."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.components.details import FLAGS
from zoo.errors import ZooError, format_suggestion
from zoo.inference.base_scorer import ScoreRange, ScoreRow
from zoo.library.index import IndexEntry, RowFilter, RowIndex, RowOrder
from zoo.library.results_file import get_score_range
from zoo.library.summary import Summary
from zoo.utils.progress import track_progress

if TYPE_CHECKING:
    from zoo.library.sidecars import SidecarReport


@dataclass(frozen=True)
class Selection:
    """The filters and order of `Results.select`, which documents each field."""

    sort: str | None = None
    top: int | None = None
    below: float | None = None
    above: float | None = None
    flags: Sequence[str] = ()
    best_only: bool = False

    def __post_init__(self) -> None:
        if self.sort not in (None, "best", "worst"):
            raise ZooError(f'sort must be "best" or "worst", got "{self.sort}"')
        for flag in self.flags:
            if flag not in FLAGS:
                raise ZooError(f'no flag named "{flag}". {format_suggestion(flag, FLAGS)}')

    def matches(self, row: ScoreRow) -> bool:
        """Test a row against the filters.

        Args:
            row: A result row.

        Returns:
            Whether the row is selected, before `top` limits the count. A missing image never is. A
            failed image is selected unless `top` is set, so that its error is reported.

        Raises:
            ZooError: If a filter needs details or bursts, and the row has none.
        """
        if row.get("missing"):
            return False
        if "error" in row:
            return self.top is None
        if self.flags and "flags" not in row:
            raise ZooError("selecting by flags requires scanning with details=True")
        if self.best_only and "best" not in row:
            raise ZooError("best_only requires scanning with bursts=True")
        return (
            (self.above is None or row["score"] >= self.above)
            and (self.below is None or row["score"] < self.below)
            and (not self.flags or any(flag in row["flags"] for flag in self.flags))
            and (not self.best_only or row["best"])
        )


@dataclass(frozen=True)
class Results:
    """The rows of a scanned collection, as `zoo.scan` returns them.

    Iterating yields one dict per selected image, with `path` and either `score` or `error`. The
    other keys are the columns of the results file. Rows are stored on disk and read on demand.
    """

    index: RowIndex = field(repr=False)
    selection: Selection = field(default_factory=Selection)

    def __iter__(self) -> Iterator[ScoreRow]:
        """Iterate over the selected rows, each a dict of the results file's columns."""
        return map(_rebase_path, self._iter_selected())

    def select(self, **options: Any) -> "Results":
        """Filter and sort the rows.

        Failed images pass every filter but `top`, and sort last. Missing images are excluded.

        Args:
            **options: Any of the following. Each replaces its value from an earlier `select`.

                - `sort`: `"best"` or `"worst"`, whichever comes first. By default, input order.
                - `top`: The maximum number of rows. It implies `sort="best"` unless `sort` is set.
                - `above`: Keep scores greater than or equal to this.
                - `below`: Keep scores less than this.
                - `flags`: Keep images with any of these flags. It requires `details=True`.
                - `best_only`: Keep the best frame of each burst. It requires `bursts=True`.

        Returns:
            A new view of the same rows.

        Raises:
            ZooError: If `sort` or a flag name is invalid.
        """
        return replace(self, selection=replace(self.selection, **options))

    @cached_property
    def score_range(self) -> ScoreRange:
        """The checkpoint's worst and best score, or 0 to 100 if no image has a score."""
        entry = next(self.index.iter_entries(RowFilter.SCORED, RowOrder.INSERTION), None)
        return get_score_range(entry.row) if entry else ScoreRange(0, 100)

    def iter_failures(self) -> Iterator[ScoreRow]:
        """Yield the row of each input that failed or no longer exists, with an `error` key."""
        for entry in self.index.iter_entries(RowFilter.FAILED_OR_MISSING_INPUT):
            if "error" in entry.row or entry.row.get("missing"):
                yield {"error": "file was removed after it was scored"} | _rebase_path(entry)

    def summary(self) -> Summary:
        """Summarize all images, regardless of the selection.

        Returns:
            The counts of images, flags and bursts, and the score distribution.
        """
        input_rows = (entry.row for entry in self.index.iter_entries(RowFilter.INPUT))
        other_rows = (entry.row for entry in self.index.iter_entries(RowFilter.NOT_INPUT))
        missing_rows = (row for row in other_rows if row.get("missing"))
        return Summary.from_rows(itertools.chain(input_rows, missing_rows), self.score_range)

    def write_html(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a contact sheet of the selected images.

        Args:
            path: The HTML file.
            overwrite: Whether to replace a file that `zoo` did not write, or that was edited.

        Raises:
            ZooError: If `path` exists and may not be replaced.
        """
        from zoo.reports.contact_sheet import ContactSheet

        images = [(entry.file, _rebase_path(entry)) for entry in self._iter_selected()]
        ContactSheet(Path(path), overwrite=overwrite).write(images, self.score_range)

    def write_xmp(self) -> "SidecarReport":
        """Write each selected image's star rating and flags to its XMP sidecar.

        Returns:
            The number of images whose sidecars are up to date, and an error for each other image.

        Raises:
            ZooError: If the images were scored without details.
        """
        from zoo.library.sidecars import write_sidecars

        selected_ids = set()
        for entry in self._iter_selected():
            if "score" not in entry.row:
                continue
            if "flags" not in entry.row:
                raise ZooError("write_xmp requires scanning with details=True, for the flags")
            selected_ids.add(entry.id)
        multi_frame_bursts = {
            entry.row["burst"]
            for entry in self.index.iter_entries()
            if not entry.row.get("best", True)
        }
        # Input order keeps a directory's images together, so its listing is read once.
        inputs = self.index.iter_entries(RowFilter.INPUT)
        entries = (entry for entry in inputs if entry.id in selected_ids)
        tracked_entries = track_progress(entries, len(selected_ids), "Sidecars")
        return write_sidecars(tracked_entries, self.score_range, multi_frame_bursts)

    def _iter_selected(self) -> Iterator[IndexEntry]:
        entries = self.index.iter_entries(RowFilter.INPUT, self._get_order())
        selected = (entry for entry in entries if self.selection.matches(entry.row))
        return itertools.islice(selected, self.selection.top)

    def _get_order(self) -> RowOrder:
        if self.selection.sort is None and self.selection.top is None:
            return RowOrder.INPUT
        is_best_first = self.selection.sort != "worst"
        is_higher_better = self.score_range.sign > 0
        if is_best_first == is_higher_better:
            return RowOrder.SCORE_DESCENDING
        return RowOrder.SCORE_ASCENDING


def _rebase_path(entry: IndexEntry) -> ScoreRow:
    """Return the entry's row, with a `path` that is valid in the current working directory."""
    path = entry.row["path"]
    if os.path.abspath(path) == entry.file or os.path.realpath(path) == entry.file:
        return entry.row
    return entry.row | {"path": os.path.relpath(entry.file)}
