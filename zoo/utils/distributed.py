"""Collective operations for processes that torchrun started."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from zoo.utils.logging import suppress_status
from zoo.utils.parallel import is_distributed

_COLLECTIVE_TIMEOUT = timedelta(hours=12)  # A rank can wait hours for another's feature encoding.


def get_world_size() -> int:
    """Return the number of processes in the group, or 1 without a group."""
    return dist.get_world_size() if dist.is_initialized() else 1


def get_rank() -> int:
    """Return the rank of this process, or 0 without a group."""
    return dist.get_rank() if dist.is_initialized() else 0


@contextmanager
def join_process_group(device: torch.device | None = None) -> Iterator[None]:
    """Initialize the process group under torchrun, and suppress status on ranks above 0.

    Args:
        device: This rank's device. A CUDA device adds the NCCL backend to Gloo.
    """
    owns_group = is_distributed() and not dist.is_initialized()
    if owns_group:
        backend = "gloo"
        if device is not None and device.type == "cuda":
            torch.cuda.set_device(device)
            backend = "cpu:gloo,cuda:nccl"
        dist.init_process_group(backend, timeout=_COLLECTIVE_TIMEOUT)
    with suppress_status(get_rank() > 0):
        yield
    if owns_group:
        dist.barrier()
        dist.destroy_process_group()


def shard_items[T](items: Sequence[T]) -> Sequence[T]:
    """Return `items[rank::world_size]`. Shards are not padded, and may be empty."""
    return items[get_rank() :: get_world_size()]


def gather_items[T](local_items: Iterable[T]) -> list[T]:
    """Invert `shard_items`: return the picklable items of all ranks in their original order."""
    world_size = get_world_size()
    if world_size == 1:
        return list(local_items)
    shards: list[Any] = [None] * world_size
    dist.all_gather_object(shards, list(local_items))
    item_count = sum(map(len, shards))
    return [shards[index % world_size][index // world_size] for index in range(item_count)]


def broadcast_object(value: Any) -> Any:
    """Return rank 0's `value` on every rank. Requires a process group."""
    objects = [value]
    dist.broadcast_object_list(objects)
    return objects[0]


def all_reduce_sum(tensors: Sequence[Tensor]) -> None:
    """Replace every tensor in place with its sum over the ranks, using one collective call."""
    if get_world_size() == 1 or not tensors:
        return
    buffer = torch.cat([tensor.reshape(-1) for tensor in tensors])
    dist.all_reduce(buffer)
    totals = buffer.split([tensor.numel() for tensor in tensors])
    for tensor, total in zip(tensors, totals, strict=True):
        tensor.copy_(total.view(tensor.shape))
