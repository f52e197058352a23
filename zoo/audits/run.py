"""Runs an audit: scores the variants of every image, and evaluates the checks."""

import itertools
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from zoo.audits.checks import AuditScores, Pair, run_checks
from zoo.audits.previews import render_preview
from zoo.audits.result import AuditResult, ScoredVariant
from zoo.audits.variants import (
    ORIGINAL,
    Variant,
    VariantGenerator,
    VariantKey,
    generate_blank_frames,
)
from zoo.checkpoints.catalog import resolve_checkpoint
from zoo.datasets.subjects import detect_subject
from zoo.errors import ImageError, ZooError
from zoo.inference.scorer import Scorer
from zoo.io.hashing import hash_file
from zoo.io.images.formats import find_images
from zoo.io.images.loading import load_image
from zoo.utils.progress import track_progress

logger = logging.getLogger(__name__)

_NOISY_MARKER = re.compile("real|noisy")
_CLEAN_MARKERS = ("mean", "clean")
_SHALLOW_FOCUS_DIRECTORY = re.compile("shallow.?focus", re.IGNORECASE)
_MAX_REPORTED_ERRORS = 5


def audit(
    checkpoint: str | os.PathLike[str] | Scorer,
    photos: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    noise_pairs: str | os.PathLike[str] | None = None,
    thorough: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> AuditResult:
    """Check that a checkpoint detects distortions and is invariant to quality-neutral edits.

    Args:
        checkpoint: A checkpoint's name, file or run directory, or a loaded scorer.
        photos: One or more directories or files of undistorted images. Images with a shallow
            depth of field go in a subdirectory `shallow-focus`. Images that the checkpoint was
            trained or validated on are only compared with the others.
        noise_pairs: A directory of real captures in pairs. The noisy file has "real" or "noisy"
            in its name, and the clean file has "mean" or "clean" instead.
        thorough: Whether to apply every alternative of every change to every image, which takes
            about four times as long. By default the alternatives rotate over the images.
        device: "auto", "cpu", "cuda" or "cuda:N". Ignored for a loaded scorer.
        precision: "auto", "fp32" or "bf16". Ignored for a loaded scorer.

    Returns:
        The result of every check.

    Raises:
        ZooError: If `photos` has no readable image that the checkpoint has not seen, or
            `noise_pairs` has no pair.
    """
    roots = [photos] if isinstance(photos, str | os.PathLike) else photos
    paths = list(find_images(map(Path, roots)))
    noise_paths = _find_noise_pairs(Path(noise_pairs)) if noise_pairs else []
    if not paths:
        raise ZooError(f"no images in {', '.join(map(str, roots))}")
    if isinstance(checkpoint, Scorer):
        scorer = checkpoint
    else:
        scorer = Scorer(resolve_checkpoint(checkpoint), device, precision)
    seen_hashes = scorer.checkpoint.seen_hashes
    training_hashes = seen_hashes["train"] | seen_hashes["validation"]

    variants: list[ScoredVariant] = []
    training_images: list[ScoredVariant] = []
    read_errors = []
    image_count = 0
    can_detect_subjects = True
    for path in track_progress(paths, len(paths), "Auditing"):
        try:
            image = Image.fromarray(load_image(path))
        except ImageError as error:
            read_errors.append(str(error))
            continue
        original = [(ORIGINAL, image)]
        if hash_file(path) in training_hashes:
            training_images += _score_variants(scorer, str(path), original)
            continue
        subject = None
        if can_detect_subjects:
            try:
                subject = detect_subject(image)
            except ZooError as error:
                logger.warning("Skipping the blurred-subject checks: %s", error)
                can_detect_subjects = False
        generated = VariantGenerator(image, image_count, thorough).generate_variants(subject)
        variants += _score_variants(scorer, str(path), itertools.chain(original, generated))
        image_count += 1
    if not image_count:
        message = "every image is unreadable, or was used to train or validate the checkpoint"
        raise ZooError("\n  ".join([message, *read_errors[:_MAX_REPORTED_ERRORS]]))

    scores = AuditScores(
        variants=variants + _score_variants(scorer, "generated", generate_blank_frames()),
        shallow_focus_sources={str(path) for path in paths if _has_shallow_focus(path)},
        training_images=training_images,
        noise_pairs=[_score_noise_pair(scorer, clean, noisy) for clean, noisy in noise_paths],
    )
    return AuditResult(run_checks(scores), image_count, read_errors)


def _has_shallow_focus(path: Path) -> bool:
    return any(_SHALLOW_FOCUS_DIRECTORY.fullmatch(part) for part in path.parts)


def _find_noise_pairs(directory: Path) -> list[tuple[Path, Path]]:
    """Return the (clean, noisy) files of `directory`, matched by name."""
    paths = set(find_images([directory]))
    pairs = []
    for noisy_path, marker in itertools.product(sorted(paths), _CLEAN_MARKERS):
        clean_path = noisy_path.with_name(_NOISY_MARKER.sub(marker, noisy_path.name))
        if clean_path != noisy_path and clean_path in paths:
            pairs.append((clean_path, noisy_path))
    if not pairs:
        raise ZooError(
            f"{directory} has no pair of files such as a_real.png and a_mean.png, "
            "or a_noisy.png and a_clean.png"
        )
    return pairs


def _score_noise_pair(scorer: Scorer, clean_path: Path, noisy_path: Path) -> Pair:
    variants = (
        ((name,), Image.fromarray(load_image(path)))
        for name, path in (("clean", clean_path), ("noisy", noisy_path))
    )
    clean, noisy = _score_variants(scorer, str(noisy_path), variants)
    return clean, noisy


def _score_variants(
    scorer: Scorer, source: str, variants: Iterable[Variant]
) -> list[ScoredVariant]:
    """Score `variants` as a stream, retaining only a preview of every image."""
    previews: list[tuple[VariantKey, bytes]] = []

    def iterate_images() -> Iterator[Image.Image]:
        for key, image in variants:
            previews.append((key, render_preview(image)))
            yield image

    scored = []
    rows = scorer.stream_rows(iterate_images(), details=scorer.provides_details)
    for index, row in enumerate(rows):
        if isinstance(row, ImageError):
            raise ImageError(source, row.reason)
        key, preview = previews[index]
        points = scorer.score_range.to_points(row["score"])
        scored.append(ScoredVariant(source, key, points, row.get("flags"), preview))
    return scored
