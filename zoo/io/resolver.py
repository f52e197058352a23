"""Resolve the name or path of a recipe, sweep or checkpoint to a file.

An argument can mean a local file, an installed name (bundled or pulled), or a run directory. If it
means several, the first of these wins:

- Recipes and sweeps: the local file, the installed name, the run directory.
- Checkpoints: the installed name, the local file, the run directory. "./NAME" and `Path` objects
  are explicit paths, for which the installed name comes last.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from zoo.errors import ZooError, format_suggestion
from zoo.io import resources

MODEL_FILENAME = "model.safetensors"
RECIPE_FILENAME = "recipe.yaml"

type NameOrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class ResourceKind:
    """A kind of file that can be referred to by name.

    Attributes:
        label: The kind's name in error messages.
        suffix: The suffix of its installed files.
        get_directories: Returns the directories of its installed files, by precedence.
        run_filename: Its file in a run directory, if a run directory can stand for it.
        prefers_installed: Whether an installed name wins over a local file.
    """

    label: str
    suffix: str
    get_directories: Callable[[], list[Path]]
    run_filename: str | None = None
    prefers_installed: bool = False


RECIPE = ResourceKind("recipe", ".yaml", lambda: [resources.RECIPE_DIRECTORY], RECIPE_FILENAME)
PRETRAINING = ResourceKind(
    "pre-training recipe", ".yaml", lambda: [resources.PRETRAINING_DIRECTORY]
)
SWEEP = ResourceKind("sweep", ".yaml", lambda: [resources.SWEEP_DIRECTORY])
CHECKPOINT = ResourceKind(
    "checkpoint",
    ".safetensors",
    lambda: [resources.CHECKPOINT_DIRECTORY, resources.get_pulled_directory()],
    MODEL_FILENAME,
    prefers_installed=True,
)


def list_installed(*kinds: ResourceKind) -> dict[str, Path]:
    """Return the installed files of `kinds` by name. An earlier kind wins a shared name."""
    files: dict[str, Path] = {}
    for kind in kinds:
        for directory in kind.get_directories():
            for file in sorted(directory.glob(f"*{kind.suffix}")):
                files.setdefault(file.stem, file)
    return files


def find_installed(name: str, *kinds: ResourceKind) -> Path | None:
    """Return the installed file named `name`, ignoring local files, or None."""
    return list_installed(*kinds).get(name)


def find_local(
    source: NameOrPath, *kinds: ResourceKind, base_directory: Path = Path()
) -> Path | None:
    """Return the file at `source`, or the kind's file in the run directory there, or None."""
    return _find_plain_file(source, base_directory) or _find_run_file(source, kinds, base_directory)


def find_file(
    source: NameOrPath, *kinds: ResourceKind, base_directory: Path = Path()
) -> Path | None:
    """Return the file that `source` refers to, or None.

    Args:
        source: An installed name, a file or a run directory.
        kinds: The kinds to search. The first one sets the precedence.
        base_directory: The directory that a relative path starts from.
    """
    installed_file = find_installed(os.fspath(source), *kinds)
    plain_file = _find_plain_file(source, base_directory)
    run_file = _find_run_file(source, kinds, base_directory)
    if not kinds[0].prefers_installed:
        return plain_file or installed_file or run_file
    if isinstance(source, str):
        return installed_file or plain_file or run_file
    return plain_file or run_file or installed_file


def resolve_file(source: NameOrPath, *kinds: ResourceKind, base_directory: Path = Path()) -> Path:
    """Return the result of `find_file`.

    Raises:
        ZooError: If there is no such file. The message suggests the closest installed name.
    """
    file = find_file(source, *kinds, base_directory=base_directory)
    if file is None:
        name = os.fspath(source)
        labels = " or ".join(kind.label for kind in kinds)
        hint = format_suggestion(name, list_installed(*kinds))
        raise ZooError(f'no {labels} named "{name}". {hint}'.strip())
    return file


def anchor_path(value: NameOrPath, base_directory: Path) -> str:
    """Return a path from a recipe or sweep file as an absolute path, with `~` expanded."""
    return os.path.abspath(base_directory / os.path.expanduser(_normalize_separators(value)))


def anchor_checkpoint(value: NameOrPath, base_directory: Path) -> str:
    """Return a checkpoint reference that does not depend on the working directory.

    An existing path becomes absolute. An installed name or a Hub repository is unchanged.
    """
    if isinstance(value, str) and find_installed(value, CHECKPOINT):
        return value
    path = anchor_path(value, base_directory)
    return path if os.path.exists(path) else os.fspath(value)


def format_checkpoint_argument(path: Path) -> str:
    """Return `path` as a command-line argument that no installed checkpoint shadows."""
    return f"./{path}" if find_installed(str(path), CHECKPOINT) else str(path)


def _normalize_separators(source: NameOrPath) -> str:
    """Make a path that was written on Windows work everywhere."""
    return os.fspath(source).replace("\\", "/")


def _list_spellings(source: NameOrPath, base_directory: Path) -> list[Path]:
    return [base_directory / source, base_directory / _normalize_separators(source)]


def _find_plain_file(source: NameOrPath, base_directory: Path) -> Path | None:
    return next(filter(os.path.isfile, _list_spellings(source, base_directory)), None)


def _find_run_file(
    source: NameOrPath, kinds: tuple[ResourceKind, ...], base_directory: Path
) -> Path | None:
    for directory in _list_spellings(source, base_directory):
        for kind in kinds:
            if kind.run_filename and os.path.isfile(directory / kind.run_filename):
                return directory / kind.run_filename
    return None
