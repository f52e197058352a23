"""The interface of a pretext objective, and the cropping that the objectives share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from zoo.components.backbones import Backbone
from zoo.config.pretraining import PretrainingRecipe
from zoo.datasets.image_pool import ImageCache, ImagePool, sample_crop
from zoo.distortions.graded import Steps, apply_steps
from zoo.evaluation.metrics import Metrics

# Distorted with the crop and then removed, so that a codec's block grid has a random offset.
_CROP_MARGIN = 16
_MAX_VALIDATION_CROPS = 2048


class CropBatch(NamedTuple):
    """A batch of distorted crops.

    Attributes:
        pixels: The crops in uint8, [crops, 3, height, width].
        labels: Their synthetic labels, [crops, ...].
    """

    pixels: Tensor
    labels: Tensor


class PretextModel(nn.Module, ABC):
    """A backbone with a head that is discarded after pre-training.

    `forward` takes `CropBatch.pixels`, and must treat each crop independently in eval mode, since
    validation runs it in chunks. Only `compute_loss` and `compute_metrics` relate crops.

    Attributes:
        has_chance_level: Whether its metrics are reported beside their chance level and their
            values before training. If so, it implements `compute_chance_metrics`.
        width: The total number of channels of the backbone's maps.
    """

    has_chance_level = True

    def __init__(self, backbone: Backbone, recipe: PretrainingRecipe, pool: ImagePool) -> None:
        super().__init__()
        self.backbone = backbone
        self.recipe = recipe
        self.pool = pool
        self.width = sum(backbone.channels)

    @property
    def validation_crop_count(self) -> int:
        """The number of validation crops, which is at most the number of training crops."""
        return min(_MAX_VALIDATION_CROPS, self.recipe.steps * self.recipe.batch_size)

    def load_images(self, split: str) -> Any:
        """Return the images of `split`, in the form that `make_batch` takes."""
        return ImageCache(self.pool.get_paths(split), self.recipe.short_side)

    @abstractmethod
    def make_batch(self, images: Any, crop_count: int, rng: np.random.Generator) -> CropBatch:
        """Sample `crop_count` distorted crops from the result of `load_images`."""

    def make_validation_batches(self) -> list[CropBatch]:
        """Return batches from the validation images, which are the same for every seed."""
        images = self.load_images("validation")
        batch_size = self.recipe.batch_size
        rng = np.random.default_rng(0)
        batch_count = max(1, self.validation_crop_count // batch_size)
        return [self.make_batch(images, batch_size, rng) for _ in range(batch_count)]

    @abstractmethod
    def compute_loss(self, output: Tensor, labels: Tensor) -> Tensor:
        """Return the scalar loss of the output of `forward`."""

    @abstractmethod
    def compute_metrics(self, output: Tensor, labels: Tensor) -> Metrics:
        """Return the validation metrics of the output of `forward`."""

    def compute_chance_metrics(self, labels: Tensor) -> Metrics:
        """Return the expected metrics of random guessing."""
        raise NotImplementedError

    def pool_features(self, pixels: Tensor) -> Tensor:
        """Return the concatenated spatial means of the backbone's maps, [crops, width]."""
        feature_maps = self.backbone(pixels / 255)
        return torch.cat([feature_map.float().mean((2, 3)) for feature_map in feature_maps], 1)


def make_distorted_crop(
    image: Image.Image, size: int, steps: Steps, rng: np.random.Generator
) -> Image.Image:
    """Return a random square crop of `image` with side `size`, distorted by `steps`."""
    padded_crop = sample_crop(image, size + _CROP_MARGIN, rng)
    return sample_crop(apply_steps(padded_crop, steps, rng), size, rng)


def stack_crops(crops: Iterable[Image.Image | np.ndarray]) -> Tensor:
    """Stack three-channel crops of one size into a uint8 tensor, [crops, 3, height, width]."""
    return torch.from_numpy(np.stack([np.asarray(crop) for crop in crops])).permute(0, 3, 1, 2)
