"""The HTML report of a sweep."""

from collections.abc import Sequence

from zoo.reports.columns import ResultRow, format_tables, group_rows_by_set
from zoo.reports.pages import render_template, to_data_uri


def render_comparison_report(
    rows: Sequence[ResultRow], method: str, svg_figures: Sequence[bytes]
) -> str:
    """Render a sweep's report.

    Args:
        rows: Rows of results.csv.
        method: Description of the statistics in the tables.
        svg_figures: SVG files that plot the first image set.

    Returns:
        A self-contained HTML page.
    """
    first_set_rows = next(iter(group_rows_by_set(rows).values()))
    variants = [
        {"Variant": row["variant"], "Difference": row["differs"], "Errors": row["errors"]}
        for row in first_set_rows
    ]
    return render_template(
        "comparison",
        title="Comparison",
        method=method,
        tables=format_tables(rows),
        figures=[to_data_uri(figure, "svg+xml") for figure in svg_figures],
        variants=variants,
    )
