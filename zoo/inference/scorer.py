"""Scores images with a checkpoint, in torch."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from zoo.checkpoints import catalog
from zoo.checkpoints.file import Checkpoint
from zoo.errors import ImageError
from zoo.inference.base_scorer import BaseScorer, ImageInput, ScoreRange, ScoreRow, is_single_input
from zoo.inference.engine import InferenceEngine, create_engine
from zoo.inference.explanation import Explanation, explain_image
from zoo.models.network import QualityModel
from zoo.models.optimization import optimize_for_inference
from zoo.utils.hardware import Hardware
from zoo.utils.memory import trim_heap
from zoo.utils.parallel import is_distributed


class Scorer(BaseScorer):
    """Scores images with a checkpoint. `zoo.load` creates one.

    It can be copied and pickled. The copy opens the file again, and gets a copy of `model` if that
    was ever accessed.

    Args:
        file: The checkpoint file.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto`, `fp32` or `bf16`.
        model: A model to run in place of the checkpoint's. It is moved to `device`.

    Attributes:
        checkpoint: The file's recipe, metadata and weights.
        scale: The range and direction of the training labels.
        score_range: The worst and best score.
        hardware: The device and precision in use.
    """

    def __init__(
        self,
        file: Path,
        device: str = "auto",
        precision: str = "auto",
        model: QualityModel | None = None,
    ) -> None:
        self.file = file.absolute()
        self.checkpoint = Checkpoint.read(file)
        self.scale = self.checkpoint.metadata.scale
        self.score_range = get_score_range(self.checkpoint)
        # While no caller has a reference to the plain model, it equals the checkpoint, so scoring
        # can run an optimized form. The plain model is then loaded only for gradients.
        self._plain_model = model
        self._is_model_shared = model is not None
        self._optimized_engine: InferenceEngine | None = None
        self.to(device, precision)

    @property
    def model(self) -> QualityModel:
        """The plain, differentiable `nn.Module`, with the checkpoint's state-dict keys.

        From its first access on, every method runs this very module, so any edit to it takes
        effect in later calls. That is slower than the optimized form that a scorer runs until
        then, and equal up to rounding. Its parameters do not require gradients by default.
        """
        self._share_model()
        return self._get_plain_model()

    @model.setter
    def model(self, model: QualityModel) -> None:
        self._share_model()
        self._plain_model = model.to(self.hardware.device)

    @property
    def provides_details(self) -> bool:
        """Whether the model itself computes details, flags and a signature."""
        engine = self._optimized_engine
        return (engine.model if engine else self.model).head.readout.has_details

    def to(self, device: str | torch.device, precision: str | None = None) -> Self:
        """Move the scorer to another device or precision. Edits to `model` are kept.

        Args:
            device: `auto`, `cpu`, `cuda`, `cuda:N` or a `torch.device`.
            precision: `auto`, `fp32` or `bf16`. By default, the one that was last requested.

        Returns:
            This scorer.
        """
        precision = precision or self.requested_precision
        is_validated = catalog.is_bf16_validated(self.file)
        self.hardware = Hardware.select(device, precision, bf16_validated=is_validated)
        self.requested_precision = precision
        if is_distributed():
            self.hardware.set_current_device()
        vars(self).pop("_details_scorer", None)
        if self._is_model_shared:
            self._get_plain_model().to(self.hardware.device)
        else:
            self._plain_model = None
            model = self._load_model()
            encoder = model.encoder
            optimize_for_inference(encoder.branches, encoder.sampler.shape, self.hardware)
            self._optimized_engine = InferenceEngine(model, self.hardware)
        return self

    def stream_rows(
        self, images: Iterable[ImageInput], *, details: bool = False
    ) -> Iterator[ScoreRow | ImageError]:
        """Like `stream`, but yield a dict of all outputs for each image.

        Args:
            images: As for `stream`.
            details: Whether the rows must have `details`, `flags` and `signature`. If the model
                does not compute them, the default checkpoint does.
        """
        if not details or self.provides_details:
            yield from self._get_engine().stream_rows(images)
            return
        score_inputs, detail_inputs = itertools.tee(images)
        rows = self.stream_rows(score_inputs)
        detail_rows = self._details_scorer.stream_rows(detail_inputs)
        for row, detail_row in zip(rows, detail_rows, strict=True):
            if isinstance(row, ImageError):
                yield row
            elif isinstance(detail_row, ImageError):
                yield detail_row
            else:
                yield detail_row | row

    def explain(self, image: ImageInput) -> Explanation:
        """Compute an image's score, local quality, attention and graph. `zoo.draw` plots them.

        Args:
            image: One image, in any form that `score` takes.

        Returns:
            The explanation.

        Raises:
            ImageError: If the image cannot be read or is invalid.
            ZooError: If the readout cannot score a single node.
        """
        return explain_image(self._get_engine(), image, self.score_range)

    def __call__(self, images: Tensor | Sequence[Tensor]) -> Tensor:
        """Compute differentiable scores.

        Args:
            images: [images, 3, height, width] in 0..1, one [3, height, width] image, or a
                sequence of images of any sizes.

        Returns:
            The scores, [images].
        """
        self._follow_model_device()
        model = self._get_plain_model()
        with self.hardware.autocast():
            return model([images] if is_single_input(images) else images)

    def loss(self, images: Tensor) -> Tensor:
        """Compute a differentiable loss that falls as quality rises.

        Args:
            images: [images, 3, height, width] in 0..1.

        Returns:
            A scalar: about 0 if the mean score is the best training label, and 1 if the worst.
        """
        position = (self(images).mean() - self.scale.low) / (self.scale.high - self.scale.low)
        return 1 - position if self.scale.higher_is_better else position

    def __reduce__(self) -> tuple[Any, ...]:
        self._follow_model_device()
        model = self._plain_model if self._is_model_shared else None
        return Scorer, (self.file, str(self.hardware.device), self.requested_precision, model)

    def _share_model(self) -> None:
        """Stop using the optimized form, since a caller can now edit the plain model."""
        if not self._is_model_shared:
            self._is_model_shared = True
            self._optimized_engine = None
            trim_heap()

    def _get_engine(self) -> InferenceEngine:
        if self._optimized_engine:
            return self._optimized_engine
        self._follow_model_device()
        return create_engine(self.model, self.hardware)  # Per call: modules may be replaced.

    def _follow_model_device(self) -> None:
        """Take over the model's device, after a caller's `scorer.model.to(device)`."""
        if self._is_model_shared and self.model.device != self.hardware.device:
            self.to(self.model.device)

    def _get_plain_model(self) -> QualityModel:
        if self._plain_model is None:
            self._plain_model = self._load_model()
        return self._plain_model

    def _load_model(self) -> QualityModel:
        return self.checkpoint.load_model().to(self.hardware.device).requires_grad_(False)

    @functools.cached_property
    def _details_scorer(self) -> "Scorer":
        file = catalog.resolve_checkpoint(catalog.DEFAULT_CHECKPOINT)
        return Scorer(file, str(self.hardware.device))


def get_score_range(checkpoint: Checkpoint) -> ScoreRange:
    """Return the bounds of the checkpoint's scale, or else the range of its training labels."""
    scale = checkpoint.metadata.scale
    low, high = checkpoint.recipe.data.get_sources()[0].bounds or (scale.low, scale.high)
    return ScoreRange(low, high) if scale.higher_is_better else ScoreRange(high, low)
