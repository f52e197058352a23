"""Batches as a pure function of the seed and the epoch, so that resuming needs no sampler state."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from zoo.config.schema import Recipe
from zoo.features.source import FeatureRequest
from zoo.training.data import TrainingSource
from zoo.training.objective import BatchPart

# Indices 0 and 1 are the image and its mirror; higher ones may also be jittered.
_UNCACHED_AUGMENTATION_RANGE = (2, 2**31)


@dataclass(frozen=True)
class Batch:
    """The images of one step, across all ranks.

    Attributes:
        requests: Each image, with one augmentation index.
        parts: The rows and targets of each source.
    """

    requests: list[FeatureRequest]
    parts: list[BatchPart]


class BatchSampler:
    """Samples epochs: one pass over the first source, with the others' share added to each batch.

    Args:
        sources: The training splits.
        recipe: The recipe, for its seed, batch size and number of cached augmentations.
        is_cached: Whether features come from the cache, which holds only `train.copies`
            augmentations per image.
    """

    def __init__(
        self, sources: Sequence[TrainingSource], recipe: Recipe, *, is_cached: bool
    ) -> None:
        self.sources = sources
        self.seed = recipe.seed
        self.batch_size = recipe.train.batch_size
        self.steps_per_epoch = math.ceil(len(sources[0].samples) / self.batch_size)
        self.augmentation_range = (
            (0, recipe.train.copies) if is_cached else _UNCACHED_AUGMENTATION_RANGE
        )

    def iterate_epoch(self, epoch: int, device: torch.device) -> Iterator[Batch]:
        """Yield the batches of `epoch`, counted from 0, with their targets on `device`."""
        rng = np.random.default_rng([self.seed, epoch])
        primary, *secondaries = self.sources
        secondary_streams = [
            source.sample_batches(source.config.share * self.batch_size, rng)
            for source in secondaries
        ]
        # Batch sizes are balanced, so that no small last batch reaches a correlation loss.
        for indices in np.array_split(rng.permutation(len(primary.samples)), self.steps_per_epoch):
            samples_by_source = [[primary.samples[index] for index in indices]]
            samples_by_source += [next(stream) for stream in secondary_streams]
            requests: list[FeatureRequest] = []
            parts = []
            for source, samples in zip(self.sources, samples_by_source, strict=True):
                rows = slice(len(requests), len(requests) + len(samples))
                targets = source.make_targets(samples, device)
                parts.append(BatchPart(rows, targets, source.config.order_only))
                augmentation_indices = rng.integers(*self.augmentation_range, len(samples)).tolist()
                for sample, augmentation_index in zip(samples, augmentation_indices, strict=True):
                    requests.append((sample, [augmentation_index]))
            yield Batch(requests, parts)
