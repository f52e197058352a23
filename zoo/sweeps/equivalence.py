"""Detection of different recipes that train the same model."""

from dataclasses import dataclass
from typing import Self

from zoo.config.overrides import diff_trees
from zoo.config.schema import Recipe
from zoo.training.model_setup import build_model_and_objective


@dataclass(frozen=True)
class ModelTraits:
    """The properties of a model that decide which recipe keys affect it.

    Attributes:
        max_node_count: The maximum number of nodes per graph.
        uses_graph: Whether any layer reads the graph.
        has_trainable_parameters: False if the model is solved in closed form.
    """

    max_node_count: int
    uses_graph: bool
    has_trainable_parameters: bool

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> Self:
        """Build the recipe's model, without weights. Raises `ZooError` if the recipe is invalid."""
        model, objective = build_model_and_objective(recipe)
        parameters = (*model.parameters(), *objective.parameters())
        return cls(
            max_node_count=model.encoder.layout.max_nodes,
            uses_graph=model.head.uses_graph,
            has_trainable_parameters=any(parameter.requires_grad for parameter in parameters),
        )


@dataclass(frozen=True)
class Equivalence:
    """Why two recipes train the same model.

    Attributes:
        reason: A clause without a final period.
        remedy: A sentence that says how to make them differ, or "".
        is_error: False where a grid produces the pair by design, as layers x graphs does for `mlp`.
    """

    reason: str
    remedy: str = ""
    is_error: bool = True


def find_equivalence(first: Recipe, second: Recipe, traits: ModelTraits) -> Equivalence | None:
    """Return why two recipes train the same model, or None. `traits` are those of `second`."""
    changed_keys = diff_trees(first.to_dict(), second.to_dict())
    if not changed_keys:
        return Equivalence("their recipes are the same")
    unused_prefixes = () if traits.has_trainable_parameters else ("train.", "loss.")
    effective_keys = {key for key in changed_keys if not key.startswith(unused_prefixes)}
    if not effective_keys:
        return Equivalence("the model is solved in closed form, without `train` or `loss`")
    if not all(key.startswith("model.graph") for key in effective_keys):
        return None
    if not traits.uses_graph:
        return Equivalence("no layer uses the graph", is_error=False)

    node_count = traits.max_node_count
    min_k = min(recipe.model.graph.get("k", 0) for recipe in (first, second))
    if effective_keys == {"model.graph.k"}:
        are_both_complete = min_k >= node_count - 1
    else:
        are_both_complete = min_k >= node_count and "model.graph" in effective_keys
    if not are_both_complete:
        return None
    return Equivalence(
        f"with at most {node_count} nodes per graph, k joins every node to every other",
        remedy=f"Use k below {node_count - 1}, or more nodes.",
    )
