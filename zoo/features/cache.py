"""The feature cache: frozen backbones encode each image once, and later runs read the files."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from zoo.config.schema import ModelConfig
from zoo.datasets.samples import Sample
from zoo.errors import ImageError, ZooError
from zoo.features.batched_encoder import BatchedEncoder, EncodedBatch
from zoo.features.cache_storage import SETTINGS_FILENAME, LruEvictor, get_feature_cache_directory
from zoo.features.source import (
    FeatureRequest,
    FeatureSource,
    raise_if_unreadable,
    to_sample_request,
)
from zoo.features.transfer import copy_to_cpu
from zoo.io.files import write_json
from zoo.io.hashing import hash_settings
from zoo.io.tensor_files import TensorFormat
from zoo.models.branch import Branch, split_by_branch
from zoo.models.encoded import EncodedImage, Features, concatenate_branches
from zoo.models.encoder import Encoder
from zoo.plugins.identity import get_plugin_hashes
from zoo.utils.hardware import Hardware
from zoo.utils.progress import track_progress

# Raise the version whenever a built-in sampler, node builder or the loader changes its output.
_FEATURE_FORMAT = TensorFormat("feature file", 4)
# Opening a small file takes longer than training on it, so small entries stay in memory.
_MAX_MEMORY_ENTRY_BYTES = 2**18
_MIN_MEMORY_ENTRY_BYTES = 2**15  # Each entry is charged at least this, which bounds their number.
_MAX_MEMORY_BYTES = 2**28


class CacheNamespace:
    """A directory of one branch's features, for the patches of that branch's views.

    Args:
        branch: The branch whose features it stores.
        settings: Everything but the image that determines them. Its hash names the directory.
    """

    def __init__(self, branch: Branch, settings: dict[str, object]) -> None:
        self.branch = branch
        self.settings = settings
        self.directory = get_feature_cache_directory() / hash_settings(settings)

    def touch_entry(self, sample: Sample, augmentation_index: int) -> bool:
        """Mark an entry as recently used, and return whether it exists."""
        try:
            os.utime(self._get_path(sample, augmentation_index))
        except FileNotFoundError:
            return False
        return True

    def write_entry(self, sample: Sample, augmentation_index: int, image: EncodedImage) -> int:
        """Store the branch's features of an image, and return the file's size in bytes."""
        features = image.features.apply(self.branch.select_rows, self._count_patches(image.view))
        tensors = features._asdict() | {"boxes": image.boxes, "view": image.view}
        path = self._get_path(sample, augmentation_index)
        return _FEATURE_FORMAT.write(path, tensors, None, durable=False)

    def read_entry(self, sample: Sample, augmentation_index: int) -> EncodedImage:
        """Return what `write_entry` stored."""
        tensors, _ = _FEATURE_FORMAT.read(self._get_path(sample, augmentation_index))
        features = Features(tensors["nodes"], tensors["summary"])
        features = features.apply(self.branch.scatter_rows, self._count_patches(tensors["view"]))
        return EncodedImage(features, tensors["boxes"], tensors["view"])

    def _get_path(self, sample: Sample, augmentation_index: int) -> Path:
        return self.directory / f"{sample.content_hash}-{augmentation_index}.safetensors"

    def _count_patches(self, view: Tensor) -> list[int]:
        return view.bincount(minlength=len(self.branch.view_mask)).tolist()


class CachedFeatureSource(FeatureSource):
    """Provides the encoded images of a frozen encoder from the feature cache.

    Each backbone has its own namespace, so recipes with a backbone in common share its features.

    Args:
        encoder: The frozen encoder, on `hardware.device`.
        hardware: The device and precision that encode missing entries.
        config: The `model` section that `encoder` was built from.
    """

    def __init__(self, encoder: Encoder, hardware: Hardware, config: ModelConfig) -> None:
        super().__init__(encoder, hardware)
        self.evictor = LruEvictor()
        self.namespaces = [
            CacheNamespace(branch, _collect_settings(config, index, branch, hardware))
            for index, branch in enumerate(encoder.branches)
        ]
        self._memory_cache: dict[tuple[str, int], EncodedImage] = {}
        self._free_memory_bytes = _MAX_MEMORY_BYTES

    def populate_cache(self, requests: Sequence[FeatureRequest]) -> None:
        """Encode the requested entries that are missing.

        Raises:
            ZooError: If images are unreadable, naming all of them, or if the cache is too small.
        """
        distinct: dict[str, tuple[Sample, set[int]]] = {}
        for sample, augmentation_indices in requests:
            _, all_indices = distinct.setdefault(sample.content_hash, (sample, set()))
            all_indices.update(augmentation_indices)
        requests_by_namespaces = defaultdict[tuple[CacheNamespace, ...], list[FeatureRequest]](list)
        for sample, all_indices in distinct.values():
            missing = [
                (namespace, index)
                for namespace in self.namespaces
                for index in all_indices
                if not namespace.touch_entry(sample, index)
            ]
            if missing:
                namespaces = tuple(dict.fromkeys(namespace for namespace, _ in missing))
                missing_indices = sorted({index for _, index in missing})
                requests_by_namespaces[namespaces].append((sample, missing_indices))
        messages = []
        for namespaces, missing_requests in requests_by_namespaces.items():
            messages += self._encode_entries(namespaces, missing_requests)
        raise_if_unreadable(messages)

    def prefetch_batches(
        self, current: Sequence[FeatureRequest], following: Sequence[FeatureRequest]
    ) -> None:
        """Do nothing: cached features need no decoding."""

    def stream(
        self, requests: Iterable[FeatureRequest], *, training: bool = False
    ) -> Iterator[EncodedImage]:
        """Yield each requested augmentation of each sample, in order, on the CPU."""
        for sample, augmentation_indices in requests:
            for index in augmentation_indices:
                image = self._memory_cache.get((sample.content_hash, index))
                yield image or self._read_image(sample, index)

    def _read_image(self, sample: Sample, augmentation_index: int) -> EncodedImage:
        entries = [
            self._read_or_encode(namespace, sample, augmentation_index)
            for namespace in self.namespaces
        ]
        image = entries[0]
        if len(entries) > 1:
            features = concatenate_branches([entry.features for entry in entries])
            image = replace(image, features=features)
        byte_count = sum(tensor.nbytes for tensor in image.features)
        if byte_count <= min(_MAX_MEMORY_ENTRY_BYTES, self._free_memory_bytes):
            self._memory_cache[sample.content_hash, augmentation_index] = image
            self._free_memory_bytes -= max(byte_count, _MIN_MEMORY_ENTRY_BYTES)
        return image

    def _read_or_encode(
        self, namespace: CacheNamespace, sample: Sample, augmentation_index: int
    ) -> EncodedImage:
        try:
            return namespace.read_entry(sample, augmentation_index)
        except (ZooError, FileNotFoundError):  # It is corrupt, or another run evicted it.
            raise_if_unreadable(self._encode_entries([namespace], [(sample, [augmentation_index])]))
            return namespace.read_entry(sample, augmentation_index)

    def _encode_entries(
        self, namespaces: Sequence[CacheNamespace], requests: list[FeatureRequest]
    ) -> list[str]:
        """Decode each image once for all `namespaces`. Return the errors of unreadable images."""
        branches = [namespace.branch for namespace in namespaces]
        encoder = BatchedEncoder.from_optimized(self.encoder, self.hardware, branches)
        for namespace in namespaces:
            write_json(namespace.directory / SETTINGS_FILENAME, namespace.settings)
        batches = encoder.encode_batches(self.loader.stream(map(to_sample_request, requests)))
        results = itertools.chain.from_iterable(map(_move_batch_to_cpu, batches))
        messages = []
        for result, (sample, augmentation_indices) in zip(
            track_progress(results, len(requests), "Encoding"), requests, strict=True
        ):
            if isinstance(result, ImageError):
                messages.append(str(result))
                continue
            for index, image in zip(augmentation_indices, result, strict=True):
                if not all(tensor.isfinite().all() for tensor in image.features):
                    raise ZooError(f"{sample.path}: the backbone's features are not finite")
                by_branch = split_by_branch(image.features, branches)
                for namespace, features in zip(namespaces, by_branch, strict=True):
                    size = namespace.write_entry(sample, index, replace(image, features=features))
                    self.evictor.record_write(size)
            self.encoded_content_ids.add(sample.content_hash)
        return messages


def _move_batch_to_cpu(batch: EncodedBatch) -> Iterator[list[EncodedImage] | ImageError]:
    """Yield each image's augmentations, after one transfer for the whole batch."""
    tensors = [
        tensor
        for result in batch
        if not isinstance(result, ImageError)
        for image in result.augmentations
        for tensor in image.features
    ]
    features = itertools.starmap(Features, itertools.batched(copy_to_cpu(tensors), 2))
    for result in batch:
        if isinstance(result, ImageError):
            yield result
        else:
            yield [replace(image, features=next(features)) for image in result.augmentations]


def _collect_settings(
    config: ModelConfig, index: int, branch: Branch, hardware: Hardware
) -> dict[str, object]:
    """Return everything but the image that determines a branch's features."""
    fingerprinted_keys = ("weights", "low_rank")  # The fingerprint covers their effect.
    backbone = {
        key: value for key, value in config.backbone[index].items() if key not in fingerprinted_keys
    }
    components = {"sampler": config.sampler, "backbone": backbone, "nodes": config.nodes}
    return {
        **components,
        "format": _FEATURE_FORMAT.version,
        "weights": branch.compute_fingerprint(),
        "reference_size": config.reference_size,
        "precision": hardware.precision,
        "plugins": get_plugin_hashes(components.items()),
    }
