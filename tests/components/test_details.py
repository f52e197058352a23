"""The details, flags and signature of the `damage_costs` readout, which results files store."""

import math

import pytest
import torch

from zoo.components.details import DETAIL_DECIMALS, FLAGS, SIGNATURE_BITS
from zoo.components.measures import to_jpeg_quality, to_jpeg_step
from zoo.components.readouts.damage_costs import DamageCosts
from zoo.components.readouts.damage_costs.costs import COSTS
from zoo.components.readouts.damage_costs.signature import make_projection_signs
from zoo.components.structures import Layout, Nodes, Part, SummarySegment

CLEAN_EXTRAS = dict.fromkeys(COSTS, 0.0) | {
    "brightness": 0.5,
    "white": 0.0,
    "clipped": 0.0,
    "white_rim": 0.0,
    "highlight": 0.9,
    "blank": 0.0,
    "width": 3000.0,
    "height": 2000.0,
}
# The first 32 bits of SHAKE128 of the empty message.
HASH_BITS = [int(bit) for bit in f"{0x7F9C2BA4:032b}"]


def to_strength(amount, knee):
    return math.log1p(amount / knee)


@pytest.fixture
def readout():
    parts = [
        Part(17, name="measurements", views=(True, False)),
        Part(6, name="levels", offset=17, views=(False, True)),
    ]
    segments = [SummarySegment(0, 0, "pooled", 2 * SIGNATURE_BITS)]
    return DamageCosts(4, Layout(3, True, None, summary_segments=segments, parts=parts))


def compute_columns(readout, size=(3000, 2000), summary=None, **extras):
    tensors = {name: torch.tensor([value]) for name, value in (CLEAN_EXTRAS | extras).items()}
    if summary is None:
        summary = torch.zeros(1, 2 * SIGNATURE_BITS)
    return readout.compute_details(tensors, summary, torch.tensor([size]))


def test_details_are_in_physical_units_and_schema_order(readout):
    columns = compute_columns(
        readout,
        focus=to_strength(0.3, 0.5),
        subject_blur=to_strength(1.234, 0.5),
        shake=to_strength(2.26, 3),
        noise=to_strength(4, 1.5),
        compression=to_strength(0.5, 0.4),
        upscaling=to_strength(0.1, 1),
        white=0.02,
        clipped=0.03,
        width=2500.0,
    )
    assert list(columns) == [*DETAIL_DECIMALS, *FLAGS, "signature"]
    assert {name: columns[name].item() for name in DETAIL_DECIMALS} == pytest.approx(
        {
            "blur_px": 0.3,
            "subject_blur_px": 1.23,
            "shake_px": 2.3,
            "noise_levels": 4,
            "jpeg_quality": 75,
            "upscaling_factor": 1.1,
            "width_px": 3000,
            "height_px": 2000,
            "detail_width_px": 2000,  # 2500 px of content, over sqrt(1 + (0.3 / 0.4)^2).
            "brightness_percent": 50,
            "brightest_percent": 90,
            "white_percent": 2,
            "clipped_percent": 3,
        }
    )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"focus": to_strength(1.49, 0.5)}, []),
        ({"focus": to_strength(1.51, 0.5)}, ["blurred"]),
        ({"subject_blur": to_strength(3.01, 0.5)}, ["blurred"]),
        ({"shake": to_strength(8.9, 3)}, []),
        ({"shake": to_strength(9.1, 3)}, ["shaken"]),
        ({"shake": to_strength(3.1, 3), "subject_blur": to_strength(1.21, 0.5)}, ["shaken"]),
        ({"noise": to_strength(4.9, 1.5)}, []),
        ({"noise": to_strength(5.1, 1.5)}, ["noisy"]),
        ({"compression": to_strength(50 / 40, 0.4)}, []),
        ({"compression": to_strength(50 / 39, 0.4)}, ["compressed"]),
        ({"upscaling": to_strength(0.3, 1)}, ["upscaled"]),
        ({"upscaling": to_strength(0.3, 1), "focus": to_strength(1.4, 0.5)}, []),
        ({"highlight": 0.44}, []),
        ({"highlight": 0.44, "brightness": 0.24}, ["underexposed"]),
        ({"white": 0.16, "clipped": 0.16}, ["overexposed"]),
        ({"white": 0.16, "clipped": 0.16, "white_rim": 0.8}, []),
        ({"blank": 0.6, "noise": to_strength(9, 1.5)}, ["blank"]),
        ({"size": (3000, 128)}, []),
        ({"size": (3000, 127)}, ["tiny"]),
    ],
)
def test_flag_thresholds(readout, changes, expected):
    columns = compute_columns(readout, **changes)
    assert [name for name in FLAGS if columns[name].item()] == expected


def test_projection_signs_are_fixed_and_select_content_segments():
    segments_and_is_content = [
        (SummarySegment(0, 0, "mean", 2), False),
        (SummarySegment(0, 0, "std", 2), False),
        (SummarySegment(0, 1, "mean", 2), False),
        (SummarySegment(0, 1, "std", 2), False),
        (SummarySegment(0, 2, "mean", 3), True),
        (SummarySegment(0, 2, "std", 3), False),
        (SummarySegment(0, 3, "pooled", 4), True),
        (SummarySegment(1, 0, "mean", 5), True),  # The backbone's last map.
        (SummarySegment(1, 0, "std", 5), False),
        (SummarySegment(1, None, "custom", 4), True),
    ]
    mask = [flag for segment, flag in segments_and_is_content for _ in range(segment.width)]
    expected = [2 * bit - 1 if flag else 0 for bit, flag in zip(HASH_BITS, mask, strict=True)]
    signs = make_projection_signs([segment for segment, _ in segments_and_is_content])
    assert signs.tolist() == expected + [0] * (SIGNATURE_BITS - 32)


def test_signature_bit_is_sign_of_strided_sum_of_standardized_summary(readout):
    generator = torch.Generator().manual_seed(0)
    summary, center, scale = torch.rand(3, 2 * SIGNATURE_BITS, generator=generator)
    readout.line.centre.copy_(center)
    readout.line.scale.copy_(scale)
    terms = (summary - center) * scale * readout.signature_signs
    expected = terms[:SIGNATURE_BITS] + terms[SIGNATURE_BITS:] > 0
    assert torch.equal(compute_columns(readout, summary=summary[None])["signature"][0], expected)


def test_signature_signs_are_not_stored_in_checkpoints(readout):
    regressor_keys = {f"line.{key}" for key in ("centre", "scale", "weight", "bias", "units")}
    assert (
        set(readout.state_dict()) == {"scales", "table", "floor", "subject.weight"} | regressor_keys
    )


def test_explanation_uses_nodes_of_measured_view(readout):
    view = torch.tensor([[0, 0, 1]])
    valid = torch.ones(1, 3, dtype=torch.bool)
    nodes = Nodes(torch.zeros(1, 3, 23), torch.zeros(1, 3, 4), view, valid, torch.eye(1))
    assert readout.select_explanation_nodes(nodes).tolist() == [[True, True, False]]


@pytest.mark.parametrize(("quality", "step"), [(10, 5), (45, 50 / 45), (50, 1), (90, 0.2)])
def test_jpeg_step_matches_libjpeg_scaling(quality, step):
    assert to_jpeg_step(quality) == pytest.approx(step)
    assert to_jpeg_quality(torch.tensor(float(step))).item() == pytest.approx(quality)
