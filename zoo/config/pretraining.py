"""The schema and loader of recipes for `zoo pretrain`. docs/pretraining.md describes the keys."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from zoo.config.options import resolve_options
from zoo.config.overrides import ConfigTree, Overrides, apply_overrides, parse_overrides
from zoo.config.recipe import prefix_errors
from zoo.config.schema import (
    BackboneSettings,
    ComponentSpec,
    FractionBelowOne,
    Seed,
    StrictModel,
    validate_config,
)
from zoo.config.strict_yaml import read_mapping
from zoo.errors import ZooError
from zoo.io import resolver


class PretrainingRecipe(StrictModel):
    """A backbone, a directory of unlabeled images, and a self-supervised objective."""

    format: Annotated[int, Field(le=1)] = 1
    seed: Seed = 0
    photos: str
    backbone: ComponentSpec
    objective: Literal[
        "strengths", "classes", "graph_triplets", "class_contrast", "pair_contrast"
    ] = "strengths"
    steps: PositiveInt = 1000
    batch_size: Annotated[int, Field(ge=4, le=4096, multiple_of=4)] = 128
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.02
    warmup: FractionBelowOne = 0.03
    clip: PositiveFloat | None = 1.0
    size: Annotated[int, Field(ge=32, le=1024)] = 64
    short_side: Annotated[int, Field(ge=32)] = 512
    # Every pair of a graph's edges has a weight, so memory grows with the fourth power of this.
    graph_size: Annotated[int, Field(ge=2, le=64)] = 32
    crops: Annotated[int, Field(ge=3, le=100_000)] = 24_000  # Held in memory, at 62 KB per crop.
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.07

    @model_validator(mode="after")
    def _check_objective_keys(self) -> Self:
        unused_keys = ["size", "short_side"] if self.objective == "strengths" else ["crops"]
        if self.objective != "graph_triplets":
            unused_keys.append("graph_size")
        for key in unused_keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} has no effect on the objective {self.objective}")
        if self.size > self.short_side:
            raise ValueError(
                f"size ({self.size}) is larger than short_side ({self.short_side}), "
                "to which the images are resized"
            )
        if self.objective == "graph_triplets" and self.batch_size % (3 * self.graph_size):
            raise ValueError(
                f"batch_size must hold whole triplets of 3 x graph_size = {3 * self.graph_size} "
                f"crops, got {self.batch_size}"
            )
        return self


def load_pretraining_recipe(
    source: str | os.PathLike[str], overrides: Overrides = None
) -> PretrainingRecipe:
    """Load and validate a pre-training recipe.

    Args:
        source: A bundled name or a YAML file.
        overrides: "KEY=VALUE" strings, or a mapping from dotted keys to values.

    Raises:
        ZooError: If the recipe is missing or invalid.
    """
    file = resolver.resolve_file(source, resolver.PRETRAINING)
    layers = [(read_mapping(file), file.parent), (parse_overrides(overrides), Path())]
    tree: ConfigTree = {}
    with prefix_errors(source):
        for values, base_directory in layers:
            # Under `model`, the backbone follows the override rules of a training recipe.
            nested_values = {
                f"model.{key}" if key.startswith("backbone") else key: value
                for key, value in values.items()
            }
            apply_overrides(tree, nested_values, base_directory)
        backbone = _resolve_backbone(tree.pop("model", {}).get("backbone", []))
        return validate_config(PretrainingRecipe, tree | {"backbone": backbone})


def _resolve_backbone(specs: list[ComponentSpec]) -> ComponentSpec:
    """Resolve the only backbone, without the options that apply only in a quality model."""
    if len(specs) != 1:
        raise ZooError(f"backbone: expected exactly one, got {len(specs)}")
    slot_keys = BackboneSettings.model_fields.keys()
    if unused_keys := specs[0].keys() & slot_keys:
        raise ZooError(f"backbone.{min(unused_keys)} has no effect in pre-training")
    spec = resolve_options("backbone", specs[0], "backbone")
    return {key: value for key, value in spec.items() if key not in slot_keys}
