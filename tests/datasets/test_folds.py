"""Random splits and cross-validation folds."""

import random
from collections import Counter

import pytest

import zoo
from zoo.config.schema import DataConfig
from zoo.datasets.loading import load_datasets
from zoo.datasets.splits import compute_cluster_ids, split_by_fold, split_randomly


def split_rows(rows, seed):
    """Return the split of each `(content_hash, group)` row."""
    content_hashes, groups = zip(*rows, strict=True)
    splits = split_randomly(compute_cluster_ids(content_hashes, groups), seed, 0.1, 0.2)
    return dict(zip(rows, splits, strict=True))


@pytest.mark.parametrize("seed", range(25))
def test_random_split_keeps_groups_and_duplicates_together_in_any_row_order(seed):
    rng = random.Random(seed)
    row_count = rng.randint(30, 300)
    rows = [
        (f"{rng.randrange(4 * row_count):04}", rng.choice([None, f"g{rng.randrange(row_count)}"]))
        for _ in range(row_count)
    ]
    splits = split_rows(rows, seed)
    for column in (0, 1):
        assignments = {(row[column], split) for row, split in splits.items() if row[column]}
        assert len(assignments) == len({key for key, _ in assignments})
    assert split_rows(rng.sample(rows, row_count), seed) == splits
    sizes = Counter(splits[row] for row in rows)
    assert abs(sizes["test"] - 0.2 * row_count) <= 4
    assert abs(sizes["validation"] - 0.1 * row_count) <= 4


@pytest.mark.parametrize("seed", range(3))
def test_every_split_gets_a_cluster_despite_large_fractions(seed):
    assert sorted(split_randomly(["a", "b", "c"], seed, 0.09, 0.9)) == [
        "test",
        "train",
        "validation",
    ]


def test_every_cluster_is_in_exactly_one_test_fold():
    cluster_ids = [f"scene {index}" for index in range(23) for _ in range(1 + index % 4)]
    folds = [split_by_fold(cluster_ids, 0, 0.1, 5, fold_index) for fold_index in range(5)]
    assert all(row_splits.count("test") == 1 for row_splits in zip(*folds, strict=True))
    for splits in folds:
        assert len(set(zip(cluster_ids, splits, strict=True))) == 23
        sizes = Counter(splits)
        assert abs(sizes["test"] - len(cluster_ids) / 5) < 4
        assert abs(sizes["validation"] - len(cluster_ids) / 10) <= 2
    assert split_by_fold(cluster_ids[::-1], 0, 0.1, 5, 2)[::-1] == folds[2]
    assert split_by_fold(cluster_ids, 1, 0.1, 5, 2) != folds[2]


def test_predefined_split_is_ignored_only_with_split_column_none(writable_label_table, tiny_recipe):
    table = writable_label_table
    header, *lines = table.read_text().splitlines()
    lines = [f"{line},{'test' if index < 12 else 'train'}" for index, line in enumerate(lines)]
    table.write_text("\n".join([f"{header},split", *lines]))
    for protocol in ({"folds": 5}, {"splits": 2}):
        with pytest.raises(zoo.ZooError, match="split_column=none"):
            zoo.compare(tiny_recipe, {"data.labels": table}, **protocol)
    (dataset,) = load_datasets(DataConfig(labels=str(table), split_column="none", folds=5, fold=4))
    assert len(dataset.get_split("test")) == 12
