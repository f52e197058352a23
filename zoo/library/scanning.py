"""`zoo.scan`, which also implements `zoo score`."""

import contextlib
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from zoo.checkpoints.catalog import DEFAULT_CHECKPOINT, resolve_checkpoint
from zoo.errors import ZooError, format_list
from zoo.inference.base_scorer import BaseScorer, ScoreRow
from zoo.io.hashing import hash_file
from zoo.io.images.formats import find_images
from zoo.io.outputs import check_not_inputs
from zoo.library.bursts import mark_bursts
from zoo.library.index import RowFilter, RowIndex, RowOrder
from zoo.library.job import ScoringJob, load_results
from zoo.library.results import Results
from zoo.library.results_file import SUFFIXES, ResultsFile
from zoo.library.workers import ScoringWorkers
from zoo.utils.parallel import is_rank_zero
from zoo.utils.progress import track_progress

logger = logging.getLogger(__name__)

_MAX_LISTED_INPUTS = 4
_MAX_LISTED_SKIPPED_FILES = 3
_BURST_PROBE_ROW_COUNT = 100


def scan(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    checkpoint: str | os.PathLike[str] | BaseScorer = DEFAULT_CHECKPOINT,
    *,
    out: str | os.PathLike[str] | None = None,
    details: bool = False,
    bursts: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    precision: str = "auto",
    on_row: Callable[[ScoreRow], None] | None = None,
) -> Results:
    """Score a collection of images, or read a finished results file.

    An image that cannot be scored gets a row with an `error`, and does not raise. Under torchrun,
    the images are sharded over all processes, and only rank 0 gets the results.

    Args:
        paths: One or more image files and directories, which are searched recursively. A single
            `.csv` or `.jsonl` path is read as a results file, without loading a model.
        checkpoint: A checkpoint's name or path, or a scorer from `zoo.load`.
        out: A `.csv` or `.jsonl` results file, to which each row is written as it is scored. If it
            exists, images whose rows are still valid are not scored again.
        details: Whether to add `details` and `flags` to each row.
        bursts: Whether to group near-duplicate frames, adding `burst` and `best` to each row. It
            implies `details`.
        overwrite: Whether to replace an `out` file that cannot be resumed.
        device: The device, as for `zoo.load`. Ignored if `checkpoint` is a scorer.
        precision: The precision, as for `zoo.load`. Ignored if `checkpoint` is a scorer.
        on_row: A callback that receives each newly scored row.

    Returns:
        The rows of all input images, including those reused from `out`.

    Raises:
        ZooError: If `paths` contains no images, or a results file is invalid, was scored with
            another checkpoint or precision, or is locked by another job.
    """
    index = RowIndex()
    if isinstance(paths, str | os.PathLike):
        if is_results_file(paths):
            if out:
                raise ZooError(
                    f"--out cannot be used when the input is a results file, got {paths}; "
                    "to resume its job, pass the images as inputs"
                )
            if is_rank_zero():
                _read_finished_file(index, Path(paths), details=details, bursts=bursts)
            return Results(index)
        paths = [paths]

    if isinstance(checkpoint, BaseScorer):
        checkpoint_file = checkpoint.file
        precision = checkpoint.requested_precision
    else:
        checkpoint = resolve_checkpoint(checkpoint)
        checkpoint_file = checkpoint
    workers = ScoringWorkers(checkpoint, device, precision)
    if not is_rank_zero():
        workers.serve_requests()
        return Results(index)

    with workers.coordinate_ranks():
        results_file = ResultsFile(Path(out)) if out else None
        checkpoint_label = checkpoint_file.stem
        if results_file:  # Only resuming needs the hash, which is slow for a large ONNX file.
            checkpoint_label += f"@{hash_file(checkpoint_file)}"
        with results_file.acquire_lock() if results_file else contextlib.nullcontext():
            job = ScoringJob(index, results_file, checkpoint_label, precision)
            job.resume(overwrite)
            bursts = bursts or _has_bursts(index)  # Otherwise the file's bursts would go stale.
            details = details or bursts
            job.add_inputs(_find_input_images(paths, results_file), details=details)
            if results_file:
                images = (entry.file for entry in index.iter_entries(RowFilter.INPUT))
                check_not_inputs([results_file.path], itertools.chain([checkpoint_file], images))
            _score_pending(job, workers, details, on_row)
            if bursts:
                job.needs_rewrite |= mark_bursts(index)
            job.finish()
    return Results(index)


def is_results_file(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` has a results file's suffix and is not a directory."""
    return Path(path).suffix.lower() in SUFFIXES and not os.path.isdir(path)


def _read_finished_file(index: RowIndex, path: Path, *, details: bool, bursts: bool) -> None:
    if path.exists() and not path.is_file():  # Opening a named pipe would block.
        raise ZooError(f"{path} is not a regular file")
    load_results(index, ResultsFile(path), as_inputs=True)
    if not index.count_entries():
        raise ZooError(f"{path} contains no results")
    scored_entries = index.iter_entries(RowFilter.SCORED)
    if (details or bursts) and not all("details" in entry.row for entry in scored_entries):
        raise ZooError(f"{path} has rows without details; rerun its job with --details")
    if bursts:
        mark_bursts(index)


def _has_bursts(index: RowIndex) -> bool:
    entries = itertools.islice(index.iter_entries(order=RowOrder.INSERTION), _BURST_PROBE_ROW_COUNT)
    return any("burst" in entry.row for entry in entries)


class _SkippedFiles(list[Path]):
    """A list that counts all appended paths, but stores only the first few.

    It ignores sidecars, the results file and its lock file.
    """

    def __init__(self, results_file: ResultsFile | None) -> None:
        super().__init__()
        self.total_count = 0
        self._ignored_names: set[str] = set()
        if results_file:
            self._ignored_names = {results_file.path.name, f".{results_file.path.name}.lock"}

    def append(self, path: Path) -> None:
        if path.suffix.lower() == ".xmp" or path.name in self._ignored_names:
            return
        self.total_count += 1
        if self.total_count <= _MAX_LISTED_SKIPPED_FILES:
            super().append(path)


def _find_input_images(
    paths: Iterable[str | os.PathLike[str]], results_file: ResultsFile | None
) -> Iterator[Path]:
    """Yield the image files in `paths`, and then log the files that were skipped."""
    remaining_paths = map(Path, paths)
    first_paths = list(itertools.islice(remaining_paths, _MAX_LISTED_INPUTS))
    skipped_files = _SkippedFiles(results_file)
    has_images = False
    for image in find_images(itertools.chain(first_paths, remaining_paths), skipped_files):
        has_images = True
        yield image
    if not has_images:
        location = format_list(first_paths, _MAX_LISTED_INPUTS) or "the input"
        raise ZooError(f"no images in {location}")
    if skipped_files:
        names = format_list(skipped_files)
        if skipped_files.total_count > len(skipped_files):
            names += f" and {skipped_files.total_count - len(skipped_files)} more"
        noun = "file" if skipped_files.total_count == 1 else "files"
        logger.info(
            "Skipped %d %s (hidden or not an image): %s", skipped_files.total_count, noun, names
        )


def _score_pending(
    job: ScoringJob,
    workers: ScoringWorkers,
    details: bool,
    on_row: Callable[[ScoreRow], None] | None,
) -> None:
    pending_count = job.index.count_entries(RowFilter.PENDING)
    if job.reused_count:
        logger.info(
            "%s images are unchanged since they were scored; %s to score.",
            f"{job.reused_count:,}",
            f"{pending_count:,}",
        )
    if not pending_count:
        return
    entries, entries_to_score = itertools.tee(job.iter_pending())
    results = workers.score_files((entry.file for entry in entries_to_score), details)
    tracked_results = track_progress(results, pending_count, "Scoring")
    for result, entry in zip(tracked_results, entries, strict=True):
        row = job.record_result(entry, result)
        if on_row:
            on_row(row)
