"""The text, Markdown and LaTeX tables of a sweep."""

import pytest
from reports.result_rows import make_result_row

from zoo.reports.columns import format_tables
from zoo.reports.latex import escape_latex, format_latex_tables
from zoo.reports.markdown import format_markdown_table


def get_latex_cells(text, variant):
    (line,) = [line for line in text.splitlines() if line.startswith(variant)]
    return line.removesuffix(r" \\").split(" & ")


def test_special_characters_are_escaped():
    name = r"\input{x} 5% a_b|<b>$"
    assert escape_latex(name) == (
        r"\textbackslash{}input\{x\} 5\% a\_b\textbar{}\textless{}b\textgreater{}\$"
    )
    assert escape_latex("λ ≥ Γ -- [a]") == r"$\lambda$ $\geq$ $\Gamma$ -{}- {[}a{]}"
    assert format_markdown_table("_t", [{"Variant": name, "SRCC": "0.5"}]).splitlines() == [
        r"### \_t",
        "",
        "| Variant | SRCC |",
        "|---|---|",
        r"| \\input{x} 5% a_b\|\<b\>\$ | 0.5 |",
    ]


def test_cells_on_one_split_show_the_mean_over_seeds():
    row = make_result_row("a", srcc_difference=-0.02, low=-0.05, high=0.01, published=0.859)
    assert format_tables([row]) == {
        "test: 12 images": [
            {
                "#": "1",
                "Variant": "a",
                "Seeds": "3",
                "Val. SRCC": "0.600",
                "SRCC": "0.500 ± 0.010",
                "ΔSRCC": "-0.020 (-0.050, +0.010)",
                "Verdict": "no clear difference",
                "M params": "2.50",
                "GMACs": "<0.01",
                "Train s": "61",
                "Published SRCC": "0.859",
            }
        ]
    }


def test_cells_on_several_splits_show_the_median_and_range():
    (cells,) = format_tables([make_result_row("a", splits=5)])["test: 12 images per split"]
    assert cells["SRCC"] == "0.550 ± 0.010"
    assert cells["SRCC range"] == "0.400 to 0.700"
    assert "Seeds" not in cells


@pytest.mark.parametrize(
    ("all_images", "expected_titles"),
    [(True, ["Variant", "GMACs", "SRCC"]), (False, ["Variant", "GMACs", "SRCC", "Images"])],
)
def test_requested_columns_gain_the_variant_and_a_partial_image_count(all_images, expected_titles):
    tables = format_tables([make_result_row("a", all_images=all_images)], ["gmacs", "srcc"])
    assert list(tables["test: 12 images"][0]) == expected_titles


def test_latex_marks_the_best_complete_row_and_significant_differences():
    rows = [
        make_result_row("graph", srcc=0.5, rmse=9),
        make_result_row("plain", srcc=-0.2, rmse=7, verdict="worse"),
        make_result_row("table", srcc=0.9, verdict="better"),
        make_result_row("partial", srcc=1, rmse=1, all_images=False),
        make_result_row("broken", srcc=None, srcc_std=None, n=0, verdict="failed"),
    ]
    text = format_latex_tables(rows, ["srcc", "rmse"], "", "tab:x")
    std = r"{\scriptsize\,$\pm$\,0.010}"
    assert get_latex_cells(text, "Variant") == ["Variant", "SRCC", "RMSE"]
    assert get_latex_cells(text, "graph") == ["graph", f"0.500{std}", "9.000"]
    assert get_latex_cells(text, "plain")[1:] == [
        rf"$-$0.200{std}\rlap{{$^{{\downarrow}}$}}",
        r"\textbf{7.000}",
    ]
    assert get_latex_cells(text, "table")[1:] == [
        rf"\textbf{{0.900}}{std}\rlap{{$^{{\uparrow}}$}}",
        "--",
    ]
    assert get_latex_cells(text, "partial") == [r"partial$^{\ddagger}$", f"1.000{std}", "1.000"]
    assert get_latex_cells(text, "broken") == ["broken (failed)", "--", "--"]


def test_latex_has_a_labeled_table_for_each_set_except_validation():
    rows = [make_result_row("a", set=name) for name in ("test", "validation", "live 2")]
    text = format_latex_tables(rows, ["srcc"], "", "tab:x")
    assert [line for line in text.splitlines() if line.startswith(r"\label")] == [
        r"\label{tab:x}\smallskip",
        r"\label{tab:x-live-2}\smallskip",
    ]
    assert r"\textbf" not in text  # A single row is not ranked.
