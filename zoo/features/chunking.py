"""Chooses how many patches a backbone takes per call."""

import logging
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from zoo.models.branch import Branch
from zoo.utils.hardware import Hardware

logger = logging.getLogger(__name__)

_MAX_GPU_CHUNK_SIZE = 128
_MAX_GPU_CHUNK_BYTES = 6 << 30
# Maps of the largest size in memory at once: a block's input, its shortcut and two outputs.
_CONCURRENT_MAP_COUNT = 4
# By backbone, then by hardware and whether gradients are needed.
_chunk_sizes: WeakKeyDictionary[nn.Module, dict[tuple[Hardware, bool], int]] = WeakKeyDictionary()


class Chunker:
    """Splits patches into chunks that fit a CPU's cache, or a quarter of a GPU's memory.

    Args:
        branch: The branch that will encode the chunks. Its chunk size is measured only once.
        patch_shape: The height and width of a patch.
        hardware: The device and precision.
        with_gradients: Whether activations are saved for a backward pass.
    """

    def __init__(
        self,
        branch: Branch,
        patch_shape: tuple[int, int],
        hardware: Hardware,
        *,
        with_gradients: bool = False,
    ) -> None:
        self._sizes = _chunk_sizes.setdefault(branch.backbone, {})
        self._key = (hardware, with_gradients)
        if self._key not in self._sizes:
            size = _choose_chunk_size(branch, patch_shape, hardware, with_gradients)
            self._sizes[self._key] = max(1, size)

    @property
    def chunk_size(self) -> int:
        """The number of patches per chunk."""
        return self._sizes[self._key]

    def map_chunks[T](self, function: Callable[[slice], T], row_count: int) -> Iterator[T]:
        """Yield `function(rows)` for consecutive slices that cover `row_count` rows.

        The last slice may extend past `row_count`. If the GPU runs out of memory, the chunk size
        is halved permanently, and the call is retried.
        """
        start = 0
        while start < row_count:
            rows = slice(start, start + self.chunk_size)
            try:
                result = function(rows)
            except torch.OutOfMemoryError:
                if self.chunk_size == 1:
                    raise
                self._sizes[self._key] //= 2
                logger.warning(
                    "The GPU ran out of memory; continuing with %d patches per chunk.",
                    self.chunk_size,
                )
            else:
                start = rows.stop
                yield result


def _choose_chunk_size(
    branch: Branch, patch_shape: tuple[int, int], hardware: Hardware, with_gradients: bool
) -> int:
    if not hardware.is_cuda:
        pixel_budget = (2 if with_gradients else 4) * 256 * 256
        return pixel_budget // (patch_shape[0] * patch_shape[1])
    total_memory = torch.cuda.get_device_properties(hardware.device).total_memory
    byte_budget = min(total_memory // 4, _MAX_GPU_CHUNK_BYTES)
    # The growth from one patch to two excludes the weights.
    one_patch = _measure_bytes(branch, (1, 3, *patch_shape), hardware, with_gradients)
    two_patches = _measure_bytes(branch, (2, 3, *patch_shape), hardware, with_gradients)
    return min(_MAX_GPU_CHUNK_SIZE, byte_budget // max(1, two_patches - one_patch))


def _measure_bytes(
    branch: Branch, input_shape: tuple[int, ...], hardware: Hardware, with_gradients: bool
) -> int:
    """Estimate the peak memory of one call: saved tensors plus the largest live outputs."""
    pixels = torch.zeros(input_shape, dtype=torch.uint8, device=hardware.device)
    saved_bytes: dict[int, int] = {}  # by storage address
    output_bytes = [4 * pixels.numel()]

    def record_saved(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        saved_bytes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    def record_output(module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor):
            output_bytes.append(output.nbytes)

    hooks = [module.register_forward_hook(record_output) for module in branch.backbone.modules()]
    saved_hooks = torch.autograd.graph.saved_tensors_hooks(record_saved, lambda tensor: tensor)
    try:
        with torch.set_grad_enabled(with_gradients), hardware.autocast(), saved_hooks:
            output_bytes.append(sum(tensor.nbytes for tensor in branch.encode(pixels)))
    finally:
        for hook in hooks:
            hook.remove()
    return sum(saved_bytes.values()) + _CONCURRENT_MAP_COUNT * max(output_bytes)
