"""The checks of an audit and their thresholds. Points range from 0 to 100, and higher is better.

Every check has a name, which is stored in JSON and CSV output and must not change, and a title.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from zoo.audits.result import CheckResult, ScoredVariant
from zoo.audits.variants import ORIGINAL, RANKED_DISTORTIONS

type Pair = tuple[ScoredVariant, ScoredVariant]

_MAX_WORST_CASES = 4
# Flag: the change that must raise it, and the minimum percentage of flagged variants.
_FLAG_REQUIREMENTS = {
    "blurred": ("blurred", 90),
    "shaken": ("shaken", 90),
    "noisy": ("noisy", 90),
    "underexposed": ("underexposed", 90),
    "overexposed": ("overexposed", 90),
    "compressed": ("JPEG", 90),
    "upscaled": ("upscaling", 90),
    "tiny": ("thumbnail", 100),
    "blank": ("blank", 100),
}


@dataclass(frozen=True)
class AuditScores:
    """Everything that an audit scored.

    Attributes:
        variants: Variants of the unseen images, in the order of generation, and the blank frames.
        shallow_focus_sources: Paths of the images with a shallow depth of field.
        training_images: Unchanged images that the checkpoint was trained or validated on.
        noise_pairs: (clean, noisy) pairs of real captures.
    """

    variants: list[ScoredVariant]
    shallow_focus_sources: set[str]
    training_images: list[ScoredVariant]
    noise_pairs: list[Pair]

    def select_variants(self, change: str) -> list[ScoredVariant]:
        """Return the variants whose key starts with `change`."""
        return [variant for variant in self.variants if variant.key[0] == change]

    def index_originals(self) -> dict[str, ScoredVariant]:
        """Return the unchanged unseen images by path."""
        return {variant.source: variant for variant in self.select_variants(*ORIGINAL)}

    def pair_with_originals(self, change: str) -> list[Pair]:
        """Return (original, variant) for every variant of `change`."""
        originals = self.index_originals()
        return [(originals[variant.source], variant) for variant in self.select_variants(change)]

    def group_variants(self, change: str, key_length: int = 1) -> list[list[ScoredVariant]]:
        """Group the variants of `change` by source and by the first `key_length` key items."""
        groups = itertools.groupby(
            self.select_variants(change), lambda variant: (variant.source, variant.key[:key_length])
        )
        return [list(variants) for _, variants in groups]


def run_checks(scores: AuditScores) -> list[CheckResult]:
    """Evaluate every check on `scores`, in the order of the report."""
    return [
        *_check_slight_distortions(scores),
        *_check_depth_of_field(scores),
        *_check_invariances(scores),
        *_check_degenerate_images(scores),
        *_check_ranked_groups(scores),
        *_check_flags(scores),
    ]


def _check_slight_distortions(scores: AuditScores) -> Iterator[CheckResult]:
    name = "Real camera noise lowers the score"
    yield _measure_order(name, name, scores.noise_pairs, 90)
    for change, name, title, min_percent in (
        ("mild noise", "Mild camera-like noise lowers it", "Mild sensor noise", 90),
        ("1 px blur", "Blur of 1 px lowers it", "Blur of 1 px", 95),
        ("2x upscaling", "2x upscaling lowers it", "2x upscaling", 95),
    ):
        pairs = scores.pair_with_originals(change)
        yield _measure_order(name, f"{title} lowers the score", pairs, min_percent)


def _check_depth_of_field(scores: AuditScores) -> Iterator[CheckResult]:
    originals = scores.index_originals().values()
    yield _measure_median_difference(
        "Shallow-focus photos against the others",
        "Median score of shallow-focus images minus the others",
        [image for image in originals if image.source in scores.shallow_focus_sources],
        [image for image in originals if image.source not in scores.shallow_focus_sources],
        10,
    )
    for change, region in (("subject", "subject"), ("middle", "center")):
        yield _measure_order(
            f"A blurred {change} scores below a blurred background",
            f"A blurred {region} scores below a blurred background",
            [(background, subject) for background, subject in scores.group_variants(change)],
            90,
        )


def _check_invariances(scores: AuditScores) -> Iterator[CheckResult]:
    yield _measure_change(
        "Median move on a plain mount",
        "Median change from a solid border",
        scores.pair_with_originals("mount"),
        median,
        5,
    )
    yield _measure_change(
        "Median move in black and white",
        "Median change from grayscale conversion",
        scores.pair_with_originals("black and white"),
        median,
        5,
    )
    adjacent_sizes = [
        (larger, smaller)
        for variants in scores.group_variants("size")
        for larger, smaller in itertools.pairwise(variants)
        if int(smaller.key[2]) - int(larger.key[2]) == 1
    ]
    yield _measure_change(
        "Largest step between sizes 4% apart",
        "Largest change between sizes 4% apart",
        adjacent_sizes,
        max,
        3,
    )
    yield _measure_change(
        "Largest move in a mirror",
        "Largest change from a horizontal flip",
        scores.pair_with_originals("mirror"),
        max,
        2,
    )
    yield _measure_change(
        "Largest move when saved at JPEG quality 95",
        "Largest change from JPEG at quality 95",
        scores.pair_with_originals("re-saved"),
        max,
        2,
    )
    yield _measure_median_difference(
        "Training photos against unseen ones",
        "Median score of training images minus unseen images",
        scores.training_images,
        list(scores.index_originals().values()),
        4,
    )


def _check_degenerate_images(scores: AuditScores) -> Iterator[CheckResult]:
    frames = sorted(scores.select_variants("blank"), key=lambda frame: -frame.points)
    name = "Highest score of a blank or lens-cap frame"
    cases = [(frame,) for frame in frames]
    yield _make_result(name, name, frames[0].points, "points", "<=", 15, len(cases), cases)
    name = "A thumbnail scores below its original"
    yield _measure_order(name, name, scores.pair_with_originals("thumbnail"), 100)


def _check_ranked_groups(scores: AuditScores) -> Iterator[CheckResult]:
    originals = scores.index_originals()
    for family in RANKED_DISTORTIONS:
        pairs = [
            pair
            for levels in scores.group_variants(family, key_length=2)
            for pair in itertools.combinations([originals[levels[0].source], *levels], 2)
        ]
        yield _measure_order(
            f"Untouched, mild and strong {family} in order",
            f"Original, mild and strong {family} are ranked in order",
            pairs,
            95,
        )

    pairs = [
        (original, variant)
        for original, variant in scores.pair_with_originals("upscaling")
        if variant.key[1:] == ("bicubic", "mild")
    ]
    pairs.sort(key=_compute_drop)
    drop = median(map(_compute_drop, pairs)) if pairs else None
    name = "Median drop from 4x upscaling"
    yield _make_result(name, name, drop, "points", ">=", 5, len(pairs), pairs)

    for family in ("blur", "noise"):
        yield _measure_order(
            f"{family.title()} in a quarter lowers it",
            f"{family.title()} in a quarter of the image lowers the score",
            scores.pair_with_originals(f"{family} in a quarter"),
            100,
        )

    strong_variants = [variant for variant in scores.variants if variant.key[-1] == "strong"]
    cross_image_pairs = [
        (original, variant)
        for original, variant in itertools.product(originals.values(), strong_variants)
        if original.source != variant.source
    ]
    yield _measure_order(
        "An untouched photo beats another, strongly damaged",
        "An original scores above another, strongly distorted image",
        cross_image_pairs,
        95,
    )


def _check_flags(scores: AuditScores) -> Iterator[CheckResult]:
    for flag, (change, min_percent) in _FLAG_REQUIREMENTS.items():
        variants = [
            variant for variant in scores.select_variants(change) if variant.flags is not None
        ]
        misses = [(variant,) for variant in variants if flag not in (variant.flags or ())]
        yield _make_result(
            f"Plainly {flag} photos are flagged",
            f"Recall of the flag {flag}",
            _compute_pass_percent(len(misses), len(variants)),
            "%",
            ">=",
            min_percent,
            len(variants),
            misses,
        )
    originals = [image for image in scores.index_originals().values() if image.flags is not None]
    false_alarms = [(image,) for image in originals if image.flags]
    yield _make_result(
        "Good photos have no flag",
        "Originals have no flag",
        _compute_pass_percent(len(false_alarms), len(originals)),
        "%",
        ">=",
        90,
        len(originals),
        false_alarms,
    )


def _compute_drop(pair: Pair) -> float:
    return pair[0].points - pair[1].points


def _compute_pass_percent(failure_count: int, case_count: int) -> float | None:
    return 100 * (case_count - failure_count) / case_count if case_count else None


def _measure_order(name: str, title: str, pairs: Sequence[Pair], min_percent: float) -> CheckResult:
    """Measure the percentage of pairs whose second image scores strictly lower."""
    failure_count = sum(_compute_drop(pair) <= 0 for pair in pairs)
    percent = _compute_pass_percent(failure_count, len(pairs))
    cases = sorted(pairs, key=_compute_drop)
    return _make_result(name, title, percent, "%", ">=", min_percent, len(pairs), cases)


def _measure_change(
    name: str,
    title: str,
    pairs: Sequence[Pair],
    aggregate: Callable[[Iterable[float]], float],
    max_points: float,
) -> CheckResult:
    """Aggregate the absolute score differences within the pairs."""
    change = aggregate(abs(_compute_drop(pair)) for pair in pairs) if pairs else None
    cases = sorted(pairs, key=lambda pair: -abs(_compute_drop(pair)))
    return _make_result(name, title, change, "points", "<=", max_points, len(pairs), cases)


def _measure_median_difference(
    name: str,
    title: str,
    images: list[ScoredVariant],
    references: list[ScoredVariant],
    max_points: float,
) -> CheckResult:
    """Subtract the median of `references` from that of `images`.

    The worst cases are the most extreme of `images` in the direction of the difference.
    """
    if not images or not references:
        return _make_result(name, title, None, "points", "within", max_points, 0, [])
    image_median = median(image.points for image in images)
    difference = image_median - median(image.points for image in references)
    ranked_images = sorted(images, key=lambda image: image.points, reverse=difference > 0)
    cases = [(image,) for image in ranked_images]
    return _make_result(name, title, difference, "points", "within", max_points, len(cases), cases)


def _make_result(
    name: str,
    title: str,
    measured: float | None,
    unit: str,
    relation: Literal[">=", "<=", "within"],
    limit: float,
    case_count: int,
    ranked_cases: Sequence[tuple[ScoredVariant, ...]],
) -> CheckResult:
    """Compare `measured` with `limit`. `ranked_cases` starts with the worst."""
    if measured is None:
        passed = None
    elif relation == ">=":
        passed = measured >= limit
    elif relation == "<=":
        passed = measured <= limit
    else:
        passed = abs(measured) <= limit
    worst_cases = list(ranked_cases[:_MAX_WORST_CASES])
    threshold = f"{relation} {limit}"
    return CheckResult(name, title, measured, unit, threshold, passed, case_count, worst_cases)
