"""Detection of a solid border around an image, in operations that can be exported.

Axis 0 is x and axis 1 is y. A line is a column on axis 0, and a row on axis 1.
"""

import torch
from torch import Tensor

from zoo.components.samplers.resizing import sides

_COLOR_TOLERANCE = 8 / 255  # The maximum deviation within a border, including JPEG error.
_RINGING_MARGIN = 3  # Content pixels that resizing and compression mix with the border.
_PROBE_LINE_COUNT = 256  # The approximate number of lines that are read per axis.
_MIN_CONTENT_SIDE = 32
_MIN_EDGE_FRACTION = 0.6  # Of a line just inside a straight edge that differs from the border.


def detect_content_box(image: Tensor) -> Tensor:
    """Find the part of an image that lies inside a solid border.

    A border has one color, covers at least two sides, and meets the content in a straight edge. A
    subject on a plain background has no such edge, so its background is kept.

    Args:
        image: `[3, height, width]`, in uint8 or as floats in 0..1.

    Returns:
        `[4]` in int64: left, top, right and bottom, in pixels. Without a border, the whole image.
    """
    height, width = sides(image)
    size = torch.stack([width, height]).long()
    full_box = torch.cat([0 * size, size])
    image = image.detach()
    tolerance = _COLOR_TOLERANCE if image.is_floating_point() else 255 * _COLOR_TOLERANCE

    color, is_candidate = _estimate_border_color(image, size, tolerance)
    if not (torch.compiler.is_exporting() or is_candidate):
        return full_box

    # Per axis: the border's leading and trailing widths, and the number of content lines.
    extents = []
    for axis in (0, 1):
        other_size = size[1 - axis]
        # An exported graph cannot return early, so without a candidate it reads only one line.
        step = torch.where(is_candidate, other_size // _PROBE_LINE_COUNT, other_size).clamp(min=1)
        probes = torch.arange(((other_size + step - 1) // step).item()) * step
        outliers = _find_outliers(_read_lines(image, 1 - axis, probes), color, 2 * tolerance)
        is_content = (outliers.sum(0) > 0).int()
        extents.append(
            torch.stack([is_content.argmax(), is_content.flip(0).argmax(), is_content.sum()])
        )
    leading, trailing, content_size = torch.stack(extents, 1)
    start = leading + _RINGING_MARGIN * (leading > 0)
    end = size - trailing - _RINGING_MARGIN * (trailing > 0)

    # Per side: the fraction of a line just inside the box that differs from the border color.
    inset = (content_size.amin(0) // 8).clamp(max=8)
    edge_fractions = []
    for axis in (0, 1):
        indices = torch.stack([start[axis] + inset, end[axis] - 1 - inset])
        lines = _read_lines(image, axis, indices.minimum(size[axis] - 1).clamp(min=0))
        outliers = _find_outliers(lines, color, 2.5 * tolerance)
        positions = torch.arange(outliers.shape[1])
        in_box = (positions >= start[1 - axis]) & (positions < end[1 - axis])
        edge_fractions.append((outliers & in_box).sum(1) / in_box.sum())

    is_cropped = torch.stack([leading, trailing], 1).flatten() > 0  # left, right, top, bottom
    has_straight_edge = (is_cropped & (torch.cat(edge_fractions) > _MIN_EDGE_FRACTION)).sum() > 0
    has_content = content_size.amin(0) >= _MIN_CONTENT_SIDE
    has_border = is_candidate & has_content & (is_cropped.sum() > 1) & has_straight_edge
    return torch.where(has_border, torch.cat([start, end]), full_box)


def _estimate_border_color(image: Tensor, size: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """Return the first uniform outer line's color, `[3, 1, 1]`, and whether two are uniform."""
    colors = []
    uniform_masks = []
    for axis in (1, 0):
        lines = _read_lines(image, axis, torch.stack([0 * size[axis], size[axis] - 1]))
        mean_color = lines.mean(2, keepdim=True)
        colors.append(mean_color)
        uniform_masks.append(_find_outliers(lines, mean_color, tolerance).sum(1) == 0)
    is_uniform = torch.cat(uniform_masks)  # top, bottom, left, right
    color = torch.cat(colors, 1).index_select(1, is_uniform.int().argmax()[None])
    return color, is_uniform.sum() > 1


def _read_lines(image: Tensor, axis: int, indices: Tensor) -> Tensor:
    """Return the lines at `indices`, `[3, lines, length]` in float32 on the CPU."""
    lines = image.permute(1, 2, 0).index_select(1 - axis, indices.to(image.device))
    return lines.cpu().float().permute(2, 1 - axis, axis)


def _find_outliers(lines: Tensor, color: Tensor, tolerance: float) -> Tensor:
    """Mask, as `[lines, length]`, the pixels with a channel more than `tolerance` from `color`."""
    return (lines - color).abs().amax(0) > tolerance
