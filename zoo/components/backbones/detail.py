"""The `detail` backbone: a small network that measures distortions at native resolution."""

from itertools import pairwise
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.backbones.base import Backbone
from zoo.components.measures import MEASUREMENT_CHANNELS, MEASUREMENT_MAP, MEASURES
from zoo.components.structures import FeatureInfo
from zoo.io import resources

WINDOW_SIZE = 64
_BUNDLED_WEIGHTS = resources.CHECKPOINT_DIRECTORY / "backbones" / "detail.safetensors"
_WIDTHS = (6, 32, 32, 64, 64, 96, 128)
_STRIDES = (2, 1, 2, 1, 2, 2)
_STAGE_INFO = (FeatureInfo(_WIDTHS[-1]), FeatureInfo(MEASUREMENT_CHANNELS, MEASUREMENT_MAP))
# Without a floor, exact labels such as zero banding would drive the log error to minus infinity.
_MIN_LOG_ERROR = -3.5


class Detail(Backbone):
    """Measures blur, noise, compression and other distortions in each 64 px window.

    Windows are processed independently, so the seams of a mosaic have no effect. Stage 0 is the
    hidden vector. Stage 1 holds the strengths, their estimated log errors and the contrast.
    `weights` is a file from `zoo pretrain` to load instead of the bundled weights.
    """

    stride = WINDOW_SIZE

    def __init__(
        self,
        name: str,
        shape: tuple[int, int],
        *,
        stages: tuple[Literal[0, 1, -1, -2], ...] | Literal["all"] = (-1,),
        pretrained: bool = True,
        weights: str | None = None,
    ) -> None:
        super().__init__()
        if min(shape) < WINDOW_SIZE:
            raise ValueError(f"patches must be at least {WINDOW_SIZE} px, got {min(shape)} px")
        if not stages:
            raise ValueError("stages must not be empty")
        if weights:
            self.weights_file = Path(weights)
        elif pretrained:
            self.weights_file = _BUNDLED_WEIGHTS
        self.stages = [0, 1] if stages == "all" else sorted({stage % 2 for stage in stages})
        self.channels = [info.channels for info in self.get_feature_info()]
        layers: list[nn.Module] = []
        for (in_channels, out_channels), stride in zip(pairwise(_WIDTHS), _STRIDES, strict=True):
            kernel_size = 3 if layers else 4
            convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, 1, bias=False)
            layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
        self.convolutions = nn.Sequential(*layers)
        self.hidden = nn.Sequential(nn.Linear(2 * _WIDTHS[-1], _WIDTHS[-1]), nn.SiLU())
        self.output = nn.Linear(_WIDTHS[-1], 2 * len(MEASURES))

    def get_feature_info(self) -> list[FeatureInfo]:
        """Describe the selected stages. Stage 1 is named `measurements`."""
        return [_STAGE_INFO[stage] for stage in self.stages]

    def load_pretrained(self) -> None:
        """Load the `weights` file or the bundled weights, unless `pretrained` is false."""
        if self.weights_file:
            self.load_weights(self.weights_file)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return the selected stages, each with one position per window."""
        windows = pixels.unfold(2, WINDOW_SIZE, WINDOW_SIZE).unfold(3, WINDOW_SIZE, WINDOW_SIZE)
        grid = windows.shape[2:4]
        bands, contrast = _split_frequency_bands(windows.permute(0, 2, 3, 1, 4, 5).flatten(0, 2))
        maps = self.convolutions(bands.contiguous(memory_format=torch.channels_last))
        hidden = self.hidden(torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], 1))
        # Not `self.output(hidden)`: bf16 autocast would round the measurements to two digits.
        output = (hidden.float()[:, None] * self.output.weight).sum(2) + self.output.bias
        strengths, raw_errors = output.chunk(2, 1)
        log_errors = _MIN_LOG_ERROR + functional.softplus(raw_errors - _MIN_LOG_ERROR)
        outputs = (hidden, torch.cat([strengths, log_errors, contrast], 1))
        return [
            outputs[stage].unflatten(0, (-1, *grid)).permute(0, 3, 1, 2) for stage in self.stages
        ]


def _split_frequency_bands(windows: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the network's input planes, and each window's contrast.

    The high band is compressed, so that one level of noise remains visible beside an edge.

    Args:
        windows: `[windows, 3, 64, 64]` in 0..1.

    Returns:
        The planes, `[windows, 6, 64, 64]`, and the contrast, `[windows, 1]`. The contrast is in
        8-bit levels, between 8 px blocks, which average out noise.
    """
    red, green, blue = (255 * windows).unbind(1)
    planes = torch.stack([0.3 * red + 0.59 * green + 0.11 * blue, red - green, blue - green], 1)
    padded = functional.pad(planes, (1, 1, 1, 1), "replicate")
    column_sums = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    high_band = planes - (column_sums[..., :-2] + column_sums[..., 1:-1] + column_sums[..., 2:]) / 9
    luma = planes[:, :1]
    centered = luma - luma.mean((2, 3), keepdim=True)
    std = (centered.square().mean((2, 3), keepdim=True) + 4).sqrt()
    # A signed square root that is smooth at zero.
    compressed = high_band * (high_band.square() + 1).rsqrt().sqrt()
    bands = torch.cat(
        [compressed / 2, centered / std, 4 * high_band[:, :1] / std, luma / 128 - 1], 1
    )
    contrast = (functional.avg_pool2d(centered, 8).square().mean((2, 3)) + 0.01).sqrt()
    return bands, contrast
