"""Wrap a plugin's class in checks, so that an invalid output is reported at its source line."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from zoo.components.structures import Prediction
from zoo.errors import PluginError, format_exception
from zoo.plugins import output_checks
from zoo.plugins.error_location import locate_plugin_error
from zoo.plugins.output_checks import ContractViolation
from zoo.registry import RegistryEntry

_GRADIENT_MESSAGE = "has a gradient that is NaN or infinite, as that of sqrt, log or std is at zero"


class _RequiredAttribute(NamedTuple):
    name: str
    description: str
    is_valid: Callable[[Any], bool]


@dataclass(frozen=True)
class _Contract:
    """The requirements of one slot.

    Attributes:
        signature: The method that a plugin defines, for error messages.
        checks: The output check of every method that the pipeline calls.
        user_methods: The methods in which a plugin may implement those calls.
        attributes: What the constructor must set.
    """

    signature: str
    checks: dict[str, Callable[..., None]]
    user_methods: tuple[str, ...] = ("__call__", "forward")
    attributes: tuple[_RequiredAttribute, ...] = ()


def _is_positive_int(value: object) -> bool:
    return hasattr(value, "__index__") and value.__index__() > 0


def _is_size_list(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(_is_positive_int, value))


def _is_size_pair(value: Any) -> bool:
    return _is_size_list(value) and len(value) == 2


_CONTRACTS = {
    "sampler": _Contract(
        "__call__(self, image, random)",
        {"__call__": output_checks.check_sampler_output},
        attributes=(
            _RequiredAttribute("shape", "the height and width of its patches", _is_size_pair),
            _RequiredAttribute("most", "its maximum patch count", _is_positive_int),
        ),
    ),
    "backbone": _Contract(
        "forward(self, pixels)",
        {"__call__": output_checks.check_backbone_output},
        attributes=(
            _RequiredAttribute("channels", "a list of every map's channel count", _is_size_list),
            _RequiredAttribute("stride", "the pixels per cell of its last map", _is_positive_int),
        ),
    ),
    "nodes": _Contract(
        "__call__(self, maps)",
        {"__call__": output_checks.check_nodes_output},
        attributes=(
            _RequiredAttribute("grid", "the rows and columns of cells in a patch", _is_size_pair),
            _RequiredAttribute("width", "a method that takes the maps' channel counts", callable),
        ),
    ),
    "graph": _Contract(
        "connect(self, x, nodes, pairs)",
        {"connect": output_checks.check_graph_output},
        user_methods=("connect",),
    ),
    "layers": _Contract(
        "forward(self, graph, x)",
        dict.fromkeys(("__call__", "forward_torch"), output_checks.check_layer_output),
    ),
    "readout": _Contract(
        "forward(self, x, valid)",
        {"score_graphs": output_checks.check_readout_output},
        user_methods=("score_graphs", "forward"),
    ),
    "loss": _Contract(
        "__call__(self, prediction, targets)", {"__call__": output_checks.check_loss_output}
    ),
}


def add_contract_checks(slot: str, entry: RegistryEntry, component_class: Any) -> type:
    """Return a subclass with the same outputs, which raises `PluginError` for invalid ones.

    Args:
        slot: The slot whose contract applies.
        entry: The plugin's registry entry.
        component_class: The plugin's class, already derived from the slot's base class.
    """
    contract = _CONTRACTS[slot]
    _check_forward_is_called(entry, contract, component_class)

    def initialize(self: Any, *wiring: Any, **options: Any) -> None:
        try:
            component_class.__init__(self, *wiring, **options)
        # `report_wiring_errors` would catch these, and report them without a source line.
        except (ValueError, TypeError, AssertionError) as error:
            fallback = PluginError(*entry.location, f"{entry.title}: {format_exception(error)}")
            raise locate_plugin_error(error) or fallback from error
        if isinstance(self, nn.Module) and not hasattr(self, "_modules"):
            raise PluginError(*entry.location, f"{entry.title} must call super().__init__()")
        for name, description, is_valid in contract.attributes:
            if not is_valid(getattr(self, name, None)):
                message = f"{entry.title} must set self.{name} to {description}"
                raise PluginError(*entry.location, message)

    methods = {
        name: _wrap_method(entry, contract, component_class, name)
        for name in contract.checks
        if getattr(component_class, name, None)
    }
    return type(component_class.__name__, (component_class,), {"__init__": initialize, **methods})


def _check_forward_is_called(
    entry: RegistryEntry, contract: _Contract, component_class: Any
) -> None:
    """Reject a class that defines only `forward`, which nothing calls outside an `nn.Module`."""
    if issubclass(component_class, nn.Module) or not hasattr(component_class, "forward"):
        return
    if not any(name in vars(entry.load()) for name in contract.user_methods if name != "forward"):
        raise PluginError(
            inspect.getsourcefile(component_class.forward),
            component_class.forward.__code__.co_firstlineno,
            f"{entry.title} must define {contract.signature}, not forward",
        )


def _locate_method(
    entry: RegistryEntry, component_class: Any, method_names: tuple[str, ...]
) -> tuple[tuple[str, int], str]:
    """Return the location and label of the first method that the plugin's own file defines."""
    for name in method_names:
        code = getattr(getattr(component_class, name, None), "__code__", None)
        if code and code.co_filename == entry.location[0]:
            return (code.co_filename, code.co_firstlineno), f"{entry.title}: {name}"
    return entry.location, entry.title


def _wrap_method(
    entry: RegistryEntry, contract: _Contract, component_class: Any, name: str
) -> Callable[..., Any]:
    method = getattr(component_class, name)
    location, label = _locate_method(entry, component_class, (name, *contract.user_methods))

    def call_with_checks(self: Any, *arguments: Any) -> Any:
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return method(self, *arguments)
        monitor = _GradientMonitor(PluginError(*location, f"{label} {_GRADIENT_MESSAGE}"))
        try:
            output = method(self, *map(monitor.watch_input, arguments))
        except (TypeError, NotImplementedError) as error:
            if locate_plugin_error(error):  # Raised inside the method, so its signature is right.
                raise
            reason = f" ({error})" if isinstance(error, TypeError) else ""
            message = f"{entry.title} must define {contract.signature}{reason}"
            raise PluginError(*location, message) from error
        try:
            contract.checks[name](self, output, *arguments)
            if name != "connect":  # Its own check covers the weights of actual edges only.
                output_checks.check_finite(
                    list(_iterate_float_tensors(output)), list(_iterate_float_tensors(arguments))
                )
        except ContractViolation as violation:
            raise PluginError(*location, f"{label} {violation}".strip()) from None
        monitor.watch_output(output)
        return output

    return call_with_checks


def _iterate_float_tensors(value: object) -> Iterator[Tensor]:
    """Yield the floating-point tensors in nested sequences, dictionaries and dataclasses."""
    if isinstance(value, Tensor):
        if value.is_floating_point():
            yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_float_tensors(item)
    elif isinstance(value, dict):
        yield from _iterate_float_tensors(list(value.values()))
    elif is_dataclass(value):
        yield from _iterate_float_tensors(list(vars(value).values()))


class _GradientMonitor:
    """Raise `error` if one call's backward pass turns a finite gradient into a non-finite one."""

    def __init__(self, error: PluginError) -> None:
        self._error = error
        self._is_output_gradient_finite = True

    def watch_input(self, value: Any) -> Any:
        """Return `value`, with a hook on its gradient if it has one."""
        if isinstance(value, Prediction):
            return replace(value, score=self.watch_input(value.score))
        if isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled():
            value = value.view_as(value)  # The view receives only this call's gradient.
            value.register_hook(self._check_input_gradient)
        return value

    def watch_output(self, output: object) -> None:
        """Add a hook to every differentiable tensor in `output`."""
        for tensor in _iterate_float_tensors(output):
            if tensor.grad_fn:
                tensor.register_hook(self._record_output_gradient)

    def _record_output_gradient(self, gradient: Tensor) -> None:
        self._is_output_gradient_finite &= bool(gradient.isfinite().all())

    def _check_input_gradient(self, gradient: Tensor) -> None:
        if self._is_output_gradient_finite and not gradient.isfinite().all():
            raise self._error
