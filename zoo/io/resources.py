"""Locations of the bundled files and of the user's cache."""

import os
from pathlib import Path

from zoo.registry import BUNDLE_DIRECTORY

RECIPE_DIRECTORY = BUNDLE_DIRECTORY / "recipes"
SWEEP_DIRECTORY = RECIPE_DIRECTORY / "sweeps"
PRETRAINING_DIRECTORY = RECIPE_DIRECTORY / "pretraining"
CHECKPOINT_DIRECTORY = BUNDLE_DIRECTORY / "checkpoints"


def get_cache_directory() -> Path:
    """Return `$ZOO_CACHE`, or else uhd-iqa-zoo under `$XDG_CACHE_HOME` or ~/.cache."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uhd-iqa-zoo"
    return Path(os.environ.get("ZOO_CACHE") or default).expanduser()


def get_pulled_directory() -> Path:
    """Return the directory of the checkpoints that `zoo pull` downloaded from URLs."""
    return get_cache_directory() / "checkpoints"
