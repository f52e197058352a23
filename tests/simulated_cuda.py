"""Simulates CUDA's placement rules on a machine without a GPU.

All memory is the CPU's, and a tag on a storage marks it as a GPU's. Mixing devices and `.numpy()`
raise as they would on a GPU, and synchronizations are recorded. It does not simulate kernels,
streams or NCCL, and says nothing about speed.
"""

import contextlib
import traceback
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
SYNCHRONIZING_FUNCTIONS = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__"),
    *("nonzero", "masked_select", "unique", "bincount", "equal", "allclose"),
    *("linalg_solve", "linalg_eigh", "linalg_cholesky", "linalg_pinv"),
}
HOST_DATA_CONSTRUCTORS = {"tensor", "as_tensor", "new_tensor"}
CROSS_DEVICE_FUNCTIONS = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "_parse_to"}


def get_device(tensor):
    """Return the simulated device of a tensor."""
    with torch._C.DisableTorchFunction():
        storage = None if tensor.is_mkldnn else tensor.untyped_storage()
        return getattr(storage, "simulated_device", tensor.device)


def tag_tensors(result, device):
    """Mark every tensor in `result` as being on `device`, and return `result`."""
    for tensor in tree_leaves(result) if device.type == "cuda" else ():
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().simulated_device = device
    return result


class SimulatedCuda(TorchFunctionMode):
    """Enforces the placement rules, and records the source line of each synchronization."""

    def __init__(self):
        super().__init__()
        self.synchronizations = []
        self.current_index = 0
        self.capability = (9, 0)
        self.total_memory = 80 << 30

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        kwargs = dict(kwargs or {})
        if name == "__get__":
            return self._get_attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._move_tensor(name, *args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        # CPU scalars mix with any device.
        devices = {
            get_device(tensor) for tensor in tensors if tensor.ndim or get_device(tensor) != CPU
        } - {torch.device("meta")}
        gpu = next((device for device in devices if device.type == "cuda"), None)
        target = self._resolve_device(kwargs.get("device"))
        if name in HOST_DATA_CONSTRUCTORS and not tensors and target != CPU:
            self._record_synchronization()
        if kwargs.get("device") is not None:
            kwargs["device"] = CPU if target.type == "cuda" else target
            return tag_tensors(function(*args, **kwargs), target)
        if gpu is None:
            return function(*args, **kwargs)
        self._check_call(name, args, kwargs, devices)
        result = function(*args, **kwargs)
        return result if name in CROSS_DEVICE_FUNCTIONS else tag_tensors(result, gpu)

    def _check_call(self, name, args, kwargs, devices):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a cuda tensor to numpy")
        is_indexing = name in ("__getitem__", "__setitem__") and get_device(args[0]) != CPU
        if len(devices) > 1 and not (is_indexing or name in CROSS_DEVICE_FUNCTIONS):
            raise RuntimeError(f"{name}: expected all tensors on one device, but found {devices}")
        indices = ()
        if is_indexing:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
        uploads_data = name == "new_tensor" or any(isinstance(index, list) for index in indices)
        has_mask = any(isinstance(index, Tensor) and index.dtype == torch.bool for index in indices)
        is_transfer = len(devices) > 1 and (is_indexing or name == "copy_")
        is_blocking_transfer = is_transfer and not kwargs.get("non_blocking")
        if name in SYNCHRONIZING_FUNCTIONS or uploads_data or has_mask or is_blocking_transfer:
            self._record_synchronization()

    def _get_attribute(self, getter, tensor):
        device = get_device(tensor)
        name = getter.__self__.__name__
        simulated_attributes = {"device": device, "is_cuda": True, "is_cpu": False}
        if device.type == "cuda" and name in simulated_attributes:
            return simulated_attributes[name]
        return tag_tensors(getter(tensor), device)  # A gradient is on its tensor's device.

    def _move_tensor(self, name, tensor, *args, copy=False, **kwargs):
        if name != "to":
            args = (next(filter(None, args), name),)
        device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            device = get_device(args[0])
        source = get_device(tensor)
        target = source if device is None else self._resolve_device(device)
        if "meta" in (source.type, target.type):
            return tensor.to(*args, **kwargs)
        if source != target and not (non_blocking and source == CPU):
            self._record_synchronization()
        options = {"memory_format": memory_format} if memory_format else {}
        copy = copy or source != target
        return tag_tensors(tensor.to(dtype or tensor.dtype, copy=copy, **options), target)

    def _resolve_device(self, device):
        device = torch.device(device if device is not None else CPU)
        if device.type == "cuda" and device.index is None:
            return torch.device("cuda", self.current_index)
        return device

    def _record_synchronization(self):
        frames = [frame for frame in traceback.extract_stack() if "/zoo/" in frame.filename]
        location = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "the test"
        self.synchronizations.append(location)


@contextlib.contextmanager
def simulate_cuda(monkeypatch, device_count=4):
    """Make torch report `device_count` GPUs, and yield the active `SimulatedCuda`."""
    mode = SimulatedCuda()
    autocast = torch.autocast
    group_tensors = torch._C._group_tensors_by_device_and_dtype

    def group_by_simulated_device(*args):
        groups = {}
        for (_, dtype), group in group_tensors(*args).items():
            first_tensor = next(tensor for tensor in group[0][0] if tensor is not None)
            groups[get_device(first_tensor), dtype] = group
        return groups

    stubs = {
        "is_available": lambda: True,
        "device_count": lambda: device_count,
        "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90", "compute_90"],
        "get_device_capability": lambda device=None: mode.capability,
        "get_device_name": lambda device=None: "simulated GPU",
        "get_device_properties": lambda device: SimpleNamespace(total_memory=mode.total_memory),
        "set_device": lambda device: setattr(mode, "current_index", torch.device(device).index),
        "device": lambda device: contextlib.nullcontext(),
        "default_generators": [torch.Generator() for _ in range(device_count)],
        "get_rng_state": lambda device: torch.get_rng_state(),
        "set_rng_state": lambda state, device: None,
        "is_current_stream_capturing": lambda: False,
    }
    with monkeypatch.context() as patch:
        for name, stub in stubs.items():
            patch.setattr(torch.cuda, name, stub)
        stream = SimpleNamespace(is_capturing=lambda: False)
        patch.setattr(torch.accelerator, "current_stream", lambda: stream)
        patch.setattr(
            torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs)
        )
        patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", group_by_simulated_device)
        patch.setattr(Tensor, "pin_memory", Tensor.clone)
        # Like the bundled build of DGL, which has no CUDA kernels.
        patch.setattr("zoo.dgl.has_kernels", lambda device: device.type == "cpu")
        with mode:
            yield mode
