"""The parameters of the pixel operations are in their documented physical units."""

import numpy as np
import pytest
from conftest import make_image
from PIL import Image

from zoo.distortions import noise, operations
from zoo.distortions.catalog import CATALOG, StrengthRange, apply_distortion

GRAY = Image.new("RGB", (144, 144), (128, 128, 128))


def test_gaussian_kernel_variance_is_sigma_squared():
    variances = operations.compute_kernel_variances(operations.make_gaussian_kernel(2))
    assert variances == pytest.approx([4, 4], rel=0.02)


def test_motion_kernel_is_a_line_of_the_requested_length():
    across, along = operations.compute_kernel_variances(operations.make_motion_kernel(20, 0.6))
    assert across < 0.1
    assert (12 * along) ** 0.5 == pytest.approx(20, rel=0.02)


def test_convolution_centers_the_kernel_on_an_impulse():
    image = Image.new("RGB", (11, 9))
    image.putpixel((4, 3), (180, 180, 180))
    expected = np.zeros((9, 11, 3))
    expected[2:5, 3:6] = 20
    np.testing.assert_array_equal(operations.convolve_image(image, np.ones((3, 3))), expected)


def test_camera_noise_level_is_the_deviation_at_middle_gray():
    rng = np.random.default_rng(0)
    for _ in range(5):
        assert np.std(noise.add_camera_noise(GRAY, 6, rng)) == pytest.approx(6, rel=0.1)


def test_one_stop_doubles_the_linear_light():
    value = operations.adjust_exposure(GRAY, 1).getpixel((0, 0))[0]
    assert (value / 128) ** 2.2 == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize("name", CATALOG)
def test_distortion_preserves_its_input_and_the_image_size(name):
    image = make_image(48, 40)
    amount = 0.3 if CATALOG[name].parameter == "fraction of the area" else 4
    distorted = apply_distortion(image, name, amount, np.random.default_rng(0))
    assert (distorted.size, distorted.mode) == ((48, 40), "RGB")
    assert distorted.tobytes() != image.tobytes()
    assert image.tobytes() == make_image(48, 40).tobytes()


def test_strength_range_interpolates_geometrically_or_linearly():
    assert StrengthRange("box blur", 1, 9).compute_amount(0.5) == 3
    assert StrengthRange("exposure", 1, 9, is_linear=True).compute_amount(0.5) == 5
    assert StrengthRange("webp", 25, 1, offset=-1).compute_amount(1) == 0


def test_jpeg_quality_converts_to_each_codecs_equivalent_setting():
    settings = [operations.convert_jpeg_quality(30, codec) for codec in ("JPEG", "WEBP", "AVIF")]
    assert settings == [30, 17, 32]
