"""The rows of a sweep's plan: variants to train, and finished scorers to evaluate.

Planning the rows reads no images or labels.
"""

import copy
import itertools
import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zoo.checkpoints.catalog import resolve_checkpoint
from zoo.config.overrides import ConfigTree, anchor_paths, apply_overrides, diff_trees
from zoo.config.recipe import get_recipe_name, read_recipe_tree, resolve_recipe
from zoo.config.schema import Recipe, ScoreTableConfig, validate_config
from zoo.errors import ZooError, format_suggestion
from zoo.io import resolver
from zoo.io.hashing import hash_settings
from zoo.sweeps.equivalence import ModelTraits, find_equivalence
from zoo.sweeps.specification import LoadedFile, SweepSpec, VariantSpec

MAX_VARIANTS = 1000  # Per sweep file.
_MAX_REPORTED_ERRORS = 20


@dataclass(kw_only=True)
class PlannedRow(ABC):
    """A row of the results.

    Attributes:
        name: Its name in the tables, unique within the sweep.
        note: The text of the `note` column.
        published: An SRCC from the literature. It enters no statistic.
    """

    name: str
    note: str = ""
    published: float | str | None = None

    @property
    def result_key(self) -> str:
        """The key of its run results, and for a variant the name of its directory in `runs/`."""
        slug = re.sub(r"[^\w.]+", "-", self.name).strip("-.")[:60]
        return f"{slug}-{hash_settings(self.name)[:6]}"

    @abstractmethod
    def describe_difference(self, *, is_baseline: bool) -> str:
        """Return the text of the `differs` column."""


@dataclass(kw_only=True)
class Variant(PlannedRow):
    """A recipe that the sweep trains.

    Attributes:
        recipe: The resolved recipe.
        base_name: `name` without the axis values.
        axis_values: Its value on each axis of `vary`.
        changes: The old and new value of each key that differs from the first variant's.
        equivalent_to: An earlier variant that trains the same model, and whose runs it shares.
        equivalence_reason: Why the two train the same model.
    """

    recipe: Recipe
    base_name: str = ""
    axis_values: dict[str, Any] = field(default_factory=dict)
    changes: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    equivalent_to: "Variant | None" = None
    equivalence_reason: str = ""

    @property
    def result_key(self) -> str:
        return self.equivalent_to.result_key if self.equivalent_to else super().result_key

    def describe_difference(self, *, is_baseline: bool) -> str:
        clauses = [
            f"{key}: {_format_value(old)} -> {_format_value(new)}"
            for key, (old, new) in self.changes.items()
        ]
        if self.equivalent_to:
            clauses.append(
                f'{self.equivalence_reason}, so it shares the runs of "{self.equivalent_to.name}"'
            )
        return "; ".join(clauses) or ("the baseline" if is_baseline else "a recipe")


@dataclass(kw_only=True)
class FinishedScorer(PlannedRow):
    """A checkpoint or a score table, which the sweep evaluates without training.

    Attributes:
        file: The checkpoint or table.
        table_config: How to read the table. None for a checkpoint.
    """

    file: Path
    table_config: ScoreTableConfig | None = None

    def describe_difference(self, *, is_baseline: bool) -> str:
        kind = "a table of scores" if self.table_config else "a finished checkpoint"
        return f"{kind}, not trained here"


def plan_rows(spec: SweepSpec) -> list[PlannedRow]:
    """Expand a specification into validated rows.

    Args:
        spec: The sweep's specification.

    Returns:
        The rows, with the baseline first.

    Raises:
        ZooError: If a recipe is invalid, two variants cannot differ, or an argument of the call
            has no effect.
    """
    errors: list[str] = []
    rows = [row for file in spec.files for row in _expand_file(spec, file, errors)]
    _raise_if_any(errors)
    _check_arguments_are_used(spec, rows)

    baseline = spec.settings.baseline
    names = [row.name for row in rows]
    if baseline in names:
        rows.insert(0, rows.pop(names.index(baseline)))
    elif baseline and spec.is_baseline_required:
        raise ZooError(f'baseline: no variant "{baseline}". {format_suggestion(baseline, names)}')

    variants = [row for row in rows if isinstance(row, Variant)]
    for variant in variants:
        variant.changes = diff_trees(variants[0].recipe.to_dict(), variant.recipe.to_dict())
    # A sweep that was written for another recipe may have equivalent variants on this one.
    _raise_if_any(_link_equivalent_variants(variants, allow_any=spec.recipe is not None))
    duplicates = [name for name, count in Counter(names).items() if count > 1]
    _raise_if_any([f'two variants are named "{name}"; rename one file' for name in duplicates])
    return rows


def format_axis_name(key: str) -> str:
    """Return the short form of a varied key, for variant names and figures."""
    return key.removeprefix("model.")


def format_variant_name(base_name: str, axis_values: Mapping[str, Any]) -> str:
    """Return a name such as `deep graph.k=4`. Run directory names are derived from it."""
    pairs = [f"{format_axis_name(key)}={_format_value(v)}" for key, v in axis_values.items()]
    return " ".join([base_name, *pairs]).strip()


def _format_value(value: Any) -> str:
    """Format a recipe value as flow-style YAML. A component in a list is shown by its name."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        items = [item.get("name", item) if isinstance(item, dict) else item for item in value]
        return f"[{', '.join(map(_format_value, items))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def _expand_file(spec: SweepSpec, file: LoadedFile, errors: list[str]) -> Iterator[PlannedRow]:
    """Yield the rows of one file, and append the messages of its invalid variants to `errors`."""
    content, base_directory = file
    axes = {**content.vary, **spec.vary}
    variant_specs = content.parse_variants()
    replacement = None if content.is_single_recipe else spec.recipe
    recipes: list[Any] = [replacement] if replacement else [*content.recipes] or [None]
    variant_count = len(recipes) * len(variant_specs) * math.prod(map(len, axes.values()))
    if variant_count > MAX_VARIANTS:
        raise ZooError(f"the sweep has more than {MAX_VARIANTS} variants, got {variant_count}")
    has_several_recipes = sum(len(other.content.recipes) for other in spec.files) > 1

    for (index, recipe), (name, variant_spec) in itertools.product(
        enumerate(recipes), variant_specs.items()
    ):
        if variant_spec.has_source and index > 0:  # It is independent of `recipes`: one row.
            continue
        if variant_spec.checkpoint or variant_spec.scores:
            yield _make_finished_scorer(spec, name, variant_spec, base_directory)
            continue
        if variant_spec.recipe:
            tree = read_recipe_tree(variant_spec.recipe, base_directory)
        elif recipe is None:
            raise ZooError(f"recipes: list at least one, or set variants.{name}.recipe")
        else:
            tree = read_recipe_tree(recipe, Path() if replacement else base_directory)
            if replacement:  # The published SRCC is that of another recipe.
                variant_spec = variant_spec.model_copy(update={"published": None})
            if (has_several_recipes and not replacement) or not (name or axes):
                source = recipe.get("extends", recipe) if isinstance(recipe, Mapping) else recipe
                name = f"{get_recipe_name(source)} {name}".strip()
        yield from _expand_axes(spec, file, tree, name, variant_spec, errors)


def _expand_axes(
    spec: SweepSpec,
    file: LoadedFile,
    base_tree: ConfigTree,
    base_name: str,
    variant_spec: VariantSpec,
    errors: list[str],
) -> Iterator[Variant]:
    """Yield one variant of `base_tree` for each combination of axis values."""
    content, base_directory = file
    axes = {**content.vary, **spec.vary}
    apply_overrides(base_tree, content.set, base_directory)
    apply_overrides(base_tree, spec.overrides, Path())
    for values in itertools.product(*axes.values()):
        axis_values = dict(zip(axes, values, strict=True))
        name = format_variant_name(base_name, axis_values)
        axis_overrides = {
            key: anchor_paths(key, value, Path() if key in spec.vary else base_directory)
            for key, value in axis_values.items()
        }
        tree = copy.deepcopy(base_tree)
        try:
            _apply_variant_overrides(spec, tree, variant_spec.overrides, base_directory)
            _apply_variant_overrides(spec, tree, axis_overrides, Path())
            recipe = resolve_recipe(tree)
        except ZooError as error:
            errors.append(f"{name}: {error}")
            continue
        yield Variant(
            name=name,
            recipe=recipe,
            base_name=base_name,
            axis_values=axis_values,
            **_get_annotations(variant_spec),
        )


def _apply_variant_overrides(
    spec: SweepSpec, tree: ConfigTree, overrides: ConfigTree, base_directory: Path
) -> None:
    """Apply `overrides` to `tree`.

    Selecting other data resets the remaining `data.*` keys, so the call's are applied again.
    """
    if overrides.keys() & {"data.labels", "data.name"}:
        apply_overrides(tree, overrides, base_directory)
        options = {key: value for key, value in spec.overrides.items() if _is_data_option(key)}
        apply_overrides(tree, options, Path())
    apply_overrides(tree, overrides, base_directory)


def _is_data_option(key: str) -> bool:
    return key.startswith("data.") and key.split(".")[1] not in ("labels", "name", "sources")


def _make_finished_scorer(
    spec: SweepSpec, name: str, variant_spec: VariantSpec, base_directory: Path
) -> FinishedScorer:
    options = variant_spec.overrides
    annotations = _get_annotations(variant_spec)
    if variant_spec.checkpoint:
        if options:
            raise ZooError(f"variants.{name}.{min(options)}: a checkpoint takes no overrides")
        checkpoint = resolver.anchor_checkpoint(variant_spec.checkpoint, base_directory)
        return FinishedScorer(name=name, file=resolve_checkpoint(checkpoint), **annotations)
    for scope in ("", name):  # scores.NAME.KEY takes precedence over scores.KEY.
        for key_path, value in spec.score_table_overrides.items():
            table_name, _, key = key_path.rpartition(".")
            if table_name == scope:
                options[key] = value
    table_config = validate_config(ScoreTableConfig, options, f"scores.{name}")
    file = Path(resolver.anchor_path(variant_spec.scores or "", base_directory))
    return FinishedScorer(name=name, file=file, table_config=table_config, **annotations)


def _get_annotations(variant_spec: VariantSpec) -> dict[str, Any]:
    note = " ".join((variant_spec.note or "").split())
    return {"note": note, "published": variant_spec.published}


def _check_arguments_are_used(spec: SweepSpec, rows: Sequence[PlannedRow]) -> None:
    """Raise `ZooError` if `scores.*`, `recipe` or `vary` has no effect on any row."""
    table_names = [row.name for row in rows if isinstance(row, FinishedScorer) and row.table_config]
    for key_path in spec.score_table_overrides:
        name = key_path.rpartition(".")[0]
        if not table_names or name not in ("", *table_names):
            suggestion = format_suggestion(name, table_names)
            raise ZooError(f"scores.{key_path}: no such score table. {suggestion}".strip())
    if spec.recipe and not any(
        not content.is_single_recipe and not variant_spec.has_source
        for content, _ in spec.files
        for variant_spec in content.parse_variants().values()
    ):
        raise ZooError(
            "--recipe replaces the `recipes` of a sweep, but no source uses `recipes`. "
            "To add a recipe as a row, pass it as a source."
        )
    if spec.vary and not any(isinstance(row, Variant) for row in rows):
        raise ZooError("--vary requires a recipe among the sources")


def _link_equivalent_variants(variants: Sequence[Variant], *, allow_any: bool) -> list[str]:
    """Build each variant's model, and set `equivalent_to` where runs can be shared.

    Args:
        variants: The variants, with the baseline first.
        allow_any: Whether every equivalence shares runs, including those that are errors otherwise.

    Returns:
        The error messages.
    """
    errors = []
    valid_variants: list[Variant] = []
    for variant in variants:
        try:
            traits = ModelTraits.from_recipe(variant.recipe)
        except ZooError as error:
            errors.append(f"{variant.name}: {error}")
            continue
        for earlier in valid_variants:
            equivalence = find_equivalence(earlier.recipe, variant.recipe, traits)
            if equivalence is None:
                continue
            if equivalence.is_error and not allow_any:
                message = f'"{earlier.name}" and "{variant.name}" cannot differ'
                errors.append(f"{message}: {equivalence.reason}. {equivalence.remedy}".strip())
            elif variant.equivalent_to is None:
                variant.equivalent_to = earlier
                variant.equivalence_reason = equivalence.reason
        valid_variants.append(variant)
    if len(variants) > 1 and all(variant.equivalent_to for variant in variants[1:]):
        errors.append(f"the variants cannot differ: {variants[1].equivalence_reason}")
    return errors


def _raise_if_any(errors: Sequence[str]) -> None:
    if errors:
        raise ZooError("\n  ".join(["nothing was run:", *errors[:_MAX_REPORTED_ERRORS]]))
