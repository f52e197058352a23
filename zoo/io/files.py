"""Write files atomically, so that a killed process or a full disk leaves no partial file.

Every function here goes through `_Transaction`: content is staged in a temporary file next to its
destination, and then renamed over it. By default that replaces a symlink itself, so that writing
into a directory of links, as from git-annex or a Hub snapshot, cannot modify their targets.
"""

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from zoo.io.text import format_json

TEMPORARY_SUFFIX = ".partial"


class _StagedFile(NamedTuple):
    path: Path  # As the caller spelled it, for error messages.
    target: Path  # The directory entry to replace.
    temporary_path: Path


class _Transaction:
    """A context that replaces its files on exit, and only if every one was staged completely."""

    def __init__(self, *, durable: bool, in_place: bool = False) -> None:
        self._durable = durable
        self._in_place = in_place
        self._staged_files: list[_StagedFile] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                for staged in self._staged_files:
                    with attribute_errors_to(staged.path):
                        staged.temporary_path.replace(staged.target)
        finally:
            for staged in self._staged_files:
                with contextlib.suppress(OSError):  # Cleanup must not mask the original error.
                    staged.temporary_path.unlink()

    @contextlib.contextmanager
    def stage(self, path: Path) -> Iterator[Path]:
        """Yield the temporary path at which the caller creates the new content of `path`."""
        with attribute_errors_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            target = Path(os.path.realpath(path)) if self._in_place else path
            temporary_path = target.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
            self._staged_files.append(_StagedFile(path, target, temporary_path))
            yield temporary_path
            if self._durable:
                with temporary_path.open("ab") as file:
                    os.fsync(file.fileno())
            if self._in_place and target.exists():
                if not os.access(target, os.W_OK):  # A rename would ignore this.
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
                shutil.copymode(target, temporary_path)


@contextlib.contextmanager
def replace_file(path: Path, *, durable: bool = True, in_place: bool = False) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block succeeds.

    Args:
        path: The destination. Missing parent directories are created.
        durable: Whether to fsync the content, so that it survives a power failure.
        in_place: Whether to behave like an in-place edit of a user's file: follow a
            symlink, keep the permissions, and raise `PermissionError` if it is not writable.
    """
    with (
        _Transaction(durable=durable, in_place=in_place) as transaction,
        transaction.stage(path) as temporary_path,
    ):
        yield temporary_path


def write_file(
    path: Path, content: bytes | str, *, durable: bool = True, in_place: bool = False
) -> None:
    """Atomically replace `path` with `content`. See `replace_file` for the options."""
    with replace_file(path, durable=durable, in_place=in_place) as temporary_path:
        temporary_path.write_bytes(to_bytes(content))


def write_files(contents: Mapping[Path, bytes | str], *, durable: bool = True) -> None:
    """Write several files, replacing none of them until all are complete.

    Args:
        contents: The content of every destination.
        durable: Whether to fsync the content, so that it survives a power failure.
    """
    with _Transaction(durable=durable) as transaction:
        for path, content in contents.items():
            with transaction.stage(path) as temporary_path:
                temporary_path.write_bytes(to_bytes(content))


def write_json(path: Path, content: Any) -> None:
    """Atomically replace `path` with `content` as indented JSON."""
    write_file(path, format_json(content))


def to_bytes(content: bytes | str) -> bytes:
    """Encode text as UTF-8, replacing lone surrogates. Bytes are returned unchanged."""
    return content.encode(errors="replace") if isinstance(content, str) else content


@contextlib.contextmanager
def attribute_errors_to(path: Path) -> Iterator[None]:
    """Re-raise an `OSError` with `path` as its filename.

    A full disk names no file, and other errors would name the temporary one.
    """
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
