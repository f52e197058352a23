"""The audit passes an ideal scorer, and every injected fault fails exactly its own check."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from conftest import make_image
from PIL import Image

import zoo
from zoo.audits.checks import AuditScores, run_checks
from zoo.audits.result import AuditResult, ScoredVariant
from zoo.audits.variants import (
    ORIGINAL,
    RANKED_DISTORTIONS,
    VariantGenerator,
    add_sensor_noise,
    generate_blank_frames,
)
from zoo.components.details import FLAGS
from zoo.datasets.subjects import Subject
from zoo.distortions.operations import apply_gaussian_blur

NEUTRAL_CHANGES = ("original", "mount", "black and white", "mirror", "re-saved", "size")
CENTERED_SUBJECT = Subject((0.3, 0.3, 0.7, 0.7), is_distinct=True)


def score_ideally(source, key):
    if key[0] in NEUTRAL_CHANGES:
        return ScoredVariant(source, key, 75, [])
    points = {"strong": 20, "background blurred": 70}.get(key[-1], 5 if key[0] == "blank" else 50)
    return ScoredVariant(source, key, points, list(FLAGS))


@pytest.fixture(scope="module")
def generated_images():
    """Every variant of one image, by key."""
    generator = VariantGenerator(make_image(360, 240), image_index=0, thorough=True)
    return dict(generator.generate_variants(CENTERED_SUBJECT))


@pytest.fixture(scope="module")
def ideal_variants(generated_images):
    keys = [ORIGINAL, *generated_images]
    blank_key, _ = next(generate_blank_frames())
    variants = [score_ideally(source, key) for source in "ab" for key in keys]
    return [*variants, score_ideally("", blank_key)]


def run_checks_by_name(variants, training_points=75, noisy_points=60):
    clean = ScoredVariant("n", ("clean",), 70, [])
    noisy = ScoredVariant("n", ("noisy",), noisy_points, [])
    training_image = ScoredVariant("t", ORIGINAL, training_points, [])
    scores = AuditScores(variants, {"a"}, [training_image], [(clean, noisy)])
    return {check.name: check for check in run_checks(scores)}


def list_failed_checks(variants, **points):
    checks = run_checks_by_name(variants, **points)
    return [name for name, check in checks.items() if check.passed is False]


def replace_variants(variants, key_prefix, **fields):
    return [
        dataclasses.replace(variant, **fields)
        if variant.key[: len(key_prefix)] == key_prefix
        else variant
        for variant in variants
    ]


def test_ideal_scorer_passes(ideal_variants):
    assert list_failed_checks(ideal_variants) == []
    checks = run_checks_by_name(ideal_variants)
    assert len(checks) == 33
    assert [name for name, check in checks.items() if check.passed is None] == [
        "A blurred middle scores below a blurred background"
    ]


@pytest.mark.parametrize("training_points", [70, 80])
def test_gap_between_training_and_unseen_images_fails(ideal_variants, training_points):
    failed_checks = list_failed_checks(ideal_variants, training_points=training_points)
    assert failed_checks == ["Training photos against unseen ones"]


def test_higher_score_for_real_noise_fails(ideal_variants):
    failed_checks = list_failed_checks(ideal_variants, noisy_points=71)
    assert failed_checks == ["Real camera noise lowers the score"]


@pytest.mark.parametrize(
    ("key_prefix", "fields", "expected_name"),
    [
        (("mild noise",), {"points": 76}, "Mild camera-like noise"),
        (("1 px blur",), {"points": 75}, "Blur of 1 px"),
        (("2x upscaling",), {"points": 76}, "2x upscaling"),
        (("subject", "subject blurred"), {"points": 71}, "A blurred subject"),
        (("mount",), {"points": 81}, "plain mount"),
        (("black and white",), {"points": 69}, "black and white"),
        (("size", "333 px"), {"points": 71.5}, "sizes 4% apart"),
        (("mirror",), {"points": 72}, "mirror"),
        (("re-saved",), {"points": 78}, "quality 95"),
        (("blank",), {"points": 16}, "lens-cap"),
        (("thumbnail", "64 px"), {"points": 76}, "thumbnail"),
        (("noise", "speckle", "mild"), {"points": 10}, "strong noise in order"),
        (("upscaling", "bicubic", "mild"), {"points": 71}, "4x upscaling"),
        (("blur in a quarter", "centre"), {"points": 75}, "Blur in a quarter"),
        (("shaken",), {"flags": ["blurred"]}, "Plainly shaken"),
        (("original",), {"flags": ["noisy"]}, "no flag"),
    ],
)
def test_injected_fault_fails_only_its_check(ideal_variants, key_prefix, fields, expected_name):
    (failed_check,) = list_failed_checks(replace_variants(ideal_variants, key_prefix, **fields))
    assert expected_name in failed_check


def test_low_scores_for_shallow_focus_fail(ideal_variants):
    variants = [
        dataclasses.replace(variant, points=variant.points - 11)
        if variant.source == "a"
        else variant
        for variant in ideal_variants
    ]
    check = run_checks_by_name(variants, training_points=70)[
        "Shallow-focus photos against the others"
    ]
    assert (check.passed, check.measured) == (False, -11)


def test_worst_cases_start_with_the_largest_violation(ideal_variants):
    variants = replace_variants(ideal_variants, ("thumbnail", "64 px"), points=76)
    check = run_checks_by_name(variants)["A thumbnail scores below its original"]
    assert [thumbnail.points for _, thumbnail in check.worst_cases] == [76, 76, 50, 50]
    assert check.measured == pytest.approx(100 * 4 / 6)


def test_cross_image_check_compares_different_images(ideal_variants):
    check = run_checks_by_name(ideal_variants)["An untouched photo beats another, strongly damaged"]
    assert {(first.source, second.source) for first, second in check.worst_cases} == {("a", "b")}


@pytest.mark.parametrize("family", RANKED_DISTORTIONS)
def test_strong_variants_have_a_larger_error_than_mild_ones(generated_images, family):
    original = np.asarray(make_image(360, 240), float)
    for kind in RANKED_DISTORTIONS[family]:
        mild_error, strong_error = (
            np.abs(original - generated_images[family, kind, level]).mean()
            for level in ("mild", "strong")
        )
        assert 0 < mild_error < strong_error


def test_alternatives_rotate_over_the_images():
    border_colors = []
    for image_index in range(6):
        generator = VariantGenerator(make_image(), image_index, thorough=False)
        keys = [key for key, _ in generator.generate_variants(None)]
        border_colors += [key[1] for key in keys if key[0] == "mount"]
    assert border_colors == ["white", "black", "grey", "red", "cream", "white"]


def test_invisible_local_blur_is_omitted():
    generator = VariantGenerator(Image.new("RGB", (64, 64), "gray"), 0, thorough=False)
    changes = {key[0] for key, _ in generator.generate_variants(None)}
    assert "noise in a quarter" in changes
    assert "blur in a quarter" not in changes


@pytest.mark.parametrize(("noisy_points", "status"), [(60, 0), (71, 1)])
def test_exit_status_follows_the_checks(
    ideal_variants, noisy_points, status, invoke_cli, monkeypatch
):
    checks = run_checks_by_name(ideal_variants, noisy_points=noisy_points)
    result = AuditResult(list(checks.values()), image_count=2, read_errors=[])
    monkeypatch.setattr("zoo.audits.run.audit", lambda *args, **kwargs: result)
    output = invoke_cli("audit", "uhd-fast", "--photos=.", "--format=csv", status=status).stdout
    assert output.startswith("behaviour,measured,bar,unit,cases,verdict\n")


def test_command_prints_a_table_and_writes_json_and_html(
    trained_run, label_table, invoke_cli, monkeypatch
):
    monkeypatch.setattr("zoo.audits.run.detect_subject", lambda image: CENTERED_SUBJECT)
    Path("photos/shallow-focus").mkdir(parents=True)
    Path("pairs").mkdir()
    make_image(340, 200).save("photos/<b>.png")
    apply_gaussian_blur(make_image(340, 200, 1), 3).save("photos/shallow-focus/b.png")
    Path("photos/corrupt.jpg").write_text("not an image")
    predictions = (trained_run.directory / "predictions.csv").read_text().split()
    for split in ("train", "validation"):
        seen_image = next(row.split(",")[0] for row in predictions if f",{split}," in row)
        Path(f"photos/{split}.png").symlink_to(label_table.parent / seen_image)
    make_image().save("pairs/a_mean.png")
    add_sensor_noise(make_image(), 30).save("pairs/a_real.png")

    arguments = ("--photos=photos", "--noise-pairs=pairs", "--out=out")
    result = invoke_cli("audit", trained_run.directory, *arguments, status=1)

    document = json.loads(Path("out/audit.json").read_text())
    assert (document["photos"], document["passed"], len(document["unreadable"])) == (2, False, 1)
    rows = {row["behaviour"]: row for row in document["behaviours"]}
    assert rows["Training photos against unseen ones"]["cases"] == 2
    assert rows["Real camera noise lowers the score"]["cases"] == 1
    (noise_case,) = rows["Real camera noise lowers the score"]["worst"]
    assert [variant["version"] for variant in noise_case] == [["clean"], ["noisy"]]
    assert rows["Shallow-focus photos against the others"]["cases"] == 1
    assert rows["Good photos have no flag"]["cases"] == 0
    assert all(verdict in result.stdout for verdict in ("FAIL", "pass", "not measured"))
    page = Path("out/report.html").read_text()
    assert "&lt;b&gt;.png" in page
    assert "data:image/jpeg" in page


def test_noise_directory_without_pairs_is_rejected(trained_run, image_files):
    with pytest.raises(zoo.ZooError, match="no pair"):
        zoo.audit(trained_run, "photos", noise_pairs="photos")
