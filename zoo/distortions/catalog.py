"""The catalog of training distortions.

Every distortion is defined here once, with its parameter in physical units. A pipeline chooses
the amounts, either directly or through a `StrengthRange`. The families are those of KADID-10k.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from PIL.Image import Resampling

from zoo.distortions import noise, operations


@dataclass(frozen=True)
class Distortion:
    """One entry of the catalog.

    Attributes:
        name: Key in `CATALOG`.
        family: Group of related distortions.
        parameter: What the amount measures, and its unit.
        operation: Takes an image, an amount, a generator if `is_random`, and keyword options.
        is_random: Whether `operation` takes a generator.
    """

    name: str
    family: str
    parameter: str
    operation: Callable[..., Image.Image]
    is_random: bool = False


def _define_codec(codec: str) -> Distortion:
    def compress(image: Image.Image, quality: float, subsampling: int = 2) -> Image.Image:
        return operations.compress_image(image, codec, quality, subsampling)

    return Distortion(codec.lower(), "compression", "encoder quality, 0 to 100", compress)


def _define_white_noise(name: str, **options: Any) -> Distortion:
    operation = partial(noise.add_white_noise, **options)
    return Distortion(name, "noise", _DEVIATION, operation, is_random=True)


def _define_upscaling(method: Resampling) -> Distortion:
    operation = partial(operations.simulate_upscaling, method=method)
    return Distortion(f"{method.name.lower()} upscaling", "spatial", "scale factor", operation)


_SIGMA = "sigma, px"
_RADIUS = "radius, px"
_DEVIATION = "standard deviation, 8-bit levels"
_AREA = "fraction of the area"
_SHARPNESS = "sharpness and contrast"

_DISTORTIONS = (
    Distortion("gaussian blur", "blur", _SIGMA, operations.apply_gaussian_blur),
    Distortion("exact gaussian blur", "blur", _SIGMA, operations.apply_exact_gaussian_blur),
    Distortion("box blur", "blur", _RADIUS, operations.apply_box_blur),
    Distortion("lens blur", "blur", _RADIUS, operations.apply_lens_blur),
    Distortion("motion blur", "blur", "length, px", operations.apply_motion_blur, is_random=True),
    Distortion("color diffusion", "color", _SIGMA, operations.diffuse_color),
    Distortion(
        "color shift", "color", "distance, px", operations.shift_green_channel, is_random=True
    ),
    Distortion("dithering", "color", "number of colors", operations.dither_image),
    Distortion("saturation", "color", "chroma gain", operations.adjust_saturation),
    _define_codec("JPEG"),
    _define_codec("WEBP"),
    _define_codec("AVIF"),
    Distortion("jpeg 2000", "compression", "compression ratio", operations.compress_jpeg2000),
    _define_white_noise("white noise"),
    _define_white_noise("luminance noise", channel_count=1),
    _define_white_noise("coarse noise", cell_size=2),
    _define_white_noise("shot noise", is_signal_dependent=True),
    _define_white_noise("heavy-tailed noise", is_heavy_tailed=True),
    _define_white_noise("heavy-tailed luminance noise", channel_count=1, is_heavy_tailed=True),
    Distortion("pink noise", "noise", _DEVIATION, noise.add_pink_noise, is_random=True),
    Distortion("camera noise", "noise", _DEVIATION, noise.add_camera_noise, is_random=True),
    Distortion("impulse noise", "noise", _AREA, noise.add_impulse_noise, is_random=True),
    Distortion("smear", "noise", "contrast threshold, 8-bit levels", operations.smear_texture),
    Distortion("exposure", "brightness", "stops", operations.adjust_exposure),
    Distortion("gamma", "brightness", "exponent", operations.adjust_gamma),
    Distortion(
        "mean shift", "brightness", "offset, 8-bit levels", operations.shift_mean, is_random=True
    ),
    Distortion("jitter", "spatial", _SIGMA, operations.jitter_pixels, is_random=True),
    Distortion("moved blocks", "spatial", _AREA, operations.displace_blocks, is_random=True),
    Distortion("color blocks", "spatial", _AREA, operations.add_color_blocks, is_random=True),
    _define_upscaling(Resampling.NEAREST),
    _define_upscaling(Resampling.BILINEAR),
    _define_upscaling(Resampling.BICUBIC),
    _define_upscaling(Resampling.LANCZOS),
    Distortion("banding", "spatial", "step, 8-bit levels", operations.posterize_image),
    Distortion("sharpening", _SHARPNESS, "unsharp mask gain", operations.sharpen_image),
    Distortion("contrast", _SHARPNESS, "contrast gain", operations.adjust_contrast),
)
CATALOG = {distortion.name: distortion for distortion in _DISTORTIONS}


def apply_distortion(
    image: Image.Image, name: str, amount: float, rng: np.random.Generator, **options: Any
) -> Image.Image:
    """Apply one distortion of the catalog.

    Args:
        image: The RGB image, which is not modified.
        name: Key in `CATALOG`.
        amount: Value of the distortion's parameter, in its physical unit.
        rng: Generator for a random distortion. Other distortions do not advance it.
        **options: Secondary parameters of the distortion's operation.

    Returns:
        The distorted image, of the same size.
    """
    distortion = CATALOG[name]
    if distortion.is_random:
        return distortion.operation(image, amount, rng, **options)
    return distortion.operation(image, amount, **options)


@dataclass(frozen=True)
class StrengthRange:
    """Maps a strength, from 0 (just visible) to 1 (severe), to the amount of a distortion.

    Attributes:
        distortion: Key in `CATALOG`.
        weakest: Amount at strength 0.
        strongest: Amount at strength 1.
        is_linear: Whether to interpolate linearly instead of on a log scale.
        offset: Added after the interpolation, so that a log scale can reach 0.
    """

    distortion: str
    weakest: float
    strongest: float
    is_linear: bool = False
    offset: float = 0.0

    def compute_amount(self, strength: float) -> float:
        """Return the amount at `strength`, in the distortion's physical unit."""
        if self.is_linear:
            amount = self.weakest + (self.strongest - self.weakest) * strength
        else:
            amount = operations.interpolate_geometric(self.weakest, self.strongest, strength)
        return amount + self.offset

    def distort_image(
        self, image: Image.Image, strength: float, rng: np.random.Generator
    ) -> Image.Image:
        """Apply the distortion to `image` at `strength`."""
        return apply_distortion(image, self.distortion, self.compute_amount(strength), rng)
