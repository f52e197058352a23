"""The plan of a sweep: its rows, runs and evaluations, all validated before any run starts."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from zoo.checkpoints.catalog import is_bf16_validated
from zoo.checkpoints.file import Checkpoint
from zoo.config.overrides import ConfigTree, apply_overrides
from zoo.config.recipe import load_data_config
from zoo.config.schema import DataConfig, Recipe, validate_config
from zoo.datasets.loading import (
    load_datasets,
    read_datasets,
    require_no_predefined_split,
    split_datasets,
)
from zoo.datasets.samples import Dataset, Sample
from zoo.datasets.validation import validate_images
from zoo.errors import ZooError
from zoo.evaluation.predictors import CheckpointPredictor, Predictor, TablePredictor, resolve_split
from zoo.features.source import raise_if_unreadable
from zoo.models.build import assemble_model
from zoo.sweeps.rows import FinishedScorer, PlannedRow, Variant, plan_rows
from zoo.sweeps.specification import SweepSettings, SweepSpec
from zoo.training.data import prepare_training_data
from zoo.training.model_setup import ModelSetup
from zoo.training.run import create_run_spec
from zoo.training.run_directory import RunDirectory, RunSpec
from zoo.utils.hardware import Hardware

MIN_IMAGE_COUNT = 3  # A correlation over fewer images carries no information.


@dataclass(frozen=True)
class PlannedRun:
    """One training run. It is picklable, and holds all that a worker process needs.

    Attributes:
        variant: The row that it belongs to.
        split_index: The index of its split.
        recipe: The variant's recipe, with this run's seed and split.
        directory: Its run directory.
        datasets: The data sources on this split.
        evaluation_datasets: The data sets of `evaluate`, by name.
        spec: The identity that an existing run must match to be reused.
        replaces_outdated_run: Whether `directory` holds a run with another identity.
    """

    variant: Variant
    split_index: int
    recipe: Recipe
    directory: RunDirectory
    datasets: list[Dataset]
    evaluation_datasets: dict[str, Dataset]
    spec: RunSpec
    replaces_outdated_run: bool

    @property
    def is_pending(self) -> bool:
        """Whether it must be executed. That also records the identity of a format-1 run."""
        is_reusable = self.directory.is_finished and self.directory.identity_file.exists()
        return self.replaces_outdated_run or not is_reusable


@dataclass(frozen=True)
class PlannedEvaluation:
    """The evaluation of a finished scorer on every split.

    Attributes:
        scorer: The row that it belongs to.
        predictor: The source of its scores.
        samples_by_split: For each split, the images that it can be evaluated on, by set name.
    """

    scorer: FinishedScorer
    predictor: Predictor
    samples_by_split: list[dict[str, list[Sample]]]


@dataclass
class SweepPlan:
    """A validated sweep. `plan_sweep` fills its lists.

    Attributes:
        rows: The rows, with the baseline first.
        settings: The protocol and the table options.
        output_directory: The directory of the results and of `runs/`.
        hardware: The device and precision of the runs.
        device_count: The number of devices that train runs in parallel.
        evaluation_datasets: The data sets of `evaluate`, by name.
        runs: The training runs, by variant, split and seed.
        evaluations: One for each finished scorer.
        rated_splits: For each split, the rated data set that every row is evaluated on.
        source_datasets: Every data source that any row trains or is evaluated on.
        input_files: The files that no output may replace.
    """

    rows: list[PlannedRow]
    settings: SweepSettings
    output_directory: Path
    hardware: Hardware
    device_count: int
    evaluation_datasets: dict[str, Dataset]
    runs: list[PlannedRun] = field(default_factory=list)
    evaluations: list[PlannedEvaluation] = field(default_factory=list)
    rated_splits: list[Dataset] = field(default_factory=list)
    source_datasets: list[Dataset] = field(default_factory=list)
    input_files: list[Path] = field(default_factory=list)

    @property
    def variants(self) -> list[Variant]:
        """The rows that are trained."""
        return [row for row in self.rows if isinstance(row, Variant)]

    @property
    def finished_scorers(self) -> list[FinishedScorer]:
        """The rows that are only evaluated."""
        return [row for row in self.rows if isinstance(row, FinishedScorer)]

    @property
    def has_checkpoints(self) -> bool:
        """Whether any finished scorer is a checkpoint rather than a score table."""
        return any(scorer.table_config is None for scorer in self.finished_scorers)


def plan_sweep(
    spec: SweepSpec, output_directory: Path, hardware: Hardware, *, overwrite: bool = False
) -> SweepPlan:
    """Plan every run and evaluation of a sweep. It trains, scores and writes nothing.

    Args:
        spec: The sweep's specification.
        output_directory: The directory of the results, which may hold earlier runs.
        hardware: The device and precision of the runs.
        overwrite: Whether to replace earlier runs whose identity differs.

    Raises:
        ZooError: If a row is invalid, the rows cannot be paired on the same images, or an earlier
            run cannot be reused and `overwrite` is false.
    """
    rows = plan_rows(spec)
    _check_writable(output_directory)
    variants = [row for row in rows if isinstance(row, Variant)]
    device_count = variants[0].recipe.train.devices if variants else 1
    if hardware.is_cuda and device_count > torch.cuda.device_count():
        raise ZooError(
            f"train.devices is {device_count}; torch sees {torch.cuda.device_count()} GPUs"
        )
    evaluation_datasets = {
        name: load_datasets(config)[0] for name, config in spec.evaluation_configs.items()
    }
    plan = SweepPlan(
        rows, spec.settings, output_directory, hardware, device_count, evaluation_datasets
    )

    splits_by_config: dict[str, list[list[Dataset]]] = {}  # Each label table is read once.
    for variant in variants:
        if variant.equivalent_to:
            continue
        key = variant.recipe.data.model_dump_json()
        if key not in splits_by_config:
            splits_by_config[key] = _load_splits(variant.recipe.data, spec.settings)
        plan.runs.extend(_plan_runs(plan, variant, splits_by_config[key], overwrite))
    if not variants:
        splits_by_config[""] = _load_splits(_get_call_data_config(spec), spec.settings)
        plan.rated_splits.extend(datasets[0] for datasets in splits_by_config[""])
    plan.evaluations.extend(_plan_evaluation(plan, scorer) for scorer in plan.finished_scorers)

    for splits in splits_by_config.values():
        plan.source_datasets.extend(splits[0])
    plan.source_datasets.extend(evaluation_datasets.values())
    plan.input_files.extend(spec.source_paths)
    plan.input_files.extend(scorer.file for scorer in plan.finished_scorers)
    for dataset in plan.source_datasets:
        plan.input_files.extend(dataset.list_files())
    return plan


def run_preflight_checks(plan: SweepPlan) -> None:
    """Load the local weights files and decode the images, as the runs would. It downloads nothing.

    Raises:
        ZooError: If a weights file or an image cannot be read.
    """
    pending_runs = {run.variant.name: run for run in plan.runs if run.is_pending}
    for run in pending_runs.values():
        recipe = run.recipe
        if recipe.init or not any(backbone.get("weights") for backbone in recipe.model.backbone):
            continue
        for branch in ModelSetup(recipe, plan.hardware).model.encoder.branches:
            if branch.backbone.weights_file:
                branch.load_pretrained()
    if pending_runs or plan.has_checkpoints:
        samples = [sample for dataset in plan.source_datasets for sample in dataset.samples]
        _, errors = validate_images(samples)
        raise_if_unreadable(errors)


def _check_writable(output_directory: Path) -> None:
    candidates = (output_directory, *output_directory.absolute().parents)
    ancestor = next(path for path in candidates if path.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise ZooError(f"--out: {ancestor} is not a writable directory")


def _get_call_data_config(spec: SweepSpec) -> DataConfig:
    """Return the data of a sweep without recipes: the first file's `set`, then the overrides."""
    content, base_directory = spec.files[0]
    tree: ConfigTree = {}
    apply_overrides(tree, content.set, base_directory)
    return load_data_config(tree, spec.overrides)


def _get_split_config(config: DataConfig, settings: SweepSettings, split_index: int) -> DataConfig:
    round_index, fold_index = divmod(split_index, settings.folds or 1)
    values = config.model_dump() | {"split_seed": config.split_seed + round_index}
    if settings.folds:
        values |= {"folds": settings.folds, "fold": fold_index}
    return validate_config(DataConfig, values, "data")


def _load_splits(config: DataConfig, settings: SweepSettings) -> list[list[Dataset]]:
    """Return the data sources for each split."""
    split_configs = [
        _get_split_config(config, settings, index) for index in range(settings.split_count)
    ]
    datasets = read_datasets(config)
    if settings.split_count > 1:
        require_no_predefined_split(datasets[0], "splits or folds")
    return [split_datasets(datasets, split_config) for split_config in split_configs]


def _plan_runs(
    plan: SweepPlan, variant: Variant, splits: Sequence[list[Dataset]], overwrite: bool
) -> Iterator[PlannedRun]:
    """Yield a variant's runs. The first variant also fills `plan.rated_splits`."""
    settings = plan.settings
    setup = ModelSetup(variant.recipe, plan.hardware)
    train_config = variant.recipe.train.model_copy(update={"devices": 1})
    evaluation_files = [
        file for dataset in plan.evaluation_datasets.values() for file in dataset.list_files()
    ]
    variant_directory = plan.output_directory / "runs" / variant.result_key
    for split_index, datasets in enumerate(splits):
        data_config = _get_split_config(variant.recipe.data, settings, split_index)
        recipe = variant.recipe.model_copy(update={"train": train_config, "data": data_config})
        data = prepare_training_data(datasets, setup.seen)
        if split_index == len(plan.rated_splits):
            plan.rated_splits.append(data.datasets[0])
        else:
            _check_paired(variant, data.datasets[0], plan.rated_splits[split_index])
        split_spec = create_run_spec(recipe, setup, data, evaluation_files)
        # The seed advances with the split, so that the spread over splits includes its effect.
        first_seed = recipe.seed + split_index
        for seed in range(first_seed, first_seed + settings.seed_count):
            run_recipe = recipe.model_copy(update={"seed": seed})
            run_spec = replace(split_spec, recipe=run_recipe.to_dict())
            directory = RunDirectory(variant_directory / _get_run_name(settings, split_index, seed))
            yield PlannedRun(
                variant=variant,
                split_index=split_index,
                recipe=run_recipe,
                directory=directory,
                datasets=datasets,
                evaluation_datasets=plan.evaluation_datasets,
                spec=run_spec,
                replaces_outdated_run=_is_outdated(directory, run_spec, overwrite),
            )


def _get_run_name(settings: SweepSettings, split_index: int, seed: int) -> str:
    """Return a run's directory name. Split 0 shares its runs with a sweep without `splits`."""
    if settings.folds:
        round_index, fold_index = divmod(split_index, settings.folds)
        return f"split-{round_index}-fold-{fold_index}-of-{settings.folds}-seed-{seed}"
    return f"split-{split_index}-seed-{seed}" if split_index else f"seed-{seed}"


def _check_paired(variant: Variant, dataset: Dataset, baseline_dataset: Dataset) -> None:
    if _get_held_out_images(dataset) != _get_held_out_images(baseline_dataset):
        raise ZooError(
            f'"{variant.name}" has different validation or test images from the baseline, so '
            "they cannot be paired. All variants need the same data and data.split_seed, and "
            "`init` checkpoints that were trained on the same images."
        )


def _get_held_out_images(dataset: Dataset) -> set[tuple[str, str, float]]:
    return {
        (sample.content_hash, sample.split, sample.score)
        for sample in dataset.samples
        if sample.split in ("validation", "test")
    }


def _is_outdated(directory: RunDirectory, spec: RunSpec, overwrite: bool) -> bool:
    """Return whether `directory` holds a run that cannot be resumed; raise unless `overwrite`."""
    try:
        directory.resolve_working_directory(spec, resume=True, overwrite=False)
    except ZooError:
        if not overwrite:
            raise
        # Raises if `overwrite` cannot resolve the conflict, as when an output is also an input.
        directory.resolve_working_directory(spec, resume=False, overwrite=True)
        return True
    return False


def _plan_evaluation(plan: SweepPlan, scorer: FinishedScorer) -> PlannedEvaluation:
    predictor = _create_predictor(scorer, plan.rated_splits[0], plan.hardware)
    primary_set, *secondary_sets = _get_set_names(plan)
    samples_by_split = []
    for dataset in plan.rated_splits:
        sets = {primary_set: predictor.select_unseen_samples(dataset, primary_set)}
        for name in secondary_sets:
            with contextlib.suppress(ZooError):  # A score table may cover only the test images.
                sets[name] = predictor.select_unseen_samples(dataset, name)
        samples_by_split.append(
            {name: samples for name, samples in sets.items() if len(samples) >= MIN_IMAGE_COUNT}
        )
    if not any(primary_set in sets for sets in samples_by_split):
        raise ZooError(
            f'"{scorer.name}" cannot be evaluated: fewer than {MIN_IMAGE_COUNT} images of split '
            f"`{primary_set}` were held out from its training and model selection. "
            "Use the data.split_seed that it was trained with, or other data."
        )
    return PlannedEvaluation(scorer, predictor, samples_by_split)


def _create_predictor(scorer: FinishedScorer, dataset: Dataset, hardware: Hardware) -> Predictor:
    if scorer.table_config:
        return TablePredictor(scorer.file, scorer.table_config, dataset, f"scores.{scorer.name}")
    checkpoint = Checkpoint.read(scorer.file)
    assemble_model(checkpoint.recipe, checkpoint.check_compatible)  # Fails before any run starts.
    scoring_hardware = Hardware.select(
        hardware.device, hardware.requested_precision, bf16_validated=is_bf16_validated(scorer.file)
    )
    return CheckpointPredictor(checkpoint, dataset, scoring_hardware)


def _get_set_names(plan: SweepPlan) -> list[str]:
    """Return the sets that finished scorers are evaluated on, with the primary one first."""
    dataset = plan.rated_splits[0]
    needs_held_out_images = plan.variants or plan.settings.split_count > 1
    if not needs_held_out_images and resolve_split(dataset, "auto") == "all":
        return ["all"]
    return [name for name in ("test", "validation") if dataset.get_split(name)]
