"""The layer base classes, their shared residual block (Eq. 8, 9), and backend selection."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo import dgl
from zoo.components.structures import Graph
from zoo.config.schema import BlockSettings

type Backend = Literal["dgl", "torch", "dgl-on-cpu"]


class Layer(nn.Module):
    """Base class of the `layers` slot, which updates node features over the graph.

    The constructor's positional arguments, both optional, are the input width and the `Layout`. A
    subclass implements `forward(graph, x)`:

    - `graph` is a batched `DGLGraph` without padding. It has self-loops, normalized edge weights
      in `edata["weight"]`, `[edges]`, and node centers as fractions of the image size in
      `ndata["position"]`, `[nodes, 2]`.
    - `x` is `[nodes, input width]` in float32, with the nodes of all graphs concatenated.
    - The result is `[nodes, output width]` in float32.

    Attributes:
        width: The output width, or `None` if it equals the input width.
        bypasses_block: Whether the output is used as is, without the shared block's
            normalization, activation, dropout and residual connection.
        uses_graph: Whether the output depends on the edges.
        needs_graph: The registered name of the only graph builder that the layer supports, or
            `None` if it supports all.
        needs_dgl: Whether `forward` takes a `DGLGraph`. `TorchLayer` sets it to false.
        forward_torch: `None`, or a method `(graph, x)` that computes `forward` in plain torch from
            the same parameters. Its `graph` is a `structures.Graph`, and its shapes are those of
            `forward`. It is used for export, and on devices for which DGL has no kernels. Without
            it, the layer runs on the CPU on such devices, and cannot be exported.
    """

    width: int | None = None
    bypasses_block: bool = False
    uses_graph: bool = True
    needs_graph: str | None = None
    needs_dgl: bool = True
    forward_torch: Any = None


class TorchLayer(Layer):
    """A layer in plain torch, whose `forward` takes a `structures.Graph`, not a `DGLGraph`."""

    needs_dgl = False


class _BatchNorm(nn.BatchNorm1d):
    """Batch norm that uses its running statistics for a single node, which has no variance."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.shape[0] == 1:
            return functional.batch_norm(
                x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        return super().forward(x)


_NORM_CLASSES: dict[str, Any] = {"batch": _BatchNorm, "layer": nn.LayerNorm, "none": nn.Identity}


class Block(nn.Module):
    """The residual block around one layer.

    - `mixed`: `(1 - mix) * shortcut(x) + mix * dropout(relu(norm(layer(x))))` (Eq. 9).
    - `plain`: `shortcut(x) + layer(x)`.

    The shortcut is a linear projection if the layer changes the width, and else the identity.

    Args:
        layer: The layer to wrap. If it sets `bypasses_block`, the block returns `layer(x)`.
        width: The input width.
        settings: The block options from the layer's entry in the recipe.

    Attributes:
        layer: The wrapped layer.
        width: The output width.
    """

    def __init__(self, layer: Layer, width: int, settings: BlockSettings) -> None:
        super().__init__()
        self.layer = layer
        self.mix = settings.mix
        self.width = layer.width or width
        self.style = None if layer.bypasses_block else settings.block
        if self.style is not None:
            self.shortcut = (
                nn.Identity() if self.width == width else nn.Linear(width, self.width, bias=False)
            )
        if self.style == "mixed":
            self.norm = _NORM_CLASSES[settings.norm](self.width)
            self.dropout = nn.Dropout(settings.dropout)

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        """Map `x` from `[nodes, input width]` to `[nodes, self.width]`."""
        update = self._run_layer(graph, x)
        if self.style is None:
            return update
        if self.style == "plain":
            return self.shortcut(x) + update
        return torch.lerp(self.shortcut(x), self.dropout(self.norm(update).relu()), self.mix)

    def get_backend(self, device: torch.device) -> Backend:
        """Select the implementation that runs the layer.

        Args:
            device: The device of the layer's input.

        Returns:
            `"dgl"` if DGL has kernels for `device`. Otherwise, and during export, `"torch"` if the
            layer has `forward_torch`, and else `"dgl-on-cpu"`. Always `"torch"` for a `TorchLayer`.
        """
        if not self.layer.needs_dgl:
            return "torch"
        if dgl.has_kernels(device) and not torch.compiler.is_exporting():
            return "dgl"
        return "torch" if self.layer.forward_torch else "dgl-on-cpu"

    def _run_layer(self, graph: Graph, x: Tensor) -> Tensor:
        backend = self.get_backend(x.device)
        if backend == "dgl":
            return self.layer(graph.dgl, x)
        if backend == "torch":
            return (self.layer.forward_torch or self.layer)(graph, x)
        return self._run_layer_on_cpu(graph, x)

    def _run_layer_on_cpu(self, graph: Graph, x: Tensor) -> Tensor:
        """Run on CPU copies of the layer's state; gradients and buffer updates are copied back."""
        state = dict(self.layer.named_parameters()) | dict(self.layer.named_buffers())
        cpu_state = {name: tensor.cpu() for name, tensor in state.items()}
        inputs = (graph.to_dgl(torch.device("cpu")), x.cpu())
        update = torch.func.functional_call(self.layer, cpu_state, inputs)
        for name, buffer in self.layer.named_buffers():
            buffer.data.copy_(cpu_state[name])
        return update.to(x.device)
