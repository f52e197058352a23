"""`zoo.compare`: from a specification, through a plan, to results."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from zoo.config.overrides import Overrides
from zoo.sweeps.planning import SweepPlan, plan_sweep, run_preflight_checks
from zoo.sweeps.result_files import ResultFiles
from zoo.sweeps.results import SweepResults, describe_protocol, summarize_results
from zoo.sweeps.runner import execute_plan
from zoo.sweeps.specification import SweepSource, VaryAxes, load_specification
from zoo.utils.hardware import Hardware

logger = logging.getLogger(__name__)

_MAX_DESCRIPTION_LENGTH = 300


def compare(
    sources: SweepSource | Sequence[SweepSource],
    overrides: Overrides = None,
    *,
    vary: VaryAxes | None = None,
    recipe: SweepSource | None = None,
    splits: int | None = None,
    folds: int | None = None,
    seeds: int | None = None,
    baseline: str | None = None,
    columns: str | Sequence[str] | None = None,
    label: str | None = None,
    out: str | os.PathLike[str] = "runs/compare",
    dry_run: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    precision: str = "auto",
    processes: int | None = 1,
) -> SweepResults:
    """Compare recipes, sweeps, checkpoints and score tables on the same splits.

    Finished runs in `out` are reused, and interrupted ones resume. A failed run does not raise: its
    message is in the `errors` column.

    Args:
        sources: One or more recipes or sweeps (names, files or mappings), run directories,
            checkpoints or score tables.
        overrides: Changes to every recipe, as `KEY=VALUE` strings or a mapping. `scores.*` keys
            configure score tables, and `evaluate.NAME.*` keys add a data set.
        vary: The values of each recipe key to vary. Every combination is a variant.
        recipe: A recipe that replaces the `recipes` of the sweeps.
        splits: The number of random splits, or of rounds of `folds`.
        folds: The number of cross-validation folds.
        seeds: The number of runs per variant and split. Default: 3 on one split, else 1.
        baseline: The name of the row that the others are tested against. Default: the first.
        columns: The columns of the printed, Markdown and LaTeX tables, as a list or `"a,b"`.
        label: The label of the LaTeX table. Default: `tab:` and the name of `out`.
        out: The output directory.
        dry_run: Whether to stop after validating the sweep, its images and its weights files.
        overwrite: Whether to retrain outdated runs, and replace files that `zoo` did not write.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto`, or the precision of the backbones, such as `fp32` or `bf16`.
        processes: The number of processes that train, or None to choose it from the workload. Each
            imports the calling script again, which then needs `if __name__ == "__main__":`.

    Returns:
        The results, which are also written to `out`.

    Raises:
        ZooError: If the sweep is invalid or `out` holds conflicting files, before any run starts;
            or if a worker process is killed.
    """
    spec = load_specification(
        sources,
        overrides,
        vary=vary,
        recipe=recipe,
        splits=splits,
        folds=folds,
        seeds=seeds,
        baseline=baseline,
        columns=columns,
        label=label,
    )
    plan = plan_sweep(spec, Path(out), Hardware.select(device, precision), overwrite=overwrite)
    result_files = ResultFiles(plan, overwrite=overwrite)
    _log_plan(plan)
    if dry_run:
        run_preflight_checks(plan)
        return SweepResults(plan.output_directory)
    results = summarize_results(plan, execute_plan(plan, processes))
    if results.rows:
        result_files.write(results)
    else:
        logger.warning("Every variant had a failed run, so no results were written.")
    return results


def _log_plan(plan: SweepPlan) -> None:
    if plan.variants:
        logger.info(
            "Variants: %d, over %s. Runs to train: %d.",
            len(plan.rows),
            describe_protocol(plan.settings),
            sum(run.is_pending for run in plan.runs),
        )
    else:
        logger.info("Variants: %d.", len(plan.rows))
    for index, row in enumerate(plan.rows):
        description = row.describe_difference(is_baseline=index == 0)
        if len(description) > _MAX_DESCRIPTION_LENGTH:
            description = f"{description[:_MAX_DESCRIPTION_LENGTH]}..."
        logger.info("  %s\n      %s", row.name, description)
