"""Collect the source hashes of a recipe's plugins, which are part of a run's identity."""

from collections.abc import Iterable

from zoo import registry
from zoo.config.schema import ComponentSpec, Recipe


def get_plugin_hashes(components: Iterable[tuple[str, ComponentSpec]]) -> dict[str, str]:
    """Return the source hash of every plugin among (slot, spec) pairs, keyed by "slot/name"."""
    hashes = {}
    for slot, spec in components:
        entry = registry.get_entries(slot).get(spec["name"])
        if entry and entry.code_hash:
            hashes[f"{slot}/{entry.name}"] = entry.code_hash
    return hashes


def list_model_components(recipe: Recipe) -> list[tuple[str, ComponentSpec]]:
    """Return a (slot, spec) pair for every component of the model. Loss terms are excluded."""
    model = recipe.model
    return [
        ("sampler", model.sampler),
        ("nodes", model.nodes),
        ("graph", model.graph),
        ("readout", model.readout),
        *(("backbone", spec) for spec in model.backbone),
        *(("layers", spec) for spec in model.layers),
    ]
