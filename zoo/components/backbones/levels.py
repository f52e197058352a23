"""The `levels` backbone: tonal statistics, with no parameters."""

import torch
from torch import Tensor
from torch.nn import functional

from zoo.components.backbones.base import Backbone
from zoo.components.structures import FeatureInfo

LEVELS_MAP = "levels"
# The map's channels. The first four are fractions of white, and the last two of the pixels.
LEVEL_NAMES = ("brightness", "darkest_block", "brightest_block", "highlight", "white", "clipped")
_CLIPPING_THRESHOLD = 0.98


class Levels(Backbone):
    """The brightness, range and clipping of each 64 px cell, to detect bad exposure and blanks."""

    channels = [len(LEVEL_NAMES)]
    stride = 64

    def get_feature_info(self) -> list[FeatureInfo]:
        """Describe the single map, named `levels`."""
        return [FeatureInfo(len(LEVEL_NAMES), LEVELS_MAP)]

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return one map, with the channels of `LEVEL_NAMES`."""
        red, green, blue = pixels.split(1, 1)
        luma = 0.3 * red + 0.59 * green + 0.11 * blue
        max_channel = red.maximum(green).maximum(blue)
        blocks = functional.avg_pool2d(luma, self.stride // 2)  # Large enough to average out noise.
        levels = [
            functional.avg_pool2d(blocks, 2),
            -functional.max_pool2d(-blocks, 2),
            functional.max_pool2d(blocks, 2),
            functional.max_pool2d(functional.avg_pool2d(max_channel, 4), self.stride // 4),
            functional.avg_pool2d((luma > _CLIPPING_THRESHOLD).float(), self.stride),
            functional.avg_pool2d((max_channel > _CLIPPING_THRESHOLD).float(), self.stride),
        ]
        return [torch.cat(levels, 1)]
