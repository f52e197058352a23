"""The module that pools the measured distortions, and subtracts their costs from a scene score."""

from collections.abc import Mapping

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.backbones.levels import LEVEL_NAMES, LEVELS_MAP
from zoo.components.measures import MEASURE_NAMES, MEASUREMENT_CHANNELS, MEASUREMENT_MAP, MEASURES
from zoo.components.readouts.base import Readout, RidgeSettings, SummaryRegressor
from zoo.components.readouts.damage_costs.costs import COSTS, POINT, make_cost_table
from zoo.components.readouts.damage_costs.flags import compute_flags, convert_measurements
from zoo.components.readouts.damage_costs.signature import compute_signature, make_projection_signs
from zoo.components.structures import Layout, Nodes, Part, Prediction
from zoo.utils.tensors import make_constant

_BLUR_INDEX = MEASURE_NAMES.index("blur")
_NOISE_INDEX = MEASURE_NAMES.index("noise")
_ERROR_FLOOR = 0.15  # Measurements with smaller errors are about equally certain.

# A window is salient if its blur differs from the background's by more than the margin.
_SALIENCY_MARGIN = 0.4
_SOFTER_GAIN = 10
_SHARPER_GAIN = 3.1
# The background's blur is pooled with weights that favor certain and peripheral windows.
_BACKGROUND_CERTAINTY_GAIN = 2.3
_BACKGROUND_PERIPHERY_GAIN = 4.5
_PERIPHERY_OFFSET = 0.36  # From the center, as a fraction of the content's width or height.

# Each factor of e by which the short side, or the highlight, is below its minimum costs points.
_MIN_SHORT_SIDE = 180
_SMALL_IMAGE_POINTS = 36
_MIN_HIGHLIGHT = 0.45
_DARK_IMAGE_POINTS = 20

# An image is blank if it has both a narrow brightness range and no measurable blur.
_BLANK_BRIGHTNESS_RANGES = (10 / 255, 24 / 255)  # Fully blank, and not blank.
_BLANK_BLUR_ERRORS = (0.3, 0.55)  # Of windows with texture, and of windows without.


class DamageCosts(Readout):
    """A ridge regression on the summary, minus the cost of each measured distortion.

    Windows on the subject count most. The layers shift a window's subject logit by up to `sway`.
    `centre` favors the image center, and `standing_out` favors windows that are sharper or softer
    than the background. `costs` multiplies every cost, and training may scale each by a factor of
    up to `freedom`. `penalty` and Huber's `delta` configure the regression, and `favour` gives
    higher-rated images more weight in it.
    """

    provides = (
        *COSTS,
        "brightness",
        "white",
        "clipped",
        "white_rim",
        "highlight",
        "blank",
        "width",
        "height",
    )
    has_details = True
    table: Tensor
    floor: Tensor  # The lowest training label, which a blank image scores at most.
    signature_signs: Tensor

    def __init__(
        self,
        width: int,
        layout: Layout,
        *,
        costs: NonNegativeFloat = 1.0,
        freedom: PositiveFloat = 1.05,
        sway: NonNegativeFloat = 0.5,
        centre: NonNegativeFloat = 8.0,
        standing_out: NonNegativeFloat = 1.0,
        penalty: PositiveFloat = 0.6,
        delta: PositiveFloat = 0.3,
        favour: NonNegativeFloat = 0.1,
    ) -> None:
        super().__init__()
        measurement_part = layout.find_part(MEASUREMENT_MAP)
        levels_part = layout.find_part(LEVELS_MAP)
        if not (measurement_part and levels_part and layout.summary_segments):
            raise ValueError("requires the backbones detail and levels, and one with summary=true")
        self.measurement_part = measurement_part
        self.levels_part = levels_part
        self.window_size = layout.cell_size
        self.cost_multiplier = costs
        self.max_cost_scale = freedom
        self.learned_gain = sway
        self.center_gain = centre
        self.saliency_gain = standing_out
        self.measure_indices = [MEASURE_NAMES.index(cost.measure) for cost in COSTS.values()]

        self.line = SummaryRegressor(layout.summary_segments, RidgeSettings(penalty, delta, favour))
        self.subject = nn.Linear(width, 1, bias=False)
        nn.init.zeros_(self.subject.weight)
        self.scales = nn.Parameter(torch.zeros(len(COSTS)))
        self.register_buffer("table", make_cost_table())
        self.register_buffer("floor", torch.tensor(-3.0))
        signs = make_projection_signs(layout.summary_segments)
        self.register_buffer("signature_signs", signs, persistent=False)

    def get_summary_regressor(self) -> SummaryRegressor:
        """Return the regression that gives the scene score."""
        return self.line

    def prepare(self, labels: Tensor) -> None:
        """Record the lowest label, as the score of a blank image."""
        self.floor.copy_(labels.min())

    def score_graphs(self, x: Tensor, nodes: Nodes) -> Prediction:
        """Score each graph and each node. The extras are the pooled measurements."""
        assert nodes.summary is not None
        strengths, weights = self._weigh_windows(x, nodes)
        pooled_strengths = (strengths * weights).sum(1)
        statistics = self._compute_image_statistics(nodes)
        costs = self._compute_costs(pooled_strengths)
        short_side = statistics["width"].minimum(statistics["height"])
        smallness = (_MIN_SHORT_SIDE / short_side).clamp(min=1).log()
        darkness = (_MIN_HIGHLIGHT / statistics["highlight"].clamp(0.02, _MIN_HIGHLIGHT)).log()
        score = self.line(nodes.summary) - costs.sum(1)
        score = score - POINT * (_SMALL_IMAGE_POINTS * smallness + _DARK_IMAGE_POINTS * darkness)

        # A window's score reflects its own costs. The excess over the image's costs is reduced
        # for a window whose weight is below the average.
        window_count = _mask_nodes(self.measurement_part, nodes).sum(1)
        relative_weights = (weights * window_count[:, None, None]).clamp(max=1)
        excess = self._compute_costs(strengths) - costs[:, None]
        excess = torch.where(excess > 0, relative_weights * excess, excess)
        node_scores = score[:, None] - excess.sum(2)

        scores = torch.cat([score[:, None], node_scores], 1)  # [graphs, 1 + nodes]
        scores = scores - statistics["blank"][:, None] * (scores - self.floor).relu()
        scores = self.line.units[0] * scores + self.line.units[1]
        extras = dict(zip(COSTS, pooled_strengths.T, strict=True)) | statistics
        subject_weights = weights[..., list(COSTS).index("subject_blur")]
        return Prediction(scores[:, 0], subject_weights, extras, scores[:, 1:])

    def compute_details(
        self, extras: Mapping[str, Tensor], summary: Tensor | None, image_sizes: Tensor
    ) -> dict[str, Tensor]:
        """Return the measurements in physical units, the flags and the signature."""
        assert summary is not None
        details = convert_measurements(extras, image_sizes)
        standardized = (summary - self.line.centre) * self.line.scale
        signature = compute_signature(standardized, self.signature_signs)
        return details | compute_flags(details, extras) | {"signature": signature}

    def select_explanation_nodes(self, nodes: Nodes) -> Tensor:
        """Select the windows. In a small image, their boxes are larger than the scene's cells."""
        return _mask_nodes(self.measurement_part, nodes)

    def _split_measurements(self, nodes: Nodes) -> tuple[Tensor, ...]:
        """Return the strengths and log errors, `[graphs, nodes, measures]`, and the contrast."""
        measurements = _read_part(self.measurement_part, nodes, MEASUREMENT_CHANNELS)
        return measurements.split(len(MEASURES), -1)

    def _weigh_windows(self, x: Tensor, nodes: Nodes) -> tuple[Tensor, Tensor]:
        """Return each node's strength and weight for each cost, both `[graphs, nodes, costs]`."""
        measure_strengths, measure_log_errors, contrast = self._split_measurements(nodes)
        measure_indices = make_constant(self.measure_indices, x.device)
        strengths = measure_strengths.index_select(-1, measure_indices)
        log_errors = measure_log_errors.index_select(-1, measure_indices)

        # A window that holds only noise looks sharp, so it must not count as evidence of focus.
        noise_strength = measure_strengths[..., _NOISE_INDEX, None]
        noise = MEASURES[_NOISE_INDEX].knee * noise_strength.clamp(min=0).expm1()
        contrast_evidence = -((3 * noise + 1) / contrast.clamp(min=0.1)).square().log1p()
        certainty = -0.5 * ((2 * log_errors).exp() + _ERROR_FLOOR**2).log()

        squared_radius = _compute_center_offsets(nodes).square().sum(2, keepdim=True)
        is_window = _mask_nodes(self.measurement_part, nodes)
        blur_column = self.measure_indices.index(_BLUR_INDEX)
        saliency = _compute_saliency(
            strengths[..., blur_column, None],
            certainty[..., blur_column, None],
            squared_radius,
            is_window,
        )
        # Unbounded, one window could take all the weight, and the score would jump if it moved.
        learned = self.learned_gain * self.subject(x).tanh()
        subject = learned - self.center_gain * squared_radius + self.saliency_gain * saliency

        subject_gain, certainty_gain, contrast_gain, strength_gain = self.table[3:]
        logits = (
            subject_gain * subject
            + certainty_gain * certainty
            + contrast_gain * contrast_evidence
            + strength_gain * strengths
        )
        return strengths, _apply_masked_softmax(logits, is_window)

    def _compute_costs(self, strengths: Tensor) -> Tensor:
        """Map `[..., costs]` strengths to costs, in standard deviations of the labels."""
        points, threshold, softness = self.table[:3]
        slopes = self.cost_multiplier * POINT * points * self.max_cost_scale ** self.scales.tanh()
        return slopes * softness * functional.softplus((strengths - threshold) / softness)

    def _compute_image_statistics(self, nodes: Nodes) -> dict[str, Tensor]:
        """Return the tones, the blankness in 0..1 and the size in pixels, each `[graphs]`."""
        is_cell = _mask_nodes(self.levels_part, nodes)[..., None]
        levels = _read_part(self.levels_part, nodes, len(LEVEL_NAMES))
        means = _name_levels((levels * is_cell).sum(1) / is_cell.sum(1))
        maxima = _name_levels(levels.masked_fill(~is_cell, 0).amax(1))
        minima = _name_levels(levels.masked_fill(~is_cell, 1).amin(1))
        max_offset = _compute_center_offsets(nodes).abs().amax(2)
        is_peripheral = is_cell[..., 0] & (max_offset > _PERIPHERY_OFFSET)
        peripheral_white = (levels[..., LEVEL_NAMES.index("white")] * is_peripheral).sum(1)

        # A uniform texture such as sand has a narrow range, but its blur is measurable.
        is_window = _mask_nodes(self.measurement_part, nodes)
        _, log_errors, _ = self._split_measurements(nodes)
        blur_error = ((log_errors[..., _BLUR_INDEX] * is_window).sum(1) / is_window.sum(1)).exp()
        brightness_range = maxima["brightest_block"] - minima["darkest_block"]
        uniformity = 1 - _normalize_range(brightness_range, *_BLANK_BRIGHTNESS_RANGES)

        # A window has a known size in pixels, so its box gives the scale of the image.
        window_extents = (nodes.boxes[..., 2:] - nodes.boxes[..., :2]) * is_window[..., None]
        _, content_extent = _compute_content_box(nodes)
        width, height = (self.window_size * content_extent[:, 0] / window_extents.amax(1)).T
        return {
            "brightness": means["brightness"],
            "white": means["white"],
            "clipped": means["clipped"],
            "white_rim": peripheral_white / is_peripheral.sum(1).clamp(min=1),
            "highlight": maxima["highlight"],
            "blank": uniformity * _normalize_range(blur_error, *_BLANK_BLUR_ERRORS),
            "width": width,
            "height": height,
        }


def _read_part(part: Part, nodes: Nodes, channel_count: int) -> Tensor:
    """Return the means of a map's channels, which are the first values of its part."""
    return nodes.features[..., part.offset : part.offset + channel_count]


def _mask_nodes(part: Part, nodes: Nodes) -> Tensor:
    """Return a boolean `[graphs, nodes]`: the valid nodes of the views that have `part`."""
    return nodes.valid & make_constant(part.views, nodes.view.device)[nodes.view]


def _name_levels(levels: Tensor) -> dict[str, Tensor]:
    return dict(zip(LEVEL_NAMES, levels.T, strict=True))


def _apply_masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    return logits.masked_fill(~mask[..., None], -torch.inf).softmax(1)


def _compute_saliency(
    blur: Tensor, certainty: Tensor, squared_radius: Tensor, is_window: Tensor
) -> Tensor:
    """Score how much each window's blur differs from the background's, `[graphs, nodes, 1]`.

    The only sharp object in a soft image is its subject, and so is the only soft object in a sharp
    image. This finds subjects that are too small for the scene's cells.
    """
    logits = _BACKGROUND_CERTAINTY_GAIN * certainty + _BACKGROUND_PERIPHERY_GAIN * squared_radius
    background_blur = (blur * _apply_masked_softmax(logits, is_window)).sum(1, keepdim=True)
    difference = blur - background_blur
    softer = functional.softplus(difference - _SALIENCY_MARGIN, beta=5)
    sharper = functional.softplus(-difference - _SALIENCY_MARGIN, beta=5)
    confidence = (_ERROR_FLOOR * certainty.exp()).square()
    return confidence * (_SOFTER_GAIN * softer + _SHARPER_GAIN * sharper)


def _normalize_range(values: Tensor, low: float, high: float) -> Tensor:
    """Map `low..high` to 0..1, and clamp."""
    return ((values - low) / (high - low)).clamp(0, 1)


def _compute_center_offsets(nodes: Nodes) -> Tensor:
    """Return `[graphs, nodes, 2]` in -0.5..0.5: each node's position in the content box."""
    corner, extent = _compute_content_box(nodes)
    return (nodes.positions - corner) / extent - 0.5


def _compute_content_box(nodes: Nodes) -> tuple[Tensor, Tensor]:
    """Return the corner and extent, each `[graphs, 1, 2]`, of the area that the nodes cover.

    That area excludes any border that the sampler has cropped.
    """
    corner = nodes.boxes[..., :2].masked_fill(~nodes.valid[..., None], 1).amin(1, keepdim=True)
    return corner, nodes.boxes[..., 2:].amax(1, keepdim=True) - corner
