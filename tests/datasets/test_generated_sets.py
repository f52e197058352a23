"""The synthetic dataset and the ranked groups reproduce their released files for a seed."""

import csv
from pathlib import Path

import numpy as np
import pytest
from conftest import make_image
from PIL import Image

from zoo import ZooError
from zoo.datasets.ranked_groups import write_ranked_groups
from zoo.datasets.subjects import Subject
from zoo.datasets.synthetic import write_synthetic_dataset


def read_rows(table):
    return list(csv.DictReader(table.read_text().splitlines()))


def read_groups(table):
    """Return the (file stem, level) pairs of every group, without the image's directory."""
    groups = {}
    for row in read_rows(table):
        member = (Path(row["image"]).stem, int(row["score"]))
        groups.setdefault(Path(row["group"]).name, []).append(member)
    return groups


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


@pytest.fixture
def source_image():
    """An uncompressed file, so that its hash, which seeds the variants, is the same everywhere."""
    pixels = np.indices((64, 96, 3)).prod(0) % 251
    Image.fromarray(pixels.astype(np.uint8)).save("a b.bmp")
    return Path("a b.bmp")


def test_synthetic_dataset_is_pinned():
    rows = read_rows(write_synthetic_dataset(Path("out"), pattern_count=2, size=64))
    assert [tuple(row.values()) for row in rows[6:]] == [
        ("synthetic-001-0-blur.png", "78.51", "1"),
        ("synthetic-001-1-noise.png", "82.67", "1"),
        ("synthetic-001-2-compression.png", "71.35", "1"),
        ("synthetic-001-3-blur.png", "32.94", "1"),
        ("synthetic-001-4-noise.png", "18.54", "1"),
        ("synthetic-001-5-compression.png", "32.55", "1"),
    ]
    deviations = [read_pixels(Path("out", row["image"])).std() for row in rows[6:]]
    assert deviations == pytest.approx([21.26, 40.26, 37.36, 9.38, 49.53, 36.58], abs=0.1)


def test_synthetic_dataset_does_not_replace_a_different_file():
    path = Path("synthetic-000-1-noise.png")
    path.write_text("user data")
    with pytest.raises(ZooError, match="already exists"):
        write_synthetic_dataset(Path(), pattern_count=1, size=32)
    assert list(Path().iterdir()) == [path]
    assert path.read_text() == "user data"


def test_ranked_groups_are_pinned(source_image):
    table, _ = write_ranked_groups([source_image], Path("out"), seed=3)
    expected = {"equal": [("untouched", 2), ("original", 2), ("resaved", 2), ("reduced", 2)]}
    for stem, levels in {
        "blur-box-3": ["mild", "local"],
        "motion-linear-3": ["mild"],
        "noise-coarse-3": ["mild", "local"],
        "compression-jpeg-3": ["mild", "local"],
        "upscaling-lanczos-3": ["mild", "local"],
        "exposure-over-3": ["mild"],
        "banding-posterize-3": ["mild"],
    }.items():
        for level in levels:
            name = f"{stem}-{level}"
            expected[name] = [("untouched", 2), (name, 1), (f"{stem}-strong", 0)]
    assert read_groups(table) == expected
    directory = Path("out/a-b-56aa5b")
    assert (directory / "original.bmp").read_bytes() == source_image.read_bytes()
    deviations = [
        read_pixels(directory / f"blur-box-3-{level}.jpg").std()
        for level in ("local", "mild", "strong")
    ]
    assert deviations == pytest.approx([76.42, 58.97, 55.9], abs=0.1)


def test_subtle_groups_are_pinned(source_image, monkeypatch):
    subject = Subject((0.3, 0.3, 0.7, 0.7), is_distinct=True)
    monkeypatch.setattr("zoo.datasets.subjects.detect_subject", lambda image: subject)
    table, _ = write_ranked_groups([source_image], Path("out"), seed=3, subtle=True)
    assert read_groups(table) == {
        "equal-3": [("original", 2), ("monochrome", 2), ("resized-3", 2)],
        "slight-3": [("original", 2), ("slight-3", 1)],
        "subject-3": [("background-3", 1), ("subject-3", 0)],
        "blurred-3": [("original", 2), ("subject-3", 0)],
        "grainy-3": [("soft-3", 1), ("grainy-3", 0)],
    }
    for name, shape, deviation in (
        ("resized-3", (56, 84, 3), 72.73),
        ("slight-3", (64, 96, 3), 80.93),
        ("background-3", (47, 91, 3), 62.18),
        ("subject-3", (47, 91, 3), 80.01),
        ("soft-3", (47, 91, 3), 59.23),
        ("grainy-3", (47, 91, 3), 58.72),
    ):
        pixels = read_pixels(f"out/a-b-56aa5b/{name}.jpg")
        assert pixels.shape == shape
        assert pixels.std() == pytest.approx(deviation, abs=0.1)


def test_interrupted_ranked_groups_resume_with_identical_files(source_image):
    write_ranked_groups([source_image], Path("out"))
    contents = {path: path.read_bytes() for path in Path("out").glob("*/*")}
    for path in [*Path("out").glob("*/*-local.jpg"), *Path("out").glob("*/motion-*-strong.jpg")]:
        path.unlink()
    write_ranked_groups([source_image], Path("out"))
    assert {path: path.read_bytes() for path in Path("out").glob("*/*")} == contents


def test_cross_image_groups_pair_images_within_a_split():
    paths = [Path(f"{seed}.png") for seed in range(8)]
    for seed, path in enumerate(paths):
        make_image(32, 32, seed).save(path)
    rows = read_rows(write_ranked_groups(paths, Path("out"))[0])
    assert len({(row["image"], row["split"]) for row in rows}) == len(
        {row["image"] for row in rows}
    )
    members = [Path(row["image"]) for row in rows if row["group"].endswith("-across")]
    assert len(members) == 6 * 4 * 2  # Six images have a partner, in four families.
    for better, worse in zip(members[::2], members[1::2], strict=True):
        assert better.stem == "untouched"
        assert worse.stem.endswith("-strong")
        assert better.parent != worse.parent


def test_synth_command_reports_unreadable_images_and_skips_its_own_output(invoke_cli):
    Path("photos/out").mkdir(parents=True)
    make_image(32, 32).save("photos/a.png")
    make_image(32, 32, seed=1).save("photos/out/earlier.png")
    Path("photos/corrupt.png").write_text("not an image")
    arguments = ("data", "synth", "photos", "--out=photos/out", "--seed=4", "--rounds=2")
    assert "corrupt.png" in invoke_cli(*arguments, status=1).stderr
    groups = {row["group"] for row in read_rows(Path("photos/out/labels.csv"))}
    assert all(group.startswith("a-") for group in groups)
    motion_groups = {Path(group).name for group in groups if "motion" in group}
    assert motion_groups == {"motion-linear-4-mild", "motion-linear-5-mild"}
    assert "already exists" in invoke_cli(*arguments, status=2).stderr
    assert "requires PHOTOS" in invoke_cli("data", "synth", "--subtle", "--out=x", status=2).stderr


def test_reduced_variant_has_a_short_side_of_512():
    Image.new("RGB", (520, 650), "gray").save("a.png")
    write_ranked_groups([Path("a.png")], Path("out"))
    (path,) = Path("out").glob("*/reduced.jpg")
    assert read_pixels(path).shape == (640, 512, 3)


def test_synth_command_passes_the_seed_to_the_patterns(invoke_cli):
    invoke_cli("data", "synth", "--out=actual", "--seed=5")
    expected = read_rows(write_synthetic_dataset(Path("expected"), pattern_count=1, seed=5))
    assert read_rows(Path("actual/labels.csv"))[:6] == expected
