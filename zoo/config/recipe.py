"""Load a recipe from a name, file or mapping, apply overrides, and fill in the defaults."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zoo.config.migrations import migrate_recipe
from zoo.config.options import resolve_options
from zoo.config.overrides import (
    SINGLE_SLOTS,
    STACKED_SLOTS,
    ConfigTree,
    Overrides,
    apply_overrides,
    parse_overrides,
)
from zoo.config.schema import DataConfig, Recipe, validate_config
from zoo.config.strict_yaml import read_mapping
from zoo.errors import ZooError
from zoo.io import resolver

RecipeSource = str | os.PathLike[str] | Mapping[str, Any] | Recipe
MAX_EXTENDS = 16


def get_recipe_name(source: RecipeSource) -> str:
    """Return the stem of a recipe's name or file, or "recipe" for an in-memory one."""
    return Path(source).stem if isinstance(source, str | os.PathLike) else "recipe"


def load_recipe(source: RecipeSource, overrides: Overrides = None) -> Recipe:
    """Load and validate a recipe.

    Args:
        source: A bundled name, a YAML file, a run directory, a mapping or a `Recipe`.
        overrides: "KEY=VALUE" strings, or a mapping from dotted keys to values. Relative paths in
            them start from the working directory.

    Returns:
        The recipe, with every default filled in.

    Raises:
        ZooError: If the recipe is missing or invalid. The message names the file and the key.
    """
    tree = read_recipe_tree(source)
    with prefix_errors(source if isinstance(source, str | os.PathLike) else None):
        apply_overrides(tree, parse_overrides(overrides), Path())
        return resolve_recipe(tree)


def load_data_config(source: RecipeSource | None, overrides: Overrides) -> DataConfig:
    """Load only the `data` section of `source`, or of an empty recipe if that is None.

    Raises:
        ZooError: If the section is invalid, or an override is outside it.
    """
    tree = read_recipe_tree(source) if source else {}
    values = parse_overrides(overrides)
    for key in values:
        if key.partition(".")[0] != "data":
            raise ZooError(f"{key}: only data.* keys apply here, such as data.labels=scores.csv")
    apply_overrides(tree, values, Path())
    return validate_config(DataConfig, tree.get("data", {}), "data")


def read_recipe_tree(source: RecipeSource, base_directory: Path = Path()) -> ConfigTree:
    """Merge a recipe with those that it extends, without validation or defaults.

    Args:
        source: A bundled name, a YAML file, a run directory, a mapping or a `Recipe`.
        base_directory: The directory that `source`, or the paths in a mapping, start from.
    """
    return _read_extends_chain(source, base_directory, ())


def resolve_recipe(tree: ConfigTree) -> Recipe:
    """Validate `tree`, fill in every component's defaults, and drop loss terms of weight 0."""
    tree = validate_config(Recipe, tree).to_dict()
    model = tree["model"]
    for slot in SINGLE_SLOTS:
        model[slot] = resolve_options(slot, model[slot], f"model.{slot}")
    for slot in STACKED_SLOTS:
        for index, spec in enumerate(model[slot]):
            key_path = f"model.{slot}.{index}" if len(model[slot]) > 1 else f"model.{slot}"
            model[slot][index] = resolve_options(slot, spec, key_path)
    terms = {}
    for name, spec in tree["loss"].items():
        term = resolve_options("loss", spec | {"name": name}, f"loss.{name}")
        if term["weight"]:
            terms[term.pop("name")] = term
    if not terms:
        raise ZooError("loss: no term has a weight above zero")
    return Recipe.model_validate(tree | {"loss": terms})


@contextmanager
def prefix_errors(origin: object) -> Iterator[None]:
    """Prefix the message of a `ZooError` with `origin`, unless that is None."""
    try:
        yield
    except ZooError as error:
        if origin is None:
            raise
        raise ZooError(f"{origin}: {error}") from None


def _read_extends_chain(
    source: RecipeSource, base_directory: Path, visited_files: tuple[Path, ...]
) -> ConfigTree:
    if isinstance(source, Recipe):
        return source.to_dict()
    if isinstance(source, Mapping):
        origin = "recipe"
        content = dict(source)
    else:
        file = resolver.resolve_file(source, resolver.RECIPE, base_directory=base_directory)
        if file.resolve() in visited_files or len(visited_files) >= MAX_EXTENDS:
            chain = " -> ".join(step.name for step in (*visited_files, file))
            raise ZooError(f"extends forms a cycle, or is over {MAX_EXTENDS} deep: {chain}")
        origin = str(file)
        content = read_mapping(file)
        base_directory = file.parent
        visited_files = (*visited_files, file.resolve())
    with prefix_errors(origin):
        content = migrate_recipe(content)
        parent = content.pop("extends", None)
        if not isinstance(parent, str | os.PathLike | None):
            raise ZooError(f"extends: expected one recipe name or file, got {parent!r}")
    tree = _read_extends_chain(parent, base_directory, visited_files) if parent else {}
    with prefix_errors(origin):
        apply_overrides(tree, content, base_directory)
    return tree
