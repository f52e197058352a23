"""Presents an audit as a table, and as audit.json with an HTML page of the worst cases."""

from pathlib import Path, PurePath

from zoo.audits.result import AuditResult, ScoredVariant
from zoo.io.outputs import OutputFiles
from zoo.io.text import format_json
from zoo.reports.pages import render_template, to_data_uri


class AuditReport:
    """The output files of an audit. Constructing it checks that they may be written.

    Args:
        directory: Receives audit.json and report.html.
        checkpoint_file: The audited checkpoint, which is never replaced.
        overwrite: Whether to replace files that an audit did not write.

    Attributes:
        page_file: Path of report.html.

    Raises:
        ZooError: If an existing file may not be replaced.
    """

    def __init__(self, directory: Path, checkpoint_file: Path, *, overwrite: bool = False) -> None:
        self.page_file = directory / "report.html"
        self._outputs = OutputFiles(
            [directory / "audit.json", self.page_file],
            [checkpoint_file],
            overwrite=overwrite,
            directory=directory,
        )

    def write(self, result: AuditResult, checkpoint_name: str) -> None:
        """Write both files. `checkpoint_name` is shown in the page's title."""
        self._outputs.write(format_json(result.to_dict()), _render_page(result, checkpoint_name))


def format_table_rows(result: AuditResult) -> list[dict[str, str]]:
    """Return one row of display text per check, keyed by column title."""
    return [
        {
            "Check": check.title,
            "Measured": "" if check.measured is None else f"{check.measured:.1f} {check.unit}",
            "Threshold": check.threshold,
            "Cases": str(check.case_count),
            "Verdict": check.verdict,
        }
        for check in result.checks
    ]


def _render_page(result: AuditResult, checkpoint_name: str) -> str:
    """Render the table, then the worst cases of every check, with failed checks first."""
    table = format_table_rows(result)
    rows_and_checks = sorted(
        zip(table, result.checks, strict=True), key=lambda pair: pair[1].passed is not False
    )
    sections = [
        (row, [list(map(_make_card, case)) for case in check.worst_cases])
        for row, check in rows_and_checks
        if check.worst_cases
    ]
    return render_template(
        "audit",
        title=f"Audit of {checkpoint_name}",
        image_count=result.image_count,
        read_errors=result.read_errors,
        table=table,
        sections=sections,
    )


def _make_card(variant: ScoredVariant) -> dict[str, str]:
    # The last item of a size key is the step's index, which means nothing to a reader.
    key = variant.key[:2] if variant.key[0] == "size" else variant.key
    return {
        "image": to_data_uri(variant.preview, "jpeg"),
        "text": f"{variant.points:.1f}: {', '.join(key)}",
        "name": PurePath(variant.source).name,
        "flags": ", ".join(variant.flags or ()),
    }
