"""The variants of an image that an audit scores.

They use the pixel operations but not the training catalog, so that a change to training cannot
change the audit. The sensor noise, Gaussian and speckle noise, and off-grid JPEG are defined only
here. Variant keys are written to audit.json, so their spelling is fixed.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from PIL.Image import Resampling
from scipy import ndimage

from zoo.datasets.subjects import Subject
from zoo.distortions import operations
from zoo.distortions.noise import add_impulse_noise
from zoo.io.images.pillow import crop_image

# The name of a change, followed by its parameters: ("noise", "speckle", "mild").
type VariantKey = tuple[str, ...]
type Variant = tuple[VariantKey, Image.Image]

ORIGINAL: VariantKey = ("original",)

_MIN_LONG_SIDE = 300
_SIZE_RATIO = 1.04
_SIZE_STRIDE = 13  # Unless thorough, an image gets every 13th size step, offset by its index.
_QUARTER_ORIGINS = {
    "top left": (0, 0),
    "top right": (0.5, 0),
    "centre": (0.25, 0.25),
    "bottom left": (0, 0.5),
    "bottom right": (0.5, 0.5),
}
# In 8-bit levels. Blurring clear sky or bokeh changes less, and does not reduce quality.
_MIN_VISIBLE_CHANGE = 2.0
_COLORS = {
    "white": (255, 255, 255),
    "black": (0, 0, 0),
    "grey": (128, 128, 128),
    "red": (200, 30, 40),
    "cream": (240, 232, 210),
}
_BLANK_SIZES = ((48, 32), (300, 200), (640, 480), (962, 641), (1920, 1080), (4000, 3000))
_NOISE_TILE_HEIGHT = 613
_NOISE_TILE_WIDTH = 617


def _make_unit_noise(image: Image.Image, sigma: float = 0) -> np.ndarray:
    """Return fixed unit-variance noise of shape `[H, W, 3]`, spatially correlated by `sigma`."""
    shape = (_NOISE_TILE_HEIGHT, _NOISE_TILE_WIDTH, 3)
    tile = np.random.default_rng(0).standard_normal(shape, np.float32)
    tile = ndimage.gaussian_filter(tile, (sigma, sigma, 0), mode="wrap")
    padding = (
        (0, max(0, image.height - _NOISE_TILE_HEIGHT)),
        (0, max(0, image.width - _NOISE_TILE_WIDTH)),
        (0, 0),
    )
    return np.pad(tile / tile.std(), padding, "wrap")[: image.height, : image.width]


def add_sensor_noise(image: Image.Image, level: float) -> Image.Image:
    """Add shot and read noise in linear light, correlated as by demosaicing.

    No training pipeline uses this noise model.

    Args:
        image: The RGB image.
        level: Standard deviation at middle gray, in 8-bit levels.

    Returns:
        The noisy image. The noise is the same in every call.
    """
    values = np.arange(256) / 255
    relative_std = np.sqrt(values**2.2 + 0.01) / (values + 0.08) ** 1.2
    std_by_value = (level * relative_std / relative_std[128]).astype(np.float32)
    pixels = np.asarray(image)
    return operations.to_image(pixels + std_by_value[pixels] * _make_unit_noise(image, 0.6))


def _add_gaussian_noise(image: Image.Image, level: float) -> Image.Image:
    return operations.to_image(np.asarray(image) + level * _make_unit_noise(image))


def _add_speckle_noise(image: Image.Image, relative_std: float) -> Image.Image:
    return operations.to_image(np.asarray(image) * (1 + relative_std * _make_unit_noise(image)))


def _add_fixed_impulse_noise(image: Image.Image, fraction: float) -> Image.Image:
    return add_impulse_noise(image, fraction, np.random.default_rng(0))


def _compress_jpeg(image: Image.Image, quality: float) -> Image.Image:
    return operations.compress_image(image, "JPEG", quality)


def _compress_jpeg_off_grid(image: Image.Image, quality: float) -> Image.Image:
    """Compress with the 8x8 block grid offset, as in a JPEG that was cropped afterwards."""
    padded = ImageOps.expand(image, (3, 5, 0, 0))
    compressed = operations.compress_image(padded, "JPEG", quality, subsampling=0)
    return crop_image(compressed, (3, 5, *compressed.size))


class RankedDistortion(NamedTuple):
    """An operation on an image and an amount, with the amounts of its two levels."""

    operation: Callable[[Image.Image, float], Image.Image]
    mild: float
    strong: float


# Indexed by family, then by kind.
RANKED_DISTORTIONS = {
    "blur": {
        "Gaussian": RankedDistortion(operations.apply_gaussian_blur, 2, 6),
        "defocus": RankedDistortion(operations.apply_lens_blur, 4, 12),
    },
    "noise": {
        "Gaussian": RankedDistortion(_add_gaussian_noise, 10, 30),
        "speckle": RankedDistortion(_add_speckle_noise, 0.08, 0.24),
        "impulse": RankedDistortion(_add_fixed_impulse_noise, 0.005, 0.045),
    },
    "JPEG": {
        "plain": RankedDistortion(_compress_jpeg, 20, 5),
        "off-grid": RankedDistortion(_compress_jpeg_off_grid, 20, 5),
    },
    "upscaling": {
        "bicubic": RankedDistortion(
            partial(operations.simulate_upscaling, method=Resampling.BICUBIC), 4, 10
        ),
        "nearest": RankedDistortion(
            partial(operations.simulate_upscaling, method=Resampling.NEAREST), 4, 10
        ),
    },
}


class VariantGenerator:
    """Generates the variants of one image, one at a time.

    Args:
        image: The undistorted RGB image.
        image_index: Index of the image in the audit. Where a change has several alternatives,
            it selects one of them in round-robin order.
        thorough: Whether to generate all alternatives instead.
    """

    def __init__(self, image: Image.Image, image_index: int, thorough: bool) -> None:
        self._image = image
        self._image_index = image_index
        self._thorough = thorough

    def generate_variants(self, subject: Subject | None) -> Iterator[Variant]:
        """Yield every variant. Without `subject`, omit the blurred subject and background."""
        yield from self._generate_slight_distortions()
        yield from self._generate_neutral_edits()
        yield from self._generate_ranked_groups()
        yield from self._generate_local_distortions()
        yield from self._generate_sizes()
        yield from self._generate_flagged_distortions()
        if subject is not None:
            yield from self._generate_blur_pair(subject)

    def _select_alternatives[T](self, alternatives: Sequence[T]) -> Sequence[T]:
        if self._thorough:
            return alternatives
        return [alternatives[self._image_index % len(alternatives)]]

    def _generate_slight_distortions(self) -> Iterator[Variant]:
        image = self._image
        for level in self._select_alternatives((3, 5)):
            yield ("mild noise", f"{level} levels"), add_sensor_noise(image, level)
        yield ("1 px blur",), operations.apply_gaussian_blur(image, 1)
        methods = (Resampling.BICUBIC, Resampling.LANCZOS, Resampling.BILINEAR)
        for method in self._select_alternatives(methods):
            key = ("2x upscaling", method.name.lower())
            yield key, operations.simulate_upscaling(image, 2, method)

    def _generate_neutral_edits(self) -> Iterator[Variant]:
        image = self._image
        padding = max(image.size) // 8
        square_side = max(image.size) + 2 * padding
        sizes = ((image.width + padding, image.height + padding), (square_side, square_side))
        size = sizes[self._image_index % 2]
        for color in self._select_alternatives(list(_COLORS)):
            yield ("mount", color), operations.add_border(image, size, _COLORS[color])
        yield ("black and white",), operations.to_grayscale(image)
        yield ("mirror",), ImageOps.mirror(image)
        yield ("re-saved",), _compress_jpeg(image, 95)

    def _generate_ranked_groups(self) -> Iterator[Variant]:
        for family, kinds in RANKED_DISTORTIONS.items():
            for kind in self._select_alternatives(list(kinds)):
                distortion = kinds[kind]
                yield (family, kind, "mild"), distortion.operation(self._image, distortion.mild)
                yield (family, kind, "strong"), distortion.operation(self._image, distortion.strong)

    def _generate_local_distortions(self) -> Iterator[Variant]:
        image = self._image
        for family in ("blur", "noise"):
            distortion = RANKED_DISTORTIONS[family]["Gaussian"]
            for position in self._select_alternatives(list(_QUARTER_ORIGINS)):
                origin_x, origin_y = _QUARTER_ORIGINS[position]
                left = round(origin_x * image.width)
                top = round(origin_y * image.height)
                box = (left, top, left + image.width // 2, top + image.height // 2)
                region = crop_image(image, box)
                distorted = distortion.operation(region, distortion.strong)
                change = np.asarray(distorted, np.float32)[::3, ::3] - np.asarray(region)[::3, ::3]
                if np.std(change) > _MIN_VISIBLE_CHANGE:
                    variant = image.copy()
                    variant.paste(distorted, box)
                    yield (f"{family} in a quarter", position), variant

    def _generate_sizes(self) -> Iterator[Variant]:
        """Yield pairs of adjacent size steps, where step 0 is the original size, and thumbnails."""
        long_side = max(self._image.size)
        steps = range(int(np.log(long_side / _MIN_LONG_SIDE) / np.log(_SIZE_RATIO)))
        if not self._thorough:
            steps = steps[self._image_index % _SIZE_STRIDE :: _SIZE_STRIDE]
        method = (Resampling.LANCZOS, Resampling.BICUBIC)[self._image_index % 2]
        for step in sorted({*steps, *(step + 1 for step in steps)}):
            resized = operations.rescale_image(self._image, _SIZE_RATIO**-step, method)
            yield ("size", f"{max(resized.size)} px", str(step)), resized
        for side in self._select_alternatives((120, 64, 32)):
            if side < long_side:
                thumbnail = operations.rescale_image(self._image, side / long_side)
                yield ("thumbnail", f"{side} px"), thumbnail

    def _generate_flagged_distortions(self) -> Iterator[Variant]:
        """Yield variants that must raise the flag of the same name."""
        image = self._image
        yield ("blurred",), operations.apply_gaussian_blur(image, 3)
        motion_kernel = operations.make_motion_kernel(20, angle=0.7 * self._image_index)
        yield ("shaken",), operations.convolve_image(image, motion_kernel)
        yield ("noisy",), add_sensor_noise(image, 12)
        yield ("underexposed",), operations.adjust_exposure(image, -4)
        brightened = operations.adjust_exposure(image, 3)
        clipped_fraction = np.mean(np.asarray(brightened.reduce(4).convert("L")) > 250)
        if clipped_fraction > 0.3:  # A dark image becomes brighter without being overexposed.
            yield ("overexposed",), brightened

    def _generate_blur_pair(self, subject: Subject) -> Iterator[Variant]:
        relative_sigma = self._select_alternatives((0.002, 0.004))[0]
        sigma = max(2, relative_sigma * max(self._image.size))
        blurred_background, blurred_subject = subject.make_blur_pair(self._image, sigma)
        region = "subject" if subject.is_distinct else "middle"
        yield (region, "background blurred"), blurred_background
        yield (region, f"{region} blurred"), blurred_subject


def generate_blank_frames() -> Iterator[Variant]:
    """Yield solid colors and noisy lens-cap frames, in six sizes."""
    for width, height in _BLANK_SIZES:
        size_name = f"{width}x{height}"
        for color in ("black", "grey", "white", "red"):
            yield ("blank", color, size_name), Image.new("RGB", (width, height), _COLORS[color])
        for level in (1, 4):
            frame = add_sensor_noise(Image.new("RGB", (width, height), (6, 5, 7)), level)
            yield ("blank", f"lens cap, noise {level}", size_name), _compress_jpeg(frame, 92)
