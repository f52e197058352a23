"""MobileNet-IQA's readout."""

import torch
from torch import Tensor, nn

from zoo.components.readouts.base import Readout, compute_uniform_weights
from zoo.components.structures import Layout, Prediction
from zoo.config.schema import FractionBelowOne, Width


class Convolutional(Readout):
    """Two convolutions over a token grid, an MLP, and a sigmoid scaled to the labels' range."""

    label_range: Tensor

    def __init__(
        self, width: int, layout: Layout, *, hidden: Width = 128, dropout: FractionBelowOne = 0.1
    ) -> None:
        super().__init__()
        self.grid = layout.require_token_grid()
        if min(self.grid) < 2:
            raise ValueError(f"token grid must be at least 2x2, got {self.grid[1]}x{self.grid[0]}")
        padding = 1 if min(self.grid) < 6 else 0  # The pooled grid must cover the 3x3 kernel.
        mlp_width = max(1, hidden // 2)
        self.regressor = nn.Sequential(
            nn.Conv2d(width, hidden, 1),
            nn.ReLU(),
            nn.AvgPool2d(2),
            nn.Conv2d(hidden, hidden, 3, padding=padding),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(hidden, mlp_width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(mlp_width, 1),
            nn.Sigmoid(),
        )
        self.register_buffer("label_range", torch.tensor([-3.0, 3.0]))

    def prepare(self, labels: Tensor) -> None:
        """Record the labels' range."""
        self.label_range.copy_(torch.stack(labels.aminmax()))

    def forward(self, x: Tensor, valid: Tensor) -> Prediction:
        """Score each graph."""
        fraction = self.regressor(x.unflatten(1, self.grid).permute(0, 3, 1, 2))[:, 0]
        score = self.label_range[0].lerp(self.label_range[1], fraction)
        return Prediction(score, compute_uniform_weights(valid))
