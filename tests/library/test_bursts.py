"""Grouping of near-duplicate frames, and selection of each group's best frame."""

import json
import os

import numpy as np
import pytest
from conftest import make_image
from PIL import ExifTags, Image, ImageFilter

import zoo
from zoo.library.bursts import group_frames


def make_signatures(scene_count, frames_per_scene, flipped_bit_count):
    """Return packed signatures in which the frames of a scene are consecutive."""
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(scene_count, 512), dtype=bool).repeat(frames_per_scene, 0)
    return np.packbits(bits ^ (rng.random(bits.shape) < flipped_bit_count / 512), axis=1)


def test_shuffled_undated_frames_are_grouped_by_scene():
    order = np.random.default_rng(1).permutation(4000)
    bursts = group_frames(make_signatures(1000, 4, 25)[order], np.full(4000, np.nan))
    assert len(set(bursts)) == len(set(zip(bursts, order // 4, strict=True))) == 1000


@pytest.mark.parametrize(
    ("distance", "times", "expected"),
    [
        (0, [0, 1, 3600], [1, 1, 2]),
        (0, [0, np.nan, 3600], [1, 2, 2]),
        (100, [0, 1, 30], [1, 1, 2]),
        (100, [np.nan] * 3, [1, 2, 3]),
        (250, [0, 0.1, 0.2], [1, 2, 3]),
    ],
)
def test_distance_threshold_depends_on_capture_interval(distance, times, expected):
    bits = np.zeros((3, 512), bool)
    bits[1, :distance] = True
    bits[2, distance // 2 : distance * 3 // 2] = True
    assert group_frames(np.packbits(bits, axis=1), np.array(times, float)).tolist() == expected


def test_sharpest_frame_of_each_burst_is_marked_best(detail_checkpoint, detail_scorer, invoke_cli):
    image = make_image(400, 300)
    exif = Image.Exif()
    for name, blur, time in (("a", 1.5, "10:00:00"), ("b", 0, "10:00:01"), ("c", 1, "15:00:00")):
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2026:05:04 {time}"
        image.filter(ImageFilter.GaussianBlur(blur)).save(f"{name}.jpg", exif=exif, quality=95)
    arguments = ["score", ".", f"--checkpoint={detail_checkpoint}", "--bursts", "--format=json"]
    rows = map(json.loads, invoke_cli(*arguments).stdout.splitlines())
    assert [(row["burst"], row["best"]) for row in rows] == [(1, False), (1, True), (2, True)]

    zoo.scan(".", detail_scorer, out="a.csv", details=True)
    lines = invoke_cli("score", "a.csv", "--best-only").stdout.splitlines()
    assert [line.split()[4] for line in lines] == ["b.jpg", "c.jpg"]

    zoo.scan(".", detail_scorer, out="a.csv", bursts=True)
    os.remove("b.jpg")
    assert [row["best"] for row in zoo.scan(".", detail_scorer, out="a.csv")] == [True, True]
