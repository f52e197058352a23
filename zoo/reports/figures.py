"""The figures of a sweep, sized for one or two columns of a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from zoo.reports.columns import ResultRow, get_central_value, is_partial
from zoo.reports.plots import BLUE, GRAY, ORANGE, create_figure, encode_figure

type CurvePoint = tuple[float, ResultRow]  # The value of the varied key, and the row.

_ONE_COLUMN_INCHES = 3.3
_TWO_COLUMN_INCHES = 6.8
_MARKERS = "os^Dv<>Pph"  # One for each of matplotlib's ten default colors.
_VERDICT_COLORS = {"better": BLUE, "worse": ORANGE}


@dataclass(frozen=True)
class EncodedFigure:
    """A figure as a PDF file for a paper, and as an SVG file for the HTML report."""

    pdf: bytes
    svg: bytes

    @classmethod
    def from_figure(cls, figure: Figure) -> Self:
        """Encode `figure` in both formats."""
        pdf = encode_figure(figure, "pdf")
        figure.set_layout_engine("none")  # Reuses the layout, which is half of the encoding time.
        return cls(pdf, encode_figure(figure, "svg"))


def plot_srcc_differences(rows: Sequence[ResultRow]) -> EncodedFigure:
    """Plot each row's SRCC beside its difference from the baseline.

    Args:
        rows: The rows of one image set, from top to bottom.
    """
    with create_figure(_TWO_COLUMN_INCHES, 0.8 + 0.22 * len(rows)) as figure:
        srcc_axes, difference_axes = figure.subplots(1, 2, sharey=True)
        for index, row in enumerate(rows):
            style = _get_point_style(row, "o", _VERDICT_COLORS.get(row["verdict"], GRAY))
            if row["srcc"] is not None:
                srcc = get_central_value(row, "srcc")
                srcc_axes.errorbar(srcc, index, xerr=row["srcc_std"], **style)
            if row["verdict"] == "baseline":
                difference_axes.annotate(
                    " baseline", (0, index), va="center", color=GRAY, annotation_clip=False
                )
            if row["srcc_difference"] is not None:
                margin = None if row["high"] is None else row["high"] - row["srcc_difference"]
                difference_axes.errorbar(row["srcc_difference"], index, xerr=margin, **style)
        difference_axes.axvline(0, color="black", linewidth=0.8)
        srcc_axes.set_yticks(range(len(rows)), [_shorten_name(row["variant"], 44) for row in rows])
        srcc_axes.set(
            xlabel=f"{_format_srcc_label(rows)} ± standard deviation", ylim=(len(rows) - 0.5, -0.5)
        )
        difference_axes.set(xlabel="ΔSRCC and confidence interval")
        return EncodedFigure.from_figure(figure)


def plot_srcc_against_gmacs(rows: Sequence[ResultRow]) -> EncodedFigure:
    """Plot SRCC against cost. A legend names the points, since labels overlap at equal cost.

    Args:
        rows: The rows of one image set. Rows without GMACs or SRCC are omitted.
    """
    rows = [row for row in rows if row["gmacs"] and row["srcc"] is not None]
    legend_column_count = 1 + len(rows) // 18
    with create_figure(_ONE_COLUMN_INCHES + 2.2 * legend_column_count, 3.2) as figure:
        axes = figure.subplots()
        handles = []
        labels = []
        for index, row in enumerate(rows):
            style = _get_point_style(row, _MARKERS[(index + index // 10) % 10], f"C{index % 10}")
            point = (row["gmacs"], get_central_value(row, "srcc") or 0)
            handles.append(axes.errorbar(*point, row["srcc_std"], **style).lines[0])
            label = _shorten_name(row["variant"], 30)
            if len(rows) > len(_MARKERS):  # Colors and markers repeat, so number the points.
                axes.annotate(str(row["rank"]), point, (3, 1), textcoords="offset points", size=6)
                label = f"{row['rank']}  {label}"
            labels.append(label)
        _configure_x_axis(axes, [row["gmacs"] for row in rows], min_log_ratio=10)
        axes.set(xlabel="GMACs per image", ylabel=_format_srcc_label(rows))
        if rows:
            figure.legend(
                handles, labels, loc="outside right upper", ncols=legend_column_count, frameon=False
            )
        return EncodedFigure.from_figure(figure)


def plot_srcc_curves(axis_name: str, series: Mapping[str, Sequence[CurvePoint]]) -> EncodedFigure:
    """Plot SRCC along a numeric axis of `vary`: solid for test, and dotted for validation.

    Args:
        axis_name: Label of the x axis.
        series: For each curve's name, its points on all image sets.
    """
    all_points = [point for points in series.values() for point in points]
    line_styles: dict[str, Any] = {"validation": "-"}
    if any(row["set"] == "test" for _, row in all_points):
        line_styles = {"test": "-", "validation": ":"}
    primary_set = next(iter(line_styles))
    handles = [
        Line2D([], [], color=GRAY, linestyle=line_style, label=set_name)
        for set_name, line_style in line_styles.items()
    ]
    with create_figure(_ONE_COLUMN_INCHES, 2.5 + 0.18 * len(series)) as figure:
        axes = figure.subplots()
        for index, (name, points) in enumerate(series.items()):
            color = f"C{index % 10}"
            for set_name, line_style in line_styles.items():
                x, srcc, std = _get_curve_values(points, set_name)
                (line,) = axes.plot(x, srcc, line_style, color=color, linewidth=1.2)
                if set_name != primary_set:
                    continue
                line.set(marker=_MARKERS[index % 10], markersize=3.5, label=_shorten_name(name, 24))
                axes.fill_between(x, srcc - std, srcc + std, color=color, alpha=0.13, linewidth=0)
                if len(series) > 1:
                    handles.append(line)
        _configure_x_axis(axes, [value for value, _ in all_points], min_log_ratio=30)
        axes.set(xlabel=axis_name, ylabel="SRCC")
        labels = [str(handle.get_label()) for handle in handles]
        figure.legend(handles, labels, loc="outside upper center", ncols=2, frameon=False)
        return EncodedFigure.from_figure(figure)


def _get_curve_values(
    points: Sequence[CurvePoint], set_name: str
) -> tuple[list[float], np.ndarray, np.ndarray]:
    """Return the x values of one image set in ascending order, and their SRCC and deviation."""
    selected = [(x, row) for x, row in points if row["set"] == set_name and row["srcc"] is not None]
    selected.sort(key=lambda point: point[0])
    srcc = np.array([get_central_value(row, "srcc") or 0 for _, row in selected])
    std = np.array([row["srcc_std"] or 0 for _, row in selected])
    return [x for x, _ in selected], srcc, std


def _configure_x_axis(axes: Axes, values: Sequence[float], min_log_ratio: float) -> None:
    """Use a logarithmic axis if `max(values) / min(values)` is at least `min_log_ratio`."""
    if values and min(values) > 0 and max(values) >= min_log_ratio * min(values):
        axes.set_xscale("log")
        has_few_decades = max(values) < 300 * min(values)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if has_few_decades else (1,)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        is_integer = all(isinstance(value, int) for value in values)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 4, 5, 10], integer=is_integer))
        axes.ticklabel_format(axis="x", useOffset=False)


def _get_point_style(row: ResultRow, marker: str, color: str) -> dict[str, Any]:
    """Return the options of `errorbar`. The marker of a partial row is hollow."""
    face_color = "white" if is_partial(row) else color
    return {"fmt": marker, "color": color, "mfc": face_color, "markersize": 4.5, "elinewidth": 0.9}


def _format_srcc_label(rows: Sequence[ResultRow]) -> str:
    return f"SRCC ({rows[0]['set']})" if rows else "SRCC"


def _shorten_name(name: str, max_length: int) -> str:
    if len(name) <= max_length:
        return name
    return f"{name[: max_length // 2 - 1]}…{name[-max_length // 2 :]}"
