"""The synthetic dataset: distorted patterns, labeled by distortion strength and not by people."""

import io
from pathlib import Path

import numpy as np

from zoo.distortions.patterns import make_pattern
from zoo.distortions.ranked import apply_ranked_distortion
from zoo.errors import ZooError
from zoo.io.files import write_file, write_files
from zoo.io.resources import get_cache_directory
from zoo.io.text import format_csv

TABLE_FILENAME = "labels.csv"

_KINDS = (("blur", "gaussian"), ("noise", "colour"), ("compression", "jpeg"))
# Every kind is applied once per strength interval. The intervals are disjoint, so that no two
# images of a pattern are identical.
_MIN_STRENGTHS = (0.0, 0.55)
_STRENGTH_INTERVAL = 0.45


def write_synthetic_dataset(
    directory: Path, pattern_count: int = 40, size: int = 128, seed: int = 0
) -> Path:
    """Write six distorted PNG images per pattern, and their label table.

    Args:
        directory: Output directory, which is created if necessary.
        pattern_count: Number of patterns. The images of a pattern form a group.
        size: Side of every image, in pixels.
        seed: Seed of the patterns, strengths and noise.

    Returns:
        The path of the label table. An image's score is `100 * (1 - strength)`.

    Raises:
        ZooError: If `directory` has a file with an image's name and different content.
    """
    rng = np.random.default_rng(seed)
    variants = [(low, family, kind) for low in _MIN_STRENGTHS for family, kind in _KINDS]
    rows = []
    contents = {}
    for pattern_index in range(pattern_count):
        pattern = make_pattern(size, rng)
        for variant_index, (min_strength, family, kind) in enumerate(variants):
            strength = rng.uniform(0, _STRENGTH_INTERVAL) + min_strength
            image = apply_ranked_distortion(pattern, family, kind, strength, rng)
            stream = io.BytesIO()
            image.save(stream, "PNG", compress_level=1)
            name = f"synthetic-{pattern_index:03}-{variant_index}-{family}.png"
            contents[directory / name] = stream.getvalue()
            score = round(100 * (1 - strength), 2)
            rows.append({"image": name, "score": score, "group": pattern_index})
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise ZooError(f"{path} already exists with other content; choose another directory")
    write_files(contents, durable=False)
    table = directory / TABLE_FILENAME
    write_file(table, format_csv(rows))
    return table


def ensure_synthetic_table() -> Path:
    """Return the label table of the dataset `synthetic`, generating it in the cache if needed."""
    table = get_cache_directory() / "synthetic" / TABLE_FILENAME
    return table if table.is_file() else write_synthetic_dataset(table.parent)
