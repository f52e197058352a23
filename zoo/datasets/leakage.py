"""Leakage prevention: an image or group that is held out anywhere is trained on nowhere.

The rule applies across sources, the initial checkpoint, pre-training and evaluation. Images are
in the same cluster if they share a group within a source, or their bytes across sources.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from zoo.datasets.samples import Dataset, Sample
from zoo.datasets.splits import compute_cluster_ids

# The content hashes that a model was trained on ("train") and selected on ("validation").
type SeenHashes = Mapping[str, Set[str]]

UNUSED_SPLIT = "unused"
_SPLIT_PRECEDENCE = ("train", UNUSED_SPLIT, "validation", "test")  # lowest first


def resolve_split_leakage(
    datasets: Sequence[Dataset], seen_hashes: SeenHashes | None = None
) -> list[Dataset]:
    """Move samples between splits so that no cluster is both trained on and held out.

    A cluster that the model has seen keeps the split in which it was seen. Any other cluster
    takes the highest split of its members: test, then validation, then train.

    Args:
        datasets: Datasets whose samples all have a split.
        seen_hashes: The images that the initial weights have seen, by split.

    Returns:
        Copies of the datasets, with notes that count the moved samples.
    """
    cluster_by_hash = _map_hashes_to_clusters(datasets)
    seen_splits = _get_seen_splits(cluster_by_hash, seen_hashes or {})
    cluster_splits: dict[str, str] = {}
    for dataset in datasets:
        for sample in dataset.samples:
            cluster = cluster_by_hash[sample.content_hash]
            current = cluster_splits.get(cluster, "train")
            cluster_splits[cluster] = max(current, sample.split, key=_SPLIT_PRECEDENCE.index)
    return [
        _reassign_splits(dataset, cluster_by_hash, cluster_splits, seen_splits)
        for dataset in datasets
    ]


def filter_unseen_samples(
    dataset: Dataset, samples: Sequence[Sample], seen_hashes: SeenHashes
) -> list[Sample]:
    """Drop the samples whose cluster a model has seen, such as a new distortion of a seen image.

    Args:
        dataset: The dataset that defines the clusters.
        samples: Samples of `dataset`.
        seen_hashes: The images that the model has seen, by split.

    Returns:
        The remaining samples, in order.
    """
    cluster_by_hash = _map_hashes_to_clusters([dataset])
    seen_splits = _get_seen_splits(cluster_by_hash, seen_hashes)
    return [sample for sample in samples if cluster_by_hash[sample.content_hash] not in seen_splits]


def _reassign_splits(
    dataset: Dataset,
    cluster_by_hash: Mapping[str, str],
    cluster_splits: Mapping[str, str],
    seen_splits: Mapping[str, str],
) -> Dataset:
    samples = []
    seen_count = 0
    held_out_count = 0
    for sample in dataset.samples:
        cluster = cluster_by_hash[sample.content_hash]
        split = seen_splits.get(cluster, cluster_splits[cluster])
        if split != sample.split and cluster in seen_splits:
            seen_count += 1
        elif split != sample.split:
            if dataset.has_official_split:
                split = UNUSED_SPLIT  # Published metrics cover only the official test images.
            if split != sample.split:
                held_out_count += 1
        samples.append(replace(sample, split=split))
    notes = list(dataset.notes)
    if seen_count:
        notes.append(f"{seen_count} images keep the split in which the initial weights saw them")
    if held_out_count:
        notes.append(f"{held_out_count} images are held out because a duplicate or their group is")
    return replace(dataset, samples=samples, notes=notes)


def _map_hashes_to_clusters(datasets: Sequence[Dataset]) -> dict[str, str]:
    content_hashes = []
    groups = []
    for source_index, dataset in enumerate(datasets):
        for sample in dataset.samples:
            content_hashes.append(sample.content_hash)
            # Group names are local to a source.
            groups.append(sample.group and f"{source_index}/{sample.group}")
    return dict(zip(content_hashes, compute_cluster_ids(content_hashes, groups), strict=True))


def _get_seen_splits(cluster_by_hash: Mapping[str, str], seen_hashes: SeenHashes) -> dict[str, str]:
    """Return the split of each seen cluster. "train" overrides "validation"."""
    return {
        cluster: split
        for split in ("validation", "train")
        for content_hash, cluster in cluster_by_hash.items()
        if content_hash in seen_hashes.get(split, ())
    }
