"""The package's only import of DGL. `zoo.dgl_finder` decides which DGL that is."""

import functools

import torch

from zoo.errors import ZooError, format_exception

try:
    import dgl
    from dgl import DGLGraph
    from dgl.nn import pytorch as dglnn
except Exception as error:  # A build for another CUDA or Python raises many types.
    raise ZooError(
        f"cannot import DGL: {format_exception(error)}\n"
        "If you installed a DGL yourself, run `pip uninstall dgl` to use the bundled CPU build. "
        "Otherwise reinstall uhd-iqa-zoo."
    ) from error

__all__ = ["DGLGraph", "dgl", "dglnn", "has_kernels"]


@functools.cache
def has_kernels(device: torch.device) -> bool:
    """Return whether DGL can run on `device`. The bundled build has no CUDA kernels."""
    if device.type != "cuda":
        return device.type == "cpu"
    try:
        dgl.graph(([0], [0])).to(device)
    except dgl.DGLError:
        return False
    return True
