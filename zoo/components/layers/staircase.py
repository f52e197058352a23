"""StairIQA's fusion of a backbone's stages."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from zoo.components.layers.block import TorchLayer
from zoo.components.structures import Graph, Layout, Part


class Staircase(TorchLayer):
    """Fusion of every stage's feature map into the last, by chains of bottleneck convolutions.

    One chain starts at each stage, and adds each later map as it reaches its size. The output is
    the spatial mean of the last map plus all chains. It requires the nodes `maps`. With five or
    more maps, a first map of twice the second's size is treated as a stem, and is max-pooled as in
    a ResNet.
    """

    bypasses_block = True
    uses_graph = False

    def __init__(self, width: int, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        parts = list(layout.get_parts(width))
        if len(parts) < 2:
            raise ValueError(
                f"requires the feature maps of at least 2 stages, got {len(parts)}: "
                "use nodes maps, without a projection"
            )
        stem_output_shape = _halve_shape(parts[0])
        self.has_stem = len(parts) > 4 and stem_output_shape == (parts[1].rows, parts[1].columns)
        if self.has_stem:
            parts[0] = Part(parts[0].channels, *stem_output_shape)
        self.width = parts[-1].channels
        self.chains = nn.ModuleList(
            nn.Sequential(*(_build_bottleneck(*pair) for pair in pairwise(parts[start:])))
            for start in range(len(parts) - 1)
        )

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        maps = self.layout.unpack(x)
        if self.has_stem:
            maps[0] = functional.max_pool2d(maps[0], 3, 2, 1)
        total = maps[-1]
        for start, chain in enumerate(self.chains):
            fused: Tensor | int = 0
            for bottleneck, feature_map in zip(chain.children(), maps[start:-1], strict=True):
                fused = bottleneck(fused + feature_map)
            total = total + fused
        return total.mean((2, 3))


def _halve_shape(part: Part) -> tuple[int, int]:
    return (part.rows + 1) // 2, (part.columns + 1) // 2


def _build_bottleneck(source: Part, target: Part) -> nn.Module:
    """Build 1x1, 3x3 and 1x1 convolutions from the shape of `source` to that of `target`."""
    target_shape = (target.rows, target.columns)
    if target_shape not in ((source.rows, source.columns), _halve_shape(source)):
        raise ValueError(
            "requires each feature map to have the size of the previous one, or half of it, "
            f"got {target.rows}x{target.columns} after {source.rows}x{source.columns}"
        )
    stride = 2 if target_shape == _halve_shape(source) else 1
    hidden_channels = max(1, source.channels // 4)
    return nn.Sequential(
        nn.Conv2d(source.channels, hidden_channels, 1, bias=False),
        nn.Conv2d(hidden_channels, hidden_channels, 3, stride, 1, bias=False),
        nn.Conv2d(hidden_channels, target.channels, 1, bias=False),
    )
