"""The command `zoo audit`."""

import logging
import sys
from pathlib import Path
from typing import Any

import click

from zoo.cli.error_handling import EXIT_FAILED_INPUTS
from zoo.cli.options import OUTPUT_DIRECTORY, add_model_options, format_option, overwrite_option
from zoo.cli.output import print_rows

logger = logging.getLogger(__name__)

_INPUT_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command("audit")
@click.argument("checkpoint")
@click.option(
    "--photos",
    "image_directories",
    type=_INPUT_DIRECTORY,
    multiple=True,
    required=True,
    help="A directory of undistorted images. Put those with a shallow depth of field in a "
    "subdirectory named shallow-focus. Can be repeated.",
)
@click.option(
    "--noise-pairs",
    type=_INPUT_DIRECTORY,
    help="A directory of noisy and clean captures in pairs, such as a_real.png and a_mean.png.",
)
@click.option(
    "--thorough", is_flag=True, help="Apply every kind of change and every size to every image."
)
@click.option(
    "--out",
    type=OUTPUT_DIRECTORY,
    help="Also write audit.json, and report.html with the worst cases, to this directory.",
)
@overwrite_option
@add_model_options
@format_option
def audit_checkpoint(
    checkpoint: str,
    image_directories: tuple[Path, ...],
    out: Path | None,
    overwrite: bool,
    output_format: str,
    **options: Any,
) -> None:
    """Check how CHECKPOINT responds to known changes.

    Distortions must lower the score, and quality-neutral edits must not change it. The exit status
    is 1 if a check fails or an image is unreadable.
    """
    from zoo.audits.report import AuditReport, format_table_rows
    from zoo.audits.run import audit
    from zoo.checkpoints.catalog import resolve_checkpoint

    checkpoint_file = resolve_checkpoint(checkpoint)
    report = AuditReport(out, checkpoint_file, overwrite=overwrite) if out else None
    result = audit(checkpoint_file, image_directories, **options)
    rows = format_table_rows(result) if output_format == "table" else result.rows()
    print_rows(rows, output_format, result.to_dict())
    for message in result.read_errors:
        logger.warning("%s", message)
    if report:
        report.write(result, checkpoint)
        logger.info("Worst cases: %s", report.page_file)
    if not result.passed or result.read_errors:
        sys.exit(EXIT_FAILED_INPUTS)
