"""The burst signature: a locality-sensitive hash of the summary.

Each bit is the sign of a pseudorandom signed sum of the summary's values. The fraction of bits in
which two signatures differ estimates the angle between the summaries. Results files store
signatures, so the computation must not change between releases.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from zoo.components.details import SIGNATURE_BITS
from zoo.components.structures import SummarySegment

_FIRST_CONTENT_MAP = 2


def make_projection_signs(segments: Sequence[SummarySegment]) -> Tensor:
    """Return the factor of each summary value: 1 or -1 if it describes content, otherwise 0.

    Args:
        segments: The contents of the summary.

    Returns:
        A vector of the summary's width, padded with zeros to a multiple of `SIGNATURE_BITS`.
    """
    mask: list[bool] = []
    for segment in segments:
        mask += [_is_content_segment(segment, segments)] * segment.width
    mask += [False] * (-len(mask) % SIGNATURE_BITS)
    # A hash function, since a random generator's stream may change between library versions.
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128().digest(len(mask) // 8), np.uint8))
    return torch.tensor((2.0 * bits - 1) * mask, dtype=torch.float32)


def compute_signature(summary: Tensor, signs: Tensor) -> Tensor:
    """Hash standardized summaries.

    Args:
        summary: `[images, summary_width]`, standardized.
        signs: The output of `make_projection_signs`.

    Returns:
        A boolean `[images, SIGNATURE_BITS]`.
    """
    padded = functional.pad(summary, (0, len(signs) - summary.shape[1]))
    return (padded * signs).unflatten(1, (-1, SIGNATURE_BITS)).sum(1) > 0


def _is_content_segment(segment: SummarySegment, segments: Sequence[SummarySegment]) -> bool:
    """Return whether `segment` describes what an image shows, independently of its sharpness.

    Standard deviations and a backbone's first two maps vary with sharpness. The last map counts as
    content even if it is one of those two.
    """
    if segment.map_index is None:
        return True
    last_map_index = max(
        other.map_index or 0 for other in segments if other.backbone_index == segment.backbone_index
    )
    is_late_map = segment.map_index >= min(_FIRST_CONTENT_MAP, last_map_index)
    return is_late_map and segment.statistic != "std"
