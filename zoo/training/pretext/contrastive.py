"""CONTRIQUE's and ARNIQA's pretext objectives: contrastive learning on distortion labels."""

import numpy as np
import torch
from PIL import Image, ImageChops, ImageOps
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.backbones import Backbone
from zoo.config.pretraining import PretrainingRecipe
from zoo.datasets.image_pool import ImageCache, ImagePool, sample_crop
from zoo.distortions.graded import (
    KADID_KINDS,
    LEVEL_COUNT,
    Steps,
    apply_steps,
    level_to_strength,
    sample_steps,
)
from zoo.distortions.operations import apply_gaussian_blur, to_grayscale
from zoo.evaluation.metrics import Metrics
from zoo.training.pretext.base import CropBatch, PretextModel, make_distorted_crop, stack_crops

TEMPERATURE = 0.1
CLASSES: list[Steps] = [
    [],  # No distortion.
    *([(kind, level_to_strength(level))] for kind in KADID_KINDS for level in range(LEVEL_COUNT)),
]
_EMBEDDING_WIDTH = 128


class ContrastiveModel(PretextModel):
    """Learns embeddings that are similar for crops with the same label.

    Its output is unit vectors, [crops, cells, embedding width].

    Attributes:
        cells_per_side: A crop is divided into a grid of cells, each with its own embedding.
    """

    cells_per_side = 1

    def __init__(self, backbone: Backbone, recipe: PretrainingRecipe, pool: ImagePool) -> None:
        super().__init__(backbone, recipe, pool)
        self.projector = self.build_projector()

    def build_projector(self) -> nn.Module:
        """Build the network from pooled features to embeddings."""
        return nn.Sequential(
            nn.Linear(self.width, self.width), nn.ReLU(), nn.Linear(self.width, _EMBEDDING_WIDTH)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        pooled_maps = [
            functional.adaptive_avg_pool2d(feature_map.float(), self.cells_per_side)
            for feature_map in self.backbone(pixels / 255)
        ]
        cells = torch.cat(pooled_maps, 1).permute(0, 2, 3, 1).flatten(0, 2)
        embeddings = self.projector(cells).float()
        return functional.normalize(embeddings).unflatten(0, (len(pixels), -1))

    def compute_loss(self, output: Tensor, labels: Tensor) -> Tensor:
        """Return the supervised contrastive loss, which is NT-Xent if each has one positive."""
        is_positive = _make_positive_mask(labels.repeat_interleave(output.shape[1]))
        log_probabilities = (_compute_similarity(output.flatten(0, 1)) / TEMPERATURE).log_softmax(1)
        return -(log_probabilities.where(is_positive, 0).sum(1) / is_positive.sum(1)).mean()

    def compute_metrics(self, output: Tensor, labels: Tensor) -> Metrics:
        """Return the fraction of crops whose nearest neighbor in the batch has the same label."""
        nearest = _compute_similarity(functional.normalize(output.mean(1))).argmax(1)
        return {"matched": float((labels[nearest] == labels).float().mean())}

    def compute_chance_metrics(self, labels: Tensor) -> Metrics:
        """Return the probability that a random other crop has the same label."""
        mean_positive_count = float(_make_positive_mask(labels).sum(1).float().mean())
        return {"matched": mean_positive_count / (len(labels) - 1)}


class ClassContrastiveModel(ContrastiveModel):
    """CONTRIQUE: half of the images are labeled by one of 126 distortions, the rest by identity."""

    cells_per_side = 2

    def build_projector(self) -> nn.Module:
        """Build a projector with batch normalization."""
        return nn.Sequential(
            nn.Linear(self.width, self.width, bias=False),
            nn.BatchNorm1d(self.width),
            nn.ReLU(),
            nn.Linear(self.width, _EMBEDDING_WIDTH, bias=False),
            nn.BatchNorm1d(_EMBEDDING_WIDTH),
        )

    def make_batch(
        self, images: ImageCache, crop_count: int, rng: np.random.Generator
    ) -> CropBatch:
        """Sample pairs of views of one region, at full and at half scale."""
        size = self.recipe.size
        crops = []
        labels = []
        for pair_index in range(crop_count // 2):
            image_index = int(rng.integers(len(images)))
            region = sample_crop(images[image_index], 2 * size, rng)
            if pair_index % 2:
                label = int(rng.integers(len(CLASSES)))
                region = apply_steps(region, CLASSES[label], rng)
            else:
                label = len(CLASSES) + image_index
            views = (sample_crop(region, size, rng), region.reduce(2))
            crops += [_augment_crop(view, rng) for view in views]
            labels += [label, label]
        return CropBatch(stack_crops(crops), torch.tensor(labels))


class PairContrastiveModel(ContrastiveModel):
    """ARNIQA: two images with the same sequence of distortions are a positive pair."""

    def make_batch(
        self, images: ImageCache, crop_count: int, rng: np.random.Generator
    ) -> CropBatch:
        """Sample pairs, each followed by its half-scale version as a pair with another label."""
        crops = []
        for _ in range(crop_count // 4):
            steps = sample_steps(rng)
            indices = rng.choice(len(images), 2, replace=len(images) < 2).tolist()
            pair = [images[index] for index in indices]
            half_scale_pair = [image.reduce(2) for image in pair]
            for image in pair + half_scale_pair:
                crops.append(make_distorted_crop(image, self.recipe.size, steps, rng))
        return CropBatch(stack_crops(crops), torch.arange(crop_count) // 2)


def _augment_crop(crop: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Apply a random mirror and one of five color spaces, none of which changes the quality."""
    if rng.random() < 0.5:
        crop = ImageOps.mirror(crop)
    match rng.choice(["RGB", "grayscale", "YCbCr", "HSV", "mean-subtracted"]):
        case "grayscale":
            return to_grayscale(crop)
        case "mean-subtracted":
            return ImageChops.subtract(crop, apply_gaussian_blur(crop, 1.5), offset=128)
        case mode:
            return crop.convert(mode)


def _compute_similarity(embeddings: Tensor) -> Tensor:
    """Return pairwise dot products, with minus infinity on the diagonal."""
    return (embeddings @ embeddings.T).fill_diagonal_(-torch.inf)


def _make_positive_mask(labels: Tensor) -> Tensor:
    return (labels[:, None] == labels).fill_diagonal_(False)
