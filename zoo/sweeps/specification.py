"""The specification of a sweep: the content of its files, and the arguments of the call.

A recipe, a checkpoint or a score table is read as a sweep file with one row.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, Field, field_validator

from zoo.config import strict_yaml
from zoo.config.overrides import (
    ConfigTree,
    Overrides,
    apply_overrides,
    parse_overrides,
    parse_value,
    pop_section,
)
from zoo.config.schema import DataConfig, FoldCount, StrictModel, validate_config
from zoo.datasets.score_tables import is_score_table
from zoo.errors import ZooError
from zoo.io import resolver, resources
from zoo.reports.columns import validate_column_names
from zoo.training.run_directory import RunDirectory

logger = logging.getLogger(__name__)

type SweepSource = str | os.PathLike[str] | Mapping[str, Any]
type VaryAxes = Mapping[str, Sequence[Any]]  # The values of each varied recipe key.

DEFAULT_SEED_COUNT = 3
_RepeatCount = Annotated[int, Field(ge=1, le=1000)]
_RESERVED_SET_NAMES = {"validation", "test", "all"}


class SweepSettings(StrictModel):
    """The settings that both a sweep file and the call can give. None means the default."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    seeds: _RepeatCount | None = None
    splits: _RepeatCount | None = None
    folds: FoldCount | None = None
    baseline: str | None = None
    columns: Annotated[list[str], Field(min_length=1)] | None = None
    label: Annotated[str, Field(pattern=r"^[A-Za-z0-9_:./+-]+$")] | None = None

    @field_validator("columns", mode="before")
    @classmethod
    def _parse_columns(cls, value: Any) -> Any:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value

    @property
    def split_count(self) -> int:
        """The number of splits, counting each fold as one."""
        return (self.splits or 1) * (self.folds or 1)

    @property
    def seed_count(self) -> int:
        """The number of runs of each variant on each split."""
        return self.seeds or (DEFAULT_SEED_COUNT if self.split_count == 1 else 1)


class VariantSpec(StrictModel):
    """An item of a sweep file's `variants`."""

    model_config = ConfigDict(coerce_numbers_to_str=True, extra="allow")

    recipe: str | dict[str, Any] | None = None
    checkpoint: str | None = None
    scores: str | None = None
    note: str | None = None
    published: float | str | None = None

    @property
    def overrides(self) -> ConfigTree:
        """All other keys: changes to the recipe, or options of the score table."""
        return dict(self.model_extra or {})

    @property
    def has_source(self) -> bool:
        """Whether it names a recipe or scorer, and so does not use the file's `recipes`."""
        return bool(self.recipe or self.checkpoint or self.scores)


class SweepFile(SweepSettings):
    """The schema of a sweep file."""

    format: Annotated[int, Field(le=1)] = 1
    recipes: list[str | dict[str, Any]] = []
    set: dict[str, Any] = {}
    variants: dict[str, dict[str, Any] | None] = {}
    vary: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    evaluate: dict[str, dict[str, Any]] = {}

    @property
    def is_single_recipe(self) -> bool:
        """Whether it names one recipe and nothing else."""
        return self.model_fields_set == {"recipes"} and len(self.recipes) == 1

    def parse_variants(self) -> dict[str, VariantSpec]:
        """Return the variants by name. A file without any has one, unnamed and unchanged."""
        variants = {}
        for name, keys in (self.variants or {"": None}).items():
            source_keys = sorted((keys or {}).keys() & {"recipe", "checkpoint", "scores"})
            if len(source_keys) > 1:
                raise ZooError(f"variants.{name}: set only one of {', '.join(source_keys)}")
            variants[name] = validate_config(VariantSpec, keys or {}, f"variants.{name}")
        return variants


class LoadedFile(NamedTuple):
    """A sweep file's content, and the directory that its relative paths start from."""

    content: SweepFile
    base_directory: Path = Path()


@dataclass(frozen=True)
class SweepSpec:
    """Everything that the sweep files and the call specify.

    Attributes:
        files: One for each source, in the order of the call.
        source_paths: The sources that were given as names or paths. No output may replace them.
        overrides: The call's changes to every recipe.
        score_table_overrides: The call's options for score tables, keyed by `[NAME.]KEY`.
        vary: The call's axes. Each replaces a file's axis of the same key.
        recipe: The recipe that replaces each file's `recipes`, if any.
        settings: The call's settings, then those of the files, in order of precedence.
        is_baseline_required: Whether `settings.baseline` must name a row. `vary` renames the
            variants, so with it a file's baseline may no longer exist.
        evaluation_configs: The additional data sets to evaluate on, by name.
    """

    files: list[LoadedFile]
    source_paths: list[Path]
    overrides: ConfigTree
    score_table_overrides: ConfigTree
    vary: VaryAxes
    recipe: SweepSource | None
    settings: SweepSettings
    is_baseline_required: bool
    evaluation_configs: dict[str, DataConfig]


def load_specification(
    sources: SweepSource | Sequence[SweepSource],
    overrides: Overrides = None,
    *,
    vary: VaryAxes | None = None,
    recipe: SweepSource | None = None,
    **settings: Any,
) -> SweepSpec:
    """Read the sweep files, and combine them with the arguments of the call.

    Args:
        sources: Recipes, sweeps, checkpoints and score tables.
        overrides: Changes to every recipe, and `scores.*` and `evaluate.*` keys.
        vary: The values of each recipe key to vary.
        recipe: A recipe that replaces the `recipes` of the sweep files.
        **settings: Fields of `SweepSettings`. Values other than None override the files'.

    Raises:
        ZooError: If a source is missing or invalid, or the arguments contradict each other.
    """
    sources = [sources] if isinstance(sources, str | os.PathLike | Mapping) else list(sources)
    vary = vary or {}
    recipe_overrides = parse_overrides(overrides)
    evaluation_overrides = pop_section(recipe_overrides, "evaluate")
    score_table_overrides = pop_section(recipe_overrides, "scores")
    if not sources:
        raise ZooError("sources: expected at least one recipe or sweep, got none")
    for key, values in vary.items():
        if not len(values):
            raise ZooError(f"vary.{key}: expected at least one value, got none")
    if conflicting_keys := recipe_overrides.keys() & vary.keys():
        raise ZooError(f"{min(conflicting_keys)} is both set and varied")

    files = [_load_file(source) for source in sources]
    contents = [file.content for file in files]
    if not recipe and len({file.is_single_recipe for file in contents if file.recipes}) > 1:
        logger.warning(
            "A recipe listed beside a sweep adds one row. To run the sweep on it, pass --recipe."
        )
    return SweepSpec(
        files=files,
        source_paths=[Path(source) for source in sources if not isinstance(source, Mapping)],
        overrides=recipe_overrides,
        score_table_overrides=score_table_overrides,
        vary=vary,
        recipe=recipe,
        settings=_merge_settings(contents, settings),
        is_baseline_required=bool(settings.get("baseline")) or not vary,
        evaluation_configs=_merge_evaluation_configs(files, evaluation_overrides),
    )


def parse_vary(items: Sequence[str]) -> dict[str, list[Any]]:
    """Parse the values of `--vary`.

    Args:
        items: Strings of the form `KEY=A,B`. A value may be a YAML list or mapping.

    Returns:
        The values of each key.
    """
    axes = {}
    for item in items:
        key, _, text = item.partition("=")
        if not text or key in axes:
            raise ZooError(f'--vary: expected KEY=A,B, with each key once, got "{item}"')
        if "[" in text or "{" in text:
            axes[key] = strict_yaml.parse_yaml(f"[{text}]", key)
        else:
            axes[key] = [parse_value(key, value.strip()) for value in text.split(",")]
    return axes


def _load_file(source: SweepSource) -> LoadedFile:
    if isinstance(source, Mapping):
        content = source if _is_sweep(source) else {"recipes": [source]}
        return LoadedFile(validate_config(SweepFile, content))
    if variants := _parse_finished_scorer(source):
        return LoadedFile(SweepFile(variants=variants))
    name = os.fspath(source)
    path = resolver.resolve_file(name, resolver.SWEEP, resolver.RECIPE)
    content = strict_yaml.read_mapping(path)
    if not _is_sweep(content):
        return LoadedFile(SweepFile(recipes=[name]))
    try:
        sweep_file = validate_config(SweepFile, content)
    except ZooError as error:
        raise ZooError(f"{name}: {error}") from None
    # A bundled sweep has no user files beside it, so its paths start from the working directory.
    is_bundled = path.parent == resources.SWEEP_DIRECTORY
    return LoadedFile(sweep_file, Path() if is_bundled else path.parent)


def _is_sweep(content: Mapping[str, Any]) -> bool:
    return bool(content.keys() & {"recipes", "vary", "variants"})


def _parse_finished_scorer(source: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Return `variants` with one item if `source` is a score table or checkpoint, else None.

    A bare name of a bundled recipe or sweep means that, even if a checkpoint has the same name.
    """
    name = os.fspath(source)
    path = Path(source)
    if is_score_table(name):
        return {path.stem: {"scores": name}}
    if name.startswith(("checkpoint:", "hf:")):
        name = name.removeprefix("checkpoint:")
        return {f"{name} (checkpoint)": {"checkpoint": name}}
    if isinstance(source, str) and resolver.find_installed(name, resolver.RECIPE, resolver.SWEEP):
        return None
    if path.suffix == ".safetensors" or RunDirectory(path).is_started:
        title_path = path.parent if path.name == resolver.MODEL_FILENAME else path
        title = Path(os.path.abspath(title_path)).name.removesuffix(".safetensors")
        return {f"{title} (checkpoint)": {"checkpoint": os.path.abspath(path)}}
    if not path.is_file() and resolver.find_installed(name, resolver.CHECKPOINT):
        return {f"{name} (checkpoint)": {"checkpoint": name}}
    return None


def _merge_settings(files: Sequence[SweepFile], call_settings: Mapping[str, Any]) -> SweepSettings:
    """Take each setting from the call, or else from the first file that has it."""
    file_settings = [file.model_dump(include=set(SweepSettings.model_fields)) for file in files]
    merged: dict[str, Any] = {}
    for values in (call_settings, *file_settings):
        for key, value in values.items():
            if value is not None:
                merged.setdefault(key, value)
    settings = validate_config(SweepSettings, merged)
    validate_column_names(settings.columns or ())
    return settings


def _merge_evaluation_configs(
    files: Sequence[LoadedFile], overrides: ConfigTree
) -> dict[str, DataConfig]:
    """Combine the files' `evaluate` sections with the call's `evaluate.NAME.KEY` overrides."""
    trees: dict[str, ConfigTree] = {}
    for content, base_directory in files:
        for name, keys in content.evaluate.items():
            apply_overrides(trees.setdefault(name, {}), {"data": keys}, base_directory)
    for key_path, value in overrides.items():
        name, _, key = key_path.partition(".")
        apply_overrides(trees.setdefault(name, {}), {f"data.{key}".rstrip("."): value}, Path())
    if reserved_names := trees.keys() & _RESERVED_SET_NAMES:
        raise ZooError(
            f"evaluate.{min(reserved_names)}: this name is reserved for a split; choose another"
        )
    return {
        name: validate_config(DataConfig, tree.get("data", {}), f"evaluate.{name}")
        for name, tree in trees.items()
    }
