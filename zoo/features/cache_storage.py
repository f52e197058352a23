"""Lists, evicts and clears the feature cache's files. It does not import torch.

The cache has one directory per namespace, and in it one file per augmentation of an image.
"""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo.errors import ZooError
from zoo.io.resources import get_cache_directory

DEFAULT_LIMIT_GIGABYTES = 50.0
SETTINGS_FILENAME = "settings.json"
# ZOO_CACHE may hold unrelated files. Only names that match these are counted or deleted.
_NAMESPACE_PATTERN = re.compile(r"[0-9a-f]{16}")
_ENTRY_PATTERN = re.compile(r"[0-9a-f]{16}-\d+\.safetensors|\.[0-9a-f]{32}\.partial")
_MTIME_RESOLUTION_SECONDS = 0.05


@dataclass(frozen=True, order=True, slots=True)
class CacheEntry:
    """One file of the cache. Entries sort from least to most recently used."""

    last_used: float
    size: int
    path: str


def get_feature_cache_directory() -> Path:
    """Return the directory that holds the namespaces."""
    return get_cache_directory() / "features"


def get_size_limit() -> int:
    """Return the cache's size limit in bytes, from `ZOO_CACHE_GB`."""
    text = os.environ.get("ZOO_CACHE_GB", str(DEFAULT_LIMIT_GIGABYTES))
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise ZooError(f'ZOO_CACHE_GB must be a number of gigabytes, got "{text}"') from None


def list_cache_entries(directories: Iterable[Path] | None = None) -> Iterator[CacheEntry]:
    """Yield the entries in the namespace `directories`; by default, in all of them."""
    for directory in _list_namespace_directories() if directories is None else directories:
        for path in directory.glob("*"):
            if _ENTRY_PATTERN.fullmatch(path.name):
                with contextlib.suppress(FileNotFoundError):  # Another run may be evicting.
                    status = path.stat()
                    yield CacheEntry(status.st_mtime, status.st_size, str(path))


def list_namespaces() -> list[dict[str, Any]]:
    """Return one row per namespace: its `id`, main settings, and count of `files` and `bytes`."""
    rows = []
    for directory in _list_namespace_directories():
        sizes = [entry.size for entry in list_cache_entries([directory])]
        settings = _read_settings(directory)
        rows.append({"id": directory.name, **settings, "files": len(sizes), "bytes": sum(sizes)})
    return rows


def clear_cache() -> int:
    """Delete every entry, and return the number of bytes freed."""
    entries = list(list_cache_entries())
    for entry in entries:
        Path(entry.path).unlink(missing_ok=True)
    for directory in _list_namespace_directories():
        if _read_settings(directory):
            (directory / SETTINGS_FILENAME).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # It stays if it holds other files.
                directory.rmdir()
    return sum(entry.size for entry in entries)


class LruEvictor:
    """Keeps the cache under its limit by deleting the least recently used entries.

    It never deletes an entry that was used after the evictor was created.
    """

    def __init__(self) -> None:
        self.limit = get_size_limit()
        self.start_time = time.time() - _MTIME_RESOLUTION_SECONDS
        self._bytes_until_scan = 0

    def record_write(self, size: int) -> None:
        """Account for a new entry of `size` bytes, and evict others if necessary.

        Raises:
            ZooError: If the entries in use exceed the limit by themselves.
        """
        self._bytes_until_scan -= size
        if self._bytes_until_scan >= 0:
            return
        entries = sorted(list_cache_entries())
        total_size = sum(entry.size for entry in entries)
        if total_size > self.limit:
            for entry in entries:
                if total_size <= 0.9 * self.limit or entry.last_used >= self.start_time:
                    break
                Path(entry.path).unlink(missing_ok=True)
                total_size -= entry.size
        if total_size > self.limit:
            raise ZooError(
                f"this run's features exceed the cache's limit of {self.limit / 1e9:g} GB; "
                "raise ZOO_CACHE_GB, or lower train.copies"
            )
        # Scan again before the free space is used up, since other runs write too.
        self._bytes_until_scan = min(self.limit - total_size, self.limit // 20)


def _list_namespace_directories() -> list[Path]:
    return [
        directory
        for directory in sorted(get_feature_cache_directory().glob("*/"))
        if _NAMESPACE_PATTERN.fullmatch(directory.name) and not directory.is_symlink()
    ]


def _read_settings(directory: Path) -> dict[str, str]:
    """Return the main settings, or nothing if the file is missing, corrupt or unrelated."""
    try:
        settings = json.loads((directory / SETTINGS_FILENAME).read_bytes())
        names = {slot: settings[slot]["name"] for slot in ("backbone", "sampler", "nodes")}
        return names | {"precision": settings["precision"]}
    except (OSError, ValueError, KeyError, TypeError):
        return {}
