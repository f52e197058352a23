"""The overwrite policy of every command.

A command replaces only what it recognizes as its own output, never one of its inputs, and only
once the new result is complete. Replacing anything else requires --overwrite.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from zoo.errors import ZooError
from zoo.io.files import to_bytes, write_files
from zoo.io.hashing import compute_sha256, hash_settings
from zoo.io.resources import get_cache_directory


class OutputConflictError(ZooError):
    """An existing output that the command may not replace without --overwrite."""


def check_outputs(
    files: Iterable[Path],
    find_conflict: Callable[[list[Path]], str | None],
    *,
    inputs: Iterable[str | os.PathLike[str]] = (),
    overwrite: bool = False,
    resumable: bool = False,
) -> bool:
    """Decide whether a command may write `files`. This modifies nothing.

    Args:
        files: The files that the command would write.
        find_conflict: Takes those of `files` that exist, if any do. Returns None if the command
            may replace or continue them, and otherwise the reason, without a final period.
        inputs: The files that the command reads.
        overwrite: Whether the user passed --overwrite.
        resumable: Whether the error should also suggest --resume.

    Returns:
        Whether there is a conflict that `overwrite` overrides, so that the caller must discard the
        existing content instead of continuing from it.

    Raises:
        OutputConflictError: If there is a conflict and `overwrite` is false.
        ZooError: If a file is an input or not a regular file, whatever `overwrite` is.
    """
    existing_files = [file for file in files if file.exists()]
    if not existing_files:
        return False
    check_not_inputs(existing_files, inputs)
    for file in existing_files:
        if not file.is_file():
            raise ZooError(f"{file} is not a regular file; choose another output path")
    conflict = find_conflict(existing_files)
    if conflict is None:
        return False
    if overwrite:
        return True
    options = "--resume or --overwrite" if resumable else "--overwrite"
    raise OutputConflictError(f"{conflict}. Choose another output path, or pass {options}.")


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Raise `ZooError` if an output is the same file as an input, under any path or link."""
    outputs_by_inode = {_get_inode(output): output for output in outputs}
    outputs_by_inode.pop(None, None)
    if not outputs_by_inode:  # `inputs` can be long, so stat it only when necessary.
        return
    for file in inputs:
        if output := outputs_by_inode.get(_get_inode(file)):
            raise ZooError(f"{output} is an input of this command, so it cannot be an output")


class OutputFiles:
    """Files that a command writes together, and recognizes later by their content.

    The constructor applies `check_outputs`, so that a conflict is reported before any work. Every
    written file leaves an empty marker file, named by a hash of its path and content. An edited
    file has no marker, and so belongs to the user.

    Args:
        files: The files to write.
        inputs: The files that the command reads.
        overwrite: Whether to replace files that have no marker.
        directory: A results directory that contains `files`. Its markers are stored inside it, so
            that they move with it. Without one, they are stored in the cache.
    """

    def __init__(
        self,
        files: Iterable[Path],
        inputs: Iterable[str | os.PathLike[str]] = (),
        *,
        overwrite: bool = False,
        directory: Path | None = None,
    ) -> None:
        self.files = list(files)
        self._overwrite = overwrite
        self._directory = directory
        self._marker_directory = (
            directory / ".written" if directory else get_cache_directory() / "written"
        )
        check_outputs(self.files, self._find_conflict, inputs=inputs, overwrite=overwrite)

    def write(self, *contents: bytes | str) -> None:
        """Write one content per file. If any write fails, no file changes."""
        new_contents = dict(zip(self.files, map(to_bytes, contents), strict=True))
        # The files may have changed since the constructor checked them.
        check_outputs(self.files, self._find_conflict, overwrite=self._overwrite)
        old_markers = {self._get_current_marker(file) for file in self.files if file.exists()}
        new_markers = {
            self._get_marker(file, hashlib.sha256(content).hexdigest())
            for file, content in new_contents.items()
        }
        with contextlib.suppress(OSError):  # Without a marker, a file only requires --overwrite.
            self._marker_directory.mkdir(parents=True, exist_ok=True)
            for marker in new_markers:
                marker.touch()
        write_files(new_contents)
        for marker in old_markers - new_markers:
            with contextlib.suppress(OSError):
                marker.unlink()

    def _find_conflict(self, existing_files: list[Path]) -> str | None:
        for file in existing_files:
            if file.stat().st_size and not self._get_current_marker(file).exists():
                return f"{file} exists, and was edited or not written by this command"
        return None

    def _get_current_marker(self, file: Path) -> Path:
        return self._get_marker(file, compute_sha256(file))

    def _get_marker(self, file: Path, sha256: str) -> Path:
        if self._directory:
            name = file.relative_to(self._directory)
        else:
            name = file.parent.resolve() / file.name
        return self._marker_directory / hash_settings([str(name), sha256])


def _get_inode(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    try:
        stat_result = os.stat(path)
    except OSError:
        return None
    return stat_result.st_dev, stat_result.st_ino
