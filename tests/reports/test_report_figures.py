"""The data that each figure plots."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from reports.html_checks import assert_self_contained
from reports.result_rows import make_result_row

import zoo
from zoo.inference.base_scorer import ScoreRange
from zoo.inference.explanation import Explanation
from zoo.reports import figures
from zoo.reports.comparison import render_comparison_report


@pytest.fixture
def saved_figures(monkeypatch):
    """The figures that the test encodes. They are not rendered, which saves seconds."""
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *args, **kwargs: saved.append(figure))
    return saved


def get_error_bar(container):
    """Return a point's coordinates, and the two ends of its error bar."""
    marker, _, (bar,) = container.lines
    return np.concatenate([marker.get_xydata(), bar.get_segments()[0]]).astype(float)


def test_difference_plot_shows_each_srcc_and_interval(saved_figures):
    rows = [
        make_result_row("base", verdict="baseline"),
        make_result_row("new", srcc=0.7, srcc_difference=0.2, low=0.15, high=0.25, n=5)
        | {"all_images": False},
    ]
    figures.plot_srcc_differences(rows)
    srcc_axes, difference_axes = saved_figures[0].axes
    assert [label.get_text() for label in srcc_axes.get_yticklabels()] == ["base", "new"]
    np.testing.assert_allclose(
        get_error_bar(srcc_axes.containers[1]), [(0.7, 1), (0.69, 1), (0.71, 1)]
    )
    (difference,) = difference_axes.containers
    np.testing.assert_allclose(get_error_bar(difference), [(0.2, 1), (0.15, 1), (0.25, 1)])
    assert difference.lines[0].get_markerfacecolor() == "white"


def test_cost_plot_omits_rows_without_gmacs(saved_figures):
    costs = {"small": 2, "table": None, "large": 50}
    figures.plot_srcc_against_gmacs([make_result_row(n, gmacs=cost) for n, cost in costs.items()])
    (axes,) = saved_figures[0].axes
    assert [tuple(get_error_bar(point)[0]) for point in axes.containers] == [(2, 0.5), (50, 0.5)]
    assert [text.get_text() for text in saved_figures[0].legends[0].texts] == ["small", "large"]
    assert (axes.get_xlabel(), axes.get_xscale()) == ("GMACs per image", "log")


def test_curve_is_solid_for_test_and_dotted_for_validation(saved_figures):
    values = [(8, "test", 0.8), (2, "test", 0.2), (8, "validation", 0.7), (2, "validation", 0.3)]
    points = [(k, make_result_row("a", set=name, srcc=srcc)) for k, name, srcc in values]
    figures.plot_srcc_curves("graph.k", {"": points})
    lines = saved_figures[0].axes[0].lines
    assert {line.get_linestyle(): line.get_xydata().tolist() for line in lines} == {
        "-": [[2, 0.2], [8, 0.8]],
        ":": [[2, 0.3], [8, 0.7]],
    }


def make_explanation(score_range):
    return Explanation(
        file_name="a.jpg",
        score=30.0,
        score_range=score_range,
        findings=[],
        image=np.zeros((20, 40, 3), np.uint8),
        quality=np.array([[10.0, 90.0]]),
        positions=np.array([[0.25, 0.5], [0.75, 0.1]]),
        views=["native", "native"],
        attention=np.array([0.2, 0.8]),
        edges=(np.array([0, 0]), np.array([0, 1]), np.array([1.0, 0.5])),
    )


@pytest.mark.parametrize(("worst", "best"), [(0, 100), (100, 0)])
def test_quality_map_is_red_for_the_worst_score(saved_figures, worst, best):
    zoo.draw(make_explanation(ScoreRange(worst, best)), "map.png")
    overlay = saved_figures[0].axes[1].images[-1]
    red, _, blue, _ = overlay.to_rgba(np.array([worst, best])).T
    assert red[0] > blue[0] and red[1] < blue[1]
    assert overlay.get_clim() == (0, 100)


def test_quality_map_draws_nodes_and_edges_at_their_pixel_positions(saved_figures):
    zoo.draw(make_explanation(ScoreRange(0, 100)), "map.png")
    attention_axes, graph_axes = saved_figures[0].axes[2:]
    (nodes,) = attention_axes.collections
    assert nodes.get_offsets().tolist() == [[10, 10], [30, 2]]
    assert nodes.get_sizes().tolist() == [105, 420]
    edges = graph_axes.collections[0].get_segments()
    assert [edge.tolist() for edge in edges] == [[[10, 10], [30, 2]]]  # No self-loop.


def test_draw_checks_the_extension_and_keeps_an_existing_file(saved_figures):
    explanation = make_explanation(ScoreRange(0, 100))
    with pytest.raises(zoo.ZooError, match=r"map\.gif must end in"):
        zoo.draw(explanation, "map.gif")
    Path("map.png").write_text("user content")
    with pytest.raises(zoo.ZooError, match="--overwrite"):
        zoo.draw(explanation, "map.png")
    zoo.draw(explanation, "map.png", overwrite=True)
    assert Path("map.png").read_bytes() != b"user content"


def test_comparison_report_escapes_names():
    page = render_comparison_report([make_result_row("<b>a</b>")], "", [])
    assert page.count("<td>&lt;b&gt;a&lt;/b&gt;</td>") == 2
    assert "<b>" not in page


def test_run_report_shows_the_metrics_and_the_largest_errors_first(trained_run):
    page = (trained_run.directory / "report.html").read_text()
    assert_self_contained(page, expected_image_count=13)  # The plot, and 12 thumbnails.
    srcc = trained_run.metrics["test"]["srcc"]
    assert f"<td>test</td><td>12</td><td>{srcc:.4f}</td>" in page
    predictions = pd.read_csv(trained_run.directory / "predictions.csv").query("split == 'test'")
    errors = (predictions["prediction"] - predictions["label"]).abs()
    expected_names = predictions["image"][errors.sort_values(ascending=False).index].tolist()
    assert re.findall("<br>(.*)</figcaption>", page) == expected_names
