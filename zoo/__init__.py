"""Blind quality assessment of UHD photos.

The public functions are imported on first use, so that `import zoo` does not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from zoo import registry
from zoo.dgl_finder import install_dgl_finder
from zoo.errors import ImageError, ZooError
from zoo.plugins.loading import load_entry_points
from zoo.plugins.registration import register
from zoo.utils.logging import install_default_handler

if TYPE_CHECKING:
    from zoo.audits.run import audit
    from zoo.evaluation.run import evaluate
    from zoo.inference.loading import load
    from zoo.library.scanning import scan
    from zoo.models.build import build
    from zoo.reports.quality_map import draw
    from zoo.sweeps.run import compare
    from zoo.training.pretraining import pretrain
    from zoo.training.run import train

__version__ = "0.2.0"
__all__ = [
    "ImageError",
    "ZooError",
    "audit",
    "build",
    "compare",
    "draw",
    "evaluate",
    "load",
    "pretrain",
    "register",
    "scan",
    "train",
]

_LAZY_MODULES = {
    "audit": "zoo.audits.run",
    "build": "zoo.models.build",
    "compare": "zoo.sweeps.run",
    "draw": "zoo.reports.quality_map",
    "evaluate": "zoo.evaluation.run",
    "load": "zoo.inference.loading",
    "pretrain": "zoo.training.pretraining",
    "scan": "zoo.library.scanning",
    "train": "zoo.training.run",
}

install_dgl_finder()
install_default_handler()
registry.add_discovery_hook(load_entry_points)


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'zoo' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY_MODULES[name]), name)
