"""`zoo eval`: resolves a scorer and its data, evaluates it, and writes its predictions."""

import logging
import os
from pathlib import Path

from zoo.checkpoints.catalog import is_bf16_validated, resolve_checkpoint
from zoo.checkpoints.file import Checkpoint
from zoo.config.overrides import ConfigTree, Overrides, parse_overrides, pop_section
from zoo.config.recipe import load_data_config
from zoo.config.schema import DataConfig, ScoreTableConfig, validate_config
from zoo.datasets.loading import load_datasets
from zoo.datasets.score_tables import is_score_table
from zoo.errors import ZooError
from zoo.evaluation.predictors import CheckpointPredictor, Evaluation, Predictor, TablePredictor
from zoo.io.outputs import OutputFiles
from zoo.io.resolver import MODEL_FILENAME, RECIPE_FILENAME
from zoo.io.text import format_csv
from zoo.utils.hardware import Hardware

logger = logging.getLogger(__name__)


def evaluate(
    scorer: str | os.PathLike[str],
    overrides: Overrides = None,
    *,
    split: str = "auto",
    same_scale: bool = False,
    predictions: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> Evaluation:
    """Evaluate a checkpoint or a score table on labeled images that it has not seen.

    Args:
        scorer: A checkpoint's name or file, a run directory, or a table of `image,score`.
        overrides: `data.*` keys that name the dataset, as `KEY=VALUE` strings or a mapping. A run
            directory defaults to its own data. A score table also accepts `scores.*` keys.
        split: "test", "validation" or "all". "auto" is the dataset's predefined test split if it
            has one, and otherwise every image.
        same_scale: Declare that the scores are on the labels' scale, to report `rmse` and `mae`.
        predictions: A CSV file to write each image's prediction to.
        overwrite: Replace `predictions` even if this command did not write it.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The precision of the backbones: "auto", "fp32" or "bf16".

    Returns:
        The metrics and predictions.

    Raises:
        ZooError: If the scorer or the data is unusable, or no unseen image remains.
    """
    changes = parse_overrides(overrides)
    predictor: Predictor
    if is_score_table(scorer):
        table_keys = {"same_scale": same_scale} | pop_section(changes, "scores")
        settings = validate_config(ScoreTableConfig, table_keys, "scores")
        datasets = load_datasets(load_data_config(None, changes))
        predictor = TablePredictor(Path(scorer), settings, datasets[0], "scores")
        inputs = [Path(scorer)]
        exclusion_reason = "was trained or selected on, or has no score for"
    else:
        file = resolve_checkpoint(scorer)
        checkpoint = Checkpoint.read(file)
        hardware = Hardware.select(device, precision, bf16_validated=is_bf16_validated(file))
        datasets = load_datasets(_resolve_data_config(file, checkpoint, changes))
        predictor = CheckpointPredictor(checkpoint, datasets[0], hardware, same_scale)
        inputs = [file, file.with_name(RECIPE_FILENAME)]
        exclusion_reason = "was trained or selected on"

    output = None
    if predictions:
        inputs += [path for dataset in datasets for path in dataset.list_files()]
        output = OutputFiles([Path(predictions)], inputs, overwrite=overwrite)
    for note in datasets[0].notes:
        logger.info("%s: %s", datasets[0].origin, note)
    result = predictor.evaluate(datasets[0], split)
    if result.excluded_count:
        logger.info(
            "Excluded %d images that the scorer %s.", result.excluded_count, exclusion_reason
        )
    if output:
        output.write(format_csv(result.rows()))
    return result


def _resolve_data_config(file: Path, checkpoint: Checkpoint, changes: ConfigTree) -> DataConfig:
    """Return the data that `changes` name, or else the data that the checkpoint was trained on."""
    if changes.keys() & {"data.labels", "data.name", "data.sources"}:
        return load_data_config(None, changes)
    # A checkpoint stores no directory names, so only its run directory can locate its data.
    recipe_file = file.with_name(RECIPE_FILENAME)
    if file.name == MODEL_FILENAME and recipe_file.is_file():
        return load_data_config(recipe_file, changes)
    if checkpoint.recipe.data.name:
        data_keys = checkpoint.recipe.data.model_dump() | {"root": None}
        return load_data_config({"data": data_keys}, changes)
    raise ZooError("no data to evaluate on: pass data.labels=TABLE, or data.name and data.root")
