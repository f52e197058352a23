"""Run fp32 matrix products in oneDNN. On AMD CPUs, MKL reaches less than half its throughput."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from zoo.utils.hardware import has_cpu_feature


def use_onednn_matmul() -> AbstractContextManager[None]:
    """Return a context that routes matmul to oneDNN, on CPUs where that keeps fp32 precision."""
    return _allow_bf16_matmul() if _is_onednn_matmul_exact() else nullcontext()


@contextmanager
def _allow_bf16_matmul() -> Iterator[None]:
    """Permit bf16 rounding: torch uses oneDNN only then, and oneDNN rounds only with AMX."""
    settings: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous_precision = settings.fp32_precision
    settings.fp32_precision = "bf16"
    try:
        yield
    finally:
        settings.fp32_precision = previous_precision


@functools.cache
def _is_onednn_matmul_exact() -> bool:
    if has_cpu_feature("amx_tile") or not has_cpu_feature("avx512_bf16"):
        return False
    probe = torch.full((256, 256), 1 + 2**-12)  # Rounds to 1 in bf16.
    with _allow_bf16_matmul():
        return torch.equal(probe @ torch.eye(256), probe)
