"""HyperIQA's readout: a regressor whose weights are generated from each crop's content."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from zoo.components.readouts.base import Readout, compute_uniform_weights
from zoo.components.structures import Layout, Part, Prediction
from zoo.config.schema import Width

_TARGET_WIDTHS = (224, 112, 56, 28, 14)  # The layer widths of the generated regressor.
_LOCAL_WIDTH = 16  # The number of its inputs that each stage but the last provides.
# Scales the last stage, and the spatial variation of the earlier stages. Those have most of the
# weights, and would overfit before the earlier stages' means, which show distortions, had any
# effect. The weights can undo the factor, so it changes only what is learned first.
_DAMPING = 0.1


class Hypernetwork(Readout):
    """Scores each node with a regressor whose weights are generated from the node's last map.

    It requires the nodes `maps`. `hidden` is the generator's first width, and twice its second.
    """

    def __init__(self, width: int, layout: Layout, *, hidden: Width = 1024) -> None:
        super().__init__()
        self.layout = layout
        *early_parts, last_part = layout.get_parts(width)
        position_count = last_part.rows * last_part.columns
        content_width = _TARGET_WIDTHS[0] - _LOCAL_WIDTH * len(early_parts)
        if not early_parts or content_width <= 0 or 49 % position_count:
            raise ValueError(
                f"requires 2 to 14 maps of which the last is 7x7, got {len(early_parts) + 1} of "
                f"which the last is {last_part.columns}x{last_part.rows}: use nodes maps"
            )
        self.local = nn.ModuleList(_build_local_branch(part) for part in early_parts)
        self.content = nn.Linear(last_part.channels, content_width)
        code_width = _TARGET_WIDTHS[1]
        generator_widths = (last_part.channels, hidden, max(1, hidden // 2), code_width)
        self.generator = nn.Sequential()
        for in_channels, out_channels in pairwise(generator_widths):
            self.generator.extend([nn.Conv2d(in_channels, out_channels, 1), nn.ReLU()])
        self.matrices = nn.ModuleList(
            nn.Conv2d(code_width, in_features * out_features // position_count, 3, padding=1)
            for in_features, out_features in pairwise(_TARGET_WIDTHS)
        )
        # The four hidden layers' biases, then the output layer's weights and bias.
        self.vector_sizes = [*_TARGET_WIDTHS[1:], _TARGET_WIDTHS[-1], 1]
        self.vectors = nn.Linear(code_width, sum(self.vector_sizes))
        # With these biases, training starts from nearly the same regressor for every crop.
        for matrix_generator, in_features in zip(self.matrices, _TARGET_WIDTHS[:-1], strict=True):
            nn.init.normal_(matrix_generator.get_parameter("bias"), std=in_features**-0.5)
        last_width = _TARGET_WIDTHS[-1]
        nn.init.normal_(self.vectors.bias[-last_width - 1 : -1], std=last_width**-0.5)

    def forward(self, x: Tensor, valid: Tensor) -> Prediction:
        """Score each node, and each graph by the mean of its nodes."""
        *early_maps, last_map = self.layout.unpack(x.flatten(0, 1))
        local_features = [
            branch(_damp_spatial_variation(stage))
            for branch, stage in zip(self.local, early_maps, strict=True)
        ]
        x = torch.cat([*local_features, _DAMPING * self.content(last_map.mean((2, 3)))], 1)
        code = _DAMPING * self.generator(last_map)
        vectors = self.vectors(code.mean((2, 3)))
        *biases, output_weight, output_bias = vectors.split(self.vector_sizes, 1)
        for matrix_generator, bias in zip(self.matrices, biases, strict=True):
            # The positions of a channel share a bias. They are laid along the output axis, so
            # that different inputs get different initial weights.
            matrix = matrix_generator(code).reshape(-1, x.shape[1], bias.shape[1])
            # Centered, with slope 1: four plain sigmoids in sequence pass almost no gradient.
            x = 4 * ((matrix * x[..., None]).sum(1) + bias).sigmoid() - 2
        node_scores = ((output_weight * x).sum(1) + output_bias[:, 0]).view_as(valid)
        weights = compute_uniform_weights(valid)
        return Prediction((node_scores * weights).sum(1), weights, node_scores=node_scores)


def _build_local_branch(part: Part) -> nn.Module:
    reduced_channels = max(1, part.channels // 16)
    return nn.Sequential(
        nn.Conv2d(part.channels, reduced_channels, 1, bias=False),
        nn.Flatten(),
        nn.Linear(reduced_channels * part.rows * part.columns, _LOCAL_WIDTH),
    )


def _damp_spatial_variation(stage: Tensor) -> Tensor:
    position_count = stage.shape[2] * stage.shape[3]
    return stage.mean((2, 3), keepdim=True).lerp(stage, _DAMPING) / position_count**0.5
