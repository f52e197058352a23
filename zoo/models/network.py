"""The whole model, and its one forward path."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.structures import Nodes, Prediction
from zoo.config.schema import ModelConfig
from zoo.errors import ZooError
from zoo.models.encoded import EncodedImage
from zoo.models.encoder import Encoder
from zoo.models.head import Head
from zoo.models.inputs import validate_image
from zoo.models.lora import is_lora_key


@dataclass(frozen=True)
class ModelOutput:
    """The result of `QualityModel.predict`.

    Attributes:
        nodes: The collated batch of graphs.
        prediction: The head's output, with one score per augmentation of each image.
        raw_score: The mean over each image's augmentations, before calibration, [images].
        score: The calibrated score, [images].
    """

    nodes: Nodes
    prediction: Prediction
    raw_score: Tensor
    score: Tensor


class QualityModel(nn.Module):
    """A differentiable module that maps images to quality scores.

    Args:
        config: The recipe's `model` section.
        bounds: The lowest and highest possible score, if the labels' scale has them.
        encoder: An encoder built from the same `config`, to share. By default it builds one.

    Attributes:
        encoder: The sampler, backbones and node builder.
        head: The projection, graph builder, layers and readout.
        calibration: The slope and offset that map the head's score to the labels' scale, [2].
        augmentation_indices: The augmentations that a score averages: the image and, with
            `model.mirror`, its mirror.
    """

    calibration: Tensor

    def __init__(
        self,
        config: ModelConfig,
        bounds: tuple[float, float] | None = None,
        *,
        encoder: Encoder | None = None,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(config) if encoder is None else encoder
        self.head = Head(config, self.encoder)
        if self.head.builder.needs_lattice and not self.encoder.sampler.lattice:
            raise ZooError(
                f"model.graph: {config.graph['name']} requires nodes in rows and columns, "
                f"which the sampler {config.sampler['name']} does not produce"
            )
        self.augmentation_indices = (0, 1) if config.mirror else (0,)
        self.bounds = bounds
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))  # Eq. 13

    @property
    def device(self) -> torch.device:
        """The device of the model's tensors."""
        return self.calibration.device

    def forward(self, images: Tensor | Sequence[Tensor]) -> Tensor:
        """Score images. In training mode, it does not average with the mirror.

        Args:
            images: [images, 3, height, width], or a sequence of [3, height, width] tensors of any
                sizes, in uint8 or 0..1.

        Returns:
            Calibrated scores, [images].

        Raises:
            ImageError: If an image has another shape, dtype or range.
            ZooError: If `images` is empty.
        """
        if not len(images):
            raise ZooError("images: expected at least 1 image, got 0")
        augmentation_indices = (0,) if self.training else self.augmentation_indices
        encoded = [
            self.encoder(self.encoder.sample(image.to(self.device), augmentation_index))
            for image in map(validate_image, images)
            for augmentation_index in augmentation_indices
        ]
        return self.predict(encoded, len(augmentation_indices)).score

    def predict(self, encoded: Sequence[EncodedImage], augmentation_count: int = 1) -> ModelOutput:
        """Collate encoded images, run the head, average over augmentations and calibrate.

        Calling the model, training, scoring, evaluation, explanation and export all use this.

        Args:
            encoded: `augmentation_count` consecutive entries per image.
            augmentation_count: The number of augmentations of each image.

        Returns:
            The scores, with the intermediate results.
        """
        with torch.autocast(self.device.type, enabled=False):  # DGL's layers fail under autocast.
            nodes = self.encoder.collate(encoded, self.device)
            prediction = self.head(nodes)
            raw_score = average_augmentations(prediction.score, augmentation_count)
            return ModelOutput(nodes, prediction, raw_score, self.calibrate(raw_score))

    def calibrate(self, raw_score: Tensor) -> Tensor:
        """Map the head's scores, of any shape, to the labels' scale."""
        score = self.calibration[0] * raw_score + self.calibration[1]
        if self.bounds is None:
            return score
        # A soft clamp, so that images beyond the bounds keep their order.
        low, high = self.bounds
        knee = (high - low) / 25
        above_low = functional.softplus((score - low) / knee)
        above_high = functional.softplus((score - high) / knee)
        return (low + knee * (above_low - above_high)).clamp(low, high)

    def get_checkpoint_state(self) -> dict[str, Tensor]:
        """Return the state dict without unchanged backbone weights that can be downloaded."""
        omitted_prefixes = tuple(
            f"encoder.backbones.{index}."
            for index, branch in enumerate(self.encoder.branches)
            if (branch.is_frozen or branch.lora_rank) and branch.backbone.is_downloadable
        )
        return {
            name: tensor
            for name, tensor in self.state_dict().items()
            if is_lora_key(name) or not name.startswith(omitted_prefixes)
        }


def average_augmentations(values: Tensor, augmentation_count: int) -> Tensor:
    """Reduce [images * augmentation_count, ...] to each image's mean, [images, ...]."""
    return values.unflatten(0, (-1, augmentation_count)).mean(1)
