"""Ranked groups from unlabeled images: sets of variants with a known order and unknown scores.

File names, group names and the order of random draws are stored formats. A stopped command
continues from the files that exist, so they must be the files that it would write itself.
"""

import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from PIL.Image import Resampling

from zoo.datasets.splits import split_randomly
from zoo.datasets.synthetic import TABLE_FILENAME
from zoo.distortions import operations, ranked
from zoo.errors import ImageError, ZooError
from zoo.io.files import write_file
from zoo.io.hashing import hash_file
from zoo.io.images.formats import find_images
from zoo.io.images.loading import acquire_large_image_lock, load_image
from zoo.io.images.pillow import crop_image
from zoo.io.text import format_csv
from zoo.utils.parallel import map_in_threads
from zoo.utils.progress import track_progress

_STRENGTH_INTERVALS = {"mild": (0.1, 0.4), "strong": (0.65, 1.0)}
# At the strong level, these families rank below any undistorted image, whatever its content.
_CONTENT_INDEPENDENT_FAMILIES = ("blur", "noise", "compression", "upscaling")
_REDUCED_SHORT_SIDE = 512
_RESAMPLING_METHODS = (Resampling.LANCZOS, Resampling.BILINEAR, Resampling.BICUBIC)


class _Member(NamedTuple):
    """An image of a ranked group. `file` is relative to the table; a higher `level` is better."""

    file: str
    level: int


type _Groups = dict[str, list[_Member]]


def find_source_images(paths: Iterable[Path], output_directory: Path) -> list[Path]:
    """List the images in `paths`, except those that a run wrote into `output_directory`."""
    excluded = output_directory.resolve()
    return [path for path in find_images(paths) if excluded not in path.resolve().parents]


def write_ranked_groups(
    paths: Sequence[Path],
    output_directory: Path,
    seed: int = 0,
    round_count: int = 1,
    subtle: bool = False,
) -> tuple[Path, list[ImageError]]:
    """Write distorted variants of every image, and an order-only label table.

    Args:
        paths: Undistorted image files.
        output_directory: Receives the table and one subdirectory per image. Existing variants are
            kept, so a stopped call continues.
        seed: Seed of the split and of the first round. Later rounds use the following seeds.
        round_count: Number of times that every distortion family is sampled per image.
        subtle: Whether to write quality-neutral edits, slight distortions and blurred subjects
            instead of the distortion families.

    Returns:
        The path of the table, and one error for every image that could not be read.

    Raises:
        ZooError: If no image could be read.
    """
    seeds = range(seed, seed + round_count)

    def try_write_variants(path: Path) -> tuple[str, _Groups] | ImageError:
        try:
            return _write_variants(path, output_directory, seeds, subtle)
        except ImageError as error:
            return error

    results = list(
        track_progress(
            map_in_threads(try_write_variants, paths), len(paths), "Writing ranked groups"
        )
    )
    errors = [result for result in results if isinstance(result, ImageError)]
    groups_by_image = dict(result for result in results if not isinstance(result, ImageError))
    if not groups_by_image:
        raise ZooError("\n  ".join(["no image could be read", *map(str, errors)]))
    validation_fraction = 0.05 if subtle else 0.15
    splits = split_randomly(list(groups_by_image), seed, validation_fraction, 0)
    rows = _make_rows(groups_by_image, dict(zip(groups_by_image, splits, strict=True)))
    table = output_directory / TABLE_FILENAME
    write_file(table, format_csv(list(rows)))
    return table, errors


def _write_variants(
    path: Path, output_directory: Path, seeds: range, subtle: bool
) -> tuple[str, _Groups]:
    """Write the variants of one image, and return its content hash and its groups."""
    with acquire_large_image_lock(path):
        content_hash = hash_file(path)
        stem = re.sub(r"\W+", "-", path.stem)[:40].strip("-") or "photo"
        name = f"{stem}-{content_hash[:6]}"
        writer = _VariantWriter(path, output_directory, name)
        image_seed = int(content_hash, 16)
        if subtle:
            for seed in seeds:
                writer.add_subtle_groups(seed, np.random.default_rng([seed, image_seed]))
        else:
            writer.add_tied_group()
            for seed, (index, family) in itertools.product(seeds, enumerate(ranked.RANGES)):
                rng = np.random.default_rng([seed, image_seed, index])
                writer.add_family_groups(family, seed, rng)
    return content_hash, {f"{name}/{key}": members for key, members in writer.groups.items()}


class _VariantWriter:
    """Writes the variants of one image into `output_directory / name`, and collects the groups."""

    def __init__(self, path: Path, output_directory: Path, name: str) -> None:
        self.groups: _Groups = {}
        self._output_directory = output_directory
        self._name = name
        self._image = Image.fromarray(load_image(path))
        # A byte-for-byte copy has the same content hash, so a rated source that holds out the
        # image also holds out its variants.
        self._original = f"{name}/original{path.suffix}"
        if not (output_directory / self._original).exists():
            write_file(output_directory / self._original, path.read_bytes(), durable=False)

    def add_tied_group(self) -> None:
        """Tie re-encoded and downscaled copies with the image, which anchors it to rated sets."""
        image = self._image
        scale = min(1, _REDUCED_SHORT_SIDE / min(image.size))
        files = [
            self._save_variant("untouched", image),
            self._original,
            self._save_variant("resaved", image, quality=95, subsampling=2),
            self._save_variant("reduced", operations.rescale_image(image, scale)),
        ]
        self.groups["equal"] = [_Member(file, 2) for file in files]

    def add_family_groups(self, family: str, seed: int, rng: np.random.Generator) -> None:
        """Rank a mild and a local distortion between the image and a strong distortion."""
        kind = str(rng.choice(list(ranked.RANGES[family])))
        stem = f"{family}-{kind}-{seed}"
        has_local_variant = family in _CONTENT_INDEPENDENT_FAMILIES
        strong = f"{stem}-strong"
        intermediates = [f"{stem}-mild"]
        if has_local_variant:
            intermediates.append(f"{stem}-local")
        if not all(map(self._has_variant, [strong, *intermediates])):
            for level_name, interval in _STRENGTH_INTERVALS.items():
                strength = rng.uniform(*interval)
                distorted = ranked.apply_ranked_distortion(self._image, family, kind, strength, rng)
                self._save_variant(f"{stem}-{level_name}", distorted)
            if has_local_variant:  # `distorted` is the strong variant.
                self._save_variant(f"{stem}-local", _paste_region(self._image, distorted, rng))
        for variant in intermediates:
            self.groups[variant] = [
                _Member(self._get_file("untouched"), 2),
                _Member(self._get_file(variant), 1),
                _Member(self._get_file(strong), 0),
            ]

    def add_subtle_groups(self, seed: int, rng: np.random.Generator) -> None:
        """Add edits that a score must ignore, and the weakest distortions that it must detect."""
        from zoo.datasets.subjects import detect_subject  # Imports torch.

        original = _Member(self._original, 2)
        method = Resampling(rng.choice(_RESAMPLING_METHODS))
        resized = operations.rescale_image(self._image, rng.uniform(0.85, 0.97), method)
        self.groups[f"equal-{seed}"] = [
            original,
            _Member(self._save_variant("monochrome", operations.to_grayscale(self._image)), 2),
            _Member(self._save_variant(f"resized-{seed}", resized), 2),
        ]

        distorted = ranked.apply_slight_distortion(self._image, method, rng)
        slight = _Member(self._save_variant(f"slight-{seed}", distorted), 1)
        self.groups[f"slight-{seed}"] = [original, slight]

        # A random crop moves the subject, which photographers usually put at the center.
        crop = crop_image(self._image, _sample_box(self._image, 0.6, 1, rng))
        sigma = max(3, 0.002 * max(crop.size)) * operations.sample_log_uniform(rng, 0.6, 2.2)
        blurred_background, blurred_subject = detect_subject(crop).make_blur_pair(crop, sigma)
        background = _Member(self._save_variant(f"background-{seed}", blurred_background), 1)
        subject = _Member(self._save_variant(f"subject-{seed}", blurred_subject), 0)
        self.groups[f"subject-{seed}"] = [background, subject]
        self.groups[f"blurred-{seed}"] = [original, subject]

        # Noise resembles detail, so the model must learn that it does not improve a blurred image.
        blurred, noisy = ranked.make_grain_pair(crop, rng)
        self.groups[f"grainy-{seed}"] = [
            _Member(self._save_variant(f"soft-{seed}", blurred), 1),
            _Member(self._save_variant(f"grainy-{seed}", noisy), 0),
        ]

    def _get_file(self, variant: str) -> str:
        return f"{self._name}/{variant}.jpg"

    def _has_variant(self, variant: str) -> bool:
        return (self._output_directory / self._get_file(variant)).exists()

    def _save_variant(
        self, variant: str, image: Image.Image, quality: int = 98, subsampling: int = 0
    ) -> str:
        """Write `image` unless the file exists, and return its path relative to the table.

        The variants share the default JPEG settings, so the encoding does not reveal the level.
        """
        file = self._get_file(variant)
        if not self._has_variant(variant):
            stream = io.BytesIO()
            image.save(stream, "JPEG", quality=quality, subsampling=subsampling)
            write_file(self._output_directory / file, stream.getvalue(), durable=False)
        return file


def _sample_box(
    image: Image.Image, min_fraction: float, max_fraction: float, rng: np.random.Generator
) -> tuple[int, int, int, int]:
    """Sample a box inside `image` whose sides are between the two fractions of the image's."""
    width, height = (round(side * rng.uniform(min_fraction, max_fraction)) for side in image.size)
    left = int(rng.integers(image.width - width + 1))
    top = int(rng.integers(image.height - height + 1))
    return left, top, left + width, top + height


def _paste_region(
    image: Image.Image, distorted: Image.Image, rng: np.random.Generator
) -> Image.Image:
    """Return `image` with about a quarter of its area replaced from `distorted`."""
    box = _sample_box(image, 0.4, 0.6, rng)
    result = image.copy()
    result.paste(crop_image(distorted, box), box)
    return result


def _pair_images(splits: dict[str, str]) -> dict[str, str]:
    """Map every image to a partner in its split. One image of a split may have none.

    Disjoint pairs limit leakage resolution: holding out an image removes only one other.
    """
    partners = {}
    for split in set(splits.values()):
        images = [image for image, image_split in splits.items() if image_split == split]
        for first, second in zip(images[::2], images[1::2], strict=False):
            partners[first] = second
            partners[second] = first
    return partners


def _make_rows(
    groups_by_image: dict[str, _Groups], splits: dict[str, str]
) -> Iterator[dict[str, Any]]:
    """Yield the table's rows, adding groups that rank a partner image above a strong variant."""
    partners = _pair_images(splits)
    for image, groups in groups_by_image.items():
        cross_image_groups = {}
        for name, members in groups.items():
            # Exactly the content-independent families have a local variant.
            if image in partners and name.endswith("-local"):
                partner_tied_group = next(iter(groups_by_image[partners[image]].values()))
                cross_name = f"{name.removesuffix('-local')}-across"
                cross_image_groups[cross_name] = [partner_tied_group[0], members[-1]]
        for name, members in (groups | cross_image_groups).items():
            for file, level in members:
                yield {"image": file, "score": level, "group": name, "split": splits[image]}
