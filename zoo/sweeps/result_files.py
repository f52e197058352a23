"""The files of a sweep's results: tables, the report and the figures."""

from collections.abc import Sequence
from typing import Any

from zoo.io.files import write_files
from zoo.io.outputs import OutputFiles
from zoo.io.text import format_csv, format_json
from zoo.reports import figures
from zoo.reports.columns import ResultRow, format_tables, group_rows_by_set
from zoo.reports.comparison import render_comparison_report
from zoo.reports.latex import format_latex_tables, make_default_label
from zoo.reports.markdown import format_markdown_table
from zoo.sweeps.planning import SweepPlan
from zoo.sweeps.results import SweepResults
from zoo.sweeps.rows import Variant, format_axis_name, format_variant_name

RESULTS_FORMAT = 2
_FORMAT_1_PREFIX = b'{\n  "format": 1,\n  "method": "Mean'
_TEXT_FILENAMES = (
    "results.csv",
    "results.json",
    "results.md",
    "results.tex",
    "report.html",
    "runs.csv",
)


class ResultFiles:
    """The result files of a plan. The constructor checks their paths, and writes nothing.

    Args:
        plan: The sweep's plan.
        overwrite: Whether to replace existing files that `zoo` did not write, or that were edited.

    Raises:
        ZooError: If a file is an input, or cannot be replaced without `overwrite`.
    """

    def __init__(self, plan: SweepPlan, *, overwrite: bool = False) -> None:
        self._plan = plan
        self._numeric_axes = _find_numeric_axes(plan.variants)
        self._has_costs = bool(plan.variants) or plan.has_checkpoints
        figure_names = ["srcc", "gmacs"] if self._has_costs else ["srcc"]
        figure_names += [f"curve-{format_axis_name(key)}" for key in self._numeric_axes]
        directory = plan.output_directory
        paths = [directory / name for name in _TEXT_FILENAMES]
        paths += [directory / "figures" / f"{name}.pdf" for name in figure_names]
        self._outputs = OutputFiles(
            paths,
            plan.input_files,
            overwrite=overwrite or self._has_format_1_results(),
            directory=directory,
        )

    def write(self, results: SweepResults) -> None:
        """Write all the files atomically. `results.rows` must not be empty."""
        rows = results.rows
        method = results.method
        settings = self._plan.settings
        if self._has_format_1_results():
            self._back_up_format_1_results()
        markdown_tables = [
            format_markdown_table(title, table)
            for title, table in format_tables(rows, settings.columns).items()
        ]
        label = settings.label or make_default_label(results.directory)
        encoded_figures = self._plot_figures(rows)
        self._outputs.write(  # In the order of the constructor's paths.
            format_csv(rows),
            format_json({"format": RESULTS_FORMAT, "method": method, "results": rows}),
            "\n".join([*markdown_tables, method, ""]),
            format_latex_tables(rows, settings.columns, method, label),
            render_comparison_report(rows, method, [figure.svg for figure in encoded_figures]),
            format_csv(results.runs),
            *(figure.pdf for figure in encoded_figures),
        )

    def _plot_figures(self, rows: Sequence[ResultRow]) -> list[figures.EncodedFigure]:
        first_set_rows = next(iter(group_rows_by_set(rows).values()))
        encoded_figures = [figures.plot_srcc_differences(first_set_rows)]
        if self._has_costs:
            encoded_figures.append(figures.plot_srcc_against_gmacs(first_set_rows))
        for key in self._numeric_axes:
            series = _group_curve_points(self._plan.variants, key, rows)
            encoded_figures.append(figures.plot_srcc_curves(format_axis_name(key), series))
        return encoded_figures

    def _has_format_1_results(self) -> bool:
        path = self._plan.output_directory / "results.json"
        return path.is_file() and path.read_bytes().startswith(_FORMAT_1_PREFIX)

    def _back_up_format_1_results(self) -> None:
        """Copy every existing file: format 1 stored no hashes, so edits cannot be detected."""
        backup_directory = self._plan.output_directory / "results-format-1"
        existing_paths = [path for path in self._outputs.files if path.exists()]
        write_files({backup_directory / path.name: path.read_bytes() for path in existing_paths})


def _find_numeric_axes(variants: Sequence[Variant]) -> list[str]:
    """Return the varied keys that have only numeric values, and more than one."""
    values_by_key: dict[str, list[Any]] = {}
    for variant in variants:
        for key, value in variant.axis_values.items():
            values_by_key.setdefault(key, []).append(value)
    return [
        key
        for key, values in values_by_key.items()
        # `type` rather than `isinstance`, which would accept booleans.
        if all(type(value) in (int, float) for value in values) and len(set(values)) > 1
    ]


def _group_curve_points(
    variants: Sequence[Variant], axis_key: str, rows: Sequence[ResultRow]
) -> dict[str, list[figures.CurvePoint]]:
    """Group the rows into curves, whose variants differ only in `axis_key`."""
    series: dict[str, list[figures.CurvePoint]] = {}
    for variant in variants:
        if axis_key not in variant.axis_values:
            continue
        other_values = dict(variant.axis_values)
        x = other_values.pop(axis_key)
        points = series.setdefault(format_variant_name(variant.base_name, other_values), [])
        points.extend((x, row) for row in rows if row["variant"] == variant.name)
    return series
