"""Low-rank adaptation (LoRA, Hu et al. 2022). A checkpoint stores only the adapters."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.errors import ZooError


class LoraAdapter(nn.Module):
    """A trainable update `up @ down` to a layer's weight. It is zero at first."""

    def __init__(self, weight: Tensor, rank: int, generator: torch.Generator) -> None:
        super().__init__()
        out_features, in_features = weight.flatten(1).shape
        self.down = nn.Parameter(
            torch.randn(rank, in_features, generator=generator) / in_features**0.5
        )
        self.up = nn.Parameter(torch.zeros(out_features, rank))


def add_lora_adapters(backbone: nn.Module, rank: int) -> None:
    """Add an adapter to every linear layer and plain 1x1 convolution that has none yet.

    A backbone without such layers gets one on every ungrouped convolution.

    Args:
        backbone: The module to change.
        rank: The rank of each update.

    Raises:
        ZooError: If no layer can take an adapter.
    """
    generator = torch.Generator().manual_seed(0)
    layers: list[Any] = [module for module in backbone.modules() if _is_pointwise(module)]
    if not layers:
        layers = [
            module
            for module in backbone.modules()
            if type(module) is nn.Conv2d and module.groups == 1
        ]
    if not layers:
        raise ZooError(
            "model.backbone.low_rank: the backbone has no linear or convolution layer to adapt"
        )
    for layer in layers:
        if not hasattr(layer, "low_rank"):
            layer.low_rank = LoraAdapter(layer.weight, rank, generator)
            layer.register_forward_hook(_apply_adapter)


def merge_lora_adapters(backbone: nn.Module) -> None:
    """Add each adapter's update to a copy of its layer's weight, and remove the adapter."""
    layers: list[Any] = [module for module in backbone.modules() if hasattr(module, "low_rank")]
    for layer in layers:
        update = (layer.low_rank.up @ layer.low_rank.down).view_as(layer.weight)
        layer.weight = nn.Parameter(layer.weight + update, requires_grad=False)
        del layer.low_rank


def is_lora_key(name: str) -> bool:
    """Return whether a state-dict key belongs to an adapter."""
    return ".low_rank." in name


def _is_pointwise(module: nn.Module) -> bool:
    if type(module) is nn.Conv2d:
        geometry = (module.kernel_size, module.stride, module.padding, module.groups)
        return geometry == ((1, 1), (1, 1), (0, 0), 1)
    return type(module) is nn.Linear


def _apply_adapter(layer: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    if not hasattr(layer, "low_rank"):  # The adapter was merged.
        return output
    adapter = layer.low_rank
    if isinstance(layer, nn.Conv2d):
        kernel = adapter.down.view(-1, *layer.weight.shape[1:])
        reduced = layer._conv_forward(inputs[0], kernel, None)
        return output + functional.conv2d(reduced, adapter.up[..., None, None])
    return output + functional.linear(functional.linear(inputs[0], adapter.down), adapter.up)
