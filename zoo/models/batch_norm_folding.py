"""Folds each batch norm into the preceding convolution, in a copy of a backbone."""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn

from zoo.components.backbones import Backbone
from zoo.models.lora import merge_lora_adapters

_TOLERANCE = 5e-3  # relative; TF32 alone changes the output by 1e-3


def fold_batch_norm(backbone: Backbone, probe: Tensor) -> Backbone:
    """Copy a backbone for inference, merging its LoRA adapters and folding its batch norms.

    Layers are paired by declaration order, which may not be execution order. So if folding changes
    the output for `probe`, the copy is left unfolded.

    Args:
        backbone: It is not changed. The copy shares the memory of all unchanged weights.
        probe: A test input, [patches, 3, height, width] in 0..1.

    Returns:
        The frozen copy, in evaluation mode.
    """
    folded = _make_frozen_copy(backbone)
    fold_count = sum(_fold_children(module) for module in list(folded.modules()))
    if not fold_count:
        return folded
    with torch.no_grad():
        for expected, actual in zip(backbone(probe), folded(probe), strict=True):
            if (expected - actual).norm() > _TOLERANCE * expected.norm():
                return _make_frozen_copy(backbone)
    return folded


def _make_frozen_copy(backbone: Backbone) -> Backbone:
    shared_parameters = {
        id(parameter): nn.Parameter(parameter.detach(), requires_grad=False)
        for parameter in backbone.parameters()
    }
    frozen = copy.deepcopy(backbone, shared_parameters).eval()
    merge_lora_adapters(frozen)
    return frozen


def _fold_children(module: nn.Module) -> int:
    """Fold the direct children of `module`, and return the number of pairs folded."""
    fold_count = 0
    for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
        if (
            isinstance(conv, nn.Conv2d)
            and isinstance(norm, nn.BatchNorm2d)
            and conv.out_channels == norm.num_features
        ):
            setattr(module, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
            # timm's BatchNormAct2d includes the activation.
            setattr(module, norm_name, getattr(norm, "act", nn.Identity()))
            fold_count += 1
    return fold_count
