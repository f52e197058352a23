"""Execution of a sweep's plan, on one device or in several worker processes."""

import csv
import logging
import multiprocessing
import os
import signal
import statistics
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import torch

from zoo.checkpoints.file import Checkpoint
from zoo.errors import ZooError
from zoo.evaluation.metrics import compute_metrics
from zoo.evaluation.predictors import CheckpointPredictor, evaluate_checkpoint, resolve_split
from zoo.io.hashing import hash_settings
from zoo.io.images.loading import read_image_size
from zoo.models.complexity import count_macs, count_parameters
from zoo.plugins.loading import get_plugin_files, load_plugin
from zoo.sweeps.planning import MIN_IMAGE_COUNT, PlannedEvaluation, PlannedRun, SweepPlan
from zoo.sweeps.results import COST_NAMES, RunResult, SetResult
from zoo.training.data import prepare_training_data
from zoo.training.model_setup import ModelSetup
from zoo.training.run import TrainingRun
from zoo.utils.hardware import Hardware
from zoo.utils.logging import suppress_status
from zoo.utils.progress import track_progress

logger = logging.getLogger(__name__)

_MAX_CPU_WORKERS = 4
_MIN_PARALLEL_SECONDS = 60  # For less remaining work, starting workers costs more than it saves.

_process_executor: "_RunExecutor | None" = None  # Set only in a worker process.


def execute_plan(plan: SweepPlan, process_count: int | None) -> dict[str, list[RunResult]]:
    """Evaluate the finished scorers, and train or reuse every run.

    An exception fails only its run or scorer, and is recorded in `RunResult.error`.

    Args:
        plan: The sweep's plan.
        process_count: The number of processes that train. None chooses it from the workload.

    Returns:
        The results for each `PlannedRow.result_key`, ordered by split and seed.
    """
    results = {
        evaluation.scorer.result_key: _evaluate_finished_scorer(plan, evaluation)
        for evaluation in plan.evaluations
    }
    for run, result in track_progress(_execute_runs(plan, process_count), len(plan.runs), "Runs"):
        _log_result(run, result, plan.settings.split_count)
        results.setdefault(run.variant.result_key, []).append(result)
    for row_results in results.values():
        row_results.sort(key=lambda result: (result.split_index, result.seed or 0))
    return results


def choose_worker_count(runs: Sequence[PlannedRun], seconds_per_run: float) -> int:
    """Return the number of CPU processes for `runs`.

    On cached features the matrices are small, so one run per core is faster than all cores on one
    run.
    """
    if not all(map(_uses_feature_cache, runs)):
        return 1
    if len(runs) * seconds_per_run < _MIN_PARALLEL_SECONDS:
        return 1
    return min(torch.get_num_threads(), len(runs), _MAX_CPU_WORKERS)


class _RunExecutor:
    """Executes runs in sequence. Consecutive runs of a variant share backbones and features."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self._setups: dict[str, ModelSetup] = {}  # By variant name; only the latest is kept.

    def execute_run(self, run: PlannedRun, *, quiet: bool = True) -> RunResult:
        """Train `run` if it is pending, and return its result or its error."""
        try:
            with suppress_status(quiet):
                if run.is_pending:
                    self._train_run(run)
                return _load_result(run, self.hardware)
        except Exception as error:  # Out of memory, or a bug in a plugin: other runs continue.
            self.release_model()
            return RunResult.from_error(run.split_index, run.recipe.seed, error)

    def release_model(self) -> None:
        """Free the model and features of the latest run."""
        self._setups.clear()

    def _train_run(self, run: PlannedRun) -> None:
        reusable_setup = self._setups.get(run.variant.name)
        self.release_model()
        setup = ModelSetup(run.recipe, self.hardware, reuse=reusable_setup)
        del reusable_setup  # A fine-tuned model is not reused, and would stay in memory.
        self._setups[run.variant.name] = setup
        TrainingRun(setup, prepare_training_data(run.datasets, setup.seen)).execute(
            run.spec,
            run.directory,
            resume=not run.replaces_outdated_run,
            overwrite=run.replaces_outdated_run,
            write_report=False,
        )
        # The state is several times the size of the checkpoint, and a sweep never extends a run.
        run.directory.state_file.unlink(missing_ok=True)


def _execute_runs(
    plan: SweepPlan, process_count: int | None
) -> Iterator[tuple[PlannedRun, RunResult]]:
    """Yield every run with its result.

    The first pending run of each feature set executes alone and logs its progress, because it fills
    the cache for the others.
    """
    executor = _RunExecutor(plan.hardware)
    cached_feature_keys = set()
    deferred_runs = []
    durations = []
    for run in plan.runs:
        if run.is_pending:
            feature_key = _get_feature_key(run)
            if feature_key in cached_feature_keys:
                deferred_runs.append(run)
                continue
            cached_feature_keys.add(feature_key)
        result = executor.execute_run(run, quiet=False)
        durations.append(result.costs.get("seconds", 0))
        yield run, result
    if not deferred_runs:
        return

    if plan.device_count > 1:
        process_count = plan.device_count
    elif process_count is None and plan.hardware.device.type == "cpu":
        process_count = choose_worker_count(deferred_runs, statistics.mean(durations))
    if process_count is None or process_count == 1:
        for run in deferred_runs:
            yield run, executor.execute_run(run)
    else:
        executor.release_model()
        results = _execute_in_processes(deferred_runs, plan.hardware, process_count)
        yield from zip(deferred_runs, results, strict=True)


def _uses_feature_cache(run: PlannedRun) -> bool:
    return all(backbone["frozen"] for backbone in run.recipe.model.backbone)


def _get_feature_key(run: PlannedRun) -> str:
    """Return a key that is equal for runs with the same cached features; "" if there are none."""
    if not _uses_feature_cache(run):
        return ""
    encoder_keys = {"sampler", "backbone", "nodes", "reference_size"}
    return hash_settings(run.recipe.model.model_dump(include=encoder_keys))


def _log_result(run: PlannedRun, result: RunResult, split_count: int) -> None:
    name = run.variant.name
    if split_count > 1:
        name += f", split {run.split_index + 1} of {split_count}"
    if result.error:
        logger.warning("%s, seed %d: failed: %s", name, run.recipe.seed, result.error)
    else:
        srcc = result.sets["validation"].metrics["srcc"] or 0
        logger.info("%s, seed %d: validation SRCC %.4f", name, run.recipe.seed, srcc)


def _load_result(run: PlannedRun, hardware: Hardware) -> RunResult:
    """Read a finished run's directory, and evaluate its checkpoint on the `evaluate` data sets."""
    metrics = run.directory.read_metrics()
    with run.directory.predictions_file.open(encoding="utf-8", newline="") as file:
        rated_rows = [row for row in csv.DictReader(file) if row["source"] == "0"]
    sets = {}
    for split in ("validation", "test"):
        rows = [row for row in rated_rows if row["split"] == split]
        if not rows:
            continue
        result = SetResult.from_rows(metrics[split], rows)
        if "plcc_logistic" not in result.metrics:  # Format-1 run directories do not store it.
            predicted = [image.prediction for image in result.images]
            labels = [image.label for image in result.images]
            result.metrics["plcc_logistic"] = compute_metrics(predicted, labels)["plcc_logistic"]
        sets[split] = result
    for name, dataset in run.evaluation_datasets.items():
        checkpoint = Checkpoint.read(run.directory.model_file)
        evaluation = evaluate_checkpoint(checkpoint, dataset, hardware)
        sets[name] = SetResult.from_rows(evaluation.metrics, evaluation.rows())
    costs = {name: metrics[name] for name in COST_NAMES}
    return RunResult(run.split_index, run.recipe.seed, sets, costs)


def _evaluate_finished_scorer(plan: SweepPlan, evaluation: PlannedEvaluation) -> list[RunResult]:
    """Return one result for each split, or a single failed result."""
    predictor = evaluation.predictor
    all_samples = [
        sample
        for sets in evaluation.samples_by_split
        for samples in sets.values()
        for sample in samples
    ]
    costs: dict[str, float] = {}
    shared_sets: dict[str, SetResult] = {}
    try:
        predictor.predict_scores(all_samples)  # In one call, so that a checkpoint loads once.
        if isinstance(predictor, CheckpointPredictor):
            shared_sets = _evaluate_on_additional_data(plan, predictor)
            costs = _count_costs(predictor.checkpoint, plan.rated_splits[0].samples[0].path)
    except Exception as error:  # As with a failed run, the other rows continue.
        failure = RunResult.from_error(0, None, error)
        logger.warning("%s: failed: %s", evaluation.scorer.name, failure.error)
        return [failure]
    results = []
    for split_index, dataset in enumerate(plan.rated_splits):
        sets = {
            name: SetResult.from_evaluation(predictor.evaluate(dataset, name))
            for name in evaluation.samples_by_split[split_index]
        }
        results.append(RunResult(split_index, None, sets | shared_sets, costs))
    return results


def _evaluate_on_additional_data(
    plan: SweepPlan, rated_predictor: CheckpointPredictor
) -> dict[str, SetResult]:
    """Evaluate a checkpoint on each `evaluate` data set that has enough unseen images."""
    sets = {}
    for name, dataset in plan.evaluation_datasets.items():
        predictor = CheckpointPredictor(
            rated_predictor.checkpoint, dataset, rated_predictor.hardware
        )
        samples = predictor.select_unseen_samples(dataset, resolve_split(dataset, "auto"))
        if len(samples) >= MIN_IMAGE_COUNT:
            sets[name] = SetResult.from_evaluation(predictor.evaluate(dataset))
    return sets


def _count_costs(checkpoint: Checkpoint, image_path: Path) -> dict[str, float]:
    model = checkpoint.load_model()
    macs = count_macs(model, *read_image_size(image_path))
    return {"parameters": count_parameters(model), "gmacs": macs / 1e9}


def _execute_in_processes(
    runs: Sequence[PlannedRun], hardware: Hardware, process_count: int
) -> Iterator[RunResult]:
    """Yield the results of `runs`, in order."""
    context = multiprocessing.get_context("spawn")
    device_queue = context.SimpleQueue()
    for device in hardware.assign_devices(process_count):
        device_queue.put(device)
    worker_arguments = (
        device_queue,
        hardware.requested_precision,
        max(1, torch.get_num_threads() // process_count),
        get_plugin_files(),
        logger.getEffectiveLevel(),
    )
    with ProcessPoolExecutor(process_count, context, _initialize_worker, worker_arguments) as pool:
        try:
            yield from pool.map(_execute_in_worker, runs)
        except BrokenProcessPool:
            raise ZooError(
                "a worker process was killed, possibly because memory ran out. "
                "Run the same command again to resume."
            ) from None


def _initialize_worker(
    device_queue: "SimpleQueue[torch.device]",
    precision: str,
    thread_count: int,
    plugin_files: Sequence[Path],
    log_level: int,
) -> None:
    """Give a spawned process the parent's log level and plugins, and a device of its own."""
    global _process_executor
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C exits without a traceback; runs resume.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logging.getLogger("zoo").setLevel(log_level)
    torch.set_num_threads(thread_count)
    for file in plugin_files:
        load_plugin(file)
    hardware = Hardware.select(device_queue.get(), precision)
    hardware.set_current_device()
    _process_executor = _RunExecutor(hardware)


def _exit_with_parent() -> None:
    """Exit when the parent process does. An orphan would keep its run directory locked."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _execute_in_worker(run: PlannedRun) -> RunResult:
    assert _process_executor is not None
    return _process_executor.execute_run(run)
