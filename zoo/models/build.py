"""Builds a model from a recipe."""

import contextlib
from collections.abc import Callable

import torch

from zoo.components.backbones.base import MAX_BACKBONE_PARAMETERS
from zoo.components.backbones.empty_weights import init_empty_weights
from zoo.config.overrides import Overrides
from zoo.config.recipe import RecipeSource, load_recipe
from zoo.config.schema import Recipe
from zoo.errors import ZooError
from zoo.models.complexity import count_parameters
from zoo.models.network import QualityModel
from zoo.utils.seeds import fork_rng

MAX_HEAD_PARAMETERS = 250_000_000


def build(recipe: RecipeSource, overrides: Overrides = None) -> QualityModel:
    """Build an untrained model with its pretrained backbones.

    Args:
        recipe: The name of a bundled recipe, the path of a recipe file, or a mapping.
        overrides: Recipe keys to change, as `KEY=VALUE` strings or a mapping.

    Returns:
        An `nn.Module` on the CPU that maps images to scores.

    Raises:
        ZooError: If the recipe is invalid, or a backbone's weights cannot be loaded.
    """
    model = assemble_model(load_recipe(recipe, overrides))
    load_pretrained_backbones(model)
    return model


def assemble_model(
    recipe: Recipe, validate: Callable[[QualityModel], None] | None = None
) -> QualityModel:
    """Construct a recipe's model, without reading or downloading any weights.

    The model is first built on the meta device, so that it is rejected before it takes memory.

    Args:
        recipe: A resolved recipe. Its `seed` initializes the head.
        validate: An extra check, which receives the model on the meta device.

    Returns:
        The model, on the CPU.

    Raises:
        ZooError: If the components are incompatible, or the model is over a size limit.
    """
    bounds = recipe.data.get_sources()[0].bounds
    # A plugin's constructor may compute with its weights, which fails on the meta device.
    with contextlib.suppress(NotImplementedError, RuntimeError), torch.random.fork_rng(devices=[]):
        with init_empty_weights():
            meta_model = QualityModel(recipe.model, bounds)
        _check_parameter_count(meta_model.head, "head", MAX_HEAD_PARAMETERS)
        _check_parameter_count(meta_model.encoder, "backbones", MAX_BACKBONE_PARAMETERS)
        if validate:
            validate(meta_model)
    with fork_rng(recipe.seed):
        return QualityModel(recipe.model, bounds)


def load_pretrained_backbones(model: QualityModel) -> None:
    """Load the initial weights of every backbone of `model`."""
    for branch in model.encoder.branches:
        branch.load_pretrained()


def _check_parameter_count(module: torch.nn.Module, name: str, limit: int) -> None:
    count = count_parameters(module)
    if count > limit:
        raise ZooError(
            f"model: {count / 1e6:,.0f} M parameters in the {name} is over the limit of "
            f"{limit / 1e6:,.0f} M"
        )
