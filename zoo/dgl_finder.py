"""An import hook that makes `import dgl` work with a current torch. It imports neither itself.

An installed DGL, such as a CUDA build, takes precedence over the CPU build that the wheel bundles.
"""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

VENDOR_DIRECTORY = Path(__file__).parent / "_vendor"


class DglLoader(SourceFileLoader):
    """Executes DGL's `__init__.py` without GraphBolt, and undoes its change to `warnings`."""

    def exec_module(self, module: ModuleType) -> None:
        """Import the package."""
        # Without a backend, the first import prints a notice and writes to ~/.dgl.
        os.environ.setdefault("DGLBACKEND", "pytorch")
        # GraphBolt loads only with the torch that it was built for. The core library does not
        # link against torch, so an empty module replaces GraphBolt.
        sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))
        format_warning = warnings.formatwarning
        try:
            # DGL's docstrings have invalid escape sequences.
            with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                super().exec_module(module)
        finally:
            warnings.formatwarning = format_warning


class DglFinder(MetaPathFinder):
    """Finds the package `dgl`: the installed one, or else the bundled one."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the spec of `dgl`, or None for any other module."""
        if fullname != "dgl":
            return None
        specs = [finder.find_spec(fullname, path) for finder in sys.meta_path if finder is not self]
        specs.append(PathFinder.find_spec(fullname, [str(VENDOR_DIRECTORY)]))
        for spec in specs:
            # A directory that is merely named dgl is a namespace package, and has no origin.
            if spec and spec.origin:
                spec.loader = DglLoader(fullname, spec.origin)
                return spec
        return None


def install_dgl_finder() -> None:
    """Put a `DglFinder` first in `sys.meta_path`, unless one is there."""
    if not any(isinstance(finder, DglFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, DglFinder())
