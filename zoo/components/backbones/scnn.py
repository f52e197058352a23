"""The `scnn` backbone: DBCNN's small network for synthetic distortions."""

from itertools import pairwise
from pathlib import Path

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from zoo.components.backbones.base import Backbone
from zoo.utils.tensors import make_constant

_WIDTHS = (3, 48, 48, 64, 64, 64, 64, 128, 128, 128)
_STRIDES = (1, 2, 1, 2, 1, 2, 1, 1, 2)


class Scnn(Backbone):
    """Nine 3x3 convolutions. They are untrained unless `weights` is a file from `zoo pretrain`."""

    channels = [_WIDTHS[-1]]
    stride = 16

    def __init__(self, *, weights: str | None = None) -> None:
        super().__init__()
        self.weights_file = Path(weights) if weights else None
        layers: list[nn.Module] = []
        for (in_channels, out_channels), stride in zip(pairwise(_WIDTHS), _STRIDES, strict=True):
            convolution = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1)
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
            layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
        self.convolutions = nn.Sequential(*layers)

    def load_pretrained(self) -> None:
        """Load the `weights` file, if there is one."""
        if self.weights_file:
            self.load_weights(self.weights_file)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return the last convolution's map."""
        mean = make_constant(IMAGENET_DEFAULT_MEAN, pixels.device)[:, None, None]
        std = make_constant(IMAGENET_DEFAULT_STD, pixels.device)[:, None, None]
        return [self.convolutions((pixels - mean) / std)]
