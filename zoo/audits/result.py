"""The results of an audit, and their stored form in audit.json."""

from dataclasses import dataclass, field
from typing import Any

from zoo.audits.variants import VariantKey

AUDIT_FORMAT = 1


@dataclass(frozen=True)
class ScoredVariant:
    """One scored variant of an image.

    Attributes:
        source: Path of the image that the variant was made from.
        key: Name and parameters of the change.
        points: The score, mapped to 0..100 with higher better.
        flags: The flags raised, or None if the checkpoint provides no details.
        preview: A small JPEG for the report.
    """

    source: str
    key: VariantKey
    points: float
    flags: list[str] | None
    preview: bytes = field(default=b"", repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the variant as it is stored in audit.json."""
        return {
            "photo": self.source,
            "version": self.key,
            "points": self.points,
            "flags": self.flags,
        }


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check.

    Attributes:
        name: Stable identifier, stored as `behaviour` in JSON and CSV output.
        title: Description for the table and the report.
        measured: The measured value, or None if there is no case.
        unit: "%" or "points".
        threshold: The condition on `measured`, such as ">= 90".
        passed: Whether the condition holds, or None if there is no case.
        case_count: Number of images or pairs of images that were measured.
        worst_cases: Up to four cases, worst first.
    """

    name: str
    title: str
    measured: float | None
    unit: str
    threshold: str
    passed: bool | None
    case_count: int
    worst_cases: list[tuple[ScoredVariant, ...]]

    @property
    def verdict(self) -> str:
        """The outcome as text: "pass", "FAIL" or "not measured"."""
        if self.passed is None:
            return "not measured"
        return "pass" if self.passed else "FAIL"

    def to_row(self) -> dict[str, Any]:
        """Return the check as a row of the JSON and CSV output."""
        return {
            "behaviour": self.name,
            "measured": self.measured,
            "bar": self.threshold,
            "unit": self.unit,
            "cases": self.case_count,
            "verdict": self.verdict,
        }


@dataclass(frozen=True)
class AuditResult:
    """The outcome of `zoo.audit`.

    Attributes:
        checks: One result per check.
        image_count: Number of audited images, excluding those that the checkpoint has seen.
        read_errors: One message per image that could not be read.
    """

    checks: list[CheckResult]
    image_count: int
    read_errors: list[str]

    @property
    def passed(self) -> bool:
        """Whether no check failed. A check without cases does not fail."""
        return all(check.passed is not False for check in self.checks)

    def rows(self) -> list[dict[str, Any]]:
        """Return one row per check.

        Returns:
            Dictionaries with the keys `behaviour` (the check's name), `measured`, `bar` (the
            threshold), `unit`, `cases` and `verdict`.
        """
        return [check.to_row() for check in self.checks]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of audit.json, which adds the worst cases to `rows`."""
        rows = []
        for check in self.checks:
            worst_cases = [[variant.to_dict() for variant in case] for case in check.worst_cases]
            rows.append(check.to_row() | {"worst": worst_cases})
        return {
            "format": AUDIT_FORMAT,
            "passed": self.passed,
            "photos": self.image_count,
            "unreadable": self.read_errors,
            "behaviours": rows,
        }
