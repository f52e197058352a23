"""`zoo train`: one training run, from a recipe to a run directory."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from zoo.config.overrides import ConfigTree, Overrides
from zoo.config.recipe import RecipeSource, get_recipe_name, load_recipe
from zoo.config.schema import Recipe
from zoo.config.strict_yaml import dump_yaml
from zoo.datasets.loading import load_datasets
from zoo.datasets.samples import Dataset
from zoo.datasets.splits import SPLITS
from zoo.datasets.validation import validate_images
from zoo.features.cache import CachedFeatureSource
from zoo.features.source import FeatureSource, raise_if_unreadable
from zoo.io import resolver
from zoo.io.hashing import hash_file
from zoo.plugins.identity import get_plugin_hashes, list_model_components
from zoo.training.data import TrainingData, prepare_training_data
from zoo.training.engine import Trainer
from zoo.training.fine_tuning import FineTuningComparison
from zoo.training.launch import launch_training
from zoo.training.lifecycle import (
    PreparedRun,
    acquire_run_directory,
    execute_run,
    select_run_directory,
)
from zoo.training.model_setup import ModelSetup
from zoo.training.results import write_results
from zoo.training.run_directory import Run, RunDirectory, RunSpec
from zoo.training.supervised import SupervisedTask
from zoo.utils import distributed
from zoo.utils.hardware import Hardware
from zoo.utils.onednn import use_onednn_matmul

logger = logging.getLogger(__name__)


def train(
    recipe: RecipeSource,
    overrides: Overrides = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> Run:
    """Train a model, and write its checkpoint, metrics and report to a run directory.

    Args:
        recipe: A bundled recipe's name, a YAML file, or a mapping.
        overrides: Changes to the recipe, as `KEY=VALUE` strings or a mapping.
        out: The run directory. The default is a new one in `runs/`.
        resume: Continue a stopped run, or extend a run to more `train.epochs`.
        overwrite: Replace the run in `out`, once the new run has finished.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The precision of the backbones: "auto", "fp32" or "bf16".

    Returns:
        The finished run, which `zoo.load` and `zoo.evaluate` accept as a path.

    Raises:
        ZooError: If the recipe, the data or the run directory is unusable, or training diverges.
    """
    resolved_recipe = load_recipe(recipe, overrides)
    hardware = Hardware.select(device, precision)
    with distributed.join_process_group(hardware.device):
        run = TrainingRun.from_recipe(resolved_recipe, hardware)
        run.setup.load_weights()
        inputs = _list_recipe_inputs(recipe, resolved_recipe) if overwrite else []
        spec = create_run_spec(resolved_recipe, run.setup, run.data, inputs)
        spec = replace(spec, length_key="train.epochs")
        directory = select_run_directory(out, get_recipe_name(recipe), spec, resume=resume)
        process_count = resolved_recipe.train.devices
        if process_count == 1 or distributed.get_world_size() > 1:
            return run.execute(spec, directory, resume=resume, overwrite=overwrite)
        # Initialize the directory and release its lock, so that the new processes can resume it.
        with acquire_run_directory(directory, spec, resume=resume, overwrite=overwrite) as working:
            is_finished = working.is_finished
        if not is_finished:
            launch_training(working.recipe_file, directory, process_count, hardware)
        return Run(directory.path, directory.read_metrics())


def create_run_spec(
    recipe: Recipe, setup: ModelSetup, data: TrainingData, inputs: Sequence[Path] = ()
) -> RunSpec:
    """Describe a training run, without building a model.

    Args:
        recipe: The run's recipe. It may differ from `setup.recipe` in its seed and split.
        setup: The model.
        data: The run's data.
        inputs: Files that the run must not replace, besides its weights and data.
    """
    identity = {"precision": setup.precision, "data": data.data_id}
    for key, file in setup.weight_files.items():
        identity[key] = hash_file(file)
    loss_components = [("loss", {"name": name}) for name in recipe.loss]
    plugin_hashes = get_plugin_hashes([*list_model_components(recipe), *loss_components])
    for name, code_hash in plugin_hashes.items():
        identity[f"the code of {name}"] = code_hash
    data_files = [file for dataset in data.datasets for file in dataset.list_files()]
    all_inputs = [*inputs, *setup.weight_files.values(), *data_files]
    return RunSpec(recipe.to_dict(), _read_recipe, identity, all_inputs)


class TrainingRun:
    """Trains one model on one split of the data. Constructing it downloads and writes nothing.

    Attributes:
        setup: The model, which is trained in place.
        data: The labeled images.
    """

    def __init__(self, setup: ModelSetup, data: TrainingData) -> None:
        self.setup = setup
        self.data = data

    @classmethod
    def from_recipe(
        cls, recipe: Recipe, hardware: Hardware, datasets: Sequence[Dataset] | None = None
    ) -> Self:
        """Build the recipe's model, and load its data unless `datasets` is passed."""
        setup = ModelSetup(recipe, hardware)
        return cls(setup, prepare_training_data(datasets or load_datasets(recipe.data), setup.seen))

    @cached_property
    def features(self) -> FeatureSource:
        """The feature source. The first access loads weights, and encodes or checks each image."""
        features = self.setup.get_feature_source()
        if isinstance(features, CachedFeatureSource):
            self._populate_cache(features)
        else:  # Report unreadable images now, rather than hours into the first epoch.
            samples = [sample for dataset in self.data.datasets for sample in dataset.samples]
            _, errors = validate_images(distributed.shard_items(samples))
            raise_if_unreadable(errors)
        return features

    def create_trainer(self, *, select_best: bool = True) -> Trainer[SupervisedTask]:
        """Create a trainer at step 0. See `SupervisedTask` for `select_best`."""
        task = SupervisedTask(self.setup, self.data, self.features, select_best=select_best)
        return Trainer(task)

    def execute(
        self,
        spec: RunSpec,
        directory: RunDirectory,
        *,
        resume: bool = False,
        overwrite: bool = False,
        write_report: bool = True,
    ) -> Run:
        """Train in this process, and write the results.

        Args:
            spec: The result of `create_run_spec` for this run.
            directory: The run directory.
            resume: Continue or extend the run in `directory`.
            overwrite: Replace the run in `directory`, once the new one has finished.
            write_report: Whether to write `report.html`.

        Returns:
            The finished run.
        """
        prepare_run = partial(self._prepare_run, directory.path.name if write_report else None)
        hardware = self.setup.training_hardware
        with use_onednn_matmul():
            return execute_run(
                spec, directory, hardware, prepare_run, resume=resume, overwrite=overwrite
            )

    def _prepare_run(self, report_title: str | None) -> PreparedRun:
        for dataset in self.data.datasets:
            counts = ", ".join(f"{len(dataset.get_split(split))} {split}" for split in SPLITS)
            logger.info("%s", "\n  ".join([f"{dataset.origin}: {counts}", *dataset.notes]))
        comparison = None
        select_best = True
        if self.setup.init_checkpoint:
            comparison = FineTuningComparison(self.setup, self.data, self.features)
            comparison.measure_baseline()
            select_best = not comparison.uses_cross_validation
        trainer = self.create_trainer(select_best=select_best)
        return PreparedRun(
            trainer, partial(write_results, self.setup, trainer.task, comparison, report_title)
        )

    def _populate_cache(self, features: CachedFeatureSource) -> None:
        scoring_indices = self.setup.model.augmentation_indices
        training_indices = range(max(self.setup.recipe.train.copies, len(scoring_indices)))
        requests = [
            (sample, training_indices if sample.split == "train" else scoring_indices)
            for dataset in self.data.datasets
            for sample in dataset.samples
        ]
        features.encoded_content_ids.clear()  # An earlier run may have shared the source.
        features.populate_cache(distributed.shard_items(requests))
        encoded_count = sum(distributed.gather_items([len(features.encoded_content_ids)]))
        logger.info("Encoded %d images; the others' features were cached.", encoded_count)


def _list_recipe_inputs(source: RecipeSource, resolved_recipe: Recipe) -> list[Path]:
    """Return the recipe's file, unless writing `resolved_recipe` over it would change nothing.

    The exception lets a run be repeated in place from its own `recipe.yaml`.
    """
    if not isinstance(source, str | os.PathLike):
        return []
    file = resolver.resolve_file(source, resolver.RECIPE)
    return [] if file.read_bytes() == dump_yaml(resolved_recipe.to_dict()).encode() else [file]


def _read_recipe(file: Path) -> ConfigTree:
    return load_recipe(file).to_dict()
