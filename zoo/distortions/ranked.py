"""The distortions of the ranked groups and of the synthetic dataset.

The keys of `RANGES` are part of the generated file names and group names, and their order
determines the random draws, so neither may change.
"""

import numpy as np
from PIL import Image

from zoo.distortions.catalog import StrengthRange, apply_distortion
from zoo.distortions.operations import WEBP_MAX_SIDE, sample_log_uniform

# Indexed by family, then by kind.
RANGES = {
    "blur": {
        "gaussian": StrengthRange("gaussian blur", 1, 9),
        "box": StrengthRange("box blur", 1.5, 13.5),
    },
    "motion": {"linear": StrengthRange("motion blur", 5, 48)},
    "noise": {
        "colour": StrengthRange("white noise", 5, 45),
        "luminance": StrengthRange("luminance noise", 5, 45),
        "coarse": StrengthRange("coarse noise", 5, 45),
        "shot": StrengthRange("shot noise", 5, 45),
        "spiky": StrengthRange("heavy-tailed noise", 5, 45),
        "spiky-luminance": StrengthRange("heavy-tailed luminance noise", 5, 45),
    },
    "compression": {
        "jpeg": StrengthRange("jpeg", 35, 4),
        "webp": StrengthRange("webp", 25, 1, offset=-1),
    },
    "upscaling": {
        "bilinear": StrengthRange("bilinear upscaling", 2.5, 14),
        "bicubic": StrengthRange("bicubic upscaling", 2.5, 14),
        "lanczos": StrengthRange("lanczos upscaling", 2.5, 14),
    },
    "exposure": {
        "under": StrengthRange("exposure", -1.71, -5.7, is_linear=True),
        "over": StrengthRange("exposure", 1.32, 4.4, is_linear=True),
    },
    "banding": {"posterize": StrengthRange("banding", 10, 64)},
}


def apply_ranked_distortion(
    image: Image.Image, family: str, kind: str, strength: float, rng: np.random.Generator
) -> Image.Image:
    """Apply `RANGES[family][kind]`. JPEG replaces WebP for an image that WebP cannot encode.

    Args:
        image: The RGB image.
        family: First key in `RANGES`.
        kind: Second key in `RANGES`.
        strength: From 0 (just visible) to 1 (severe).
        rng: Generator for a random distortion.

    Returns:
        The distorted image, of the same size.
    """
    if kind == "webp" and max(image.size) > WEBP_MAX_SIDE:
        kind = "jpeg"
    return RANGES[family][kind].distort_image(image, strength, rng)


def apply_slight_distortion(
    image: Image.Image, upscaling_method: Image.Resampling, rng: np.random.Generator
) -> Image.Image:
    """Apply one of the weakest distortions that a score must detect: noise, blur or upscaling."""
    selector = rng.random()
    if selector < 0.6:
        return apply_distortion(image, "camera noise", sample_log_uniform(rng, 3, 12), rng)
    if selector < 0.8:
        return apply_distortion(image, "gaussian blur", 1, rng)
    return apply_distortion(image, f"{upscaling_method.name.lower()} upscaling", 2, rng)


def make_grain_pair(
    image: Image.Image, rng: np.random.Generator
) -> tuple[Image.Image, Image.Image]:
    """Return a slightly blurred copy of `image`, and that copy with weak camera noise."""
    blurred = apply_distortion(image, "gaussian blur", rng.uniform(0.8, 2), rng)
    noisy = apply_distortion(blurred, "camera noise", sample_log_uniform(rng, 1.5, 5), rng)
    return blurred, noisy
