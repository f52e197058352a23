"""The life cycle of a training or pre-training run: select a directory, lock it, train, finish.

A run that replaces or extends a finished one trains in a `.replacement` subdirectory, so the
earlier results stay intact until the new ones are complete.
"""

import contextlib
import itertools
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from zoo.config.strict_yaml import dump_yaml
from zoo.errors import ZooError, format_list
from zoo.io.files import TEMPORARY_SUFFIX, write_file, write_json
from zoo.io.resolver import RECIPE_FILENAME
from zoo.training.engine import Trainer
from zoo.training.run_directory import RUN_FORMAT, Run, RunDirectory, RunSpec
from zoo.utils import distributed
from zoo.utils.hardware import Hardware

logger = logging.getLogger(__name__)

_RUNS_DIRECTORY = Path("runs")


class PreparedRun(NamedTuple):
    """A run that is ready for its first step.

    Attributes:
        trainer: The trainer, in its initial state.
        write_results: Called after the last step. It writes the run's outputs, except
            `metrics.json`, to the directory, and returns the metrics.
    """

    trainer: Trainer[Any]
    write_results: Callable[[RunDirectory], dict[str, Any]]


def select_run_directory(
    out: str | os.PathLike[str] | None, name: str, spec: RunSpec, *, resume: bool
) -> RunDirectory:
    """Select a run's directory on rank 0, and return it on every rank.

    Args:
        out: The directory that the user named, if any.
        name: The recipe's name. Without `out`, the first unused one of `runs/NAME`, `runs/NAME-2`
            and so on is created.
        spec: The run to execute.
        resume: Without `out`, select the latest run in `runs/` that has the recipe of `spec`.

    Raises:
        ZooError: If `resume` is set, and the earlier runs of `name` all have other recipes.
    """
    directory = None
    if distributed.get_rank() == 0:
        if out is not None:
            directory = RunDirectory(Path(out))
        elif resume:
            directory = _find_resumable_run(name, spec)
        directory = directory or _create_numbered_directory(name)
    return _broadcast_directory(directory)


def execute_run(
    spec: RunSpec,
    directory: RunDirectory,
    hardware: Hardware,
    prepare_run: Callable[[], PreparedRun],
    *,
    resume: bool,
    overwrite: bool,
) -> Run:
    """Train in `directory` until the run is finished.

    Args:
        spec: The run to execute.
        directory: The run directory.
        hardware: The device and the training precision, for the log.
        prepare_run: Creates the trainer. It is not called if the run is already finished.
        resume: Continue or extend the run in `directory`.
        overwrite: Replace the run in `directory`, once the new one has finished.

    Returns:
        The finished run.
    """
    with acquire_run_directory(directory, spec, resume=resume, overwrite=overwrite) as working:
        if working.is_finished:
            logger.info("%s is already finished.", directory.path)
            return Run(directory.path, working.read_metrics())
        logger.info(
            "Run directory: %s (%s, %s)", directory.path, hardware.device, hardware.precision
        )
        trainer, write_results = prepare_run()
        trainer.resume(working)
        _record_identity(working, spec)
        trainer.fit(working)
        working.write_history(trainer.state.history)
        metrics = write_results(working) | {"format": RUN_FORMAT}
        if distributed.get_rank() == 0:
            write_json(working.metrics_file, metrics)  # Last, since it marks the run as finished.
        return Run(directory.path, metrics)


@contextlib.contextmanager
def acquire_run_directory(
    directory: RunDirectory, spec: RunSpec, *, resume: bool, overwrite: bool
) -> Iterator[RunDirectory]:
    """Lock `directory`, and yield the initialized directory to train in.

    If that is the `.replacement` subdirectory and its run finishes, its files replace those of
    `directory` on exit. The arguments are those of `execute_run`.

    Raises:
        ZooError: If another process holds the lock, or the overwrite policy refuses the run.
    """
    if distributed.get_rank() > 0:
        yield _broadcast_directory(None)  # Blocks until rank 0 has initialized it.
        return
    directory.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory.path / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ZooError(f"{directory.path} is in use by another run") from None
    try:
        working = directory.resolve_working_directory(spec, resume=resume, overwrite=overwrite)
        if resume:
            _extend_if_longer(working, directory, spec)
        if overwrite:
            _delete_run_files(working)
        _initialize_directory(working, spec)
        _broadcast_directory(working)
        yield working
        if working is not directory and working.is_finished:
            _promote_replacement(working, directory)
    finally:
        lock.release()


def _broadcast_directory(directory: RunDirectory | None) -> RunDirectory:
    """Return rank 0's `directory` on every rank."""
    if distributed.get_world_size() > 1:
        directory = distributed.broadcast_object(directory)
    assert directory is not None
    return directory


def _find_resumable_run(name: str, spec: RunSpec) -> RunDirectory | None:
    """Return the latest run of `name` with the same recipe, or else with a shorter one."""
    recipe_files = _RUNS_DIRECTORY.glob(f"*/{RECIPE_FILENAME}")
    runs = [RunDirectory(file.parent) for file in recipe_files if file.parent.name.startswith(name)]
    if not runs:
        return None
    matching_runs = [run for run in runs if not run.list_recipe_changes(spec)]
    if not matching_runs:
        matching_runs = [run for run in runs if run.find_shorter_length(spec)]
    if not matching_runs:
        raise ZooError(f"no run of {name} in runs/ has these settings; name one with --out")
    return max(matching_runs, key=lambda run: run.recipe_file.stat().st_mtime)


def _create_numbered_directory(name: str) -> RunDirectory:
    for number in itertools.count(1):
        path = _RUNS_DIRECTORY / (name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            path.mkdir(parents=True)  # Atomic, so concurrent runs get different directories.
            break
    return RunDirectory(path)


def _extend_if_longer(working: RunDirectory, directory: RunDirectory, spec: RunSpec) -> None:
    """If `spec` extends the run in `working` or `directory`, set up `working` for the extension."""
    source = working if working.can_resume_in_place(spec) else directory
    old_length = source.find_shorter_length(spec)
    if old_length is None:
        return
    logger.info("Extending the run: %s was %d.", spec.length_key, old_length)
    earlier_lengths = [*source.read_earlier_lengths(), old_length]
    if source is not working:
        _delete_run_files(working)
        write_file(working.state_file, source.state_file.read_bytes())
    # A stopped run of format 1 gets its identity only once its state has verified the data.
    if source.is_finished or source.identity_file.exists():
        _write_identity(working, spec, extended_from=earlier_lengths)
    write_file(working.recipe_file, dump_yaml(spec.recipe))


def _initialize_directory(working: RunDirectory, spec: RunSpec) -> None:
    """Delete leftover temporary files, and write the recipe and identity if they are missing."""
    for file in working.path.glob(f".*{TEMPORARY_SUFFIX}"):
        file.unlink(missing_ok=True)
    unrecorded_keys = sorted(spec.identity.keys() - {"data", "precision"})
    if working.is_started and not working.identity_file.exists() and unrecorded_keys:
        logger.warning(
            "%s does not record %s; it is assumed to be unchanged.",
            working.path,
            format_list(unrecorded_keys),
        )
    if not working.recipe_file.exists():
        write_file(working.recipe_file, dump_yaml(spec.recipe))
    # A stopped run of format 1 gets its identity only once its state has verified the data.
    if working.is_finished or not working.state_file.exists():
        _record_identity(working, spec)


def _record_identity(working: RunDirectory, spec: RunSpec) -> None:
    if distributed.get_rank() == 0 and not working.identity_file.exists():
        _write_identity(working, spec)


def _write_identity(working: RunDirectory, spec: RunSpec, **extra_keys: Any) -> None:
    content = {"format": RUN_FORMAT, "identity": spec.identity, **extra_keys}
    write_json(working.identity_file, content)


def _delete_run_files(directory: RunDirectory) -> None:
    """Delete the recipe first, so that a partly deleted run cannot be resumed."""
    for file in directory.list_files():
        file.unlink(missing_ok=True)


def _promote_replacement(replacement: RunDirectory, directory: RunDirectory) -> None:
    """Replace the run in `directory` by the finished run in `replacement`.

    Files are copied, not moved, so that `replacement` can be resumed if this is interrupted.
    """
    directory.metrics_file.unlink(missing_ok=True)
    for file in directory.list_event_files():
        file.unlink(missing_ok=True)
    for source in replacement.list_files():
        destination = directory.path / source.name
        if source.exists():
            write_file(destination, source.read_bytes())
        else:
            destination.unlink(missing_ok=True)
    _delete_run_files(replacement)
    with contextlib.suppress(OSError):  # It stays if it holds other files.
        replacement.path.rmdir()
