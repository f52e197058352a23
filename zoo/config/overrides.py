"""Parse overrides, and apply one layer of them, from a file or a command line, to a recipe."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from zoo.config.options import get_options_schema
from zoo.config.schema import ComponentSpec, SourceConfig
from zoo.config.strict_yaml import parse_yaml
from zoo.errors import ZooError
from zoo.io import resolver

Overrides = Mapping[str, Any] | Iterable[str] | None  # Values by dotted key, or "KEY=VALUE" items.
ConfigTree = dict[str, Any]  # A recipe as nested dictionaries and lists.

SINGLE_SLOTS = ("sampler", "nodes", "graph", "readout")
STACKED_SLOTS = ("backbone", "layers")
PATH_KEYS = ("labels", "root", "weights")
_SECTIONS = ("", "model", "model.projection", "train", "data")
_COLUMN_KEYS = tuple(key for key in SourceConfig.model_fields if key.endswith("_column"))
_TEXT_KEYS = (*PATH_KEYS, *_COLUMN_KEYS, "init", "photos", "sheet", "decimal")
_DATASET_KEYS = ("name", "labels", "sources")  # Each of these selects the data.


def parse_overrides(overrides: Overrides) -> ConfigTree:
    """Return `overrides` as a new dictionary of values by dotted key.

    Raises:
        ZooError: If an item is not KEY=VALUE, or its value is not valid YAML.
    """
    if isinstance(overrides, Mapping):
        return dict(overrides)
    if isinstance(overrides, str):
        overrides = [overrides]
    values = {}
    for item in overrides or ():
        key, separator, text = item.partition("=")
        if not separator or not key:
            raise ZooError(f'expected KEY=VALUE, such as train.epochs=10, got "{item}"')
        values[key] = parse_value(key, text)
    return values


def parse_value(key: str, text: str) -> Any:
    """Parse an override's value as YAML, except for paths and column names, which stay text."""
    if key.rpartition(".")[2] in _TEXT_KEYS and text not in ("", "null"):
        return text
    return parse_yaml(text, key)


def pop_section(overrides: ConfigTree, section: str) -> ConfigTree:
    """Remove the keys under `section` from `overrides`, and return them without the prefix."""
    prefix = f"{section}."
    keys = [key for key in overrides if key.startswith(prefix)]
    return {key.removeprefix(prefix): overrides.pop(key) for key in keys}


def apply_overrides(tree: ConfigTree, overrides: Mapping[str, Any], base_directory: Path) -> None:
    """Apply `overrides` to `tree` in place.

    Args:
        tree: The recipe so far.
        overrides: Values under dotted keys, nested sections, or both. Their order has no effect.
        base_directory: The directory that relative paths in `overrides` start from.

    Raises:
        ZooError: If a key does not fit the structure of the recipe.
    """
    values = {
        key: anchor_paths(key, value, base_directory)
        for key, value in _flatten_sections("", overrides)
    }
    _clear_replaced_source(tree.get("data", {}), values, "data")
    # A component's name is set before its options, whichever was written first.
    for key in sorted(values, key=lambda key: key.removesuffix(".name").count(".")):
        _set_value(tree, key, values[key])


def diff_trees(old: Any, new: Any, key_path: str = "") -> dict[str, tuple[Any, Any]]:
    """Return the old and new value at every dotted key where two recipes differ.

    A replaced component is reported once, by its name, along with any shared option that changed.
    """
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        if len(old) == 1:
            return diff_trees(old[0], new[0], key_path)
        if all(isinstance(item, dict) for item in old):
            old = dict(enumerate(old))
            new = dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if old == new else {key_path: (old, new)}
    differences: dict[str, tuple[Any, Any]] = {}
    is_replaced = key_path.startswith("model") and old.get("name") != new.get("name")
    for key in old | new:
        if is_replaced and not (key in old and key in new):
            continue
        child_path = key_path if is_replaced and key == "name" else f"{key_path}.{key}".lstrip(".")
        differences |= diff_trees(old.get(key), new.get(key), child_path)
    return differences


def _flatten_sections(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if key not in _SECTIONS:
        yield key, copy.deepcopy(value)
    elif isinstance(value, Mapping):
        for name, child in value.items():
            yield from _flatten_sections(f"{key}.{name}".lstrip("."), child)
    elif value is not None:
        raise ZooError(f"{key} is a section; set one of its keys, as in {key}.KEY=VALUE")


def anchor_paths(key: str, value: Any, base_directory: Path) -> Any:
    """Return the `value` of the dotted `key`, with its paths resolved against `base_directory`."""
    if isinstance(value, Mapping):
        return {
            name: anchor_paths(f"{key}.{name}", child, base_directory)
            for name, child in value.items()
        }
    if isinstance(value, list | tuple):
        return [anchor_paths(f"{key}.0", item, base_directory) for item in value]
    if not isinstance(value, str | int | os.PathLike):
        return value
    # YAML parses a directory named 2024 as an integer.
    path = Path(str(value)) if isinstance(value, int) else value
    if key == "init":
        return resolver.anchor_checkpoint(path, base_directory)
    is_path_key = key.rpartition(".")[2] in PATH_KEYS
    if key == "photos" or (is_path_key and key.startswith(("data.", "model.backbone."))):
        return resolver.anchor_path(path, base_directory)
    return value


def _clear_replaced_source(source: ConfigTree, values: ConfigTree, key_path: str) -> None:
    """Stop new data from inheriting the root, columns or direction of the data it replaces."""
    # A member of `sources` keeps its role in the mix.
    kept_keys = () if key_path == "data" else ("order_only", "share")
    for key in _DATASET_KEYS:
        new_value = values.get(f"{key_path}.{key}")
        changes_kind = any(source.get(other) for other in _DATASET_KEYS if other != key)
        changes_value = key != "sources" and source.get(key) not in (None, new_value)
        if new_value and (changes_kind or changes_value):
            for stale_key in {*SourceConfig.model_fields, "sources"}.difference(kept_keys):
                source.pop(stale_key, None)
    members = source.get("sources")
    if isinstance(members, list):
        for index, member in enumerate(members):
            if isinstance(member, dict):
                _clear_replaced_source(member, values, f"{key_path}.sources.{index}")


def _set_value(tree: ConfigTree, key: str, value: Any) -> None:
    match key.split("."):
        case ["loss", *subkeys]:
            tree["loss"] = _update_loss(tree.get("loss", {}), subkeys, value)
        case ["model", slot, *subkeys] if slot in SINGLE_SLOTS:
            model = tree.setdefault("model", {})
            model[slot] = _update_component(slot, model.get(slot, {}), subkeys, value)
        case ["model", slot, *subkeys] if slot in STACKED_SLOTS:
            model = tree.setdefault("model", {})
            model[slot] = _update_stack(slot, model.get(slot, []), subkeys, value)
        case _:
            _set_nested_value(tree, key, value)


def _set_nested_value(node: Any, key: str, value: Any) -> None:
    *parent_keys, last_key = key.split(".")
    for parent_key in parent_keys:
        if isinstance(node, list):
            node = node[_parse_index(parent_key, len(node), key)]
        else:
            node = node.setdefault(parent_key, {})
        if not isinstance(node, dict | list):
            raise ZooError(f"{key}: {parent_key} has no keys")
    if isinstance(node, list):
        node[_parse_index(last_key, len(node), key)] = value
    else:
        node[last_key] = value


def _parse_index(text: str, length: int, key_path: str) -> int:
    if not text.isdecimal() or int(text) >= length:
        raise ZooError(f'{key_path}: "{text}" is not an index from 0 to {length - 1}')
    return int(text)


def _update_component(
    slot: str, spec: ComponentSpec, subkeys: list[str], value: Any
) -> ComponentSpec:
    """Set options or replace the component. A replacement keeps the options that both accept."""
    if subkeys:
        value = {".".join(subkeys): value}
    changes = value if isinstance(value, dict) else {"name": "none" if value is None else value}
    if changes.get("name", spec.get("name")) != spec.get("name"):
        accepted = get_options_schema(slot, changes["name"], f"model.{slot}").model_fields
        # A weights file fits only the backbone that it was set for.
        spec = {key: option for key, option in spec.items() if key in accepted and key != "weights"}
    return spec | changes


def _update_stack(
    slot: str, stack: list[ComponentSpec], subkeys: list[str], value: Any
) -> list[ComponentSpec]:
    """Replace the list, update the entry at an index, or update every entry."""
    key_path = ".".join(["model", slot, *subkeys])
    if not subkeys and (value is None or isinstance(value, list)):
        return [_update_component(slot, {}, [], item) for item in value or []]
    if subkeys and subkeys[0].isdecimal():
        index = _parse_index(subkeys[0], len(stack), key_path)
        updated = _update_component(slot, stack[index], subkeys[1:], value)
        return [*stack[:index], updated, *stack[index + 1 :]]
    sets_name = subkeys == ["name"] if subkeys else not isinstance(value, dict) or "name" in value
    names = [str(spec.get("name")) for spec in stack]
    if sets_name and len(set(names)) > 1:
        listing = ", ".join(f"{index}: {name}" for index, name in enumerate(names))
        raise ZooError(
            f"{key_path}: the stack is mixed ({listing}); use an index, as in model.{slot}.0"
        )
    return [_update_component(slot, spec, subkeys, value) for spec in stack or [{}]]


def _update_loss(
    terms: dict[str, ComponentSpec], subkeys: list[str], value: Any
) -> dict[str, ComponentSpec]:
    """Replace every term for the key `loss`, or update one for `loss.NAME`."""
    if subkeys:
        name, *option_keys = subkeys
        changes = {".".join(option_keys): value} if option_keys else _to_term_options(value)
        return terms | {name: terms.get(name, {}) | changes}
    if not isinstance(value, dict):
        names = value if isinstance(value, list) else [value]
        value = {str(name): 1.0 for name in names}
    return {name: _to_term_options(term) for name, term in value.items()}


def _to_term_options(value: Any) -> ComponentSpec:
    return dict(value) if isinstance(value, dict) else {"weight": value}
