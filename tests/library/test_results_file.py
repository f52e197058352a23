"""Validation, selection, summaries and sidecars, from results files with known values."""

import json
import re
from pathlib import Path

import pytest

import zoo
from zoo.components.details import DETAIL_DECIMALS
from zoo.errors import ZooError
from zoo.library.job import get_file_stamp
from zoo.library.results_file import IncompatibleResultsError, ResultsFile
from zoo.library.xmp import XmpPacket

SIGNATURE_A = "00" * 64
SIGNATURE_B = "ff" * 64


def make_row(path, score, blur_px=0.0, **columns):
    """Create an empty file at `path`, and return a valid row for it."""
    Path(path).touch()
    return {
        "path": path,
        "score": score,
        "flags": [],
        "details": dict.fromkeys(DETAIL_DECIMALS, 0) | {"blur_px": blur_px},
        "spot": [0.5, 0.5],
        "signature": SIGNATURE_A,
        "stamp": get_file_stamp(path),
        "scale": "from 0 to 100",
        "checkpoint": "model@0",
        "precision": "auto",
        "format": 1,
    } | columns


def scan_rows(rows, filename="a.csv", **options):
    ResultsFile(Path(filename)).write_rows(rows)
    return zoo.scan(filename, **options)


@pytest.fixture
def burst_results():
    """A burst of three frames, of which b.jpg is the best, and one unrelated image."""
    rows = [
        make_row("a.jpg", 45.0, flags=["noisy"]),
        make_row("b.jpg", 65.0),
        make_row("c.jpg", 41.0, flags=["noisy"]),
        make_row("d.jpg", 62.0, signature=SIGNATURE_B),
    ]
    return scan_rows(rows, bursts=True)


def test_invalid_csv_cell_is_reported_with_its_row_and_column():
    message = 'a.csv: row 1, column `score`: expected a number, got "n/a"'
    with pytest.raises(IncompatibleResultsError, match=re.escape(message)):
        scan_rows([make_row("a.jpg", "n/a")])


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("score", float("nan")),
        ("spot", [0.5]),
        ("scale", 100),
        ("scale", "0 to 100"),
        ("details", []),
        ("flags", "noisy"),
        ("signature", "00"),
        ("checkpoint", None),
        ("format", "1"),
    ],
)
def test_invalid_json_value_is_reported_with_its_row_and_column(column, value):
    message = f"row 2, column `{column}`: expected .*, got {re.escape(json.dumps(value))}"
    with pytest.raises(IncompatibleResultsError, match=message):
        scan_rows([make_row("a.jpg", 1.0), make_row("b.jpg", 2.0) | {column: value}], "a.jsonl")


def test_short_row_is_dropped_only_if_it_is_the_last():
    scan_rows([make_row("a.jpg", 1.0), make_row("b.jpg", 2.0)])
    header, first, second = Path("a.csv").read_text().splitlines(keepends=True)
    Path("a.csv").write_text(f"{header}{first}{second}c.jpg,3\n")
    assert len(list(zoo.scan("a.csv"))) == 2
    Path("a.csv").write_text(f"{header}{first}c.jpg,3\n{second}")
    with pytest.raises(IncompatibleResultsError, match=r"row 2: expected \d+ cells, got 2"):
        zoo.scan("a.csv")


def test_newer_format_is_rejected():
    with pytest.raises(ZooError, match="format 2 requires a newer release"):
        scan_rows([make_row("a.jpg", 1.0, format=2)])


@pytest.mark.parametrize(("sort", "expected"), [("best", [1, 2, 4]), ("worst", [4, 2, 1])])
def test_sort_order_is_reversed_when_lower_is_better(sort, expected):
    results = scan_rows(
        [make_row(f"{score}.jpg", score, scale="from 5 to 1") for score in (2, 4, 1)]
    )
    assert [row["score"] for row in results.select(sort=sort)] == expected


@pytest.mark.parametrize(("blurred_score", "expected"), [(73.0, "a.jpg"), (75.0, "b.jpg")])
def test_best_frame_selection_penalizes_measured_blur(blurred_score, expected):
    # The penalty for 0.5 px is 20 * ln(2) = 13.9 points.
    rows = [make_row("a.jpg", 60.0), make_row("b.jpg", blurred_score, blur_px=0.5)]
    results = scan_rows(rows, bursts=True)
    assert [row["path"] for row in results.select(best_only=True)] == [expected]


def test_summary_counts_scores_flags_and_bursts(burst_results):
    summary = burst_results.summary()
    assert summary.quartiles == [41, 44, 53.5, 62.75, 65]
    assert summary.histogram == [0, 0, 0, 0, 2, 0, 2, 0, 0, 0]
    assert {flag: count for flag, count in summary.flags.items() if count} == {"noisy": 2}
    assert (summary.burst_count, summary.redundant_frame_count) == (1, 2)


def test_only_the_best_frame_of_a_multi_frame_burst_gets_the_keyword(burst_results):
    burst_results.write_xmp()
    packets = [XmpPacket(Path(f"{stem}.jpg.xmp").read_bytes()) for stem in "abcd"]
    keywords = [packet.get_items("dc:subject") for packet in packets]
    assert keywords == [["noisy"], ["best of burst"], ["noisy"], []]


def test_sidecars_are_written_only_for_selected_images(burst_results):
    assert burst_results.select(top=1).write_xmp().image_count == 1
    assert [path.name for path in Path().glob("*.xmp")] == ["b.jpg.xmp"]
