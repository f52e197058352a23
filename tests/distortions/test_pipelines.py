"""The pipelines reproduce their released output for a seed.

Stopped runs resume from a seed, so a changed range or order of random draws is a breaking change.
Pixels are compared through statistics with a tolerance, since rounding differs between CPUs.
"""

import itertools

import numpy as np
import pytest
from conftest import make_image
from PIL import Image

from zoo.distortions import graded, ranked
from zoo.distortions.camera_pipeline import CROP_SIZE, CameraChain, sample_clean_crops
from zoo.distortions.operations import WEBP_MAX_SIDE, apply_gaussian_blur

# The RMS error at strengths 0 and 1, on `make_image(96, 96)` with seed 0.
GRADED_ERRORS = {
    "gaussian blur": (8.71, 38.17),
    "lens blur": (13.51, 38.43),
    "motion blur": (18.51, 40.33),
    "color diffusion": (8.36, 14.18),
    "color shift": (19.46, 34.07),
    "dithering": (10.05, 25.58),
    "desaturation": (5.69, 13.81),
    "oversaturation": (8.52, 67.41),
    "jpeg": (15.93, 28.32),
    "jpeg 2000": (14.86, 44.45),
    "white noise": (5.0, 43.36),
    "luminance noise": (4.99, 43.32),
    "impulse noise": (6.24, 32.33),
    "shot noise": (5.39, 45.92),
    "denoising": (5.77, 22.84),
    "brightening": (22.02, 83.36),
    "darkening": (24.39, 103.97),
    "mean shift": (20.0, 84.32),
    "jitter": (11.26, 50.91),
    "moved blocks": (12.0, 36.75),
    "color blocks": (9.35, 43.24),
    "pixelation": (18.1, 37.29),
    "banding": (2.94, 18.41),
    "sharpening": (25.35, 83.23),
    "low contrast": (13.31, 37.74),
    "pink noise": (8.01, 56.13),
    "high contrast": (17.51, 70.17),
    "overexposure": (63.35, 122.11),
    "underexposure": (59.48, 119.15),
}
RANKED_ERRORS = {
    ("blur", "gaussian"): (16.41, 41.3),
    ("blur", "box"): (20.78, 41.99),
    ("motion", "linear"): (18.51, 40.33),
    ("noise", "colour"): (5.0, 43.36),
    ("noise", "luminance"): (4.99, 43.32),
    ("noise", "coarse"): (4.96, 43.13),
    ("noise", "shot"): (5.39, 45.92),
    ("noise", "spiky"): (4.61, 22.01),
    ("noise", "spiky-luminance"): (4.27, 21.53),
    ("compression", "jpeg"): (15.93, 28.32),
    ("compression", "webp"): (14.15, 26.83),
    ("upscaling", "bilinear"): (19.68, 40.64),
    ("upscaling", "bicubic"): (17.85, 40.37),
    ("upscaling", "lanczos"): (17.11, 40.24),
    ("exposure", "under"): (59.48, 119.15),
    ("exposure", "over"): (63.35, 122.11),
    ("banding", "posterize"): (2.94, 18.41),
}


def compute_rms_error(image, reference):
    return np.sqrt(np.square(np.asarray(image, float) - reference).mean())


def test_kinds_keep_the_order_that_defines_labels_and_random_draws():
    assert list(graded.KINDS) == list(GRADED_ERRORS)
    assert list(GRADED_ERRORS)[:25] == graded.KADID_KINDS
    assert list(map(len, graded.KINDS_BY_FAMILY.values())) == [3, 5, 2, 5, 3, 5, 2]
    ranked_kinds = [(family, kind) for family, kinds in ranked.RANGES.items() for kind in kinds]
    assert ranked_kinds == list(RANKED_ERRORS)


@pytest.mark.parametrize("kind", graded.KINDS)
def test_graded_error_increases_with_the_level_between_pinned_ends(kind):
    image = make_image(96, 96)
    errors = []
    for level in range(graded.LEVEL_COUNT):
        steps = [(kind, graded.level_to_strength(level))]
        distorted = graded.apply_steps(image, steps, np.random.default_rng(0))
        errors.append(compute_rms_error(distorted, image))
    assert all(weaker < stronger for weaker, stronger in itertools.pairwise([0, *errors]))
    assert (errors[0], errors[-1]) == pytest.approx(GRADED_ERRORS[kind], rel=0.01)


@pytest.mark.parametrize(("family", "kind"), RANKED_ERRORS)
def test_ranked_distortion_has_pinned_errors(family, kind):
    image = make_image(96, 96)
    errors = []
    for strength in (0, 1):
        rng = np.random.default_rng(0)
        distorted = ranked.apply_ranked_distortion(image, family, kind, strength, rng)
        errors.append(compute_rms_error(distorted, image))
    assert errors == pytest.approx(RANKED_ERRORS[family, kind], rel=0.01)


def test_jpeg_replaces_webp_above_its_size_limit():
    image = make_image().resize((WEBP_MAX_SIDE + 1, 8))
    rng = np.random.default_rng(0)
    actual = ranked.apply_ranked_distortion(image, "compression", "webp", 0.5, rng)
    expected = ranked.apply_ranked_distortion(image, "compression", "jpeg", 0.5, rng)
    assert actual.tobytes() == expected.tobytes()


def test_sampled_steps_are_pinned():
    assert [graded.sample_steps(np.random.default_rng(seed)) for seed in range(3)] == [
        [("banding", 0.75), ("motion blur", 0.75), ("desaturation", 0.5)],
        [("gaussian blur", 0.25), ("jitter", 0.75), ("denoising", 0.25), ("low contrast", 0.25)],
        [("jpeg", 0.75)],
    ]


@pytest.fixture(scope="module")
def chain_labels():
    """The labels of one window from each of 300 chains."""
    rng = np.random.default_rng(0)
    crop = np.asarray(make_image(CROP_SIZE, CROP_SIZE))
    return [next(CameraChain(crop, rng).sample_windows(1, 64))[1] for _ in range(300)]


def test_chain_samples_noise_and_blur_independently(chain_labels):
    is_noisy = [label["noise"] > 1 for label in chain_labels]
    is_blurred = [label["blur"] > 1 for label in chain_labels]
    assert min(np.mean(is_noisy), np.mean(is_blurred)) > 0.2
    assert abs(np.corrcoef(is_noisy, is_blurred)[0, 1]) < 0.2


@pytest.mark.parametrize(
    ("measure", "expected_mean", "tolerance"),
    [
        ("blur", 1.6538, 1e-4),
        ("shake", 1.6756, 1e-4),
        ("upscaling", 0.5133, 1e-4),
        ("compression", 0.9054, 1e-4),
        ("banding", 0.5190, 1e-4),
        ("halos", 0.1349, 1e-4),
        ("smear", 0.1800, 1e-4),
        ("noise", 3.1047, 0.02),  # The only label that is measured from pixels.
    ],
)
def test_chain_labels_are_pinned(chain_labels, measure, expected_mean, tolerance):
    mean = np.mean([label.get(measure, 0) for label in chain_labels])
    assert mean == pytest.approx(expected_mean, abs=tolerance)


def test_clean_crops_are_sampled_only_from_sharp_images():
    side = 2 * CROP_SIZE
    rng = np.random.default_rng(0)
    image = Image.fromarray(rng.integers(256, size=(side, side, 3), dtype=np.uint8))
    crops = list(sample_clean_crops(image, 5, rng))
    assert [crop.shape for crop in crops] == 6 * [(CROP_SIZE, CROP_SIZE, 3)]
    assert not list(sample_clean_crops(apply_gaussian_blur(image, 2), 5, rng))


def test_chain_windows_are_ordered_by_decreasing_contrast():
    chain = CameraChain(np.asarray(make_image(CROP_SIZE, CROP_SIZE)), np.random.default_rng(0))
    contrasts = [pixels[::4, ::4, 1].std() for pixels, _ in chain.sample_windows(4, 32)]
    assert len(set(contrasts)) == 4
    assert contrasts == sorted(contrasts, reverse=True)
