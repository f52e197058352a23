"""Runs one model over a stream of images, without gradients."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from zoo.errors import ImageError
from zoo.features.batched_encoder import BatchedEncoder, EncodedBatch, EncodingResult
from zoo.features.patch_loader import SampleRequest
from zoo.features.transfer import copy_to_cpu
from zoo.inference.base_scorer import ImageInput, ScoreRow, extract_row
from zoo.inference.output_head import Columns, OutputHead
from zoo.io.images.loading import is_image_source, load_image
from zoo.models.encoded import EncodedImage
from zoo.models.encoder import Encoder
from zoo.models.inputs import to_image_tensor, validate_image
from zoo.models.network import ModelOutput, QualityModel, average_augmentations
from zoo.utils.hardware import Hardware


class InferenceEngine:
    """Scores images in chunks and worker threads, with the model's modules as they are.

    Args:
        model: The model, on `hardware.device`. It is neither copied nor converted.
        hardware: The device, precision and worker threads.
    """

    def __init__(self, model: QualityModel, hardware: Hardware) -> None:
        self.model = model
        self.hardware = hardware
        self._output_head = OutputHead(model)
        self._encoder = BatchedEncoder(model.encoder.eval(), hardware)

    def stream_rows(self, images: Iterable[ImageInput]) -> Iterator[ScoreRow | ImageError]:
        """Yield a row or an error per image, in order."""
        requests = (SampleRequest(image, self.model.augmentation_indices) for image in images)
        for batch in self._encoder.encode_batches(self._encoder.loader.stream(requests)):
            yield from self.hardware.run_single_threaded(partial(self._score_batch, batch))

    def score_image(self, image: Tensor) -> tuple[ScoreRow | ImageError, EncodedImage]:
        """Return the row of a valid [3, height, width] image, and its unmirrored encoding."""
        result = self._encode(image, self.model.augmentation_indices)
        (row,) = self._score_batch([result])
        return row, result.augmentations[0]

    def encode_image(self, image: Tensor, indices: Sequence[int]) -> list[EncodedImage]:
        """Encode the augmentations at `indices` of a valid [3, height, width] image."""
        return [self._encode(image, [index]).augmentations[0] for index in indices]

    def _encode(self, image: Tensor, indices: Sequence[int]) -> EncodingResult:
        (result,) = self._encoder.stream([SampleRequest(image, indices)])
        if isinstance(result, ImageError):
            raise result
        return result

    def _score_batch(self, batch: EncodedBatch) -> list[ScoreRow | ImageError]:
        results = [result for result in batch if not isinstance(result, ImageError)]
        rows: Iterator[ScoreRow | ImageError] = iter(())
        if results:
            sizes = torch.tensor([result.size for result in results])
            encoded = [image for result in results for image in result.augmentations]
            with torch.no_grad(), evaluation_mode(self.model.head):
                sizes = sizes.to(self.hardware.device, non_blocking=True)
                rows = _extract_rows(self._output_head(encoded, sizes))
        return [result if isinstance(result, ImageError) else next(rows) for result in batch]


class EagerInferenceEngine(InferenceEngine):
    """Calls the model once per image, for a model whose own or encoder's call is customized.

    Chunked encoding calls the backbones and the head, but not those two modules.
    """

    def stream_rows(self, images: Iterable[ImageInput]) -> Iterator[ScoreRow | ImageError]:
        for image in images:
            try:
                pixels = load_image_tensor(image)
            except ImageError as error:
                yield error
            else:
                yield self._call_model(pixels)

    def score_image(self, image: Tensor) -> tuple[ScoreRow | ImageError, EncodedImage]:
        return self._call_model(image), self.encode_image(image, [0])[0]

    def encode_image(self, image: Tensor, indices: Sequence[int]) -> list[EncodedImage]:
        encoder = self.model.encoder
        image = image.to(self.hardware.device)
        with self._inference_context():
            return [encoder(encoder.sample(image, index)) for index in indices]

    def _call_model(self, image: Tensor) -> ScoreRow | ImageError:
        model = self.model
        head_calls = []

        def record_head_call(head: nn.Module, inputs: Any, prediction: Any) -> None:
            head_calls.append((inputs[0], prediction))

        with self._inference_context(), model.head.register_forward_hook(record_head_call):
            score = model(image[None])
            nodes, prediction = head_calls[-1]
            raw_score = average_augmentations(prediction.score, len(model.augmentation_indices))
            sizes = torch.tensor([[image.shape[2], image.shape[1]]]).to(self.hardware.device)
            output = ModelOutput(nodes, prediction, raw_score, score)
            return next(_extract_rows(self._output_head.compute_columns(output, sizes)))

    @contextlib.contextmanager
    def _inference_context(self) -> Iterator[None]:
        with torch.no_grad(), evaluation_mode(self.model), self.hardware.autocast():
            yield


def create_engine(model: QualityModel, hardware: Hardware) -> InferenceEngine:
    """Return the fastest engine that runs all of the model's hooks and modules."""
    if _has_custom_call(model, QualityModel) or _has_custom_call(model.encoder, Encoder):
        return EagerInferenceEngine(model, hardware)
    return InferenceEngine(model, hardware)


def load_image_tensor(image: ImageInput) -> Tensor:
    """Decode or validate an image, and return it as [3, height, width], without gradients."""
    if is_image_source(image):
        return to_image_tensor(load_image(image))
    return validate_image(image).detach()


@contextlib.contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    """Put `module` in evaluation mode, and afterwards restore the mode of each submodule."""
    training_modules = [submodule for submodule in module.modules() if submodule.training]
    for submodule in training_modules:
        submodule.training = False
    try:
        yield
    finally:
        for submodule in training_modules:
            submodule.training = True


def _has_custom_call(module: nn.Module, base_class: type[nn.Module]) -> bool:
    # torch has no public way to list a module's hooks.
    has_hooks = bool(module._forward_hooks or module._forward_pre_hooks)
    return has_hooks or getattr(module.forward, "__func__", None) is not base_class.forward


def _extract_rows(columns: Columns) -> Iterator[ScoreRow | ImageError]:
    tensors = copy_to_cpu(list(columns.values()))
    arrays = {name: tensor.numpy() for name, tensor in zip(columns, tensors, strict=True)}
    return map(extract_row, itertools.repeat(arrays), range(len(arrays["score"])))
