"""The command `zoo score`."""

import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from zoo.cli.error_handling import EXIT_FAILED_INPUTS, set_resume_hint
from zoo.cli.options import (
    OUTPUT_FILE,
    add_model_options,
    checkpoint_option,
    format_option,
    overwrite_option,
)
from zoo.components.details import FLAGS
from zoo.errors import ZooError
from zoo.utils.terminal import escape_control_characters

if TYPE_CHECKING:
    from zoo.library.results import Results

logger = logging.getLogger(__name__)


@click.command("score")
@click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False))
@checkpoint_option
@click.option("--details", is_flag=True, help="Add distortion measurements and flags.")
@click.option(
    "--out",
    type=OUTPUT_FILE,
    help="Write the results to a .csv or .jsonl file. Rerunning the command resumes it.",
)
@click.option(
    "--bursts", is_flag=True, help="Group near-duplicate frames, and mark the best of each group."
)
@click.option(
    "--sort", type=click.Choice(["best", "worst"]), help="Sort by score, with these images first."
)
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="N",
    help="Select the best N images, or the worst N with --sort worst.",
)
@click.option("--below", type=float, help="Select images whose score is below this value.")
@click.option("--above", type=float, help="Select images whose score is at least this value.")
@click.option(
    "--flag",
    "flags",
    type=click.Choice(FLAGS),
    multiple=True,
    metavar="FLAG",
    help=f"Select images with this flag: {', '.join(FLAGS)}. Can be repeated.",
)
@click.option("--best-only", is_flag=True, help="Select only the best frame of each burst.")
@click.option("--fail-below", type=float, help="Exit with status 1 if any score is below this.")
@click.option("--html", type=OUTPUT_FILE, help="Write a contact sheet of the selected images.")
@click.option(
    "--xmp", is_flag=True, help="Write star ratings and flags to the selected images' XMP sidecars."
)
@overwrite_option
@add_model_options
@format_option
def score_images(
    paths: tuple[str, ...],
    fail_below: float | None,
    html: Path | None,
    xmp: bool,
    output_format: str,
    **options: Any,
) -> None:
    """Score image files, and directories recursively.

    A PATH of - reads one path per line from stdin. If the only PATH is a results file from --out,
    its rows are sorted, filtered and reported without scoring any image.

    The bundled checkpoints score from 0 to 100, and higher is better: good photographs score about
    60 to 85, and clearly distorted ones below 50. A checkpoint that you train uses the scale of
    your labels.
    """
    from zoo.cli.score_printer import ScorePrinter, log_failure
    from zoo.library.results import Selection
    from zoo.library.scanning import is_results_file, scan
    from zoo.utils.parallel import is_rank_zero

    criteria = {field.name: options.pop(field.name) for field in fields(Selection)}
    selection = Selection(**criteria)
    out = options["out"]
    reads_results_file = len(paths) == 1 and is_results_file(paths[0])
    if reads_results_file:
        _reject_model_options(paths[0])
    if html:
        from zoo.reports.contact_sheet import check_contact_sheet_path

        check_contact_sheet_path(html, overwrite=options["overwrite"])
    if out:
        set_resume_hint("Run it again to continue.")

    options["bursts"] |= selection.best_only
    printer = ScorePrinter(output_format, details=options["details"], bursts=options["bursts"])
    # --xmp and --flag require the details, which are printed only with --details.
    options["details"] |= xmp or bool(selection.flags)
    needs_all_rows = options["bursts"] or selection.sort or selection.top
    is_streaming = not (reads_results_file or out or needs_all_rows)
    prints_rows = not out or _is_explicit("output_format") or selection != Selection()

    def print_streamed_row(row: dict[str, Any]) -> None:
        if is_streaming and selection.matches(row):
            printer.print_row(row)

    source = paths[0] if reads_results_file else _expand_stdin(paths)
    results = scan(source, on_row=print_streamed_row, **options)
    if not is_rank_zero():
        return
    results = results.select(**criteria)
    if prints_rows:
        printer.print_header()
        if not is_streaming:
            for row in results:
                printer.print_row(row)
    failures = list(results.iter_failures())
    for row in failures:
        if selection.top or not prints_rows or row.get("missing"):  # `printer` logged the others.
            log_failure(row)
    if html:
        results.write_html(html, overwrite=options["overwrite"])
    sidecar_error_count = _write_sidecars(results) if xmp else 0

    summary = results.summary()
    if out or summary.scored_count + summary.failed_count + summary.missing_count > 1:
        logger.info("%s", "\n".join(summary.format_lines(results.score_range)))
    if out:
        note = ", where missing images keep their rows" if summary.missing_count else ""
        logger.info("Results are in %s%s.", out, note)
    has_low_score = (
        fail_below is not None and summary.scored_count > 0 and summary.quartiles[0] < fail_below
    )
    if failures or sidecar_error_count or has_low_score:
        sys.exit(EXIT_FAILED_INPUTS)


def _is_explicit(parameter_name: str) -> bool:
    """Return whether the user passed the parameter, even if with its default value."""
    source = click.get_current_context().get_parameter_source(parameter_name)
    return source != ParameterSource.DEFAULT


def _reject_model_options(results_file: str) -> None:
    for name in ("checkpoint", "device", "precision"):
        if _is_explicit(name):
            raise ZooError(f"--{name} has no effect: {results_file} is already scored")


def _expand_stdin(paths: tuple[str, ...]) -> Iterator[str]:
    """Yield `paths`, replacing "-" with the lines of stdin."""
    for path in paths:
        if path != "-":
            yield path
            continue
        for line in sys.stdin.buffer:
            if b"\0" in line:
                raise ZooError("stdin: expected one path per line, in UTF-8 without NUL characters")
            name = os.fsdecode(line.rstrip(b"\r\n")).removeprefix("\ufeff")
            if name:
                yield name


def _write_sidecars(results: "Results") -> int:
    """Write the XMP sidecars, log the outcome, and return the number of errors."""
    report = results.write_xmp()
    for error in report.errors:
        logger.warning("No sidecar written: %s", escape_control_characters(error))
    message = f"Sidecars are up to date for {report.image_count:,} images"
    if report.user_rating_count:
        message += f"; {report.user_rating_count:,} keep your own rating"
    logger.info("%s.", message)
    return len(report.errors)
