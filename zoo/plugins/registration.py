"""The `zoo.register` decorator. Importing this does not import torch."""

import functools
import inspect
from collections.abc import Callable

from zoo import registry
from zoo.errors import ZooError
from zoo.plugins.error_location import add_plugin_source
from zoo.plugins.source_hash import hash_component_source
from zoo.registry import RegistryEntry

# The positional arguments that the pipeline offers to a constructor.
_WIRING_PARAMETERS = {
    "backbone": ("name", "shape"),
    "nodes": ("map_shape",),
    "graph": ("layout",),
    "layers": ("width", "layout"),
    "readout": ("width", "layout"),
}


def register[C: type](slot: str, name: str) -> Callable[[C], C]:
    """Return a class decorator that makes a component available to recipes.

    The constructor's positional parameters receive the slot's wiring. Its keyword-only parameters
    become recipe options, which are validated against their annotations.

    Args:
        slot: "sampler", "backbone", "nodes", "graph", "layers", "readout" or "loss".
        name: The name by which recipes select the component.

    Returns:
        A decorator that registers a class, and returns it unchanged.

    Raises:
        ZooError: When the decorator is applied, if `slot` is unknown, another class is registered
            as `name`, or an option is not keyword-only.
    """

    def register_class(component_class: C) -> C:
        slot_name = registry.normalize_kind(slot)
        _check_constructor(slot_name, component_class)
        entries = registry.get_loaded_entries(slot_name)
        existing = entries.get(name)
        # The same class may register again, as when a notebook cell is rerun.
        if existing and _get_import_path(existing.target) != _get_import_path(component_class):
            raise ZooError(f'{slot} "{name}" is already registered; choose another name')
        caller = inspect.stack(0)[1]
        entries[name] = RegistryEntry(
            name,
            component_class,
            summary=(component_class.__doc__ or "").strip().partition("\n")[0],
            title=f'{slot_name} "{name}"',
            code_hash=hash_component_source(component_class),
            location=(caller.filename, caller.lineno),
            wrap_class=functools.partial(_wrap_class, slot_name),
        )
        add_plugin_source(caller.filename)
        return component_class

    return register_class


def _wrap_class(slot: str, entry: RegistryEntry, component_class: type) -> type:
    from zoo.plugins.contracts import add_contract_checks  # It imports torch.

    return add_contract_checks(slot, entry, component_class)


def _check_constructor(slot: str, component_class: object) -> None:
    """Reject a positional parameter that is evidently meant to be a recipe option."""
    if not isinstance(component_class, type):
        raise ZooError(f"register expects a class, got a {type(component_class).__name__}")
    signature = inspect.signature(component_class.__init__)  # type: ignore[misc]
    positional_parameters = [
        parameter
        for parameter in list(signature.parameters.values())[1:]
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    wiring = _WIRING_PARAMETERS.get(slot, ())
    for index, parameter in enumerate(positional_parameters):
        if index < len(wiring):  # Only the width is a number.
            is_option = wiring[index] != "width" and isinstance(parameter.default, int | float)
        else:  # Nothing would be passed for it.
            is_option = parameter.default is parameter.empty
        if is_option:
            expected = ", ".join(["self", *wiring, "*", f"{parameter.name}=..."])
            raise ZooError(
                f'"{parameter.name}" is an option, so it must be keyword-only: __init__({expected})'
            )


def _get_import_path(target: str | type) -> str:
    return target if isinstance(target, str) else f"{target.__module__}.{target.__qualname__}"
