"""NLNet's nodes: superpixels, each embedded by attention among its pixels."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from zoo.components.layers.nonlocal_attention import BiasedAttention
from zoo.components.nodes.base import Embedding, NodeBuilder
from zoo.components.structures import Part

_REGION_SIZE = 8  # The spacing of SLIC's initial centers, in pixels.
_COMPACTNESS = 10
_ITERATIONS = 10
_HEAD_COUNT = 4
_HEAD_WIDTH = 32


class Superpixels(NodeBuilder):
    """`cells` x `cells` SLIC superpixels per patch, for use with the backbone `pixels`.

    The last map is segmented, and each node holds `pixels` pixels of the first map. A learned
    attention layer embeds each node in 256 values.
    """

    def __init__(
        self,
        *,
        cells: Annotated[int, Field(ge=1, le=32)] = 10,
        pixels: Annotated[int, Field(ge=2, le=64)] = 60,
    ) -> None:
        self.grid = (cells, cells)
        self.pixel_count = pixels

    def parts(self, channels: list[int]) -> list[Part]:
        """Return one part, with a row per sampled pixel of the first map."""
        return [Part(channels[0], self.pixel_count)]

    def embedding(self, parts: list[Part]) -> Embedding:
        """Create the attention layer."""
        if len(parts) > 1:
            raise ValueError(
                f"requires exactly one backbone that provides node features, got {len(parts)}; "
                "set summary=true on the others"
            )
        return PixelAttention(parts[0])

    def __call__(self, maps: list[Tensor]) -> Tensor:
        """Segment each patch, and gather the pixels of the sampled superpixels."""
        size = [max(1, round(side / _REGION_SIZE)) * _REGION_SIZE for side in maps[0].shape[2:]]
        values = functional.interpolate(maps[0].float(), size)
        colors = functional.interpolate(maps[-1].float(), size)
        pixel_index = self._sample_pixels(compute_slic_labels(colors.detach()).flatten(1))
        patch_index = torch.arange(pixel_index.shape[0], device=pixel_index.device)[:, None, None]
        return values.flatten(2).mT[patch_index, pixel_index].flatten(2)

    def _sample_pixels(self, labels: Tensor) -> Tensor:
        """Sample evenly from the superpixels that are large enough, and then from their pixels.

        Args:
            labels: `[patches, height * width]`, the superpixel of each pixel.

        Returns:
            `[patches, nodes, pixels]`, indices into `height * width`.
        """
        sizes = labels.new_zeros(labels.shape[0], labels.shape[1] // _REGION_SIZE**2)
        sizes = sizes.scatter_add(1, labels, torch.ones_like(labels))
        is_large = sizes >= sizes.amax(1, keepdim=True).clamp(max=self.pixel_count + 1)
        ranks = _spread_indices(is_large.sum(1), self.grid[0] * self.grid[1])
        selected = (is_large.cumsum(1)[:, None] <= ranks[..., None]).sum(2)
        starts = (sizes.cumsum(1) - sizes).gather(1, selected)
        sorted_index = starts[..., None] + _spread_indices(
            sizes.gather(1, selected), self.pixel_count
        )
        # Label and index form one unique key, since a stable sort does not export to ONNX.
        sort_key = labels * labels.shape[1] + torch.arange(labels.shape[1], device=labels.device)
        return sort_key.argsort(1).gather(1, sorted_index.flatten(1)).view_as(sorted_index)


class PixelAttention(Embedding):
    """Attention among a superpixel's pixels, followed by their mean and standard deviation."""

    width = 2 * _HEAD_COUNT * _HEAD_WIDTH

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.channels = part.channels
        self.attention = BiasedAttention(part.channels, part.rows, _HEAD_COUNT, _HEAD_WIDTH, 0.0)

    def forward(self, x: Tensor) -> Tensor:
        """Map `[nodes, pixels * channels]` to `[nodes, width]`."""
        pixels = functional.elu(self.attention(x.unflatten(1, (-1, self.channels))))
        mean = pixels.mean(1)
        return torch.cat([mean, ((pixels - mean[:, None]).square().mean(1) + 1e-6).sqrt()], 1)


def compute_slic_labels(colors: Tensor) -> Tensor:
    """Segment patches by k-means in color and position (Achanta et al. 2012).

    The centers start on a grid of regions. A pixel's candidates are the centers of its own region
    and of the 8 adjacent regions.

    Args:
        colors: `[patches, 3, height, width]` in CIELAB. Both sides must be multiples of 8.

    Returns:
        `[patches, height, width]`, the index of each pixel's center.
    """
    patch_count, _, height, width = colors.shape
    y = torch.arange(height, device=colors.device)
    x = torch.arange(width, device=colors.device)
    coordinates = torch.stack(torch.meshgrid(y, x, indexing="ij")) * _COMPACTNESS / _REGION_SIZE
    points = torch.cat([colors, coordinates.expand(patch_count, -1, -1, -1)], 1)
    points = points.unfold(2, _REGION_SIZE, _REGION_SIZE).unfold(3, _REGION_SIZE, _REGION_SIZE)
    rows, columns = points.shape[2:4]
    points = points.flatten(4).flatten(2, 3).permute(0, 2, 3, 1)  # [patches, regions, pixels, 5]

    steps = torch.arange(-1, 2, device=colors.device)
    adjacent_rows = (y[:rows, None] + steps).clamp(0, rows - 1)
    adjacent_columns = (x[:columns, None] + steps).clamp(0, columns - 1)
    adjacent = (adjacent_rows[:, None, :, None] * columns + adjacent_columns[:, None]).view(-1, 9)

    origins = points.mean(2)
    points = points - origins[:, :, None]  # Small values prevent cancellation in the distances.
    centers = origins
    for _ in range(_ITERATIONS):
        candidates = centers[:, adjacent] - origins[:, :, None]
        nearest = (candidates.square().sum(3)[:, :, None] - 2 * points @ candidates.mT).argmin(3)
        one_hot = (nearest[:, :, None] == torch.arange(9, device=nearest.device)[:, None]).float()
        counts = one_hot.sum(3, keepdim=True)
        sums = torch.cat([one_hot @ points + counts * origins[:, :, None], counts], 3).flatten(1, 2)
        sums = torch.zeros_like(sums[:, : len(adjacent)]).index_add(1, adjacent.flatten(), sums)
        centers = torch.where(sums[..., -1:] > 0, sums[..., :-1] / sums[..., -1:], centers)
    labels = adjacent.expand(patch_count, -1, -1).gather(2, nearest)
    labels = labels.view(patch_count, rows, columns, _REGION_SIZE, -1)
    return labels.transpose(2, 3).reshape(patch_count, height, width)


def _spread_indices(lengths: Tensor, count: int) -> Tensor:
    """Return `[..., count]` evenly spaced indices into a sequence of each of `lengths`."""
    return (2 * torch.arange(count, device=lengths.device) + 1) * lengths[..., None] // (2 * count)
