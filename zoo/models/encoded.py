"""The encoder's output, which is what gets cached, gathered across ranks and replayed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor


class Features(NamedTuple):
    """The output of one or more backbones for some patches, or the gradient of that output.

    Attributes:
        nodes: Node vectors, [patches, cells, node_width].
        summary: Values that bypass the layers, [patches, summary_width].
            Either width may be 0.
    """

    nodes: Tensor
    summary: Tensor

    def apply(self, function: Callable[..., Tensor], *args: object) -> "Features":
        """Return `function(tensor, *args)` for both tensors."""
        return Features(function(self.nodes, *args), function(self.summary, *args))

    def select_patches(self, index: slice | Tensor) -> "Features":
        """Return the patches at `index`."""
        return Features(self.nodes[index], self.summary[index])

    def split_patches(self, patch_counts: list[int]) -> list["Features"]:
        """Split into consecutive runs of `patch_counts` patches."""
        return list(map(Features, self.nodes.split(patch_counts), self.summary.split(patch_counts)))


def concatenate_patches(parts: Sequence[Features]) -> Features:
    """Concatenate the features of different patches."""
    return Features(
        torch.cat([part.nodes for part in parts]), torch.cat([part.summary for part in parts])
    )


def concatenate_branches(parts: Sequence[Features]) -> Features:
    """Concatenate different backbones' features of the same patches."""

    def concatenate(tensors: list[Tensor]) -> Tensor:
        # Tensors of width 0 are left out, so that an exported graph has none.
        non_empty = [tensor for tensor in tensors if tensor.shape[-1]]
        return torch.cat(non_empty, -1) if non_empty else tensors[0]

    return Features(
        concatenate([part.nodes for part in parts]), concatenate([part.summary for part in parts])
    )


@dataclass(frozen=True)
class EncodedImage:
    """One augmentation of one image, after the backbones.

    Attributes:
        features: The features of all backbones, side by side.
        boxes: As in `Patches`: [patches, 4], or [patches, cells, 4].
        view: The view index of each patch, [patches].
    """

    features: Features
    boxes: Tensor
    view: Tensor

    @property
    def node_count(self) -> int:
        """The number of nodes over all patches."""
        return self.features.nodes.shape[0] * self.features.nodes.shape[1]

    @property
    def value_count(self) -> int:
        """The number of values in the features."""
        return sum(tensor.numel() for tensor in self.features)

    def to(self, device: torch.device | str) -> "EncodedImage":
        """Move the features to `device`. `Encoder.collate` moves the boxes and views."""
        return replace(self, features=self.features.apply(Tensor.to, device))

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set whether a backward pass records the gradients of the features."""
        for tensor in self.features:
            tensor.requires_grad_(requires_grad)
        return self

    def get_gradients(self) -> Features:
        """Return the gradients of the features after a backward pass; zeros where unused."""
        return self.features.apply(
            lambda tensor: torch.zeros_like(tensor) if tensor.grad is None else tensor.grad
        )
