"""Select the device and precision, and size the thread pools."""

import functools
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch

from zoo.errors import ZooError, format_suggestion
from zoo.utils.parallel import MAX_THREADS, get_cpu_count, is_distributed

logger = logging.getLogger(__name__)

PRECISIONS = ("fp32", "bf16")


@dataclass(frozen=True)
class Hardware:
    """A device, and the precision that backbones run in on it.

    Attributes:
        device: The CPU, or a CUDA device with an index.
        precision: "fp32" or "bf16".
        requested_precision: The precision that the user passed, which may be "auto".
    """

    device: torch.device
    precision: str
    requested_precision: str = "auto"

    @classmethod
    def select(
        cls,
        device: str | torch.device = "auto",
        precision: str = "auto",
        *,
        bf16_validated: bool = False,
    ) -> Self:
        """Resolve the user's device and precision options.

        Args:
            device: "auto", "cpu", "cuda" or "cuda:N".
            precision: "auto", "fp32" or "bf16". "auto" defaults to fp32, because some machines
                lack bf16, and it changes most models' scores by over 1% of the scale.
            bf16_validated: Whether the workload is known to tolerate bf16. If so, "auto" selects
                bf16 on a device with native support.

        Raises:
            ZooError: If the device or precision is unknown or unavailable.
        """
        resolved_device = resolve_device(device)
        resolved_precision = precision
        if precision == "auto":
            use_bf16 = bf16_validated and has_native_bf16(resolved_device)
            resolved_precision = "bf16" if use_bf16 else "fp32"
        if resolved_precision not in PRECISIONS:
            hint = format_suggestion(precision, PRECISIONS)
            raise ZooError(f'no precision "{precision}". {hint}')
        return cls(resolved_device, resolved_precision, precision)

    def select_training_precision(self) -> Self:
        """Return the hardware for training steps. Gradients tolerate bf16 where scores do not."""
        return self.select(self.device, self.requested_precision, bf16_validated=True)

    @property
    def is_cuda(self) -> bool:
        """Whether the device is a GPU."""
        return self.device.type == "cuda"

    @property
    def dtype(self) -> torch.dtype:
        """The dtype that corresponds to `precision`."""
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @property
    def thread_count(self) -> int:
        """The number of worker threads."""
        count = torch.get_num_threads()
        if self.is_cuda and is_distributed():  # torchrun sets one thread, too few to feed a GPU.
            count = max(count, get_cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        return min(count, MAX_THREADS)

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """Run a backbone in `precision`, and stop cuDNN from rounding convolutions to TF32."""
        settings = torch.backends.cudnn.conv  # type: ignore[attr-defined]
        previous_precision = settings.fp32_precision
        try:
            if self.is_cuda:
                settings.fp32_precision = "ieee"
            with torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16"):
                yield
        finally:
            if self.is_cuda:
                settings.fp32_precision = previous_precision

    def set_current_device(self) -> None:
        """Make this the current CUDA device, so that libraries allocate nothing on GPU 0.

        The setting is global: call it only in processes that this package started.
        """
        if self.is_cuda:
            torch.cuda.set_device(self.device)

    def assign_devices(self, process_count: int) -> list[torch.device]:
        """Return one device per process: the CPU, or consecutive GPUs starting at this one.

        Raises:
            ZooError: If there are too few GPUs.
        """
        if not self.is_cuda:
            return [self.device] * process_count
        gpu_count = torch.cuda.device_count()
        if self.device.index + process_count > gpu_count:
            raise ZooError(
                f"train.devices is {process_count}, starting at {self.device}, "
                f"but torch sees {gpu_count} GPUs"
            )
        return [torch.device("cuda", self.device.index + rank) for rank in range(process_count)]

    def get_thread_pool(self) -> ThreadPoolExecutor:
        """Return the shared pool whose workers divide torch's intra-op threads among them.

        One chunk per core is faster than all cores on one chunk.
        """
        threads_per_worker = max(1, torch.get_num_threads() // self.thread_count)
        return _get_thread_pool(self.thread_count, threads_per_worker, os.getpid())

    def run_single_threaded[R](self, function: Callable[[], R]) -> R:
        """Call `function` with one intra-op thread, or directly on a GPU.

        The caller's own OpenMP threads would spin on the cores that the thread pool is using.
        """
        if self.is_cuda:
            return function()
        return _get_thread_pool(1, 1, os.getpid(), "single-threaded").submit(function).result()


def resolve_device(name: str | torch.device) -> torch.device:
    """Return the device that `name` selects for this process.

    Under torchrun, "cuda:N" is the GPU of local rank 0, and the other ranks take the next ones. A
    `torch.device` with an index is already resolved. "auto" falls back to the CPU.

    Raises:
        ZooError: If the device is unknown or absent, or torch has no kernels for it.
    """
    local_rank = int(os.environ.get("LOCAL_RANK", 0)) if is_distributed() else 0
    if isinstance(name, torch.device) and name.index is not None:
        local_rank = 0
    if name == "auto" and not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        requested = torch.device("cuda" if name == "auto" else name)
    except RuntimeError:
        requested = None
    if requested is None or requested.type not in ("cpu", "cuda"):
        raise ZooError(f'no device "{name}". Choices: auto, cpu, cuda, cuda:N.')
    if requested.type == "cpu":
        return torch.device("cpu")
    device = torch.device("cuda", (requested.index or 0) + local_rank)
    if device.index >= torch.cuda.device_count():
        raise ZooError(f"no device {device}: torch sees {torch.cuda.device_count()} GPUs")
    reason = _describe_missing_kernels(device)
    if reason is None:
        return device
    if name != "auto":
        raise ZooError(f"{reason}. Use --device cpu, or install a torch build that supports it.")
    logger.warning("Using the CPU: %s.", reason)
    return torch.device("cpu")


def has_cpu_feature(name: str) -> bool:
    """Return whether the CPU has `name`, a key of `torch.cpu.get_capabilities()`."""
    return bool(torch.cpu.get_capabilities().get(name, False))


def has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` has bf16 instructions. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return has_cpu_feature("avx512_bf16") or has_cpu_feature("amx_tile")


def _describe_missing_kernels(device: torch.device) -> str | None:
    """Return why this torch build cannot run on `device`, or None if it can."""
    major, minor = torch.cuda.get_device_capability(device)
    architectures = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not architectures:  # ROCm uses other names.
        return None
    for kind, built_major, built_minor in architectures:
        # Machine code runs on later GPUs of its own generation, and PTX on any later GPU.
        is_same_or_later = (int(built_major), int(built_minor)) <= (major, minor)
        if is_same_or_later and (kind == "compute" or int(built_major) == major):
            return None
    gpu = f"{torch.cuda.get_device_name(device)} (sm_{major}{minor})"
    return f"torch {torch.__version__} has no kernels for the {gpu}"


@functools.cache
def _get_thread_pool(
    worker_count: int, threads_per_worker: int, *cache_key: object
) -> ThreadPoolExecutor:
    """Start a pool once per `cache_key`, which includes the pid: threads do not survive a fork."""
    pool = ThreadPoolExecutor(worker_count)
    barrier = threading.Barrier(worker_count + 1)
    caller_thread_count = torch.get_num_threads()

    def initialize_worker() -> None:
        torch.get_num_threads()  # A thread's first call resets its count, so make that call now.
        torch.set_num_threads(threads_per_worker)
        barrier.wait()

    for _ in range(worker_count):
        pool.submit(initialize_worker)
    barrier.wait()
    # The count is per thread, but a new thread inherits the last value that any thread set.
    torch.set_num_threads(caller_thread_count)
    return pool
