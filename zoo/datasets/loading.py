"""Loading of datasets: from a recipe's `data` section to samples with files, hashes and splits."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from zoo.config.schema import DataConfig, SourceConfig
from zoo.datasets.label_rows import FileFinder, LabelRow, Labels
from zoo.datasets.label_tables import read_label_table
from zoo.datasets.leakage import resolve_split_leakage
from zoo.datasets.public_sets import read_public_set
from zoo.datasets.samples import Dataset, Sample
from zoo.datasets.splits import compute_cluster_ids, split_by_fold, split_randomly
from zoo.errors import ZooError, format_list
from zoo.io.hashing import hash_file
from zoo.utils.progress import track_progress

_MAX_LISTED_PROBLEMS = 20


def load_datasets(data_config: DataConfig) -> list[Dataset]:
    """Read every source, and assign its splits.

    Args:
        data_config: The `data` section of a recipe.

    Returns:
        One dataset per source.

    Raises:
        ZooError: A source has problems, which the message lists.
    """
    return split_datasets(read_datasets(data_config), data_config)


def read_datasets(data_config: DataConfig) -> list[Dataset]:
    """Read and hash every source. This is the slow half of `load_datasets`.

    Args:
        data_config: The `data` section of a recipe.

    Returns:
        One dataset per source, with only its predefined splits. Several splits can share it.

    Raises:
        ZooError: A source has problems, which the message lists.
    """
    datasets = [_read_source(source) for source in data_config.get_sources()]
    for dataset in datasets:
        if dataset.problems:
            raise ZooError(_format_problems(dataset))
    return datasets


def split_datasets(datasets: Sequence[Dataset], data_config: DataConfig) -> list[Dataset]:
    """Assign the splits that the labels do not define, and resolve leakage between sources.

    Args:
        datasets: The result of `read_datasets`, which is not modified.
        data_config: The split seed, and the fractions or folds.

    Returns:
        Copies of the datasets in which every sample has a split.
    """
    if data_config.folds:
        require_no_predefined_split(datasets[0], "folds")
    return resolve_split_leakage([_assign_splits(dataset, data_config) for dataset in datasets])


def inspect_datasets(data_config: DataConfig) -> list[Dataset]:
    """Load like `load_datasets`, but leave problems in `Dataset.problems` instead of raising."""
    datasets = [_read_source(source) for source in data_config.get_sources()]
    return split_datasets(datasets, data_config)


def require_no_predefined_split(dataset: Dataset, purpose: str) -> None:
    """Raise `ZooError` if the labels define a split, which rules out `purpose`, such as "folds"."""
    if dataset.has_predefined_split:
        raise ZooError(
            f"{dataset.origin} has a predefined split, so other {purpose} cannot be generated. "
            "To ignore that split, pass data.split_column=none."
        )


def _format_problems(dataset: Dataset) -> str:
    count = len(dataset.problems)
    lines = [f"{dataset.origin}: {count} {'problem' if count == 1 else 'problems'}"]
    lines += [f"  {problem}" for problem in dataset.problems[:_MAX_LISTED_PROBLEMS]]
    if count > _MAX_LISTED_PROBLEMS:
        lines.append("`zoo data check` lists them all.")
    return "\n".join(lines)


def _read_source(source: SourceConfig) -> Dataset:
    labels = _read_labels(source)
    dataset = Dataset(
        source, labels.origin, labels.higher_is_better, problems=labels.problems, notes=labels.notes
    )
    dataset.samples = _build_samples(_resolve_files(labels, dataset), dataset)
    dataset.has_predefined_split = any(sample.split for sample in dataset.samples)
    dataset.has_official_split = labels.is_official and dataset.has_predefined_split
    if source.order_only and not all(sample.group for sample in dataset.samples):
        dataset.problems.append("a source with order_only=true requires a group in every row")
    if source.bounds:
        _check_bounds(dataset, *source.bounds)
    if dataset.has_predefined_split:
        _check_predefined_split(dataset)
    return dataset


def _read_labels(source: SourceConfig) -> Labels:
    if source.name:
        labels = read_public_set(source)
        if source.higher_is_better not in (None, labels.higher_is_better):
            expected = str(labels.higher_is_better).lower()
            raise ZooError(
                f"data.higher_is_better must be {expected} for {source.name}; remove the key"
            )
        return labels
    if source.labels:
        labels = read_label_table(Path(source.labels), source)
        labels.higher_is_better = source.higher_is_better is not False
        return labels
    raise ZooError("data: set data.labels=TABLE, or data.name=NAME and data.root=DIRECTORY")


def _resolve_files(labels: Labels, dataset: Dataset) -> list[tuple[LabelRow, Path]]:
    """Pair rows with files. Record missing files, conflicts and repeated rows in `dataset`."""
    finder = FileFinder(labels.image_directories)
    resolved = []
    repeated_locations = []
    has_missing_files = False
    first_rows: dict[tuple[Path, str | None], LabelRow] = {}
    for row in labels.rows:
        prefix = f"{row.location} ({row.name})"
        paths = finder.find_files(row.name)
        if not paths:
            has_missing_files = True
            dataset.problems.append(f"{prefix}: no such file")
            continue
        if len(paths) > 1:
            names = format_list([path.name for path in paths])
            dataset.problems.append(f"{prefix}: could be {names}")
            continue
        # In an order-only source, one image may belong to several ranked groups.
        key = (paths[0], row.group if dataset.source.order_only else None)
        first = first_rows.setdefault(key, row)
        if first is row:
            resolved.append((row, paths[0]))
        elif (first.score, first.split, first.group) == (row.score, row.split, row.group):
            repeated_locations.append(row.location)
        elif first.score is not None and row.score is not None:
            if first.score == row.score:
                difference = "the split or group differs"
            else:
                difference = f"score {row.score} differs from {first.score}"
            dataset.problems.append(f"{prefix}: conflicts with {first.location}: {difference}")
    if has_missing_files and not resolved:
        directories = format_list(labels.image_directories, 3)
        dataset.problems.insert(
            0, f"no listed file is in {directories}; set data.root to the image directory"
        )
    if repeated_locations:
        dataset.notes.append(f"duplicate rows are ignored: {format_list(repeated_locations)}")
    return resolved


def _build_samples(resolved: list[tuple[LabelRow, Path]], dataset: Dataset) -> list[Sample]:
    """Hash the files, and return the valid rows as samples. Record read errors in `dataset`."""
    hash_by_path: dict[Path, str] = {}
    samples = []
    for row, path in track_progress(resolved, len(resolved), "Reading files"):
        try:
            if path not in hash_by_path:
                hash_by_path[path] = hash_file(path)
        except OSError as error:
            dataset.problems.append(f"{row.location} ({row.name}): {error.strerror}")
            continue
        if row.score is not None:
            score = row.score * dataset.source.score_factor
            samples.append(
                Sample(row.name, path, hash_by_path[path], score, row.group, row.split or "")
            )
    return samples


def _check_bounds(dataset: Dataset, low: float, high: float) -> None:
    outliers = [
        f"{sample.name} ({sample.score:g})"
        for sample in dataset.samples
        if not low <= sample.score <= high
    ]
    if outliers:
        dataset.problems.append(
            f"data.bounds is {low:g} to {high:g}, but these scores lie outside it: "
            f"{format_list(outliers, 3)}. Change data.bounds or data.score_factor."
        )


def _check_predefined_split(dataset: Dataset) -> None:
    """Record clusters that span splits: as a note for an official split, otherwise as problems."""
    examples_by_cluster: dict[str, dict[str, str]] = {}  # cluster -> split -> a sample's name
    for cluster, sample in zip(_compute_sample_clusters(dataset), dataset.samples, strict=True):
        examples_by_cluster.setdefault(cluster, {}).setdefault(sample.split, sample.name)
    leaks = [
        " and ".join(f"{name} ({split})" for split, name in examples.items())
        for examples in examples_by_cluster.values()
        if len(examples) > 1
    ]
    if leaks and dataset.has_official_split:
        dataset.notes.append(f"the official splits share duplicates: {format_list(leaks, 3)}")
    else:
        cause = "share a group or are identical files, but are in different splits"
        dataset.problems += [f"{leak} {cause}" for leak in leaks]


def _assign_splits(dataset: Dataset, config: DataConfig) -> Dataset:
    """Return a copy with the splits that the labels do not define drawn at random."""
    if dataset.get_split("validation"):
        return dataset
    samples = list(dataset.samples)
    all_cluster_ids = _compute_sample_clusters(dataset)
    indices = [index for index, sample in enumerate(samples) if sample.split != "test"]
    cluster_ids = [all_cluster_ids[index] for index in indices]
    if config.folds and not dataset.has_predefined_split and not dataset.problems:
        cluster_count = len(set(cluster_ids))
        min_count = max(3, config.folds)
        if cluster_count < min_count:
            raise ZooError(
                f"{dataset.origin}: {config.folds} folds require at least {min_count} groups or "
                f"distinct images, got {cluster_count}"
            )
        splits = split_by_fold(
            cluster_ids, config.split_seed, config.validation_fraction, config.folds, config.fold
        )
    else:
        test_fraction = 0 if dataset.has_predefined_split else config.test_fraction
        splits = split_randomly(
            cluster_ids, config.split_seed, config.validation_fraction, test_fraction
        )
    for index, split in zip(indices, splits, strict=True):
        samples[index] = replace(samples[index], split=split)
    return replace(dataset, samples=samples)


def _compute_sample_clusters(dataset: Dataset) -> list[str]:
    return compute_cluster_ids(
        [sample.content_hash for sample in dataset.samples],
        [sample.group for sample in dataset.samples],
    )
