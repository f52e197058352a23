"""DBCNN's pretext objective: classify the kind and level of a crop's distortion."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.backbones import Backbone
from zoo.config.pretraining import PretrainingRecipe
from zoo.datasets.image_pool import ImageCache, ImagePool
from zoo.distortions.graded import LEVEL_COUNT, level_to_strength
from zoo.evaluation.metrics import Metrics
from zoo.training.pretext.base import CropBatch, PretextModel, make_distorted_crop, stack_crops

_LEVEL_COUNTS = {
    "jpeg": LEVEL_COUNT,
    "jpeg 2000": LEVEL_COUNT,
    "gaussian blur": LEVEL_COUNT,
    "white noise": LEVEL_COUNT,
    "pink noise": LEVEL_COUNT,
    "high contrast": LEVEL_COUNT,
    "dithering": LEVEL_COUNT,
    "overexposure": 2,
    "underexposure": 2,
}
CLASSES = [
    (kind, level_to_strength(level, level_count))
    for kind, level_count in _LEVEL_COUNTS.items()
    for level in range(level_count)
]
_HIDDEN_WIDTH = 256


class DistortionClassifier(PretextModel):
    """Classifies each crop as one of `CLASSES`. Its output is logits, [crops, classes]."""

    def __init__(self, backbone: Backbone, recipe: PretrainingRecipe, pool: ImagePool) -> None:
        super().__init__(backbone, recipe, pool)
        self.head = nn.Sequential(
            nn.Linear(self.width, _HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(_HIDDEN_WIDTH, len(CLASSES)),
        )

    def make_batch(
        self, images: ImageCache, crop_count: int, rng: np.random.Generator
    ) -> CropBatch:
        """Sample crops of uniformly random classes."""
        labels = rng.integers(len(CLASSES), size=crop_count)
        crops = [
            make_distorted_crop(images.sample_image(rng), self.recipe.size, [CLASSES[label]], rng)
            for label in labels
        ]
        return CropBatch(stack_crops(crops), torch.from_numpy(labels))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.pool_features(pixels)).float()

    def compute_loss(self, output: Tensor, labels: Tensor) -> Tensor:
        """Return the cross-entropy."""
        return functional.cross_entropy(output, labels)

    def compute_metrics(self, output: Tensor, labels: Tensor) -> Metrics:
        """Return the top-1 accuracy."""
        return {"accuracy": float((output.argmax(1) == labels).float().mean())}

    def compute_chance_metrics(self, labels: Tensor) -> Metrics:
        """Return the accuracy of a uniform guess."""
        return {"accuracy": 1 / len(CLASSES)}
