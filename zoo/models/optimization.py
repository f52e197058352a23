"""Converts a backbone to a faster form for inference, which no longer follows its weights."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from zoo.models.batch_norm_folding import fold_batch_norm
from zoo.models.branch import Branch
from zoo.models.complexity import count_parameters
from zoo.utils.hardware import Hardware, has_cpu_feature
from zoo.utils.memory import trim_heap

_MAX_STEM_WEIGHTS = 4096  # Convolutions near the input have fewer weights.
_TYPICAL_ROW_COUNT = 50  # of a linear layer's input; a hint for oneDNN's weight layout
_LARGE_WEIGHT_COUNT = 1 << 20


def optimize_for_inference(
    branches: Sequence[Branch], patch_shape: tuple[int, int], hardware: Hardware
) -> None:
    """Replace each branch's backbone with a faster copy.

    The copy has merged adapters, folded batch norms, weights in the hardware's dtype and, on x86
    CPUs, linear layers packed for oneDNN. Unless something else refers to the original, each of
    its weights is freed as soon as it is converted. To keep the original, pass `branch.copy()`.

    Args:
        branches: The branches to change, on `hardware.device`.
        patch_shape: The height and width of a patch.
        hardware: The device and precision that they will run in.
    """
    probe = torch.rand((1, 3, *patch_shape), generator=torch.Generator().manual_seed(0))
    # The largest goes first: it may shrink, which leaves memory for probing the others.
    for branch in sorted(branches, key=lambda branch: -count_parameters(branch.backbone)):
        branch.backbone = fold_batch_norm(branch.backbone, probe.to(hardware.device))
        branch.is_optimized = True
        _convert_layers(branch.backbone, hardware)
        trim_heap()


def _convert_layers(backbone: Any, hardware: Hardware) -> None:
    use_onednn = _supports_packed_linear(hardware)
    for module in backbone.to(memory_format=torch.channels_last).modules():
        if type(module) is nn.Conv2d and _is_stem_convolution(module.weight, module.groups):
            module.__class__ = Float32Conv2d
        if type(module) in (nn.Conv2d, nn.Linear):
            module.to(hardware.dtype)  # Otherwise autocast converts the weights on every call.
        if type(module) is nn.Linear and use_onednn:
            module.packed_weight = torch.ops.mkldnn._reorder_linear_weight(
                module.weight, _TYPICAL_ROW_COUNT
            )
            del module.weight
            module.__class__ = PackedLinear
            if module.packed_weight.numel() > _LARGE_WEIGHT_COUNT:
                trim_heap()


class Float32Conv2d(nn.Conv2d):
    """A convolution that ignores autocast. Near the input, bf16 rounding looks like image noise."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class Float32StemMode(TorchFunctionMode):
    """Gives an unconverted backbone the precision of `Float32Conv2d`, in the current thread."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.conv2d and len(args) == 7:  # as `nn.Conv2d` calls it
            x, weight, *_, groups = args
            if weight.dtype == torch.float32 and _is_stem_convolution(weight, groups):
                with torch.autocast(x.device.type, enabled=False):
                    return function(x.float(), *args[1:])
        return function(*args, **(kwargs or {}))


class PackedLinear(nn.Linear):
    """A linear layer whose weight is reordered for oneDNN once, and not on every call.

    torch otherwise runs fp32 products in MKL, which on AMD CPUs has under half of oneDNN's speed.
    """

    packed_weight: Tensor

    @functools.cached_property
    def weight(self) -> Tensor:  # type: ignore[override]
        """The dense weight, for the few backbones that read it directly."""
        return self.packed_weight.to_dense()

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(
            x.to(self.packed_weight.dtype), self.packed_weight, self.bias, "none", [], ""
        )


def _is_stem_convolution(weight: Tensor, groups: int) -> bool:
    in_channels = weight.shape[1] * groups
    return in_channels <= 3 or weight.numel() < _MAX_STEM_WEIGHTS


def _supports_packed_linear(hardware: Hardware) -> bool:
    is_x86 = not hardware.is_cuda and torch.backends.mkl.is_available()
    if not (is_x86 and torch.backends.mkldnn.is_available()):
        return False
    # oneDNN's bf16 kernels require these AVX-512 extensions.
    bf16_features = ("avx512_bw", "avx512_vl", "avx512_dq")
    return hardware.precision == "fp32" or all(map(has_cpu_feature, bf16_features))
