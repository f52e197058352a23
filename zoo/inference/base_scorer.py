"""The interface of every scorer, whether torch or onnxruntime runs it. It does not import torch."""

import itertools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from zoo.components.details import DETAIL_DECIMALS, FLAGS
from zoo.errors import ImageError
from zoo.io.images.formats import find_images
from zoo.io.images.loading import is_image_source

type ImageInput = Any  # a path, a file's bytes, a PIL image, an array or a tensor
ScoreRow = dict[str, Any]


@dataclass(frozen=True)
class ScoreRange:
    """The ends of a checkpoint's scale.

    Attributes:
        worst: The score of the lowest quality.
        best: The score of the highest quality. It is under `worst` if lower scores are better.
    """

    worst: float
    best: float

    @property
    def sign(self) -> int:
        """1 if higher scores are better, otherwise -1."""
        return 1 if self.best > self.worst else -1

    def to_points(self, score: float) -> float:
        """Map a score linearly so that `worst` is 0 and `best` is 100."""
        return 100 * (score - self.worst) / (self.best - self.worst)

    def format_score(self, score: float) -> str:
        """Format a score with 2 decimals, or with 4 on a scale no wider than 10."""
        decimals = 2 if abs(self.best - self.worst) > 10 else 4
        return f"{score:.{decimals}f}"

    def __str__(self) -> str:
        low, high = sorted((self.worst, self.best))
        return f"{low:.4g} to {high:.4g}, {'higher' if self.sign > 0 else 'lower'} is better"


class BaseScorer(ABC):
    """Scores images with one checkpoint.

    Attributes:
        file: The absolute path of the checkpoint.
        score_range: The worst and best score of its scale.
        requested_precision: The precision as it was passed, which may be `auto`.
    """

    file: Path
    score_range: ScoreRange
    requested_precision = "auto"

    @property
    @abstractmethod
    def provides_details(self) -> bool:
        """Whether the model itself computes details, flags and a signature."""

    @abstractmethod
    def stream_rows(
        self, images: Iterable[ImageInput], *, details: bool = False
    ) -> Iterator[ScoreRow | ImageError]:
        """Like `stream`, but yield a dict of all outputs for each image.

        Args:
            images: As for `stream`.
            details: Whether the rows must have `details`, `flags` and `signature`. They always
                have `score` and `spot`.
        """

    def score(self, images: ImageInput | Iterable[ImageInput]) -> Any:
        """Score one image or several.

        Args:
            images: An image, a directory, a [images, 3, height, width] batch, or an iterable of
                images and directories. An image is a path, a file's bytes, a PIL image, a
                [3, height, width] tensor or a [height, width, 3] array, in uint8 or 0..1.

        Returns:
            A float for one image, and otherwise a list of floats.

        Raises:
            ImageError: For the first image that cannot be read or is invalid.
        """
        scores = [row["score"] for row in self._iterate_rows(images, details=False)]
        return scores[0] if _has_single_result(images) else scores

    def details(self, images: ImageInput | Iterable[ImageInput]) -> Any:
        """Score one image or several, and measure their distortions.

        Args:
            images: As for `score`.

        Returns:
            For one image, a dict of its `score`, its measurements as `details`, and a list of
            `flags`. Otherwise a list of such dicts.

        Raises:
            ImageError: For the first image that cannot be read or is invalid.
        """
        rows = [
            {key: row[key] for key in ("score", "details", "flags")}
            for row in self._iterate_rows(images, details=True)
        ]
        return rows[0] if _has_single_result(images) else rows

    def stream(self, images: Iterable[ImageInput]) -> Iterator[float | ImageError]:
        """Score images lazily, in constant memory.

        Args:
            images: An iterable of images, in any form that `score` takes for one image.

        Returns:
            An iterator with a float, or an `ImageError` that is not raised, per image, in order.
        """
        rows = self.stream_rows(images)
        return (row if isinstance(row, ImageError) else row["score"] for row in rows)

    def _iterate_rows(self, images: Any, *, details: bool) -> Iterator[ScoreRow]:
        """Expand directories, and raise the first error."""
        expanded = itertools.chain.from_iterable(
            find_images([Path(image)]) if isinstance(image, str | os.PathLike) else [image]
            for image in ([images] if is_single_input(images) else images)
        )
        for row in self.stream_rows(expanded, details=details):
            if isinstance(row, ImageError):
                raise row
            yield row


def extract_row(columns: Mapping[str, np.ndarray], index: int) -> ScoreRow | ImageError:
    """Convert image `index` of an `OutputHead`'s columns to Python values."""
    score = float(columns["score"][index])
    if not math.isfinite(score):
        return ImageError("image", f"its score is not finite: {score}")
    row: ScoreRow = {
        "score": score,
        "spot": [round(float(coordinate), 4) for coordinate in columns["spot"][index]],
    }
    if "signature" in columns:
        row["details"] = {
            name: round(float(columns[name][index]), decimals or None)
            for name, decimals in DETAIL_DECIMALS.items()
        }
        row["flags"] = [flag for flag in FLAGS if columns[flag][index]]
        row["signature"] = np.packbits(columns["signature"][index] > 0).tobytes().hex()
    return row


def is_single_input(images: object) -> bool:
    """Return whether `images` is one image or path, and not a batch or an iterable of them."""
    dimension_count = getattr(images, "ndim", 1)
    if dimension_count != 1:  # A 1-D array may hold paths.
        return dimension_count < 4
    return is_image_source(images) or not isinstance(images, Iterable)


def _has_single_result(images: object) -> bool:
    is_directory = isinstance(images, str | os.PathLike) and os.path.isdir(images)
    return is_single_input(images) and not is_directory
