"""Node builders that average feature maps over a patch, or over its cells."""

from typing import Annotated

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from zoo.components.nodes.base import NodeBuilder
from zoo.utils.tensors import make_constant


class PatchMean(NodeBuilder):
    """One node per patch: the mean of each selected stage."""


class PatchStatistics(NodeBuilder):
    """One node per patch: the mean and standard deviation of each selected stage."""

    deviation = True


class Cells(NodeBuilder):
    """`cells` x `cells` nodes per patch, each pooled from its region of every selected stage.

    `deviation` appends each stage's standard deviation to its mean.
    """

    def __init__(
        self,
        map_shape: tuple[int, int],
        *,
        cells: Annotated[int, Field(ge=1, le=64)] = 2,
        deviation: bool = True,
    ) -> None:
        _validate_cell_count(cells, map_shape)
        self.grid = (cells, cells)
        self.deviation = deviation


class Tokens(NodeBuilder):
    """One node per position of the last selected stage. Earlier stages are pooled to its shape."""

    def __init__(self, map_shape: tuple[int, int]) -> None:
        self.grid = map_shape


class UnitMean(NodeBuilder):
    """One node per patch: the L2-normalized mean of each selected stage."""

    def _pool_map(self, stage: Tensor) -> list[Tensor]:
        return [functional.normalize(self._average_cells(stage), dim=-1)]


class L2Pooled(NodeBuilder):
    """TReS's tokens: the local root mean square of each stage, L2-normalized over channels.

    `cells` sets the side of the token grid, which defaults to the last stage's shape. The plain
    mean of the last stage reaches the readout as the summary.
    """

    def __init__(
        self, map_shape: tuple[int, int], *, cells: Annotated[int, Field(ge=1, le=64)] | None = None
    ) -> None:
        self.grid = map_shape
        if cells:
            _validate_cell_count(cells, map_shape)
            self.grid = (cells, cells)

    def summary_width(self, channels: list[int]) -> int:
        """Return the last stage's channel count."""
        return channels[-1]

    def summarize(self, maps: list[Tensor]) -> Tensor:
        """Return the mean of the last stage."""
        return maps[-1].float().mean((2, 3))

    def _pool_map(self, stage: Tensor) -> list[Tensor]:
        energy = stage.square()
        energy = energy / energy.sum(1, keepdim=True).clamp(min=1e-24)
        hann = make_constant([0.25, 0.5, 0.25], stage.device)
        window = hann.outer(hann).expand(stage.shape[1], 1, 3, 3)
        energy = functional.conv2d(energy, window, padding=1, groups=stage.shape[1])
        return [self._average_cells((energy + 1e-12).sqrt())]


def _validate_cell_count(cells: int, map_shape: tuple[int, int]) -> None:
    rows, columns = map_shape
    if cells > min(rows, columns):
        raise ValueError(
            f"cells must be at most {min(rows, columns)} for a {columns}x{rows} feature map, "
            f"got {cells}"
        )
