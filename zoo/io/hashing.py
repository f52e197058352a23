"""Hash files and settings. The hashes are stored in caches, runs and checkpoints."""

import hashlib
import json
from pathlib import Path
from typing import Any


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 of a file's content, as 64 hex digits."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_file(path: Path) -> str:
    """Return the 16 hex digits that identify a file's content in caches, splits and checkpoints."""
    return compute_sha256(path)[:16]


def hash_settings(settings: Any) -> str:
    """Return 16 hex digits that identify a JSON-serializable value, whatever its key order."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
