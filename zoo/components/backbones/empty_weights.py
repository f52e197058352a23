"""Construction of modules with their parameters on the meta device.

This allocates no memory and draws no random weights. Buffers stay on the real device, since
models compute some of them, and no weights file holds those.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_parameter_registration_hook,
)

# torch's registration hooks are global, so they also fire for modules built by other threads.
_IS_ACTIVE = ContextVar("init_empty_weights", default=False)


@contextmanager
def init_empty_weights() -> Iterator[None]:
    """Put every parameter that this thread creates inside the block on the meta device.

    A parameter is materialized when a state dict that holds it is loaded inside the block.
    """
    hook_handles = []
    modules_with_buffers: list[nn.Module] = []

    def move_to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        if not _IS_ACTIVE.get():
            return None
        hook_handles.append(module.register_load_state_dict_pre_hook(_materialize_parameters))
        return parameter if parameter.is_meta else _make_empty_like(parameter, "meta")

    def record_module(module: nn.Module, *_: Any) -> None:
        if _IS_ACTIVE.get():
            modules_with_buffers.append(module)

    hook_handles.append(register_module_buffer_registration_hook(record_module))
    hook_handles.append(register_module_parameter_registration_hook(move_to_meta))
    token = _IS_ACTIVE.set(True)
    try:
        yield
    finally:
        _IS_ACTIVE.reset(token)
        for handle in hook_handles:
            handle.remove()
    _recompute_meta_buffers(modules_with_buffers)


def allocate_parameters(network: nn.Module) -> None:
    """Give uninitialized memory to the meta parameters of `network`, for a checkpoint to fill.

    Inside an enclosing `init_empty_weights` block, the parameters stay on the meta device.
    """
    if not _IS_ACTIVE.get():
        for module in network.modules():
            _materialize_parameters(module, dict(module.named_parameters(recurse=False)), "")
    _recompute_meta_buffers(network.modules())


def _recompute_meta_buffers(modules: Iterable[nn.Module]) -> None:
    """Recompute buffers that were created on the parameters' device, such as Swin's masks."""
    for module in modules:
        has_meta_buffer = any(buffer.is_meta for buffer in module.buffers(recurse=False))
        init_buffers = getattr(module, "init_non_persistent_buffers", None)  # Defined by timm.
        if not (has_meta_buffer and init_buffers):
            continue
        if not any(parameter.is_meta for parameter in module.parameters()):
            init_buffers()


def _materialize_parameters(
    module: nn.Module, state: Mapping[str, Tensor], prefix: str, *_: Any
) -> None:
    """Replace each meta parameter of `module` that has an entry in `state` with a real one."""
    for name, parameter in module.named_parameters(recurse=False):
        source = state.get(prefix + name)
        if source is None or not parameter.is_meta:
            continue
        is_compatible = (source.shape, source.dtype) == (parameter.shape, parameter.dtype)
        if is_compatible and source.is_cpu and source.is_contiguous():
            # Share the storage, so that the weights are never in memory twice.
            replacement = nn.Parameter(source.detach(), parameter.requires_grad)
        else:
            replacement = _make_empty_like(parameter, None)
        module._parameters[name] = replacement  # `setattr` would run the registration hook.


def _make_empty_like(parameter: nn.Parameter, device: str | None) -> nn.Parameter:
    empty = torch.empty(parameter.shape, dtype=parameter.dtype, device=device)
    return nn.Parameter(empty, parameter.requires_grad)
