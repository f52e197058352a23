"""A scoring job: determines which images need scoring, and keeps the results file up to date."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from zoo.errors import ImageError
from zoo.inference.base_scorer import ScoreRow
from zoo.io.images.loading import load_image
from zoo.io.outputs import check_outputs
from zoo.library.index import IndexEntry, RowFilter, RowIndex
from zoo.library.results_file import (
    FORMAT_VERSION,
    ROW_KEYS,
    IncompatibleResultsError,
    ResultsFile,
)
from zoo.utils.parallel import map_in_threads

# The keys that the job sets. Rescoring an image replaces all other `ROW_KEYS`.
_JOB_KEYS = ("path", "base", "stamp", "checkpoint", "precision", "format")


def get_file_stamp(file: str) -> str | None:
    """Return the `stamp` column, the file's size and modification time, or `None` if missing."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    return f"{status.st_size}b{status.st_mtime_ns}"


def load_results(index: RowIndex, results_file: ResultsFile, *, as_inputs: bool = False) -> bool:
    """Add a file's rows to `index`, and return whether any image had several; the last one wins.

    With `as_inputs`, each image that is not marked `missing` becomes an input, in file order.
    """
    directory = _get_real_directory(results_file.path)
    has_duplicates = False
    for position, row in enumerate(results_file.read_rows()):
        base_directory = os.path.normpath(os.path.join(directory, row.get("base", "")))
        file = _to_absolute_path(row["path"], base_directory)
        entry = index.find_entry(file)
        if entry:
            index.replace_row(entry.id, row)
            has_duplicates = True
        else:
            index.add_row(file, row, position if as_inputs and not row.get("missing") else None)
    return has_duplicates


class ScoringJob:
    """The state of one run over a collection.

    Call `resume`, `add_inputs`, `record_result` for each of `iter_pending`, and then `finish`.

    Args:
        index: An empty index, which receives the job's rows.
        results_file: The file to resume and write, or `None` to write nothing.
        checkpoint: The `checkpoint` column: `NAME@HASH` if there is a results file.
        precision: The `precision` column.

    Attributes:
        needs_rewrite: Whether appending rows is not enough to make the file match the index.
        reused_count: The number of inputs whose existing rows are still valid.
    """

    def __init__(
        self, index: RowIndex, results_file: ResultsFile | None, checkpoint: str, precision: str
    ) -> None:
        self.index = index
        self.results_file = results_file
        self.needs_rewrite = False
        self.reused_count = 0
        self._provenance: ScoreRow = {
            "checkpoint": checkpoint,
            "precision": precision,
            "format": FORMAT_VERSION,
        }

    def resume(self, overwrite: bool) -> None:
        """Load the existing results file. An incompatible one is discarded only if `overwrite`."""
        results_file = self.results_file
        if results_file is None:
            return

        def find_conflict(existing_files: list[Path]) -> str | None:
            try:
                self.needs_rewrite = load_results(self.index, results_file)
                self._validate_provenance(results_file.path)
            except IncompatibleResultsError as error:
                return str(error)
            return None

        if check_outputs([results_file.path], find_conflict, overwrite=overwrite):
            self.index.clear()
            results_file.reset()

    def add_inputs(self, images: Iterable[Path], *, details: bool) -> None:
        """Register this run's images, and mark those without a valid row as pending.

        With `details`, a scored row that has no details is not valid.
        """
        working_directory = os.getcwd()
        base = None
        if self.results_file:
            # With `base`, relative paths resolve from any working directory, and after the file
            # is moved together with its images.
            base = _to_relative_path(working_directory, _get_real_directory(self.results_file.path))
        for position, path in enumerate(map(str, images)):
            file = _to_absolute_path(path, working_directory)
            row = self._build_input_row(path, file, base)
            entry = self.index.find_entry(file) if self.results_file else None
            if entry is None:
                self.index.add_row(file, row, position, is_pending=True)
            elif entry.position is None:  # Otherwise the image is listed twice.
                self.index.set_position(entry.id, position)
                self._update_entry(entry, row, details)
        self._recheck_failures()
        for entry in self.index.iter_entries(RowFilter.NOT_INPUT):
            self._set_missing(entry, is_missing=get_file_stamp(entry.file) is None)
        if self.results_file and self.index.count_entries(RowFilter.REORDERED):
            self.needs_rewrite = True

    def iter_pending(self) -> Iterator[IndexEntry]:
        """Yield the entries to score, in input order."""
        return self.index.iter_entries(RowFilter.PENDING)

    def record_result(self, entry: IndexEntry, result: ScoreRow) -> ScoreRow:
        """Merge a scoring result into an entry's row, write the row, and return it."""
        row = {
            key: value
            for key, value in entry.row.items()
            if key in _JOB_KEYS or key not in ROW_KEYS
        }
        row |= result
        self.index.replace_row(entry.id, row)
        if self.results_file and self.results_file.is_appendable:
            self.results_file.append_row(row)
        elif self.results_file:
            entries = self.index.iter_entries(RowFilter.NOT_PENDING)
            self.results_file.write_rows(entry.row for entry in entries)
        return row

    def finish(self) -> None:
        """Rewrite the file if necessary, so that it has one row per image, in input order."""
        if self.results_file and (self.needs_rewrite or not self.results_file.is_appendable):
            self.results_file.write_rows(entry.row for entry in self.index.iter_entries())

    def _build_input_row(self, path: str, file: str, base: str | None) -> ScoreRow:
        row: ScoreRow = {"path": path}
        if base is not None and not os.path.isabs(path):
            row["base"] = base
        row |= self._provenance
        stamp = get_file_stamp(file)
        if stamp:
            row["stamp"] = stamp
        return row

    def _validate_provenance(self, path: Path) -> None:
        expected = self._provenance
        for entry in self.index.iter_entries():
            actual = entry.row
            if _get_scorer_identity(actual) != _get_scorer_identity(expected):
                raise IncompatibleResultsError(
                    f"{path} was scored with another checkpoint or precision: "
                    f"expected {expected['checkpoint']} in {expected['precision']}, "
                    f"got {actual['checkpoint']} in {actual['precision']}"
                )

    def _update_entry(self, entry: IndexEntry, input_row: ScoreRow, details: bool) -> None:
        if "stamp" not in input_row:  # Keep the row: the volume may only be unmounted.
            self._set_missing(entry, is_missing="score" in entry.row)
            return
        lacks_details = details and "score" in entry.row and "details" not in entry.row
        is_stale = lacks_details or entry.row.get("stamp") != input_row["stamp"]
        row = {key: value for key, value in entry.row.items() if key not in ("base", "missing")}
        row |= input_row
        if not is_stale:
            self.reused_count += 1
        if is_stale or row != entry.row:
            self.index.replace_row(entry.id, row, is_pending=is_stale)
            self.needs_rewrite = True

    def _set_missing(self, entry: IndexEntry, *, is_missing: bool) -> None:
        if is_missing == entry.row.get("missing", False):
            return
        row = {key: value for key, value in entry.row.items() if key != "missing"}
        if is_missing:
            row["missing"] = True
        self.index.replace_row(entry.id, row)
        self.needs_rewrite = True

    def _recheck_failures(self) -> None:
        """Mark a failed image as pending unless decoding it fails with the same error.

        A permission may have been granted, or an extra installed. Decoding needs no model.
        """
        failures = self.index.iter_entries(RowFilter.FAILED_INPUT)
        for entry, reason in map_in_threads(
            lambda failure: (failure, _find_decode_error(failure.file)), failures
        ):
            if reason != entry.row["error"]:
                self.index.replace_row(entry.id, entry.row, is_pending=True)
                self.needs_rewrite = True
                self.reused_count -= 1


def _get_scorer_identity(row: ScoreRow) -> tuple[str, str]:
    """Return the checkpoint's hash and the precision. A renamed checkpoint is the same one."""
    return row["checkpoint"].rpartition("@")[2], row["precision"]


def _find_decode_error(file: str) -> str | None:
    try:
        load_image(file)
    except ImageError as error:
        return error.reason
    return None


def _get_real_directory(path: Path) -> str:
    return os.path.dirname(os.path.realpath(path))


def _to_relative_path(path: str, start: str) -> str:
    is_same_drive = os.path.splitdrive(path)[0] == os.path.splitdrive(start)[0]
    return os.path.relpath(path, start) if is_same_drive else path


def _to_absolute_path(path: str, directory: str) -> str:
    """Join and normalize. An inner ".." may follow a symlink, so it requires resolving links."""
    joined = os.path.join(directory, path)
    has_inner_parent = os.pardir in path.lstrip(f".{os.sep}").split(os.sep)
    return os.path.realpath(joined) if has_inner_parent else os.path.normpath(joined)
