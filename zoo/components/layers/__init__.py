"""Layers transform node features, `[nodes, width]`, with the nodes of a batch concatenated.

A `Layer` receives a `DGLGraph`, and a `TorchLayer` the dense `structures.Graph`.
"""

from zoo.components.layers.block import Layer, TorchLayer

__all__ = ["Layer", "TorchLayer"]
