"""Validation of a dataset's images, and its summary statistics."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.datasets.samples import Dataset, Sample
from zoo.datasets.splits import SPLITS
from zoo.errors import ImageError
from zoo.io.images.loading import acquire_large_image_lock, load_image
from zoo.utils.parallel import map_in_threads
from zoo.utils.progress import track_progress

_STATISTICS = ("mean", "std", "min", "median", "max")  # names of NumPy functions
_HISTOGRAM_BIN_COUNT = 10


def validate_images(samples: Sequence[Sample]) -> tuple[Counter[str], list[str]]:
    """Decode every distinct file of the samples.

    Args:
        samples: The samples to check.

    Returns:
        The number of files of each size, such as "640x480", and an error message for each file
        that cannot be decoded.
    """
    paths = list(dict.fromkeys(sample.path for sample in samples))
    results = list(
        track_progress(map_in_threads(_check_image, paths), len(paths), "Checking images")
    )
    size_counts = Counter(size for size, _ in results if size)
    return size_counts, [error for _, error in results if error]


def summarize_dataset(dataset: Dataset) -> dict[str, Any]:
    """Decode every image, and describe the dataset.

    Args:
        dataset: The dataset, which may have problems.

    Returns:
        The report of `zoo data check`: counts, image sizes, score statistics, notes and problems.
    """
    samples = dataset.samples
    size_counts, image_errors = validate_images(samples)
    file_count = len({sample.path for sample in samples})
    summary: dict[str, Any] = {
        "source": dataset.origin,
        "images": len(samples),
        "splits": {split: len(dataset.get_split(split)) for split in SPLITS},
        "groups": len({sample.group for sample in samples} - {None}),
        "duplicates": file_count - len({sample.content_hash for sample in samples}),
        "sizes": dict(size_counts.most_common()),
        "higher_is_better": dataset.higher_is_better,
        **dict.fromkeys(_STATISTICS),
        "histogram": [],
        "notes": dataset.notes,
        "problems": dataset.problems + image_errors,
    }
    if scores := [sample.score for sample in samples]:
        for name in _STATISTICS:
            summary[name] = float(getattr(np, name)(scores))
        counts, edges = np.histogram(scores, _HISTOGRAM_BIN_COUNT)
        summary["histogram"] = [
            {"from": float(low), "to": float(high), "images": int(count)}
            for low, high, count in zip(edges[:-1], edges[1:], counts, strict=True)
        ]
        if len(scores) > 1 and min(scores) == max(scores):
            summary["problems"].append(
                f"every score is {scores[0]:g}; training requires at least 2 different scores"
            )
    return summary


def _check_image(path: Path) -> tuple[str, str]:
    """Return the decoded size and the error message, one of which is empty."""
    try:
        with acquire_large_image_lock(path):
            height, width, _ = load_image(path).shape
    except ImageError as error:
        return "", str(error)
    return f"{width}x{height}", ""
