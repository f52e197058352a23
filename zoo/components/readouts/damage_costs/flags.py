"""The details and flags that follow from the readout's measurements.

Results files store these values, and ONNX exports compute them with the same operations.
"""

from collections.abc import Mapping

from torch import Tensor

from zoo.components.details import DETAIL_DECIMALS, FLAGS
from zoo.components.measures import to_amount, to_jpeg_quality

_TINY_SIDE = 128
# Upscaling by f blurs like a Gaussian with a standard deviation of 0.4 * sqrt(f * f - 1) pixels.
_BLUR_PER_PIXEL = 0.4


def convert_measurements(extras: Mapping[str, Tensor], image_sizes: Tensor) -> dict[str, Tensor]:
    """Convert pooled measurements to physical units.

    Args:
        extras: The readout's extras, each `[images]`.
        image_sizes: `[images, 2]`, width and height in pixels.

    Returns:
        One rounded `[images]` tensor per key of `DETAIL_DECIMALS`.
    """
    blur = to_amount("blur", extras["focus"])
    upscaling_factor = 1 + to_amount("upscaling", extras["upscaling"])
    width, height = image_sizes.float().T
    content_width = width.minimum(extras["width"].round())  # Excludes any border.
    effective_factor = _to_upscaling_factor(blur).maximum(upscaling_factor)
    values = {
        "blur_px": blur,
        "subject_blur_px": to_amount("blur", extras["subject_blur"]),
        "shake_px": to_amount("shake", extras["shake"]),
        "noise_levels": to_amount("noise", extras["noise"]),
        "jpeg_quality": to_jpeg_quality(to_amount("compression", extras["compression"])),
        "upscaling_factor": upscaling_factor,
        "width_px": width,
        "height_px": height,
        "detail_width_px": (content_width / effective_factor).clamp(min=1),
        "brightness_percent": 100 * extras["brightness"],
        "brightest_percent": 100 * extras["highlight"],
        "white_percent": 100 * extras["white"],
        "clipped_percent": 100 * extras["clipped"],
    }
    return {
        name: (values[name] * 10**decimals).round() / 10**decimals
        for name, decimals in DETAIL_DECIMALS.items()
    }


def compute_flags(details: Mapping[str, Tensor], extras: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Apply the threshold of each flag.

    Args:
        details: The output of `convert_measurements`.
        extras: The readout's extras, each `[images]`.

    Returns:
        One boolean `[images]` tensor per name in `FLAGS`.
    """
    blur = details["blur_px"]
    subject_blur = details["subject_blur_px"]
    shake = details["shake_px"]
    factor = details["upscaling_factor"]
    defects = {
        "blurred": (blur > 1.5) | (subject_blur > 3),
        # Waves and dunes also measure as shake, but are sharp.
        "shaken": (shake > 9) | ((shake > 3) & (subject_blur > 1.205)),
        "noisy": details["noise_levels"] > 5,
        "compressed": details["jpeg_quality"] < 40,
        # Some blurs also measure as upscaling, but by a factor too small to explain the blur.
        "upscaled": (factor > 1.25) & (factor > 0.45 * _to_upscaling_factor(blur)),
        "underexposed": (details["brightest_percent"] < 45) & (details["brightness_percent"] < 25),
        "overexposed": (details["white_percent"] > 15) & ~_has_white_backdrop(extras),
    }
    is_blank = extras["blank"] > 0.5  # The measurements of a blank image are meaningless.
    flags = {name: is_set & ~is_blank for name, is_set in defects.items()}
    flags["blank"] = is_blank
    flags["tiny"] = details["width_px"].minimum(details["height_px"]) < _TINY_SIDE
    return {name: flags[name] for name in FLAGS}


def _to_upscaling_factor(blur: Tensor) -> Tensor:
    """Return the upscaling factor that would cause `blur` pixels of blur."""
    return (1 + (blur / _BLUR_PER_PIXEL).square()).sqrt()


def _has_white_backdrop(extras: Mapping[str, Tensor]) -> Tensor:
    """Return whether white surrounds a subject that is itself normally exposed."""
    white = extras["white"]
    non_white = 1 - white
    is_unclipped = extras["clipped"] - white < 0.3 * non_white
    is_normally_exposed = is_unclipped & (extras["brightness"] - white < 0.7 * non_white)
    return (extras["white_rim"] > white.clamp(min=0.7)) & is_normally_exposed
