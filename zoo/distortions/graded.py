"""Distortions at five levels. The kinds follow KADID-10k, but the amounts differ from its own."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from zoo.distortions.catalog import CATALOG, StrengthRange

LEVEL_COUNT = 5

# (kind, strength) pairs in the order of application. A strength is between 0 and 1.
type Steps = Sequence[tuple[str, float]]

_MAX_STEP_COUNT = 4
_LEVEL_STD = 2.5
_UNDISTORTED_PROBABILITY = 0.05

# A kind applies all of its ranges at the same strength. The order defines the class labels.
_KADID_RANGES = {
    "gaussian blur": [StrengthRange("gaussian blur", 0.6, 5)],
    "lens blur": [StrengthRange("lens blur", 1.2, 8)],
    "motion blur": [StrengthRange("motion blur", 5, 48)],
    "color diffusion": [StrengthRange("color diffusion", 2, 12)],
    "color shift": [StrengthRange("color shift", 1.2, 12)],
    "dithering": [StrengthRange("dithering", 64, 4)],
    "desaturation": [StrengthRange("saturation", 0.6, 0.03)],
    "oversaturation": [StrengthRange("saturation", 1.6, 8)],
    "jpeg": [StrengthRange("jpeg", 35, 4)],
    "jpeg 2000": [StrengthRange("jpeg 2000", 16, 160)],
    "white noise": [StrengthRange("white noise", 5, 45)],
    "luminance noise": [StrengthRange("luminance noise", 5, 45)],
    "impulse noise": [StrengthRange("impulse noise", 0.002, 0.06)],
    "shot noise": [StrengthRange("shot noise", 5, 45)],
    "denoising": [StrengthRange("white noise", 5, 45), StrengthRange("smear", 12, 110)],
    "brightening": [StrengthRange("gamma", 0.75, 0.25)],
    "darkening": [StrengthRange("gamma", 1.35, 4)],
    "mean shift": [StrengthRange("mean shift", 20, 90)],
    "jitter": [StrengthRange("jitter", 0.3, 3)],
    "moved blocks": [StrengthRange("moved blocks", 0.05, 0.6)],
    "color blocks": [StrengthRange("color blocks", 0.02, 0.3)],
    "pixelation": [StrengthRange("nearest upscaling", 1.5, 8)],
    "banding": [StrengthRange("banding", 10, 64)],
    "sharpening": [StrengthRange("sharpening", 1, 12)],
    "low contrast": [StrengthRange("contrast", 0.7, 0.15)],
}
# Only DBCNN's pre-training uses these.
_DBCNN_RANGES = {
    "pink noise": [StrengthRange("pink noise", 8, 60)],
    "high contrast": [StrengthRange("contrast", 1.4, 5)],
    "overexposure": [StrengthRange("exposure", 1.32, 4.4, is_linear=True)],
    "underexposure": [StrengthRange("exposure", -1.71, -5.7, is_linear=True)],
}


def _group_kinds_by_family() -> dict[str, list[str]]:
    kinds_by_family: dict[str, list[str]] = {}
    for kind, ranges in _KADID_RANGES.items():
        kinds_by_family.setdefault(CATALOG[ranges[0].distortion].family, []).append(kind)
    return kinds_by_family


KINDS = _KADID_RANGES | _DBCNN_RANGES
KADID_KINDS = list(_KADID_RANGES)
KINDS_BY_FAMILY = _group_kinds_by_family()


def level_to_strength(level: int, level_count: int = LEVEL_COUNT) -> float:
    """Map `level`, from 0 to `level_count - 1`, to a strength from 0 to 1."""
    return level / (level_count - 1)


def apply_steps(image: Image.Image, steps: Steps, rng: np.random.Generator) -> Image.Image:
    """Apply a sequence of graded distortions.

    Args:
        image: The RGB image.
        steps: (kind, strength) pairs, where a kind is a key in `KINDS`.
        rng: Generator for the random distortions.

    Returns:
        The distorted image, of the same size.
    """
    for kind, strength in steps:
        for strength_range in KINDS[kind]:
            image = strength_range.distort_image(image, strength, rng)
    return image


def sample_steps(rng: np.random.Generator) -> Steps:
    """Sample a composition of distortions, as in ARNIQA.

    Args:
        rng: Source of the families, kinds and levels.

    Returns:
        One kind from each of one to four families, in random order, at half-normally distributed
        levels. With a probability of 5% there are no steps.
    """
    if rng.random() < _UNDISTORTED_PROBABILITY:
        return []
    weights = np.exp(-0.5 * (np.arange(LEVEL_COUNT) / _LEVEL_STD) ** 2)
    step_count = rng.integers(_MAX_STEP_COUNT) + 1
    families = rng.choice(list(KINDS_BY_FAMILY), step_count, replace=False)
    levels = rng.choice(LEVEL_COUNT, step_count, p=weights / weights.sum())
    return [
        (str(rng.choice(KINDS_BY_FAMILY[family])), level_to_strength(level))
        for family, level in zip(families, levels.tolist(), strict=True)
    ]
