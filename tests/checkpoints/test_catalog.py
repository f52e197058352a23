"""The released checkpoints. Their backbones are downloaded on first use."""

import csv
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import get_sample_path, require_resource
from PIL import Image, ImageFilter, ImageOps

import zoo
from zoo.audits.variants import add_sensor_noise
from zoo.checkpoints.catalog import read_catalog, resolve_checkpoint
from zoo.checkpoints.file import Checkpoint
from zoo.components.details import DETAIL_DECIMALS
from zoo.config.recipe import load_recipe
from zoo.datasets.subjects import Subject
from zoo.distortions.noise import NoiseProfile, add_camera_noise
from zoo.distortions.operations import (
    add_border,
    adjust_exposure,
    apply_gaussian_blur,
    convolve_image,
    make_motion_kernel,
    recompress_image,
    rescale_image,
    simulate_upscaling,
)
from zoo.distortions.patterns import make_pattern
from zoo.errors import DownloadError
from zoo.io.resources import CHECKPOINT_DIRECTORY

CATALOG = read_catalog()
CURRENT_NAMES = ["uhd-fast", "uhd-best"]
FRACTAL = Image.effect_mandelbrot((700, 700), (-0.8, 0.1, -0.7, 0.2), 100)
# The score of FRACTAL at each checkpoint's release. These must never change.
RELEASED_SCORES = {
    "uhd-fast": 62.11,
    "uhd-best": 62.24,
    "uhd-fast-v1": 32.04,
    "uhd-best-v1": 31.03,
    "gcn-clive": 67.95,
    "aga-clive": 69.01,
}


@functools.cache
def load_scorer(name):
    try:
        return zoo.load(name, device="cpu", precision="fp32")
    except DownloadError as error:
        require_resource(False, f"the backbones of {name} ({error})")


@pytest.fixture(scope="module")
def uhd_image():
    """A 4K image that no checkpoint was trained on."""
    return Image.open(get_sample_path("photos-4k/budgie__roman-colosseum.jpg"))


def test_catalog_lists_exactly_the_released_checkpoints():
    assert CATALOG.keys() == RELEASED_SCORES.keys()


@pytest.mark.parametrize("name", CATALOG)
def test_checkpoint_has_its_hash_and_card_and_no_downloadable_tensors(name):
    checkpoint = Checkpoint.read(resolve_checkpoint(name))
    stored_indices = {int(key.split(".")[2]) for key in checkpoint.weights if "backbones" in key}
    stored_names = {checkpoint.recipe.model.backbone[index]["name"] for index in stored_indices}
    assert stored_names <= {"detail"}
    assert f"zoo train {name} " in (CHECKPOINT_DIRECTORY / f"{name}.md").read_text()
    assert {"scale", "data", "terms", "measured"} <= CATALOG[name].keys()


@pytest.mark.parametrize("name", CATALOG)
def test_released_score_is_unchanged(name):
    assert load_scorer(name).score(FRACTAL) == pytest.approx(RELEASED_SCORES[name], abs=0.1)


@pytest.mark.parametrize("name", CURRENT_NAMES)
def test_bf16_matches_fp32_on_the_most_sensitive_images(name):
    paths = [get_sample_path(f"clive-jpeg/{number}.JPG") for number in (730, 684, 801, 1126)]
    expected = load_scorer(name).score(paths)
    actual = zoo.load(name, device="cpu", precision="bf16").score(paths)
    assert actual != expected
    assert actual == pytest.approx(expected, abs=0.5)


def test_checkpoint_directory_is_under_30_mb():
    assert sum(file.stat().st_size for file in CHECKPOINT_DIRECTORY.rglob("*")) < 30e6


@pytest.mark.parametrize("name", CATALOG)
def test_stored_recipe_matches_the_bundled_recipe(name):
    stored = Checkpoint.read(resolve_checkpoint(name)).recipe
    bundled = load_recipe(name)
    assert (stored.model, stored.loss, stored.train) == (bundled.model, bundled.loss, bundled.train)


@pytest.mark.parametrize("name", CURRENT_NAMES)
def test_distortion_at_4k_lowers_the_score_and_mirroring_does_not(name, uhd_image):
    noise = np.random.default_rng(0).normal(0, 10, (uhd_image.height, uhd_image.width, 3))
    distorted_images = [
        uhd_image.filter(ImageFilter.GaussianBlur(2)),
        recompress_image(uhd_image, "JPEG", quality=20),
        (np.asarray(uhd_image) + noise).clip(0, 255).astype(np.uint8),
    ]
    images = [uhd_image, ImageOps.mirror(uhd_image), *distorted_images]
    clean_score, mirrored_score, *distorted_scores = load_scorer(name).score(images)
    assert 0 < min(distorted_scores) <= max(distorted_scores) < clean_score < 100
    assert mirrored_score == pytest.approx(clean_score, abs=0.1)


@pytest.mark.parametrize("name", ["uhd-fast", "uhd-fast-v1"])
def test_quality_map_is_lowest_in_a_blurred_region(name, uhd_image):
    image = uhd_image.copy()
    box = (200, 1100, 1500, 2100)
    image.paste(image.crop(box).filter(ImageFilter.GaussianBlur(6)), box)
    image.save("a.bmp")
    explanation = load_scorer(name).explain(Path("a.bmp"))
    quality = explanation.quality
    y, x = np.array(np.unravel_index(quality.argmin(), quality.shape)) / quality.shape
    assert box[0] < x * image.width < box[2]
    assert box[1] < y * image.height < box[3]
    assert quality.mean() == pytest.approx(explanation.score, abs=3)


@pytest.mark.parametrize("name", CURRENT_NAMES)
def test_slight_distortions_lower_the_score_and_benign_changes_do_not(name, uhd_image):
    image = rescale_image(uhd_image, 0.5)
    distorted_images = [
        add_sensor_noise(image, 3),
        apply_gaussian_blur(image, 1),
        simulate_upscaling(image, 2, Image.BICUBIC),
        rescale_image(image, 0.05),
    ]
    benign_images = [add_border(image, (2500, 2500), (255, 255, 255)), rescale_image(image, 0.96)]
    clean_score, *scores = load_scorer(name).score([image, *distorted_images, *benign_images])
    assert max(scores[:4]) < clean_score - 1
    assert scores[4:] == pytest.approx([clean_score] * 2, abs=2)


@pytest.mark.parametrize("name", CURRENT_NAMES)
def test_blurring_a_small_off_center_subject_costs_more_than_the_background(name):
    image = Image.open(get_sample_path("photos-4k/budgie__extreme-desert-hike.jpg"))
    subject = Subject((0.24, 0.72, 0.48, 0.96), is_distinct=True)
    background_score, subject_score = load_scorer(name).score(subject.make_blur_pair(image, 8))
    assert subject_score < background_score - 1


@pytest.mark.parametrize("name", CURRENT_NAMES)
def test_noise_lowers_the_score_of_an_upscaled_image(name, uhd_image):
    image = simulate_upscaling(uhd_image.crop((900, 900, 1412, 1412)), 2, Image.BICUBIC)
    clean_score, noisy_score = load_scorer(name).score([image, add_sensor_noise(image, 3)])
    assert noisy_score < clean_score - 1


def test_details_measure_each_distortion_and_flags_name_it(uhd_image):
    image = rescale_image(uhd_image, 0.5)
    rng = np.random.default_rng(0)
    cases = {
        "blurred": (apply_gaussian_blur(image, 3), "blur_px", 3),
        "shaken": (convolve_image(image, make_motion_kernel(16, 0.5)), "shake_px", 16),
        "noisy": (add_camera_noise(image, 10, rng, NoiseProfile()), "noise_levels", 10),
        "compressed": (recompress_image(image, "JPEG", quality=15), "jpeg_quality", 15),
        "upscaled": (
            simulate_upscaling(image, 4, Image.BICUBIC),
            "detail_width_px",
            image.width / 4,
        ),
    }
    scorer = load_scorer("uhd-fast")
    assert scorer.details(image)["flags"] == []
    for flag, (distorted_image, column, expected) in cases.items():
        row = scorer.details(distorted_image)
        assert flag in row["flags"]
        assert set(row["flags"]) <= {flag, "blurred"}
        assert row["details"][column] == pytest.approx(expected, rel=0.3)
    assert scorer.details(adjust_exposure(image, -4))["flags"] == ["underexposed"]
    assert scorer.details(adjust_exposure(image, 3))["flags"] == ["overexposed"]


@pytest.mark.parametrize(
    ("size", "expected_flags"),
    [((2, 1), ["blank", "tiny"]), ((640, 480), ["blank"]), ((2000, 641), ["blank"])],
)
def test_blank_images_score_low_and_are_flagged(size, expected_flags):
    dark_frame = add_sensor_noise(Image.new("RGB", size, (6, 6, 6)), 2)
    rows = load_scorer("uhd-fast").details([Image.new("RGB", size, "gray"), dark_frame])
    assert [row["flags"] for row in rows] == [expected_flags] * 2
    assert max(row["score"] for row in rows) < 15


def test_details_appear_in_every_format_and_with_another_checkpoint(trained_run, invoke_cli):
    load_scorer("uhd-fast")
    apply_gaussian_blur(make_pattern(300, np.random.default_rng(0)), 4).save("a.png")
    result = invoke_cli("score", "a.png", "--details", "--html=a.html")
    assert "[blurred" in result.stdout
    assert "0 to 100, higher is better" in result.stderr
    assert all(text in Path("a.html").read_text() for text in ("blurred (", "0 to 100"))
    arguments = ("score", "a.png", "--details", "--checkpoint", trained_run.directory)
    json_row = json.loads(invoke_cli(*arguments, "--format=json").stdout)
    assert json_row["score"] == zoo.load(trained_run).score("a.png")
    assert list(json_row["details"]) == list(DETAIL_DECIMALS)
    (csv_row,) = csv.DictReader(invoke_cli(*arguments, "--format=csv").stdout.splitlines())
    assert csv_row["flags"].split() == json_row["flags"]
    assert float(csv_row["blur_px"]) == json_row["details"]["blur_px"]


def test_default_and_format_1_vit_load_with_other_cpu_kernels():
    names = ["uhd-fast", "uhd-fast-v1"]
    for name in names:
        load_scorer(name)
    FRACTAL.save("a.png")
    code = f"import zoo; print([zoo.load(n, precision='fp32').score('a.png') for n in {names}])"
    environment = os.environ | {"ATEN_CPU_CAPABILITY": "default"}
    scores = json.loads(subprocess.check_output([sys.executable, "-c", code], env=environment))
    assert scores == pytest.approx([RELEASED_SCORES[name] for name in names], abs=0.1)


def test_fine_tuning_adopts_the_label_scale(writable_label_table):
    load_scorer("uhd-fast")
    rows = [line.split(",") for line in writable_label_table.read_text().splitlines()[1:19]]
    lines = [f"{name},{1 + float(score) / 25}\n" for name, score, _ in rows]
    writable_label_table.write_text("".join(lines))
    run = zoo.train("uhd-fast", ["init=uhd-fast", f"data.labels={writable_label_table}"])
    assert -1 < zoo.load(run).score(make_pattern(64, np.random.default_rng(1))) < 8
