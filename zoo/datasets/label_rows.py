"""Label rows from any table or public dataset, and the resolution of their file names."""

import functools
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from zoo.io.images.formats import has_image_extension


@dataclass(frozen=True, slots=True)
class LabelRow:
    """One row of labels.

    Attributes:
        location: The row's position for messages, such as "row 7".
        name: The file name.
        score: The label, or None if the row is invalid.
        split: The predefined split, if any.
        group: The group, if any.
        error: The message for an invalid row; otherwise empty.
    """

    location: str
    name: str
    score: float | None
    split: str | None = None
    group: str | None = None
    error: str = ""


@dataclass
class Labels:
    """The label rows of one source, before their files are resolved.

    Attributes:
        origin: The label file or directory.
        rows: The rows that have a file name.
        image_directories: The directories that file names are relative to, in search order.
        higher_is_better: The direction of the scores.
        is_official: Whether the rows' splits, if any, are those of a public dataset's authors.
        problems: Errors that make the labels unusable.
        notes: Informational messages.
    """

    origin: str
    rows: list[LabelRow]
    image_directories: Sequence[Path]
    higher_is_better: bool = True
    is_official: bool = False
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def normalize_name(name: str) -> str:
    """Return a file name in a form that ignores letter case and Unicode composition."""
    return unicodedata.normalize("NFC", name).casefold()


class FileFinder:
    """A resolver of the file names in labels.

    It tolerates another letter case, backslashes, a missing extension, and the absolute path of
    another machine.
    """

    def __init__(self, directories: Sequence[Path]) -> None:
        self.directories = directories
        self._get_index = functools.cache(_index_directory)

    def find_files(self, name: str) -> list[Path]:
        """Return the files that match `name`. More than one means that it is ambiguous."""
        if os.path.isabs(name) and os.path.isfile(name):
            return [Path(name)]
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        is_absolute = bool(PureWindowsPath(name).anchor)
        # An absolute path from another machine is matched by its longest existing suffix.
        for start in range(len(parts) if is_absolute else 1):
            for directory in self.directories:
                if paths := self._resolve_parts(directory, parts[start:]):
                    return paths
        return []

    def _resolve_parts(self, directory: Path, parts: list[str]) -> list[Path]:
        paths = [directory]
        for part in parts:
            paths = [path / child for path in paths for child in self._match_children(path, part)]
        return [path for path in paths if os.path.isfile(path)]

    def _match_children(self, directory: Path, part: str) -> list[str]:
        candidates = self._get_index(directory).get(normalize_name(part), [])
        return [part] if part == ".." or part in candidates else candidates


def _index_directory(directory: Path) -> dict[str, list[str]]:
    """Map normalized names, and the stems of images, to the entries of a directory."""
    index: dict[str, list[str]] = {}
    if directory.is_dir():
        for child in sorted(os.listdir(directory)):
            index.setdefault(normalize_name(child), []).append(child)
            if has_image_extension(child):
                index.setdefault(normalize_name(child.rpartition(".")[0]), []).append(child)
    return index
