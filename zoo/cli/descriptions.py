"""Formats the output of `zoo list`, `zoo show` and `zoo new`. Listing imports no torch or DGL."""

import inspect
import itertools
import json
from pathlib import Path
from typing import Any, NamedTuple

from zoo import registry
from zoo.checkpoints import catalog
from zoo.errors import ZooError, format_suggestion
from zoo.io import resolver

KINDS = ("recipes", "sweeps", "pretraining", "checkpoints", "datasets", *registry.SLOTS)

_YAML_KINDS = {
    "recipes": resolver.RECIPE,
    "sweeps": resolver.SWEEP,
    "pretraining": resolver.PRETRAINING,
}
_BOUND_OPERATORS = {
    "minimum": ">=",
    "exclusiveMinimum": ">",
    "maximum": "<=",
    "exclusiveMaximum": "<",
}


class Description(NamedTuple):
    """What `zoo show` prints: YAML comment lines, and the fields below them."""

    header: str
    fields: dict[str, Any]


def list_summaries(kind: str) -> dict[str, str]:
    """Return the one-line summary of every resource of `kind`, by name."""
    if kind in _YAML_KINDS:
        files = resolver.list_installed(_YAML_KINDS[kind])
        return {name: _read_header(file)[0].removeprefix("# ") for name, file in files.items()}
    if kind == "checkpoints":
        summaries = {name: entry["summary"] for name, entry in catalog.read_catalog().items()}
        return summaries | dict.fromkeys(catalog.list_pulled_checkpoints(), "Pulled")
    if kind == "datasets":
        return {name: entry["summary"] for name, entry in registry.get_datasets().items()}
    return {name: entry.summary for name, entry in registry.get_entries(kind).items()}


def resolve_kind(argument: str) -> tuple[str, str]:
    """Parse the argument of `zoo show`.

    Args:
        argument: NAME, KIND/NAME, or the path of a recipe, checkpoint or run directory.

    Returns:
        The kind and the name. A recipe takes precedence over other resources of its name.

    Raises:
        ZooError: If the name is unknown or ambiguous.
    """
    is_local = resolver.find_local(argument, resolver.CHECKPOINT) is not None
    if is_local and resolver.find_installed(argument, resolver.CHECKPOINT) is None:
        is_yaml = Path(argument).suffix in (".yaml", ".yml")
        return "recipes" if is_yaml else "checkpoints", argument
    name = argument
    kinds = list(KINDS)
    if "/" in argument:
        prefix, _, name = argument.partition("/")
        kinds = [registry.normalize_kind(prefix, KINDS)]
    if kinds == ["backbone"]:  # Every timm model is a backbone, whether or not it is listed.
        return "backbone", name
    matches = [kind for kind in kinds if name in list_summaries(kind)]
    if "recipes" in matches:
        return "recipes", name
    if len(matches) == 1:
        return matches[0], name
    if matches:
        alternatives = " or ".join(f"{kind}/{name}" for kind in matches)
        raise ZooError(f'"{name}" is ambiguous: use {alternatives}')
    valid_names = [valid_name for kind in kinds for valid_name in list_summaries(kind)]
    raise ZooError(f'unknown name "{name}". {format_suggestion(name, valid_names)} See `zoo list`.')


def describe_resource(kind: str, name: str, overrides: tuple[str, ...] = ()) -> Description:
    """Describe the resource that `resolve_kind` returned. Only a recipe accepts `overrides`."""
    from zoo.config.strict_yaml import read_mapping

    if kind == "recipes":
        return _describe_recipe(name, overrides)
    if overrides:
        raise ZooError(f"KEY=VALUE applies only to recipes, got {overrides[0]} for {kind}/{name}")
    if kind in _YAML_KINDS:
        file = resolver.list_installed(_YAML_KINDS[kind])[name]
        return Description("\n".join(_read_header(file)), read_mapping(file))
    if kind == "datasets":
        return Description("", registry.get_datasets()[name])
    if kind == "checkpoints":
        return _describe_checkpoint(name)
    return _describe_component(kind, name)


def format_recipe_copy(recipe: str, file: Path) -> str:
    """Return the YAML text of `recipe` with every setting explicit, to be saved as `file`."""
    from zoo.config.recipe import load_recipe
    from zoo.config.strict_yaml import dump_yaml

    tree = load_recipe(recipe).to_dict()
    tree["data"] = {key: value for key, value in tree["data"].items() if value is not None}
    command = f"zoo train {file.name} data.labels=scores.csv"
    return f"# A copy of {Path(recipe).stem}.\n#\n#     {command}\n\n{dump_yaml(tree)}"


def _read_header(file: Path) -> list[str]:
    """Return the comment lines at the start of a YAML file."""
    lines = file.read_text(encoding="utf-8", errors="replace").splitlines()
    return list(itertools.takewhile(lambda line: line.startswith("#"), lines))


def _describe_recipe(name: str, overrides: tuple[str, ...]) -> Description:
    from zoo.config.recipe import load_recipe
    from zoo.models.complexity import count_macs, count_parameters
    from zoo.training.model_setup import build_model_and_objective

    recipe = load_recipe(name, overrides)
    model, _ = build_model_and_objective(recipe)
    pass_count = len(model.augmentation_indices)
    cost = (
        f"# {count_parameters(model) / 1e6:.2f} M parameters; "
        f"{count_macs(model) / 1e9:,.1f} GMACs per pass at 3840x2560; "
        f"{pass_count} {'pass' if pass_count == 1 else 'passes'} per score."
    )
    header = _read_header(resolver.resolve_file(name, resolver.RECIPE))
    return Description("\n".join([*header, "#", cost]), recipe.to_dict())


def _describe_checkpoint(name: str) -> Description:
    from zoo.checkpoints.file import Checkpoint

    checkpoint = Checkpoint.read(catalog.resolve_checkpoint(name))
    fields = checkpoint.metadata.model_dump(mode="json")
    fields["seen_images"] = {split: len(hashes) for split, hashes in checkpoint.seen_hashes.items()}
    fields["recipe"] = checkpoint.recipe.to_dict()
    catalog_entry = catalog.read_catalog().get(name)
    if catalog_entry:
        fields["catalogue"] = catalog_entry
    return Description("", fields)


def _describe_component(slot: str, name: str) -> Description:
    from zoo.config.options import get_options_schema

    schema = get_options_schema(slot, name, slot).model_json_schema()
    # `inspect.getdoc` would fall back to the API documentation of the slot's base class.
    lines = inspect.cleandoc(registry.get_component_class(slot, name).__doc__ or "").splitlines()
    entry = registry.get_entries(slot).get(name)
    if entry and entry.reference:
        lines.append(f"Source: {entry.reference}")
    options = {
        option: {"default": option_schema.get("default"), "type": _format_type(option_schema)}
        for option, option_schema in schema["properties"].items()
    }
    header = "\n".join(f"# {line}".rstrip() for line in lines)
    return Description(header, {"slot": slot, "name": name, "options": options})


def _format_type(schema: dict[str, Any]) -> str:
    """Format a JSON schema as text, such as "integer, >= 1 or null"."""
    if "anyOf" in schema:
        return " or ".join(map(_format_type, schema["anyOf"]))
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if choices:
        return " or ".join(json.dumps(choice).strip('"') for choice in choices)
    bounds = [
        f"{operator} {schema[key]:g}" for key, operator in _BOUND_OPERATORS.items() if key in schema
    ]
    return ", ".join([schema.get("type", "any"), *bounds])
