"""Exception types, and helpers that format their messages."""

import difflib
import os
import sys
from collections.abc import Iterable, Sequence

_MAX_LISTED_CHOICES = 30


class ZooError(Exception):
    """An invalid call, recipe or dataset. The message names the cause."""


class ImageError(ZooError):
    """An image that cannot be read.

    Attributes:
        reason: The cause, without the image's path.
    """

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


class DownloadError(ZooError):
    """A download that failed, or whose content was rejected."""


class DecodeError(Exception):
    """A failure in a decoder, which does not know the path. The caller raises `ImageError`."""


class PluginError(ZooError):
    """An error in a plugin, located at a line of its source file."""

    def __init__(self, file: object, line: int, cause: str) -> None:
        super().__init__(file, line, cause)

    def __str__(self) -> str:
        file, line, cause = self.args
        return f"{shorten_path(file)}:{line}: {cause}"


def shorten_path(path: object) -> str:
    """Return `path` relative to the working directory if it is inside it, else unchanged."""
    return str(path).removeprefix(os.getcwd() + os.sep)


def format_exception(error: BaseException) -> str:
    """Return the message of `error`, prefixed with its type unless it is a `ZooError`."""
    if isinstance(error, ZooError):
        return str(error)
    message = error.msg if isinstance(error, SyntaxError) else str(error).strip()
    return f"{type(error).__name__}: {message}".removesuffix(": ")


def format_missing_extra(feature: str, extra: str) -> str:
    """Return the error message for an optional dependency that is not installed.

    Args:
        feature: What the user asked for, such as "ONNX".
        extra: The name of the package extra that provides it.
    """
    requirement = f"{feature} requires the `{extra}` extra"
    remedy = f'in the clone, run pip install ".[{extra}]"'
    if extra == "export" and sys.version_info >= (3, 15):
        return (
            f"{requirement}, which needs onnxruntime, and onnxruntime has no wheel for "
            f"Python 3.15 or later. Python 3.14 works: with it, {remedy}"
        )
    return f"{requirement}: {remedy}"


def format_suggestion(word: object, choices: Iterable[str]) -> str:
    """Return a hint that names the choice closest to `word`, and lists up to 30 choices."""
    names = sorted(choices)
    matches = difflib.get_close_matches(str(word), names, n=3, cutoff=0.5)
    matches.sort(key=lambda name: sorted(name) != sorted(str(word)))  # Transpositions first.
    sentences = []
    if matches:
        sentences.append(f'Did you mean "{matches[0]}"?')
    if 0 < len(names) <= _MAX_LISTED_CHOICES:
        sentences.append(f"Choices: {', '.join(names)}.")
    return " ".join(sentences)


def format_list(items: Sequence[object], max_items: int = 10) -> str:
    """Join the first `max_items` items with commas, and count the rest."""
    text = ", ".join(str(item) for item in items[:max_items])
    return text if len(items) <= max_items else f"{text} and {len(items) - max_items} more"
