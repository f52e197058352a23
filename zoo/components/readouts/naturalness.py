"""NIQE's readout: the distance between an image's patches and those of pristine images."""

from collections.abc import Hashable, Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from zoo.components.backbones.scene_statistics import SHARPNESS_MAP
from zoo.components.readouts.base import ClosedForm, compute_uniform_weights
from zoo.components.structures import Layout, Nodes, Prediction
from zoo.config.schema import FractionBelowOne

_MAX_WIDTH = 256


class Naturalness(ClosedForm):
    """A score that falls with the distance between an image's Gaussian and a reference Gaussian.

    The reference is fitted to the nodes of the best-rated `share` of the training images. If the
    backbone provides the sharpness, it uses only the patches whose sharpness is at least `sharp`
    times the maximum in their image.
    """

    mean: Tensor
    covariance: Tensor

    def __init__(
        self,
        width: int,
        layout: Layout,
        *,
        share: Annotated[float, Field(gt=0, le=1)] = 0.15,
        sharp: FractionBelowOne = 0.75,
    ) -> None:
        super().__init__()
        if width > _MAX_WIDTH:
            raise ValueError(f"node width must be at most {_MAX_WIDTH}, got {width}")
        self.reference_fraction = share
        self.sharpness_threshold = sharp
        sharpness_part = layout.find_part(SHARPNESS_MAP)
        self.sharpness_index = sharpness_part.offset if sharpness_part else None
        # The sharpness only selects patches. After a projection it is no longer a column of `x`.
        is_unprojected = layout.get_parts(width) is layout.parts
        excluded_index = self.sharpness_index if is_unprojected else None
        self.columns = [column for column in range(width) if column != excluded_index]
        self.register_buffer("mean", torch.zeros(len(self.columns)))
        self.register_buffer("covariance", torch.eye(len(self.columns)))

    def describe(self, x: Tensor, nodes: Nodes) -> Tensor:
        """Return the flattened Gram matrix of `[1, x]` over the sharp nodes. It is additive."""
        is_selected = nodes.valid
        if self.sharpness_index is not None:
            sharpness = nodes.features[..., self.sharpness_index] * nodes.valid
            threshold = self.sharpness_threshold * sharpness.amax(1, keepdim=True)
            is_selected = nodes.valid & (sharpness >= threshold)
        x = torch.cat([torch.ones_like(x[..., :1]), x[..., self.columns]], 2).double()
        return (x.mT @ (x * is_selected[..., None])).flatten(1)

    def solve(self, descriptors: Tensor, labels: Tensor, groups: Sequence[Hashable]) -> None:
        """Fit the reference Gaussian to the best-rated images, of which it takes at least 2."""
        ranking = labels.argsort(descending=True, stable=True)
        reference_count = max(2, round(self.reference_fraction * len(ranking)))
        gram = descriptors[ranking[:reference_count]].sum(0).view(len(self.mean) + 1, -1)
        node_count = gram[0, 0]
        mean = gram[0, 1:] / node_count
        self.mean.copy_(mean)
        self.covariance.copy_((gram[1:, 1:] - node_count * mean.outer(mean)) / (node_count - 1))

    def forward(self, x: Tensor, valid: Tensor) -> Prediction:
        """Score each graph and each node by `-log(1 + distance)`."""
        x = x[..., self.columns].double()
        node_count = valid.sum(1)[:, None, None]
        mean = (x * valid[..., None]).sum(1, keepdim=True) / node_count
        centered = (x - mean) * valid[..., None]
        covariance = (centered.mT @ centered / (node_count - 1).clamp(min=1) + self.covariance) / 2
        # Some statistics are nearly collinear, so the matrix is close to singular.
        covariance = covariance + (1e-5 * self.covariance.diagonal() + 1e-12).diag()
        differences = (torch.cat([mean, x], 1) - self.mean).mT
        squared_distances = (differences * torch.linalg.solve(covariance, differences)).sum(1)
        # The logarithm preserves the order, and keeps an outlier from skewing the calibration.
        scores = -squared_distances.clamp(min=1e-12).sqrt().log1p().float()
        return Prediction(scores[:, 0], compute_uniform_weights(valid), node_scores=scores[:, 1:])
