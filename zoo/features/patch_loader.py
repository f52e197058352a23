"""Decodes images and samples their patches in worker threads, ahead of the backbones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from zoo.components.samplers import Patches
from zoo.errors import ImageError
from zoo.io.images.loading import acquire_large_image_lock, is_image_source, load_image
from zoo.models.encoder import Encoder
from zoo.models.inputs import to_image_tensor, validate_image
from zoo.utils.hardware import Hardware
from zoo.utils.parallel import prefetch_items

type ImageSize = tuple[int, int]  # width, height


@dataclass(frozen=True)
class SampleRequest:
    """A request for the patches of one image.

    Attributes:
        image: A path, a file's bytes, a PIL image, an array or a tensor.
        augmentation_indices: The augmentations to sample; see `Encoder.sample`.
        seed: Seeds the sampler's jitter.
    """

    image: object
    augmentation_indices: Sequence[int]
    seed: int = 0


@dataclass(frozen=True)
class SampledImage:
    """The patches of each requested augmentation, and the image's width and height."""

    augmentations: list[Patches]
    size: ImageSize


# A request as the result holds a decoded image that is still to be sampled on the GPU.
type PendingSample = Future[SampledImage | SampleRequest | ImageError]


class PatchLoader:
    """Turns requests into patches.

    Only the calling thread queues GPU work, so all of it runs on the caller's CUDA stream.

    Args:
        encoder: Provides the sampler.
        hardware: Provides the worker threads, and the device that will encode the patches.
    """

    def __init__(self, encoder: Encoder, hardware: Hardware) -> None:
        self.encoder = encoder
        self.hardware = hardware

    def stream(
        self,
        requests: Iterable[SampleRequest],
        prefetched: Mapping[SampleRequest, PendingSample] | None = None,
    ) -> Iterator[SampledImage | ImageError]:
        """Yield one result per request, in order.

        Args:
            requests: Read lazily, a few ahead of the results.
            prefetched: The futures of requests that were already passed to `submit`.
        """
        futures = (
            prefetched[request] if prefetched and request in prefetched else self.submit(request)
            for request in requests
        )
        prefetch_count = self.hardware.thread_count * (3 if self.hardware.is_cuda else 1)
        return map(self._get_result, prefetch_items(futures, prefetch_count))

    def submit(self, request: SampleRequest) -> PendingSample:
        """Start decoding and sampling one image."""
        if not (isinstance(request.image, Tensor) and request.image.is_cuda):
            return self.hardware.get_thread_pool().submit(self._load_patches, request)
        future: PendingSample = Future()
        future.set_result(self._load_patches(request))
        return future

    def _get_result(self, future: PendingSample) -> SampledImage | ImageError:
        result = future.result()
        if isinstance(result, SampleRequest):
            assert isinstance(result.image, Tensor)
            image = result.image.to(self.hardware.device, non_blocking=True)
            return self._sample_patches(image, result)
        return result

    def _load_patches(self, request: SampleRequest) -> SampledImage | SampleRequest | ImageError:
        try:
            if not is_image_source(request.image):
                return self._sample_or_defer(validate_image(request.image).detach(), request)
            with acquire_large_image_lock(request.image):
                return self._sample_or_defer(to_image_tensor(load_image(request.image)), request)
        except ImageError as error:
            error.__cause__ = error.__context__ = None  # Their frames keep the pixels alive.
            return error.with_traceback(None)

    def _sample_or_defer(
        self, image: Tensor, request: SampleRequest
    ) -> SampledImage | SampleRequest:
        """Sample now, unless the patches cover so much that cropping on the GPU is cheaper."""
        if image.is_cuda or not self.hardware.is_cuda:
            return self._sample_patches(image, request)
        sampler = self.encoder.sampler
        patch_count = len(request.augmentation_indices) * sampler.most
        patch_values = patch_count * 3 * sampler.shape[0] * sampler.shape[1]
        can_defer = sampler.crops_only and not self.encoder.reference_size
        with torch.cuda.device(self.hardware.device):  # Or pinning would initialize GPU 0.
            if can_defer and image.numel() < 2 * patch_values:
                return replace(request, image=image.pin_memory())
            sampled = self._sample_patches(image, request)
            pinned = [
                replace(patches, pixels=patches.pixels.pin_memory())
                for patches in sampled.augmentations
            ]
        return replace(sampled, augmentations=pinned)

    def _sample_patches(self, image: Tensor, request: SampleRequest) -> SampledImage:
        augmentations = [
            self.encoder.sample(image, augmentation_index, request.seed)
            for augmentation_index in request.augmentation_indices
        ]
        return SampledImage(augmentations, (image.shape[2], image.shape[1]))
