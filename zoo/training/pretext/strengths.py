"""The pretext objective that regresses each distortion's strength and its own error."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.backbones import Backbone
from zoo.components.backbones.detail import WINDOW_SIZE
from zoo.components.measures import MEASURE_NAMES, MEASUREMENT_MAP, to_strengths
from zoo.config.pretraining import PretrainingRecipe
from zoo.datasets.crop_pool import CropPool
from zoo.datasets.image_pool import ImagePool
from zoo.distortions.camera_pipeline import CameraChain
from zoo.evaluation.metrics import Metrics, compute_metrics
from zoo.training.pretext.base import CropBatch, PretextModel, stack_crops

_WINDOWS_PER_CROP = 4  # Distorting one crop costs as much as training on four windows.
_OUTPUT_WIDTH = 2 * len(MEASURE_NAMES)
_MEASURE_WEIGHTS = {"blur": 3.0, "noise": 2.0, "upscaling": 2.0, "shake": 1.5, "smear": 0.5}
_SMOOTH_L1_BETA = 0.6
_LIKELIHOOD_WEIGHT = 0.05


class StrengthRegressor(PretextModel):
    """Predicts each measure's strength, then the log of its absolute error, [crops, 2 * measures].

    A backbone whose last map is a measurement map outputs these. Any other gets a linear head.
    """

    has_chance_level = False
    measure_weights: Tensor

    def __init__(self, backbone: Backbone, recipe: PretrainingRecipe, pool: ImagePool) -> None:
        super().__init__(backbone, recipe, pool)
        self.crop_pool = CropPool(pool, recipe.crops)
        has_measurement_map = backbone.get_feature_info()[-1].name == MEASUREMENT_MAP
        self.head = None if has_measurement_map else nn.Linear(self.width, _OUTPUT_WIDTH)
        weights = torch.tensor([_MEASURE_WEIGHTS.get(name, 1.0) for name in MEASURE_NAMES])
        self.register_buffer("measure_weights", weights / weights.mean(), persistent=False)

    def load_images(self, split: str) -> list[np.ndarray]:
        """Return the clean crops of `split`."""
        return self.crop_pool.load_crops(split)

    def make_batch(
        self, images: Sequence[np.ndarray], crop_count: int, rng: np.random.Generator
    ) -> CropBatch:
        """Sample windows of distorted crops, labeled by their strengths, [crops, measures]."""
        windows = []
        amounts = []
        for index in rng.integers(len(images), size=crop_count // _WINDOWS_PER_CROP).tolist():
            chain = CameraChain(images[index], rng)
            for window, amounts_by_name in chain.sample_windows(_WINDOWS_PER_CROP, WINDOW_SIZE):
                windows.append(window)
                amounts.append([float(amounts_by_name.get(name, 0)) for name in MEASURE_NAMES])
        return CropBatch(stack_crops(windows), to_strengths(torch.tensor(amounts)))

    def make_validation_batches(self) -> list[CropBatch]:
        """Return one large batch, since the correlation of a rare distortion needs many windows."""
        images = self.load_images("validation")
        return [self.make_batch(images, self.validation_crop_count, np.random.default_rng(0))]

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.pool_features(pixels)
        if self.head:
            return self.head(features).float()
        return features[:, -self.backbone.channels[-1] :][:, :_OUTPUT_WIDTH]

    def compute_loss(self, output: Tensor, labels: Tensor) -> Tensor:
        """Return a smooth L1 loss on the strengths, plus a Laplace likelihood of their errors."""
        strengths, log_errors = output.chunk(2, 1)
        regression_loss = functional.smooth_l1_loss(
            strengths, labels, reduction="none", beta=_SMOOTH_L1_BETA
        )
        # Without the detach, rare distortions would be absorbed into the error and never learned.
        likelihood_loss = (strengths.detach() - labels).abs() / log_errors.exp() + log_errors
        losses = regression_loss + _LIKELIHOOD_WEIGHT * likelihood_loss
        return (losses * self.measure_weights).mean()

    def compute_metrics(self, output: Tensor, labels: Tensor) -> Metrics:
        """Return the PLCC between the predicted and the applied strength of each measure."""
        output = output.cpu()
        labels = labels.cpu()
        return {
            name: compute_metrics(output[:, index], labels[:, index], with_logistic=False)["plcc"]
            for index, name in enumerate(MEASURE_NAMES)
        }
