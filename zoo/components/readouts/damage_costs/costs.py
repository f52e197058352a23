"""The cost of each distortion. The values are set by design, and are not fitted to ratings."""

from dataclasses import astuple, dataclass

import torch
from torch import Tensor

# One point, in standard deviations of the labels: BIQ2021's is 19 points out of 100.
POINT = 1 / 19


@dataclass(frozen=True)
class Cost:
    """How one measure is pooled over the windows, and what the pooled strength costs.

    The cost is `points * softness * softplus((strength - threshold) / softness)`. The windows'
    weights are a softmax over the sum of four terms, each multiplied by its gain.

    Attributes:
        measure: One of `MEASURE_NAMES`.
        points: The cost per unit of strength above `threshold`.
        threshold: The strength at which the cost starts.
        softness: The width of the transition at `threshold`.
        subject_gain: The gain on how likely the window is to show the subject.
        certainty_gain: The gain on the certainty of the window's measurement.
        contrast_gain: The gain on the window's contrast relative to its noise.
        strength_gain: The gain on the strength itself. The best windows dominate if it is
            negative, and the worst if it is positive.
    """

    measure: str
    points: float
    threshold: float
    softness: float
    subject_gain: float = 0
    certainty_gain: float = 0
    contrast_gain: float = 0
    strength_gain: float = 0


COSTS = {
    "focus": Cost("blur", 19.5, 0.96, 0.06, certainty_gain=0.4, contrast_gain=7, strength_gain=-5),
    "subject_blur": Cost(
        "blur", 23.5, 1.5, 0.28, subject_gain=1.3, certainty_gain=1.4, strength_gain=-1.2
    ),
    "worst_blur": Cost("blur", 6.5, 2.4, 0.15, certainty_gain=3.5, strength_gain=2.1),
    "shake": Cost("shake", 1, 1.3, 0.15, certainty_gain=1, contrast_gain=1, strength_gain=2),
    # Slight upscaling must cost little: noise hides it, and a soft lens resembles it.
    "upscaling": Cost("upscaling", 11.5, 0.05, 0.05, certainty_gain=2),
    "strong_upscaling": Cost("upscaling", 24, 0.9, 0.12, certainty_gain=2),
    "noise": Cost("noise", 11.5, 0.6, 0.3, strength_gain=0.42),
    "compression": Cost("compression", 13, 1.25, 0.15, strength_gain=0.5),
    "banding": Cost("banding", 10, 0.5, 0.15),
    "halos": Cost("halos", 6, 0.6, 0.15),
    "smear": Cost("smear", 4, 0.6, 0.15),
}


def make_cost_table() -> Tensor:
    """Return `[7, len(COSTS)]`, with one row per numeric field of `Cost`.

    Checkpoints store this tensor, so the order of the fields and of `COSTS` is fixed.
    """
    return torch.tensor([astuple(cost)[1:] for cost in COSTS.values()]).T.clone()
