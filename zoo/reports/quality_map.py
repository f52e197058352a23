"""The figure of an explanation: the image, its local quality, the attention and the graph."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image

from zoo.errors import ZooError
from zoo.inference.explanation import Explanation
from zoo.io.outputs import OutputFiles
from zoo.reports.plots import create_figure, encode_figure
from zoo.utils.terminal import escape_control_characters

_MAX_EDGES = 1500
_IMAGE_FORMATS = ("png", "jpg", "jpeg", "svg", "pdf")
_VIEW_COLORS = ("C9", "C1", "C2", "C6")


def draw(explanation: Explanation, out: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Draw an explanation as four panels: image, local quality, attention and graph.

    Args:
        explanation: The result of `scorer.explain(image)`.
        out: The output file. Its extension selects the format: `.png`, `.jpg`, `.svg` or `.pdf`.
        overwrite: Whether to replace an existing file that `zoo` did not write, or that was edited.

    Raises:
        ZooError: If `out` has another extension, or cannot be replaced without `overwrite`.
    """
    image_format = get_image_format(Path(out))
    output = OutputFiles([Path(out)], overwrite=overwrite)
    output.write(render_explanation(explanation, image_format))


def get_image_format(out: Path) -> str:
    """Return the lowercase extension of `out`, or raise `ZooError` if it is not supported."""
    image_format = out.suffix[1:].lower()
    if image_format not in _IMAGE_FORMATS:
        raise ZooError(f"--out: {out} must end in .png, .jpg, .svg or .pdf")
    return image_format


def render_explanation(explanation: Explanation, image_format: str) -> bytes:
    """Render the four panels of an explanation.

    Args:
        explanation: The result of `scorer.explain(image)`.
        image_format: A result of `get_image_format`.

    Returns:
        The bytes of the file.
    """
    height, width = explanation.image.shape[:2]
    grayscale = Image.fromarray(explanation.image).convert("L")
    darkened = grayscale.point(lambda level: level * 3 // 5).convert("RGB")
    backgrounds = (explanation.image, grayscale.convert("RGB"), darkened, darkened)
    points = explanation.positions * (width, height)
    extent = (0.0, width, height, 0.0)
    with create_figure(11, float(np.clip(10 * height / width, 2, 13)) + 1.1) as figure:
        panels = figure.subplots(2, 2).ravel()
        image_axes, quality_axes, attention_axes, graph_axes = panels
        for axes, background in zip(panels, backgrounds, strict=True):
            axes.imshow(background, extent=extent, interpolation="bilinear")
        figure.suptitle("\n".join(explanation.findings), fontsize=10)
        name = escape_control_characters(explanation.file_name)[-60:] or "Score"
        image_axes.set_title(f"{name}: {explanation.score:.3g}")
        _draw_local_quality(figure, quality_axes, explanation, extent)
        _draw_edges(graph_axes, points, *explanation.edges)
        _draw_nodes(attention_axes, graph_axes, points, explanation)
        figure.legend(loc="outside lower center", ncols=4, frameon=False, title="Nodes by view")
        for axes in panels:
            axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])
            axes.axis("off")
        return encode_figure(figure, image_format)


def _draw_local_quality(
    figure: Figure, axes: Axes, explanation: Explanation, extent: tuple[float, float, float, float]
) -> None:
    """Overlay the quality map, with red for the worst score, and add its color bar."""
    score_range = explanation.score_range
    low, high = sorted((score_range.worst, score_range.best))
    overlay = axes.imshow(
        explanation.quality,
        "RdYlBu" if score_range.sign > 0 else "RdYlBu_r",
        vmin=low,
        vmax=high,
        alpha=0.62,
        extent=extent,
        interpolation="bicubic",
    )
    color_bar = figure.colorbar(overlay, cax=axes.inset_axes((1.015, 0, 0.025, 1)))
    color_bar.ax.axhline(explanation.score, color="black")
    axes.set_title(f"Local quality: {score_range} (line: image score)")


def _draw_nodes(
    attention_axes: Axes, graph_axes: Axes, points: np.ndarray, explanation: Explanation
) -> None:
    """Draw the nodes at `points` [nodes, 2] in both panels, with one color for each view."""
    attention = explanation.attention
    areas = attention / attention.max() * min(420, 9000 / len(points))
    graph_node_area = min(30, 3000 / len(points))
    for index, view in enumerate(dict.fromkeys(explanation.views)):
        mask = np.array(explanation.views) == view
        x, y = points[mask].T
        color = _VIEW_COLORS[index % len(_VIEW_COLORS)]
        style: dict[str, Any] = {"color": color, "edgecolors": "white", "linewidths": 0.5}
        attention_axes.scatter(x, y, areas[mask], alpha=0.85, **style)
        graph_axes.scatter(x, y, graph_node_area, label=view, zorder=3, **style)
    attention_axes.set_title("Attention (marker area: node weight)")


def _draw_edges(
    axes: Axes, points: np.ndarray, source: np.ndarray, target: np.ndarray, weight: np.ndarray
) -> None:
    """Draw the `_MAX_EDGES` edges of highest weight, without self-loops."""
    axes.set_title("Graph (highest-weight edges)" if len(source) > _MAX_EDGES else "Graph")
    candidates = np.flatnonzero(source != target)
    order = np.argsort(-weight[candidates])[:_MAX_EDGES]
    indices = candidates[order]
    if not len(indices):
        return
    source, target, weight = source[indices], target[indices], weight[indices]
    starts, ends = points[source], points[target]
    segments = np.stack([starts, ends], 1)
    alpha = 0.15 + 0.6 * weight / max(weight.max(), 1e-12)
    axes.add_collection(LineCollection(list(segments), colors="white", linewidths=0.7, alpha=alpha))
