"""Convert recipes of earlier formats, including those in checkpoints, keeping their meaning."""

from collections.abc import Mapping
from typing import Any

from zoo.config.schema import RECIPE_FORMAT, SourceConfig
from zoo.errors import ZooError

_FORMAT_1_NAMES = {"uhd-fast": "uhd-fast-v1", "uhd-best": "uhd-best-v1"}


def migrate_recipe(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a recipe's keys in the current format.

    A recipe without a `format` key is current.

    Raises:
        ZooError: If the format is newer than this release.
    """
    tree = dict(content)
    version = tree.get("format", RECIPE_FORMAT)
    if not isinstance(version, int) or version == RECIPE_FORMAT:  # The schema checks the type.
        return tree
    if version > RECIPE_FORMAT:
        raise ZooError(f"format {version} requires a newer release of uhd-iqa-zoo")
    for key in tree.keys() & {"extends", "init"}:
        tree[key] = _FORMAT_1_NAMES.get(str(tree[key]), tree[key])
    data = tree.get("data")
    if isinstance(data, Mapping) and data.get("sources"):
        # Format 1 ignored the single-source keys next to `sources`; format 2 rejects them.
        tree["data"] = {
            key: value for key, value in data.items() if key not in SourceConfig.model_fields
        }
    return tree | {"format": RECIPE_FORMAT}
