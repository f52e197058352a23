"""The labeled data of a training run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from zoo.components.structures import Targets
from zoo.datasets.leakage import SeenHashes, resolve_split_leakage
from zoo.datasets.samples import Dataset, Sample
from zoo.errors import ZooError
from zoo.io.hashing import hash_settings


class TrainingSource:
    """The training split of one dataset, with labels standardized by its own statistics.

    Attributes:
        config: The dataset's entry in the recipe.
        sign: 1 if higher labels are better, and otherwise -1.
        samples: The training images, sorted by content so that the table's row order is irrelevant.
        mean: The mean of their labels.
        std: The standard deviation of their labels.

    Raises:
        ZooError: If the training split has fewer than two distinct labels.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.config = dataset.source
        self.sign = dataset.sign
        self.samples = sorted(
            dataset.get_split("train"), key=lambda sample: (sample.content_hash, sample.group or "")
        )
        labels = np.array([sample.score for sample in self.samples])
        if len(set(labels)) < 2:
            raise ZooError(
                f"{dataset.origin}: training requires at least two images with different scores; "
                f"the training split has {len(labels)}, with {len(set(labels))} distinct scores"
            )
        self.mean = float(labels.mean())
        self.std = float(labels.std())

    def standardize_labels(self, samples: Sequence[Sample]) -> Tensor:
        """Return standardized labels in which higher is better, [samples]."""
        return torch.tensor(
            [self.sign * (sample.score - self.mean) / self.std for sample in samples]
        )

    def make_targets(self, samples: Sequence[Sample], device: torch.device) -> Targets:
        """Return the targets of `samples`. Order-only images are comparable only within a group."""
        groups = [sample.group if self.config.order_only else "" for sample in samples]
        group_ids = torch.tensor([groups.index(group) for group in groups])
        comparable = (group_ids[:, None] == group_ids).fill_diagonal_(False)
        return Targets(
            self.standardize_labels(samples).to(device, non_blocking=True),
            comparable.to(device, non_blocking=True),
        )

    def sample_batches(self, min_size: float, rng: np.random.Generator) -> Iterator[list[Sample]]:
        """Yield random batches of at least `min_size` images forever, with ranked groups whole."""
        samples_by_key: dict[object, list[Sample]] = defaultdict(list)
        for index, sample in enumerate(self.samples):
            samples_by_key[sample.group if self.config.order_only else index].append(sample)
        units = list(samples_by_key.values())
        batch: list[Sample] = []
        while True:
            for unit_index in rng.permutation(len(units)):
                batch += units[unit_index]
                if len(batch) >= min_size:
                    yield batch
                    batch = []


class TrainingData:
    """The datasets of a run, with their splits as they are. See `prepare_training_data`.

    Attributes:
        datasets: The datasets. The first is rated, and is used for selection and calibration.
        sources: The training split of each.
        data_id: A hash of every image's content, label, split and group.
    """

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self.datasets = list(datasets)
        self.sources = [TrainingSource(dataset) for dataset in datasets]
        self.data_id = hash_settings([_list_identity_rows(dataset) for dataset in datasets])


def prepare_training_data(datasets: Sequence[Dataset], seen: SeenHashes) -> TrainingData:
    """Resolve leakage between the splits, and check that the rest can be trained on.

    Args:
        datasets: The split datasets of a recipe.
        seen: The images that the starting weights were trained and selected on.

    Raises:
        ZooError: If a training split or the first dataset's validation split is unusable.
    """
    data = TrainingData(resolve_split_leakage(datasets, seen))
    if not data.datasets[0].get_split("validation"):
        raise ZooError(f"{data.datasets[0].origin}: no image is left for validation")
    return data


def _list_identity_rows(dataset: Dataset) -> list[tuple[str, float, str, str]]:
    return sorted(
        (sample.content_hash, sample.score, sample.split, sample.group or "")
        for sample in dataset.samples
    )
