"""Encodes without gradients: in chunks, in the hardware's precision, while later images decode."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Self
from weakref import WeakSet

import torch
from torch import Tensor

from zoo.components.samplers import Patches
from zoo.errors import ImageError
from zoo.features.chunking import Chunker
from zoo.features.patch_loader import ImageSize, PatchLoader, SampledImage, SampleRequest
from zoo.models.branch import Branch
from zoo.models.encoded import EncodedImage, Features, concatenate_patches
from zoo.models.encoder import Encoder, join_branch_outputs
from zoo.models.optimization import Float32StemMode, optimize_for_inference
from zoo.utils.hardware import Hardware
from zoo.utils.parallel import prefetch_items

_MAX_GPU_BATCH_IMAGES = 32
_MAX_GPU_BATCH_PIXELS = 1024 * 256 * 256


@dataclass(frozen=True)
class EncodingResult:
    """The requested augmentations of one image, encoded, and the image's width and height."""

    augmentations: list[EncodedImage]
    size: ImageSize


type EncodedBatch = list[EncodingResult | ImageError]


class BatchedEncoder:
    """Computes what `Encoder.forward` does, for a stream of images and in bounded memory.

    Args:
        encoder: The encoder, on `hardware.device`.
        hardware: The device, precision and worker threads.
        branches: The branches to run; by default, the encoder's.
        training: Whether gradients will be replayed through the same backbones. It then omits
            the steps that make bf16 scores more exact, so that both passes agree.
    """

    def __init__(
        self,
        encoder: Encoder,
        hardware: Hardware,
        branches: Sequence[Branch] | None = None,
        *,
        training: bool = False,
    ) -> None:
        self.hardware = hardware
        self.loader = PatchLoader(encoder, hardware)
        self.branches = list(branches or encoder.branches)
        self._is_bf16_inference = hardware.precision == "bf16" and not training
        self._chunkers = {
            branch: Chunker(branch, encoder.sampler.shape, hardware) for branch in self.branches
        }

    @classmethod
    def from_optimized(
        cls, encoder: Encoder, hardware: Hardware, branches: Sequence[Branch] | None = None
    ) -> Self:
        """Create one that runs optimized copies of the backbones, as their weights are now."""
        copies = [branch.copy() for branch in branches or encoder.branches]
        optimize_for_inference(copies, encoder.sampler.shape, hardware)
        return cls(encoder, hardware, copies)

    def stream(self, requests: Iterable[SampleRequest]) -> Iterator[EncodingResult | ImageError]:
        """Decode, sample and encode images. Yield one result per request, in order."""
        return itertools.chain.from_iterable(self.encode_batches(self.loader.stream(requests)))

    def encode_batches(self, images: Iterable[SampledImage | ImageError]) -> Iterator[EncodedBatch]:
        """Encode sampled images in order, passing errors through.

        Yields:
            Results that are ready together: one image on a CPU, or on a GPU enough of them to
            amortize one synchronization.
        """
        if self.hardware.is_cuda:
            yield from map(self._encode_on_gpu, _group_gpu_batches(images))
            return
        pending: WeakSet[Future[Features]] = WeakSet()
        result_getters = (self._submit_on_cpu(image, pending) for image in images)
        prefetch_count = max(1, self.hardware.thread_count // 2)
        try:
            for get_result in prefetch_items(result_getters, prefetch_count):
                yield [get_result()]
        finally:
            for future in list(pending):  # Or Ctrl-C would wait for whole images to be encoded.
                future.cancel()

    def _submit_on_cpu(
        self, image: SampledImage | ImageError, pending: WeakSet[Future[Features]]
    ) -> Callable[[], EncodingResult | ImageError]:
        """Queue an image's chunks. No chunk mixes images, so features do not depend on order."""
        if isinstance(image, ImageError):
            return lambda: image

        def submit_chunks(branch: Branch, patches: Patches) -> list[Future[Features]]:
            pixels = branch.select_rows(patches.pixels, patches.counts)
            chunk_count = math.ceil(len(pixels) / self._chunkers[branch].chunk_size)
            chunks = pixels.tensor_split(chunk_count) if chunk_count else ()
            pool = self.hardware.get_thread_pool()
            futures = [pool.submit(self._encode_chunk, branch, chunk) for chunk in chunks]
            pending.update(futures)
            return futures

        # Indexed by augmentation, branch and chunk.
        futures = [
            [submit_chunks(branch, patches) for branch in self.branches]
            for patches in image.augmentations
        ]

        def get_result() -> EncodingResult:
            chunks = [
                [[future.result() for future in by_chunk] for by_chunk in by_branch]
                for by_branch in futures
            ]
            outputs = (
                list(map(self._join_chunks, self.branches, by_branch)) for by_branch in chunks
            )
            return self.hardware.run_single_threaded(partial(self._build_result, image, outputs))

        return get_result

    def _encode_on_gpu(self, images: list[SampledImage | ImageError]) -> EncodedBatch:
        """Encode a batch in chunks that span images."""
        augmentations = [
            patches
            for image in images
            if isinstance(image, SampledImage)
            for patches in image.augmentations
        ]
        uploads = [
            patches.pixels.to(self.hardware.device, non_blocking=True) for patches in augmentations
        ]
        if len({pixels.dtype for pixels in uploads}) > 1:
            uploads = [pixels if pixels.is_floating_point() else pixels / 255 for pixels in uploads]
        outputs_by_branch = []
        for branch in self.branches if augmentations else ():
            selected = [
                branch.select_rows(pixels, patches.counts)
                for pixels, patches in zip(uploads, augmentations, strict=True)
            ]
            pixels = torch.cat(selected)
            encode_rows = partial(self._encode_padded_chunk, branch, pixels)
            chunks = list(self._chunkers[branch].map_chunks(encode_rows, len(pixels)))
            features = self._join_chunks(branch, chunks)
            outputs_by_branch.append(features.split_patches(list(map(len, selected))))
        outputs = zip(*outputs_by_branch, strict=True)
        return [
            image
            if isinstance(image, ImageError)
            else self._build_result(image, itertools.islice(outputs, len(image.augmentations)))
            for image in images
        ]

    def _encode_padded_chunk(self, branch: Branch, pixels: Tensor, rows: slice) -> Features:
        """Pad bf16 chunks to full size: a GPU picks kernels, and so rounding, by batch size."""
        chunk = pixels[rows]
        patch_count = len(chunk)
        if self._is_bf16_inference:
            padding = rows.stop - rows.start - patch_count
            chunk = torch.cat([chunk, chunk[:1].expand(padding, -1, -1, -1)])
        return self._encode_chunk(branch, chunk).select_patches(slice(patch_count))

    def _encode_chunk(self, branch: Branch, pixels: Tensor) -> Features:
        needs_stem_mode = self._is_bf16_inference and not branch.is_optimized
        stem_mode = Float32StemMode() if needs_stem_mode else contextlib.nullcontext()
        with torch.no_grad(), self.hardware.autocast(), stem_mode:
            return branch.encode(pixels.to(self.hardware.device))

    def _join_chunks(self, branch: Branch, chunks: Sequence[Features]) -> Features:
        if chunks:
            return concatenate_patches(chunks)
        device = self.hardware.device
        return Features(
            torch.empty(0, branch.cell_count, branch.node_width, device=device),
            torch.empty(0, branch.summary_width, device=device),
        )

    def _build_result(
        self, image: SampledImage, outputs: Iterable[Sequence[Features]]
    ) -> EncodingResult:
        """Join `outputs`, which is indexed by augmentation and branch."""
        augmentations = [
            join_branch_outputs(self.branches, by_branch, patches)
            for patches, by_branch in zip(image.augmentations, outputs, strict=True)
        ]
        return EncodingResult(augmentations, image.size)


def _group_gpu_batches(
    images: Iterable[SampledImage | ImageError],
) -> Iterator[list[SampledImage | ImageError]]:
    batch: list[SampledImage | ImageError] = []
    pixel_count = 0
    for image in images:
        batch.append(image)
        if isinstance(image, SampledImage):
            pixel_count += sum(patches.pixels[:, 0].numel() for patches in image.augmentations)
        if len(batch) == _MAX_GPU_BATCH_IMAGES or pixel_count >= _MAX_GPU_BATCH_PIXELS:
            yield batch
            batch = []
            pixel_count = 0
    if batch:
        yield batch
