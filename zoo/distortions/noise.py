"""Noise models for 8-bit RGB images. A `level` is a standard deviation in 8-bit levels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image
from scipy import fft, ndimage

from zoo.distortions.operations import to_image

# Camera noise is tiled over a larger image, since sampling every value would dominate the run time.
_TILE_HEIGHT = 509
_TILE_WIDTH = 521
_FIFTH_POWER_VARIANCE = 945  # E[x**10] for a standard normal x


@dataclass(frozen=True)
class NoiseProfile:
    """The statistics of camera noise, apart from its level.

    Attributes:
        correlation: Spatial correlation of the luma noise, as a Gaussian sigma in pixels.
            Demosaicing and denoising cause it.
        chroma_fraction: Fraction of the noise power that is independent between the channels.
        chroma_correlation: Spatial correlation of that fraction.
        brightness_exponent: The deviation grows with this power of the pixel value.
        is_heavy_tailed: Whether a few large errors dominate, as from hot pixels.
    """

    correlation: float = 0.0
    chroma_fraction: float = 1.0
    chroma_correlation: float = 0.0
    brightness_exponent: float = 0.0
    is_heavy_tailed: bool = False

    @classmethod
    def sample(cls, rng: np.random.Generator) -> Self:
        """Sample a profile that is plausible for a camera."""
        correlation = rng.choice([0, rng.uniform(0.35, 0.8), rng.uniform(0.4, 1.4)])
        return cls(
            correlation=correlation,
            chroma_fraction=rng.choice([0, 1, rng.random(), 0.5 * rng.random()]),
            chroma_correlation=correlation * rng.choice([1, rng.uniform(1, 2.5)]),
            brightness_exponent=rng.choice([0, rng.uniform(-0.6, 1)]),
            is_heavy_tailed=rng.random() < 0.06,
        )


def add_camera_noise(
    image: Image.Image, level: float, rng: np.random.Generator, profile: NoiseProfile | None = None
) -> Image.Image:
    """Add spatially correlated, signal-dependent noise.

    Args:
        image: The RGB image.
        level: Standard deviation at middle gray.
        rng: Source of the noise.
        profile: Statistics of the noise. By default they are sampled from `rng`.

    Returns:
        The noisy image.
    """
    if profile is None:
        profile = NoiseProfile.sample(rng)
    height = min(image.height, _TILE_HEIGHT)
    width = min(image.width, _TILE_WIDTH)
    noise = np.zeros((height, width, 3), np.float32)
    for channel_count, power_fraction, sigma in (
        (1, 1 - profile.chroma_fraction, profile.correlation),
        (3, profile.chroma_fraction, profile.chroma_correlation),
    ):
        if not power_fraction:
            continue
        term = rng.standard_normal((height, width, channel_count), np.float32)
        if profile.is_heavy_tailed:
            term *= term * term
        if sigma:
            term = ndimage.gaussian_filter(term, (sigma, sigma, 0), mode="wrap", truncate=3)
        noise += term * (level * power_fraction**0.5 / max(term.std(), 1e-6))
    noise = np.pad(noise, ((0, image.height - height), (0, image.width - width), (0, 0)), "wrap")
    if profile.brightness_exponent:
        gains = ((np.arange(256, dtype=np.float32) + 16) / 144) ** profile.brightness_exponent
        noise *= gains[np.asarray(image)]
    return to_image(np.asarray(image, np.float32) + noise)


def add_white_noise(
    image: Image.Image,
    level: float,
    rng: np.random.Generator,
    *,
    channel_count: int = 3,
    cell_size: int = 1,
    is_signal_dependent: bool = False,
    is_heavy_tailed: bool = False,
) -> Image.Image:
    """Add noise that is sampled independently for every cell of pixels.

    Args:
        image: The RGB image.
        level: Standard deviation.
        rng: Source of the noise.
        channel_count: 3 samples every channel independently, and 1 changes only the luma.
        cell_size: Side of the square of pixels that share a sample.
        is_signal_dependent: Whether the variance grows with the pixel value, as in shot noise.
        is_heavy_tailed: Whether a few large errors dominate, as from hot pixels.

    Returns:
        The noisy image.
    """
    pixels = np.asarray(image, np.float32)
    shape = (-(-image.height // cell_size), -(-image.width // cell_size), channel_count)
    noise = rng.standard_normal(shape, np.float32)
    if is_heavy_tailed:
        noise *= np.square(noise * noise) / _FIFTH_POWER_VARIANCE**0.5
    noise *= level
    if cell_size > 1:
        noise = noise.repeat(cell_size, 0).repeat(cell_size, 1)[: image.height, : image.width]
    if is_signal_dependent:
        noise = noise * np.sqrt(pixels / 128 + 0.1)
    pixels += noise
    return to_image(pixels)


def add_pink_noise(image: Image.Image, level: float, rng: np.random.Generator) -> Image.Image:
    """Add noise whose amplitude is inversely proportional to the spatial frequency."""
    shape = (image.height, image.width)
    frequency = np.hypot(fft.fftfreq(image.height)[:, None], fft.rfftfreq(image.width))
    frequency[0, 0] = np.inf  # Removes the mean.
    white_noise = rng.standard_normal((3, *shape), np.float32)
    noise = fft.irfft2(fft.rfft2(white_noise) / frequency, shape).transpose(1, 2, 0)
    return to_image(np.asarray(image) + level * noise / noise.std())


def add_impulse_noise(image: Image.Image, fraction: float, rng: np.random.Generator) -> Image.Image:
    """Set a random `fraction` of the pixels to black or white, like dead and hot pixels."""
    pixels = np.array(image).reshape(-1, 3)
    indices = rng.integers(len(pixels), size=round(fraction * len(pixels)))
    pixels[indices] = 255 * rng.integers(2, size=(len(indices), 1))
    return Image.fromarray(pixels.reshape(image.height, image.width, 3))
