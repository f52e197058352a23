"""Validate a component's options, and construct it.

The constructor is the component's schema. Its positional parameters are wiring, which the pipeline
supplies, and its keyword-only parameters are recipe options.
"""

import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_type_hints

from pydantic import BaseModel, create_model

from zoo import registry
from zoo.config.schema import SLOT_SETTINGS, ComponentSpec, StrictModel, validate_config
from zoo.errors import ZooError


def get_options_schema(slot: str, name: object, key_path: str = "") -> type[BaseModel]:
    """Return the pydantic model of a component's options, including those of its slot.

    Args:
        slot: One of `registry.SLOTS`.
        name: The component's registered name.
        key_path: The component's dotted key in the recipe, for error messages.

    Raises:
        ZooError: If there is no such component.
    """
    if not isinstance(name, str):
        raise ZooError(f"{key_path}: expected the name of a component, got {name!r}")
    try:
        component_class = registry.get_component_class(slot, name)
    except ZooError as error:
        raise ZooError(f"{key_path}: {error}") from None
    return _create_schema(component_class, SLOT_SETTINGS.get(slot, StrictModel))


def resolve_options(slot: str, spec: ComponentSpec, key_path: str) -> ComponentSpec:
    """Return `spec` validated and with every default filled in. Errors name `key_path`."""
    name = spec.get("name")
    schema = get_options_schema(slot, name, key_path)
    values = {key: value for key, value in spec.items() if key != "name"}
    options = validate_config(schema, values, key_path, str(name))
    return {"name": name, **options.model_dump(mode="json")}


def build_component(slot: str, spec: ComponentSpec, *wiring: Any) -> Any:
    """Instantiate a component.

    Args:
        slot: One of `registry.SLOTS`.
        spec: The result of `resolve_options`.
        wiring: The slot's positional arguments. The constructor receives as many as it declares.

    Raises:
        ZooError: If the component rejects its wiring or options.
    """
    component_class = registry.get_component_class(slot, spec["name"])
    wiring_count = 0
    options = {}
    for parameter in _get_constructor_parameters(component_class):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            wiring_count += 1
        elif parameter.kind is parameter.KEYWORD_ONLY:
            options[parameter.name] = spec[parameter.name]
    with report_wiring_errors(slot, spec):
        return registry.apply_base_class(slot, component_class)(*wiring[:wiring_count], **options)


@contextmanager
def report_wiring_errors(slot: str, spec: ComponentSpec) -> Iterator[None]:
    """Re-raise a component's argument errors as a `ZooError` that names its recipe key."""
    try:
        yield
    except (ValueError, TypeError, AssertionError) as error:
        key_path = "loss" if slot == "loss" else f"model.{slot}"
        raise ZooError(f"{key_path}: {spec['name']}: {error}") from error


def _get_constructor_parameters(component_class: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(component_class.__init__).parameters.values())[1:]


@functools.cache
def _create_schema(component_class: Any, base_schema: type[StrictModel]) -> type[BaseModel]:
    type_hints = get_type_hints(component_class.__init__, include_extras=True)
    fields: dict[str, Any] = {}
    for parameter in _get_constructor_parameters(component_class):
        if parameter.kind is parameter.KEYWORD_ONLY:
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[parameter.name] = (type_hints.get(parameter.name, Any), default)
    return create_model(component_class.__name__, __base__=base_schema, **fields)
