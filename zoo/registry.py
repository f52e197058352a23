"""Look up components and datasets by registered name. Importing this does not import torch.

Built-in entries come from registry/*.yaml. `zoo.plugins` adds the others.
"""

import functools
import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from zoo.errors import ZooError, format_suggestion, shorten_path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent
# A wheel has the data directories inside the package; a checkout has them next to it.
BUNDLE_DIRECTORY = (
    _PACKAGE_DIRECTORY / "bundled"
    if (_PACKAGE_DIRECTORY / "bundled").is_dir()
    else _PACKAGE_DIRECTORY.parent
)
REGISTRY_DIRECTORY = BUNDLE_DIRECTORY / "registry"

_BASE_CLASSES = {
    "sampler": "zoo.components.samplers:Sampler",
    "backbone": "zoo.components.backbones:Backbone",
    "nodes": "zoo.components.nodes:NodeBuilder",
    "graph": "zoo.components.graphs:GraphBuilder",
    "layers": "zoo.components.layers:Layer",
    "readout": "zoo.components.readouts:Readout",
    "loss": "zoo.components.losses:Term",
}
_TIMM_BACKBONE = "zoo.components.backbones.timm_models:TimmBackbone"
SLOTS = tuple(_BASE_CLASSES)

plugin_files: list[Path] = []  # Loaded so far, in order. `zoo.plugins.loading` maintains it.
_discovery_hooks: list[Callable[[], None]] = []


@dataclass(frozen=True)
class RegistryEntry:
    """A registered component.

    Attributes:
        name: The name that recipes use.
        target: The class, or its import path as `module:Class`.
        summary: The line that `zoo list` prints.
        reference: The publication that defines the component.
        download: The repository, revision and hash that pin a backbone's weights.
        title: Plugins only: the name in error messages, such as `layers "tag"`.
        code_hash: Plugins only: the hash of the source code at registration.
        location: Plugins only: the file and line of the registration.
        wrap_class: Plugins only: takes the entry and the class, and adds contract checks.
    """

    name: str
    target: str | type
    summary: str
    reference: str = ""
    download: Mapping[str, str] = field(default_factory=dict)
    title: str = ""
    code_hash: str = ""
    location: tuple[str, int] = ("", 0)
    wrap_class: Callable[["RegistryEntry", type], type] | None = None

    def load(self) -> Any:
        """Return the component's class, importing it if necessary."""
        return _import_class(self.target) if isinstance(self.target, str) else self.target


def normalize_kind(word: str, kinds: tuple[str, ...] = SLOTS) -> str:
    """Return the member of `kinds` that `word` names in the singular or the plural.

    Raises:
        ZooError: If there is none.
    """
    for kind in kinds:
        if word in (kind, f"{kind}s", f"{kind}es", kind.removesuffix("s")):
            return kind
    raise ZooError(f'no kind named "{word}". {format_suggestion(word, kinds)}')


def add_discovery_hook(hook: Callable[[], None]) -> None:
    """Call `hook` before every lookup, so that it can register components lazily."""
    _discovery_hooks.append(hook)


def get_entries(slot: str) -> dict[str, RegistryEntry]:
    """Return the entries of `slot` by name, including those of installed plugins."""
    for hook in _discovery_hooks:
        hook()
    return get_loaded_entries(slot)


@functools.cache
def get_loaded_entries(slot: str) -> dict[str, RegistryEntry]:
    """Return the mutable table of `slot`, without running the discovery hooks."""
    return {row["name"]: RegistryEntry(**row) for row in _read_rows(slot)}


def list_plugin_entries() -> list[RegistryEntry]:
    """Return the entries that plugins have registered so far, in slot order."""
    return [entry for slot in SLOTS for entry in get_loaded_entries(slot).values() if entry.title]


@functools.cache
def get_datasets() -> dict[str, dict[str, str]]:
    """Return the rows of registry/datasets.yaml by dataset name."""
    return {row["name"]: row for row in _read_rows("datasets")}


def get_component_class(slot: str, name: str) -> Any:
    """Return the class that is registered as `name`.

    Args:
        slot: One of `SLOTS`.
        name: A registered name. The backbone slot also accepts any timm model name.

    Raises:
        ZooError: If the name is unknown. The message suggests the closest one.
    """
    entries = get_entries(slot)
    if name in entries:
        return entries[name].load()
    choices = list(entries)
    if slot == "backbone":
        import timm

        choices += timm.list_pretrained()
        if name in choices or name in timm.list_models():
            return _import_class(_TIMM_BACKBONE)
    hint = f"{format_suggestion(name, choices)} {_format_plugin_hint()}".strip()
    raise ZooError(f'no {slot} component named "{name}". {hint}')


@functools.cache
def apply_base_class(slot: str, component_class: type) -> Any:
    """Return the class to instantiate for `component_class`.

    A class that does not derive from the slot's base class gets it as a mixin, and with it every
    default. A plugin's class also gets contract checks.
    """
    base_class = _import_class(_BASE_CLASSES[slot])
    derived_class = component_class
    if not issubclass(component_class, base_class):
        derived_class = type(component_class.__name__, (component_class, base_class), {})
    for entry in get_entries(slot).values():
        if entry.target is component_class and entry.wrap_class:
            return entry.wrap_class(entry, derived_class)
    return derived_class


def _format_plugin_hint() -> str:
    if not plugin_files:
        return "A custom component requires --plugin FILE."
    files = ", ".join(map(shorten_path, plugin_files))
    titles = ", ".join(entry.title for entry in list_plugin_entries())
    return f"{files} registered {titles or 'nothing; add @zoo.register'}."


def _import_class(import_path: str) -> Any:
    module_name, _, class_name = import_path.partition(":")
    return getattr(importlib.import_module(module_name), class_name)


def _read_rows(kind: str) -> list[dict[str, Any]]:
    return yaml.safe_load((REGISTRY_DIRECTORY / f"{kind}.yaml").read_bytes())
