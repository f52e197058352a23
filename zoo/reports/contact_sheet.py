"""Scored images as a page that sorts and filters, with a thumbnail and a 100% crop of each."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from PIL import Image, ImageDraw

from zoo.components.details import FLAGS
from zoo.errors import ImageError, ZooError
from zoo.inference.base_scorer import ScoreRange, ScoreRow
from zoo.inference.details import format_details, format_flags
from zoo.io.files import write_file
from zoo.io.hashing import hash_settings
from zoo.io.images.loading import acquire_large_image_lock, load_image
from zoo.io.images.pillow import crop_image
from zoo.io.outputs import OutputFiles, check_not_inputs
from zoo.reports.pages import encode_jpeg, render_template, to_data_uri
from zoo.utils.parallel import map_in_threads
from zoo.utils.progress import track_progress
from zoo.utils.terminal import escape_control_characters

type ScoredImage = tuple[str, ScoreRow]  # The absolute path of an image, and its row.

MAX_EMBEDDED_IMAGES = 1000  # With more images, the previews are files beside the page.
_THUMBNAIL_SIZE = (252, 180)
_CROP_SIZE = 180
_PREVIEW_FILENAME = re.compile(r"zoo-[0-9a-f]{16}-(whole|crop)\.jpg")


class ContactSheet:
    """An HTML contact sheet. The constructor checks the output path, and writes nothing.

    Args:
        path: The page to write.
        overwrite: Whether to replace an existing file that `zoo` did not write, or that was edited.

    Raises:
        ZooError: If `path` is not an `.html` file, or cannot be replaced without `overwrite`.
    """

    def __init__(self, path: Path, *, overwrite: bool = False) -> None:
        self._output = _prepare_output(path, overwrite)
        self.path = path
        # Hidden, so that a later scan of the same directory does not score the previews.
        self.preview_directory = path.with_name(f".{path.name}.pictures")

    def write(self, images: Sequence[ScoredImage], score_range: ScoreRange) -> None:
        """Write the page, and delete the preview files that it no longer uses.

        Args:
            images: The path and row of each image, in the page's initial order.
            score_range: The range of the checkpoint's scores.
        """
        check_not_inputs([self.path], (file for file, _ in images))
        make_urls = _embed_previews if len(images) <= MAX_EMBEDDED_IMAGES else self._store_previews
        preview_urls = list(
            track_progress(map_in_threads(make_urls, images), len(images), "Thumbnails")
        )
        rows = [row for _, row in images]
        burst_sizes = Counter(row["burst"] for row in rows if "burst" in row)
        cards = [
            _make_card(row, score_range)
            | {
                "link": self._make_link(file),
                "preview_urls": urls,
                "burst_size": burst_sizes[row.get("burst")],
            }
            for (file, row), urls in zip(images, preview_urls, strict=True)
        ]
        flag_counts = Counter(flag for row in rows for flag in row.get("flags", ()))
        checkpoint_name = rows[0]["checkpoint"].rsplit("@", 1)[0] if rows else "zoo"
        page = render_template(
            "sheet",
            title=f"Scores from {escape_control_characters(checkpoint_name)}",
            cards=cards,
            score_range=score_range,
            flag_counts={flag: flag_counts[flag] for flag in FLAGS if flag_counts[flag]},
            has_flags=any("flags" in row for row in rows),
            has_bursts=bool(burst_sizes),
        )
        self._output.write(page)
        self._delete_unused_previews(preview_urls)

    def _make_link(self, file: str) -> str:
        """Return a URL relative to the page, or an absolute one if `file` is on another drive."""
        page_path = self.path.absolute()
        if os.path.splitdrive(file)[0] != page_path.drive:
            return Path(file).as_uri()
        relative_path = Path(os.path.relpath(file, page_path.parent)).as_posix()
        return f"./{quote(os.fsencode(relative_path))}"

    def _store_previews(self, image: ScoredImage) -> list[str]:
        """Write an image's previews, and return their URLs.

        The file names hash the source and the crop position, so a later page reuses the files.
        """
        file, row = image
        key = hash_settings([file, row.get("stamp"), row.get("spot")])
        paths = [self.preview_directory / f"zoo-{key}-{kind}.jpg" for kind in ("whole", "crop")]
        if not all(path.exists() for path in paths):
            previews = _render_previews(file, row)
            if not previews:
                return []
            for path, preview in zip(paths, previews, strict=True):
                write_file(path, preview, durable=False)
        directory_url = f"./{quote(os.fsencode(self.preview_directory.name))}"
        return [f"{directory_url}/{path.name}" for path in paths]

    def _delete_unused_previews(self, preview_urls: Sequence[list[str]]) -> None:
        used_names = {url.rpartition("/")[2] for urls in preview_urls for url in urls}
        for path in self.preview_directory.glob("zoo-*.jpg"):
            if _PREVIEW_FILENAME.fullmatch(path.name) and path.name not in used_names:
                path.unlink()


def check_contact_sheet_path(path: Path, *, overwrite: bool = False) -> None:
    """Raise `ZooError` if `ContactSheet(path, overwrite=overwrite)` could not be written."""
    _prepare_output(path, overwrite)


def _prepare_output(path: Path, overwrite: bool) -> OutputFiles:
    # With `--html *.jpg`, the shell would pass the first image as the output path.
    if path.suffix.lower() not in (".html", ".htm"):
        raise ZooError(f"--html: {path} must end in .html")
    return OutputFiles([path], overwrite=overwrite)


def _make_card(row: ScoreRow, score_range: ScoreRange) -> dict[str, Any]:
    """Return the template variables that depend only on `row`."""
    return {
        "name": escape_control_characters(row["path"]),
        "score": row.get("score", ""),
        "text": row["error"] if "error" in row else score_range.format_score(row["score"]),
        "flags": " ".join(row.get("flags", ())),
        "flag_description": format_flags(row) if "flags" in row else "",
        "details": format_details(row["details"]) if "details" in row else "",
        "burst": row.get("burst", ""),
        "is_best": row.get("best", False),
    }


def _embed_previews(image: ScoredImage) -> list[str]:
    return [to_data_uri(preview, "jpeg") for preview in _render_previews(*image)]


def _render_previews(file: str, row: ScoreRow) -> list[bytes]:
    """Return JPEGs of the thumbnail, with the crop outlined, and of the crop.

    The list is empty if the image was not scored, or can no longer be decoded.
    """
    if "spot" not in row:
        return []
    try:
        with acquire_large_image_lock(file):
            image = Image.fromarray(load_image(file))
            original_width = image.width
            left, right = _get_crop_interval(row["spot"][0], image.width)
            top, bottom = _get_crop_interval(row["spot"][1], image.height)
            crop = crop_image(image, (left, top, right, bottom))
            image.thumbnail(_THUMBNAIL_SIZE, reducing_gap=2)
    except ImageError:
        return []
    outline = [edge * image.width / original_width for edge in (left, top, right, bottom)]
    ImageDraw.Draw(image).rectangle(outline, outline="#ffd400")
    return [encode_jpeg(image), encode_jpeg(crop, quality=92, subsampling=0)]


def _get_crop_interval(center: float, length: int) -> tuple[int, int]:
    """Return the crop's start and end in pixels, around `center`, a fraction of `length`."""
    start = max(0, min(round(center * length - _CROP_SIZE / 2), length - _CROP_SIZE))
    return start, min(length, start + _CROP_SIZE)
