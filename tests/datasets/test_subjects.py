"""Fitting the subject's ellipse to an attention map."""

import numpy as np
import pytest
from conftest import make_image
from PIL import Image

from zoo.datasets import subjects


def detect_with_peaks(monkeypatch, *peaks):
    """Detect the subject in an attention map with a 3x3 peak at every (row, column)."""
    attention = np.ones((16, 16))
    for row, column in peaks:
        attention[row : row + 3, column : column + 3] = 9
    monkeypatch.setattr(subjects, "_compute_attention", lambda image: attention)
    return subjects.detect_subject(Image.new("RGB", (64, 48)))


def test_single_peak_is_the_subject(monkeypatch):
    subject = detect_with_peaks(monkeypatch, (9, 3))
    left, top, right, bottom = subject.box
    assert subject.is_distinct
    assert right - left < 0.5
    assert [(left + right) / 2, (top + bottom) / 2] == pytest.approx([4.5 / 16, 10.5 / 16])


@pytest.mark.parametrize("peaks", [[], [(2, 2), (11, 11)], [(0, 6)]], ids=["none", "two", "edge"])
def test_ambiguous_attention_falls_back_to_the_center(monkeypatch, peaks):
    expected = subjects.Subject((0.2, 0.2, 0.8, 0.8), is_distinct=False)
    assert detect_with_peaks(monkeypatch, *peaks) == expected


def test_blur_pair_blurs_the_background_first_and_the_subject_second():
    image = make_image(100, 100)
    pair = subjects.Subject((0.3, 0.3, 0.7, 0.7), is_distinct=True).make_blur_pair(image, 3)
    changes = [np.asarray(variant) != np.asarray(image) for variant in pair]
    assert [change[45:55, 45:55].any() for change in changes] == [False, True]
    assert [change[:20].any() for change in changes] == [True, False]
