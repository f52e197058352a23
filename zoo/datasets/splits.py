"""Random splits that keep related images together.

A cluster is a set of rows that are connected by a shared group or by identical file content.
"""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

SPLITS = ("train", "validation", "test")


def compute_cluster_ids(content_hashes: Sequence[str], groups: Sequence[str | None]) -> list[str]:
    """Identify the cluster of each row.

    Args:
        content_hashes: The hash of each row's file.
        groups: The group of each row, or None.

    Returns:
        The smallest hash in each row's cluster, which is independent of row order and file names.
    """
    clusters = DisjointSet(content_hashes)
    first_hash_by_group: dict[str, str] = {}
    for content_hash, group in zip(content_hashes, groups, strict=True):
        if group is not None:
            clusters.merge(content_hash, first_hash_by_group.setdefault(group, content_hash))
    id_by_hash: dict[str, str] = {}
    for cluster in clusters.subsets():
        id_by_hash |= dict.fromkeys(cluster, min(cluster))
    return [id_by_hash[content_hash] for content_hash in content_hashes]


def split_randomly(
    cluster_ids: Sequence[str], seed: int, validation_fraction: float, test_fraction: float
) -> list[str]:
    """Assign whole clusters to splits, as close to the fractions as their sizes allow.

    Each split with a nonzero fraction gets at least one cluster if there are enough.

    Args:
        cluster_ids: The cluster of each row.
        seed: The seed of the permutation of clusters.
        validation_fraction: The target fraction of rows for validation.
        test_fraction: The target fraction of rows for testing.

    Returns:
        The split of each row.
    """
    _, cluster_indices, sizes = np.unique(cluster_ids, return_inverse=True, return_counts=True)
    cluster_count = len(sizes)
    order = np.random.default_rng(seed).permutation(cluster_count)
    split_indices = np.zeros(cluster_count, int)
    assigned_count = 0
    for split, fraction in (("test", test_fraction), ("validation", validation_fraction)):
        split_index = SPLITS.index(split)
        # Reserve one cluster for each split that precedes this one in SPLITS.
        available = order[assigned_count : max(assigned_count, cluster_count - split_index)]
        if fraction and len(available):
            deviations = np.abs(sizes[available].cumsum() - fraction * len(cluster_ids))
            count = 1 + int(deviations.argmin())
            split_indices[available[:count]] = split_index
            assigned_count += count
    return [SPLITS[index] for index in split_indices[cluster_indices]]


def split_by_fold(
    cluster_ids: Sequence[str],
    seed: int,
    validation_fraction: float,
    fold_count: int,
    fold_index: int,
) -> list[str]:
    """Use one of several near-equal folds as the test split. Each cluster is in exactly one fold.

    Args:
        cluster_ids: The cluster of each row.
        seed: The seed of the assignment to folds.
        validation_fraction: The target fraction of all rows for validation.
        fold_count: The number of folds.
        fold_index: The fold to test on, from 0.

    Returns:
        The split of each row.
    """
    _, cluster_indices, sizes = np.unique(cluster_ids, return_inverse=True, return_counts=True)
    cluster_folds = np.zeros(len(sizes), int)
    fold_sizes = np.zeros(fold_count, int)
    for cluster_index in np.random.default_rng(seed).permutation(len(sizes)):
        smallest_fold = fold_sizes.argmin()
        cluster_folds[cluster_index] = smallest_fold
        fold_sizes[smallest_fold] += sizes[cluster_index]
    test_mask = cluster_folds[cluster_indices] == fold_index
    remaining_ids = [cluster_ids[index] for index in np.flatnonzero(~test_mask).tolist()]
    fraction = validation_fraction * len(cluster_ids) / len(remaining_ids)
    remaining_splits = iter(
        split_randomly(remaining_ids, seed * fold_count + fold_index, fraction, 0)
    )
    return ["test" if is_test else next(remaining_splits) for is_test in test_mask]
