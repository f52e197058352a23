"""Clean crops, and random chains of distortions whose amounts are the labels for pre-training."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from PIL.Image import Resampling

from zoo.components.measures import to_jpeg_quality, to_jpeg_step
from zoo.distortions import operations
from zoo.distortions.catalog import apply_distortion
from zoo.distortions.operations import sample_log_uniform

CROP_SIZE = 144
_MARGIN = 16  # Windows exclude this margin of a crop, where blur causes boundary artifacts.

_DOWNSCALING_FACTORS = ((1.8, 2.6), (2.6, 4), (4, 7))
_DOWNSCALING_METHODS = (Resampling.LANCZOS, Resampling.BICUBIC, Resampling.BOX, Resampling.HAMMING)
# Bicubic is listed twice to double its probability.
_UPSCALING_METHODS = ("nearest", "bilinear", "bicubic", "bicubic", "lanczos")
_CODECS = {"JPEG": 0.82, "WEBP": 0.13, "AVIF": 0.05}

# Probability of every stage, in the order of application, when stages are sampled independently.
_INDEPENDENT_STAGES = {
    "defocus": 0.3,
    "shake": 0.12,
    "noise": 0.45,
    "smear": 0.06,
    "halos": 0.15,
    "banding": 0.05,
    "edit": 0.35,
    "compression": 0.3,
}
# Probability of every stage when at most one is applied.
_EXCLUSIVE_STAGES = {
    "defocus": 0.16,
    "shake": 0.14,
    "noise": 0.17,
    "smear": 0.03,
    "halos": 0.06,
    "banding": 0.06,
    "edit": 0.24,
    "compression": 0.09,
    "none": 0.05,
}


def sample_clean_crops(
    image: Image.Image, count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Sample sharp crops from three downscaled copies of `image`.

    A downscaled copy is sharper and less noisy than the native pixels of any camera.

    Args:
        image: The RGB image, at least `2 * CROP_SIZE` pixels per side.
        count: Maximum number of crops, which is rounded up to a multiple of 3.
        rng: Source of the scales and positions.

    Yields:
        uint8 arrays of shape `[CROP_SIZE, CROP_SIZE, 3]`.
    """
    max_factor = max(1, min(image.size) / (2 * CROP_SIZE))
    count_per_scale = math.ceil(count / len(_DOWNSCALING_FACTORS))
    for low, high in _DOWNSCALING_FACTORS:
        factor = min(max_factor, rng.uniform(low, high))
        method = Resampling(rng.choice(_DOWNSCALING_METHODS))
        pixels = np.asarray(operations.rescale_image(image, 1 / factor, method))
        accepted_count = 0
        for _ in range(4 * count):
            top, left = (rng.integers(side - CROP_SIZE + 1) for side in pixels.shape[:2])
            crop = pixels[top : top + CROP_SIZE, left : left + CROP_SIZE]
            if accepted_count < count_per_scale and rng.random() < _compute_acceptance(crop):
                accepted_count += 1
                yield crop.copy()


def _compute_acceptance(crop: np.ndarray) -> float:
    """Return the probability of accepting `crop` as undistorted.

    Blurred crops are rejected, since they would be labeled as sharp. A few flat crops are
    accepted, so that the model learns that its measurements are uncertain on them.
    """
    green = crop[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN, 1].astype(np.float32)
    fine_detail = _measure_detail(green)
    coarse_detail = _measure_detail(green[::4, ::4])
    if coarse_detail == 0:
        return 0
    if coarse_detail < 3:
        return 0.03
    if fine_detail <= 0.42 * coarse_detail:
        return 0
    return min(1, coarse_detail / 20)


def _measure_detail(channel: np.ndarray) -> float:
    """Return the larger standard deviation of the horizontal and vertical second differences."""
    return max(np.diff(channel, 2, axis).std() for axis in (0, 1))


def _augment_crop(crop: np.ndarray, rng: np.random.Generator) -> Image.Image:
    """Randomize the orientation, channel order and tone curve, none of which is a distortion."""
    crop = np.rot90(crop, int(rng.integers(4)))[:, :: rng.choice([1, -1])]
    if rng.random() < 0.3:
        crop = crop[..., rng.permutation(3)]
    if rng.random() < 0.5:
        curve = (np.arange(256) / 255) ** sample_log_uniform(rng, 0.5, 1.5)
        curve = curve * 255 * sample_log_uniform(rng, 0.45, 1.4) + rng.choice([0, 0, 30, 80])
        crop = curve.clip(0, 255).round().astype(np.uint8)[crop]
    image = Image.fromarray(np.ascontiguousarray(crop))
    return operations.to_grayscale(image) if rng.random() < 0.12 else image


class CameraChain:
    """One crop after a random simulation of a camera, an editor and a codec.

    Noise and blur are sampled independently, or a network would learn to take noise for sharpness.

    Args:
        crop: uint8 array of shape `[CROP_SIZE, CROP_SIZE, 3]`.
        rng: Source of the stages and their amounts, and of the windows.
    """

    def __init__(self, crop: np.ndarray, rng: np.random.Generator) -> None:
        self._rng = rng
        self._image = _augment_crop(crop, rng)
        # The result of the same chain without its noise stages. None until noise is added.
        self._noiseless: Image.Image | None = None
        # Variances of the accumulated blur, across and along the direction of the shake.
        self._blur_variances = np.zeros(2)
        self._amounts = defaultdict[str, float](float)
        self._run_stages()
        self._amounts["blur"] = math.sqrt(self._blur_variances.mean())
        # A line of length L has the variance L**2 / 12. Isotropic blur masks a part of it.
        visible_variance = float(self._blur_variances @ (-1.5, 1))
        self._amounts["shake"] = math.sqrt(12 * max(0, visible_variance))

    def sample_windows(
        self, count: int, size: int
    ) -> Iterator[tuple[np.ndarray, dict[str, float]]]:
        """Sample labeled windows, preferring high contrast as the detail sampler does.

        Args:
            count: Number of windows.
            size: Side of a window, in pixels.

        Yields:
            A uint8 array of shape `[size, size, 3]`, and its amounts by the names and in the units
            of `zoo.components.measures`. A missing name has the amount 0.
        """
        pixels = np.asarray(self._image)
        noiseless = pixels if self._noiseless is None else np.asarray(self._noiseless)
        noise = pixels.astype(np.float32) - noiseless
        corners = self._rng.integers(_MARGIN, CROP_SIZE - _MARGIN - size + 1, (2 * count, 2))
        windows = [np.s_[top : top + size, left : left + size] for top, left in corners]
        windows.sort(key=lambda window: -pixels[window][::4, ::4, 1].std())
        for window in windows[:count]:
            noise_level = math.sqrt(np.square(noise[window]).mean())
            yield pixels[window], self._amounts | {"noise": noise_level}

    def _run_stages(self) -> None:
        rng = self._rng
        # Half of the chains have one dominant distortion, as most defective photographs do.
        is_exclusive = rng.random() < 0.5
        probabilities = _INDEPENDENT_STAGES
        if is_exclusive:
            one_hot = rng.multinomial(1, list(_EXCLUSIVE_STAGES.values()))
            probabilities = dict(zip(_EXCLUSIVE_STAGES, one_hot.tolist(), strict=True))
        stages: dict[str, Callable[[], None]] = {
            "defocus": self._add_defocus,
            "shake": self._add_shake,
            "noise": self._add_noise,
            "smear": self._add_smear,
            "halos": self._add_halos,
            "banding": self._add_banding,
            "edit": self._edit_saved_image,
        }
        for name, run_stage in stages.items():
            if rng.random() < probabilities[name]:
                run_stage()
        if rng.random() < 0.15 and self._noiseless is None:
            self._add_noise(max_level=3 if is_exclusive else 20)
        if rng.random() < probabilities["compression"]:
            self._compress_image(0.3, 14)
        elif rng.random() < 0.5:
            self._compress_image(0.06, 0.45)

    def _edit_saved_image(self) -> None:
        if self._rng.random() < 0.3:
            self._compress_image(0.1, 1.5)
        edits = (self._upscale_image, self._add_defocus, self._resample_image, self._add_shake)
        run_edit = edits[self._rng.choice(len(edits), p=(0.6, 0.17, 0.13, 0.1))]
        if run_edit != self._resample_image:
            self._amounts.update(banding=0, halos=0, smear=0)  # The edit's blur erases these.
        run_edit()

    def _add_defocus(self) -> None:
        sigma = sample_log_uniform(self._rng, 0.35, 10)
        selector = self._rng.random()
        if selector < 0.25 and sigma > 0.6:
            self._apply_distortion("gaussian blur", sigma)
            self._blur_variances += sigma**2
        elif selector > 0.6:
            self._apply_distortion("lens blur", 2 * sigma)
            self._record_blur(operations.make_disc_kernel(2 * sigma))
        else:
            self._apply_distortion("exact gaussian blur", sigma)
            self._record_blur(operations.make_gaussian_kernel(sigma))

    def _add_shake(self) -> None:
        rng = self._rng
        angle = rng.choice([0, np.pi / 2, *rng.uniform(0, np.pi, 5)])
        bend = rng.choice([0, rng.uniform(0, 2.5)])
        length = sample_log_uniform(rng, 4, 40)
        self._apply_distortion("motion blur", length, angle=angle, bend=bend)
        self._record_blur(operations.make_motion_kernel(length, angle, bend))

    def _add_noise(self, max_level: float = 45) -> None:
        rng = self._rng
        if self._noiseless is None:
            self._noiseless = self._image
        if rng.random() < 0.06 and max_level > 20:
            fraction = sample_log_uniform(rng, 1e-3, 0.08)
            self._image = apply_distortion(self._image, "impulse noise", fraction, rng)
            return
        if rng.random() >= 0.6:
            max_level = min(max_level, 10)
        level = sample_log_uniform(rng, 0.8, max_level)
        self._image = apply_distortion(self._image, "camera noise", level, rng)

    def _add_smear(self) -> None:
        level = sample_log_uniform(self._rng, 2, 20)
        self._apply_distortion("smear", level)
        self._amounts["smear"] = level

    def _add_halos(self) -> None:
        radius = sample_log_uniform(self._rng, 0.6, 3)
        gain = sample_log_uniform(self._rng, 0.3, 3)
        self._apply_distortion("sharpening", gain, radius=radius)
        self._amounts["halos"] = radius * gain

    def _add_banding(self) -> None:
        step = sample_log_uniform(self._rng, 3, 64)
        self._apply_distortion("banding", step)
        self._amounts["banding"] = step - 1

    def _compress_image(self, min_step: float, max_step: float) -> None:
        """Compress at a quantizer step in the range, where JPEG's step at quality 50 is 1."""
        rng = self._rng
        codec = str(rng.choice(list(_CODECS), p=list(_CODECS.values())))
        step = torch.tensor(sample_log_uniform(rng, min_step, max_step), dtype=torch.float64)
        quality = max(3, round(to_jpeg_quality(step).item()))
        self._amounts["compression"] = max(self._amounts["compression"], to_jpeg_step(quality))
        subsampling = int(rng.choice([0, 2, 2]))
        uncompressed = np.asarray(self._image, np.float32)
        codec_quality = operations.convert_jpeg_quality(quality, codec)
        self._image = apply_distortion(
            self._image, codec.lower(), codec_quality, rng, subsampling=subsampling
        )
        if self._noiseless is not None:
            # The codec's error is not noise. Adding it to both images preserves the noise label.
            codec_error = np.asarray(self._image) - uncompressed
            self._noiseless = operations.to_image(codec_error + self._noiseless)

    def _upscale_image(self) -> None:
        rng = self._rng
        factor = rng.choice([sample_log_uniform(rng, 1.3, 11), rng.choice([2, 2, 3, 4, 8])])
        method_name = str(rng.choice(_UPSCALING_METHODS))
        if rng.random() < 0.7:  # Downscaled first, as when a small copy replaces the original.
            self._apply_distortion(f"{method_name} upscaling", factor)
        else:  # A region is magnified, and so is its blur.
            start = _MARGIN / 2
            end = start + CROP_SIZE / factor
            method = Resampling[method_name.upper()]
            self._transform_images(
                lambda image: image.resize(image.size, method, (start, start, end, end))
            )
            self._blur_variances *= factor**2
        if rng.random() < 0.2:  # Learned upscalers sharpen their output.
            self._apply_distortion("sharpening", rng.random(), radius=factor / 2)
        self._blur_variances += 0.16 * (factor**2 - 1)
        self._amounts["upscaling"] = factor - 1

    def _resample_image(self) -> None:
        """Downscale slightly, which moves a codec's block grid and does not reduce quality."""
        factor = self._rng.uniform(0.88, 1)
        method = Resampling(self._rng.choice(_DOWNSCALING_METHODS[:2]))

        def downscale_and_pad(image: Image.Image) -> Image.Image:
            downscaled = operations.rescale_image(image, factor, method)
            return operations.add_border(downscaled, (CROP_SIZE, CROP_SIZE), (128, 128, 128))

        self._transform_images(downscale_and_pad)
        self._blur_variances *= factor**2

    def _record_blur(self, kernel: np.ndarray) -> None:
        self._blur_variances += operations.compute_kernel_variances(kernel)

    def _apply_distortion(self, name: str, amount: float, **options: Any) -> None:
        """Distort both images alike. `options` must fix every random parameter."""
        self._transform_images(
            lambda image: apply_distortion(image, name, amount, self._rng, **options)
        )

    def _transform_images(self, transform: Callable[[Image.Image], Image.Image]) -> None:
        self._image = transform(self._image)
        if self._noiseless is not None:
            self._noiseless = transform(self._noiseless)
