"""The natural scene statistics of BRISQUE and NIQE (Mittal et al. 2012, 2013)."""

import torch
from torch import Tensor
from torch.nn import functional

from zoo.components.backbones.base import Backbone
from zoo.components.backbones.pixels import normalize_local_contrast
from zoo.components.structures import FeatureInfo

SHARPNESS_MAP = "sharpness"  # One channel: the patch's mean local contrast.
_STATISTIC_COUNT = 18
_EPSILON = 1e-9  # Applied with `clamp`, since ONNX's optimizer removes so small an addition.


class SceneStatistics(Backbone):
    """18 statistics of a patch's contrast-normalized luma, at full and at half resolution.

    The first two are the shape and variance of the values. The rest are the shape, mean, left
    variance and right variance of their products with each of four neighbors. `sharpness` appends
    the mean local contrast as a third map.
    """

    shape_table: Tensor
    ratio_table: Tensor

    def __init__(self, name: str, shape: tuple[int, int], *, sharpness: bool = False) -> None:
        super().__init__()
        self.has_sharpness_map = sharpness
        self.channels = [info.channels for info in self.get_feature_info()]
        self.stride = min(shape)
        # E[|x|]^2 / E[x^2] of a generalized Gaussian, which increases with its shape parameter.
        shapes = 0.2 * 50 ** torch.linspace(0, 1, 256)
        ratios = (2 * (2 / shapes).lgamma() - (1 / shapes).lgamma() - (3 / shapes).lgamma()).exp()
        self.register_buffer("shape_table", shapes, persistent=False)
        self.register_buffer("ratio_table", ratios, persistent=False)

    def get_feature_info(self) -> list[FeatureInfo]:
        """Describe the two resolutions, then the map named `sharpness`, if enabled."""
        feature_info = [FeatureInfo(_STATISTIC_COUNT), FeatureInfo(_STATISTIC_COUNT)]
        if self.has_sharpness_map:
            feature_info.append(FeatureInfo(1, SHARPNESS_MAP))
        return feature_info

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return the 1x1 maps that `get_feature_info` describes, in fp32."""
        with torch.autocast("cuda" if pixels.is_cuda else "cpu", enabled=False):
            red, green, blue = (255 * pixels).split(1, 1)
            luma = 0.299 * red + 0.587 * green + 0.114 * blue
            half_luma = functional.interpolate(
                luma, scale_factor=0.5, mode="bicubic", antialias=True
            )
            fine, contrast = normalize_local_contrast(luma)
            coarse, _ = normalize_local_contrast(half_luma)
            vectors = [self._compute_statistics(fine), self._compute_statistics(coarse)]
            if self.has_sharpness_map:
                vectors.append(contrast.mean((2, 3)))
            return [vector[..., None, None] for vector in vectors]

    def _compute_statistics(self, normalized: Tensor) -> Tensor:
        """Reduce `[patches, 1, height, width]` to `[patches, 18]`."""
        # Without the dead zone, rounding error would set the sign of every pixel in a flat area.
        x = torch.where(normalized.abs() < 1e-3, 0, normalized)[:, 0]
        variance = x.square().mean((1, 2))
        shape, _ = self._look_up_shape(x.abs().mean((1, 2)).square() / variance.clamp(min=_EPSILON))
        statistics = [shape, variance]
        for product in (
            x[:, :, :-1] * x[:, :, 1:],
            x[:, :-1] * x[:, 1:],
            x[:, :-1, :-1] * x[:, 1:, 1:],
            x[:, :-1, 1:] * x[:, 1:, :-1],
        ):
            statistics += self._fit_asymmetric_gaussian(product.flatten(1))
        return torch.stack(statistics, 1)

    def _fit_asymmetric_gaussian(self, x: Tensor) -> list[Tensor]:
        """Fit the shape, mean and both variances by moment matching (Lasmar et al. 2009)."""
        left_std = _compute_positive_rms(-x)
        right_std = _compute_positive_rms(x)
        skew = left_std / right_std
        ratio = x.abs().mean(1).square() / x.square().mean(1).clamp(min=_EPSILON)
        shape, ratio = self._look_up_shape(ratio * (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2)
        return [shape, (right_std - left_std) * ratio.sqrt(), left_std.square(), right_std.square()]

    def _look_up_shape(self, ratio: Tensor) -> tuple[Tensor, Tensor]:
        """Return the interpolated shape for `ratio`, and `ratio` clamped to the table's range."""
        ratio = ratio.clamp(self.ratio_table[0], self.ratio_table[-1])
        fractions = ((ratio[:, None] - self.ratio_table[:-1]) / self.ratio_table.diff()).clamp(0, 1)
        return self.shape_table[0] + fractions @ self.shape_table.diff(), ratio


def _compute_positive_rms(x: Tensor) -> Tensor:
    """Return the root mean square of the positive values in each row of `x`."""
    positive = x.relu()
    mean_square = positive.square().sum(1) / positive.sign().sum(1).clamp(min=1)
    return mean_square.clamp(min=_EPSILON).sqrt()
