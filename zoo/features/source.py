"""Encodes the samples of a dataset on demand, and replays gradients into the backbones."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from zoo.datasets.samples import Sample
from zoo.errors import ImageError, ZooError
from zoo.features.batched_encoder import BatchedEncoder
from zoo.features.gradient_cache import GradientCache
from zoo.features.patch_loader import PatchLoader, PendingSample, SampledImage, SampleRequest
from zoo.models.encoded import EncodedImage, Features
from zoo.models.encoder import Encoder
from zoo.utils.hardware import Hardware

type FeatureRequest = tuple[Sample, Sequence[int]]  # a sample and its augmentation indices

_MAX_PREFETCH_BYTES = {"cpu": 1 << 27, "cuda": 1 << 30}  # of one batch's patches


class FeatureSource:
    """Provides encoded images by running the backbones with their current weights.

    Args:
        encoder: The encoder, on `hardware.device`.
        hardware: The device and precision for evaluation. Training may use bf16 instead.

    Attributes:
        encoded_content_ids: The content hashes of the images that it wrote to the feature cache.
    """

    def __init__(self, encoder: Encoder, hardware: Hardware) -> None:
        self.encoder = encoder
        self.hardware = hardware
        self.training_hardware = hardware.select_training_precision()
        self.loader = PatchLoader(encoder, hardware)
        self.encoded_content_ids: set[str] = set()
        self._prefetched: dict[SampleRequest, PendingSample] = {}

    def prefetch_batches(
        self, current: Sequence[FeatureRequest], following: Sequence[FeatureRequest]
    ) -> None:
        """Start decoding two batches, and keep their patches for replay, unless they are too large.

        Args:
            current: The requests of the step that is about to run.
            following: The requests of the step after it.
        """
        sampler = self.encoder.sampler
        batch_bytes = len(current) * sampler.most * 3 * sampler.shape[0] * sampler.shape[1]
        fits = batch_bytes <= _MAX_PREFETCH_BYTES[self.hardware.device.type]
        requests = [*current, *following] if fits else []
        self._prefetched = {
            request: self._prefetched.get(request) or self.loader.submit(request)
            for request in map(to_sample_request, requests)
        }

    def stream(
        self, requests: Iterable[FeatureRequest], *, training: bool = False
    ) -> Iterator[EncodedImage]:
        """Yield each requested augmentation of each sample, in order, without gradients.

        Args:
            requests: Samples with their augmentation indices.
            training: Whether `replay_gradients` will follow. Otherwise it runs optimized copies
                of the backbones.

        Raises:
            ImageError: If an image cannot be read.
        """
        if training:
            encoder = BatchedEncoder(self.encoder, self.training_hardware, training=True)
        else:
            encoder = BatchedEncoder.from_optimized(self.encoder, self.hardware)
        for batch in encoder.encode_batches(self._load_patches(requests)):
            for result in batch:
                assert not isinstance(result, ImageError)
                yield from result.augmentations

    def replay_gradients(
        self, requests: Sequence[FeatureRequest], gradients: Sequence[Features], fraction: float
    ) -> None:
        """Re-encode a batch chunk by chunk, to back-propagate its gradients into the backbones.

        A batch that was too large to prefetch is decoded again, so the memory use is that of one
        chunk for any batch size.

        Args:
            requests: The batch, with one augmentation index per sample.
            gradients: `get_gradients()` of each image that `stream` returned for it.
            fraction: The fraction of each image's patches to replay.
        """
        cache = GradientCache(self.encoder, self.training_hardware, fraction)
        images = zip(requests, self._load_patches(requests), gradients, strict=True)
        for (sample, augmentation_indices), sampled, gradient in images:
            rng = np.random.default_rng([int(sample.content_hash, 16), augmentation_indices[0], 1])
            cache.add_image(sampled.augmentations[0], gradient, rng)
        cache.flush()

    def _load_patches(self, requests: Iterable[FeatureRequest]) -> Iterator[SampledImage]:
        for image in self.loader.stream(map(to_sample_request, requests), self._prefetched):
            if isinstance(image, ImageError):
                raise image
            yield image


def to_sample_request(request: FeatureRequest) -> SampleRequest:
    """Convert a request for the patch loader. The image's content hash seeds its jitter."""
    sample, augmentation_indices = request
    return SampleRequest(sample.path, tuple(augmentation_indices), int(sample.content_hash, 16))


def raise_if_unreadable(messages: list[str]) -> None:
    """Raise one `ZooError` that lists the error message of every unreadable image, if any."""
    if messages:
        raise ZooError("\n  ".join([f"{len(messages)} of the images cannot be read:", *messages]))
