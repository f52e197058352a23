"""Star ratings and keywords in XMP sidecars. Image files are never modified.

`zoo:Rating` and `zoo:Keywords` record what was written, so that a later run can distinguish its
previous values from the user's.
"""

import bisect
import contextlib
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from zoo.inference.base_scorer import ScoreRange
from zoo.io.files import write_file
from zoo.io.images.formats import has_image_extension
from zoo.io.images.raw_detection import RAW_EXTENSIONS
from zoo.library.index import IndexEntry
from zoo.library.job import get_file_stamp
from zoo.library.xmp import XmpPacket

STAR_THRESHOLDS = (35, 50, 65, 80)  # The minimum score, in 0..100, for 2 to 5 stars.
BEST_OF_BURST_KEYWORD = "best of burst"
_STANDARD_KEYWORD_PROPERTY = "dc:subject"
# Where one of these is present, its program reads it instead of the standard property.
_VENDOR_KEYWORD_PROPERTIES = ("lr:hierarchicalSubject", "digiKam:TagsList")
_USER_RATING_MARKER = "user"  # The value of zoo:Rating if xmp:Rating is the user's.
_EMBEDDED_XMP_PATTERN = re.compile(rb"(?s)<x:x[am]pmeta.*?</x:x[am]pmeta>")
_EMBEDDED_XMP_SEARCH_BYTES = 1 << 20


@dataclass
class SidecarReport:
    """The outcome of `Results.write_xmp`.

    Attributes:
        image_count: The number of images whose sidecars are up to date.
        user_rating_count: The number of those that kept a rating set by the user.
        errors: One `PATH: reason` message per image whose sidecars could not be updated.
    """

    image_count: int = 0
    user_rating_count: int = 0
    errors: list[str] = field(default_factory=list)


class _SidecarError(Exception):
    """A failure to update an image's sidecars. The message starts with the file at fault."""


def write_sidecars(
    entries: Iterable[IndexEntry], score_range: ScoreRange, multi_frame_bursts: set[int]
) -> SidecarReport:
    """Merge each image's star rating and keywords into its sidecars.

    Args:
        entries: Images with a score and flags.
        score_range: The range of their scores.
        multi_frame_bursts: The numbers of the bursts with at least two frames. Only their best
            frames get the burst keyword.

    Returns:
        The counts, and the errors. An error does not stop the remaining images.
    """
    report = SidecarReport()
    list_images_by_stem = functools.lru_cache(8)(_list_images_by_stem)
    for entry in entries:
        image = Path(entry.file)
        row = entry.row
        keywords = list(row["flags"])
        if row.get("burst") in multi_frame_bursts and row["best"]:
            keywords.append(BEST_OF_BURST_KEYWORD)
        try:
            with _report_errors_for(image):
                if get_file_stamp(entry.file) != row.get("stamp"):
                    raise ValueError("file was modified or removed after it was scored")
                paths = _get_sidecar_paths(image, list_images_by_stem(image.parent)[image.stem])
            star_rating = compute_star_rating(row["score"], score_range)
            has_user_rating = _update_sidecars(image, paths, star_rating, keywords)
        except _SidecarError as error:
            report.errors.append(str(error))
            continue
        report.image_count += 1
        if has_user_rating:
            report.user_rating_count += 1
    return report


def compute_star_rating(score: float, score_range: ScoreRange) -> int:
    """Convert a score to 1 to 5 stars."""
    return 1 + bisect.bisect(STAR_THRESHOLDS, score_range.to_points(score))


@contextlib.contextmanager
def _report_errors_for(path: Path) -> Iterator[None]:
    """Convert I/O and parse errors to a `_SidecarError` that names `path`."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise _SidecarError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _update_sidecars(image: Path, paths: list[Path], star_rating: int, keywords: list[str]) -> bool:
    """Update one image's sidecars at `paths`, and return whether the user has rated it."""
    existing_packets = {}
    for path in paths:
        with _report_errors_for(path):
            if path.exists():
                existing_packets[path] = _read_sidecar(path)
    with _report_errors_for(image):
        embedded_packet = _read_embedded_packet(image)
    template = next(iter(existing_packets.values()), embedded_packet)
    packets = {path: existing_packets.get(path) or _create_packet(template) for path in paths}
    user_rating = next(filter(None, map(_get_user_rating, packets.values())), None)
    for path, packet in packets.items():
        with _report_errors_for(path):
            old_content = packet.to_bytes()
            _update_rating(packet, star_rating, user_rating)
            _update_keywords(packet, keywords)
            content = packet.to_bytes()
            if content != old_content or not path.exists():
                # A new sidecar can be regenerated after a power failure, so it skips the fsync.
                write_file(path, content, durable=path.exists(), in_place=True)
    return user_rating is not None


def _get_sidecar_paths(image: Path, same_stem_names: list[str]) -> list[Path]:
    """Return NAME.EXT.xmp, for darktable and digiKam, and if applicable NAME.xmp, for Lightroom.

    NAME.xmp belongs to the only proprietary raw file of that stem, or else to the only image. It is
    created only for a raw file. `same_stem_names` lists the directory's images with that stem.
    """
    full_name_path = _add_xmp_suffix(image)
    stem_path = _add_xmp_suffix(image.with_suffix(""))
    candidates = list(filter(_is_proprietary_raw, same_stem_names)) or same_stem_names
    uses_stem_path = candidates == [image.name] and (
        _is_proprietary_raw(image.name) or stem_path.exists()
    )
    if uses_stem_path and stem_path != full_name_path:
        return [full_name_path, stem_path]
    return [full_name_path]


def _add_xmp_suffix(path: Path) -> Path:
    """Append `.xmp`, or `.XMP` if only that file exists."""
    candidates = [path.with_name(f"{path.name}.{suffix}") for suffix in ("xmp", "XMP")]
    return next(filter(Path.exists, candidates), candidates[0])


def _is_proprietary_raw(name: str) -> bool:
    extension = name.rpartition(".")[2].lower()
    return extension in RAW_EXTENSIONS and extension != "dng"


def _list_images_by_stem(directory: Path) -> dict[str, list[str]]:
    names_by_stem = defaultdict(list)
    for name in filter(has_image_extension, os.listdir(directory)):
        names_by_stem[name.rpartition(".")[0]].append(name)
    return names_by_stem


def _read_sidecar(path: Path) -> XmpPacket:
    if not path.is_file():
        raise ValueError("not a regular file")
    return XmpPacket(path.read_bytes())


def _read_embedded_packet(image: Path) -> XmpPacket | None:
    """Return the image's valid XMP packet, if any. Formats store it near the start or the end."""
    with image.open("rb") as file:
        head = file.read(_EMBEDDED_XMP_SEARCH_BYTES)
        file.seek(max(len(head), os.fstat(file.fileno()).st_size - _EMBEDDED_XMP_SEARCH_BYTES))
        match = _EMBEDDED_XMP_PATTERN.search(head + file.read())
    try:
        return XmpPacket(match[0]) if match else None
    except ValueError:
        return None


def _create_packet(template: XmpPacket | None) -> XmpPacket:
    """Create a packet with the rating, label and keywords of `template`.

    Programs prefer a sidecar to embedded metadata, so a new sidecar would otherwise hide them.
    """
    packet = XmpPacket()
    if template is None:
        return packet
    for name in ("xmp:Rating", "xmp:Label", "zoo:Rating", "zoo:Keywords"):
        value = template.get_value(name)
        if value:
            packet.set_value(name, value)
    for name in (_STANDARD_KEYWORD_PROPERTY, *_VENDOR_KEYWORD_PROPERTIES):
        packet.update_items(name, template.get_items(name))
    return packet


def _get_user_rating(packet: XmpPacket) -> str | None:
    """Return the rating if it differs from the last one written. A cleared rating is "0"."""
    rating = packet.get_value("xmp:Rating") or "0"
    written_rating = packet.get_value("zoo:Rating") or "0"
    return None if rating.removesuffix(".0") == written_rating else rating


def _update_rating(packet: XmpPacket, star_rating: int, user_rating: str | None) -> None:
    if user_rating is None:
        packet.set_value("xmp:Rating", str(star_rating))
        packet.set_value("zoo:Rating", str(star_rating))
        return
    if not _get_user_rating(packet):  # The user's rating is in the image's other sidecar.
        packet.set_value("xmp:Rating", user_rating)
    packet.set_value("zoo:Rating", _USER_RATING_MARKER)


def _update_keywords(packet: XmpPacket, keywords: list[str]) -> None:
    """Replace the keywords written earlier. One that the user deleted is not added again."""
    written = list(filter(None, (packet.get_value("zoo:Keywords") or "").split(",")))
    present = packet.get_items(_STANDARD_KEYWORD_PROPERTY)
    added = [keyword for keyword in keywords if keyword not in written and keyword not in present]
    removed = set(written) - set(keywords)
    packet.update_items(_STANDARD_KEYWORD_PROPERTY, added, removed)
    for name in _VENDOR_KEYWORD_PROPERTIES:
        if packet.get_items(name):
            packet.update_items(name, added, removed)
    if written or added:
        managed = [keyword for keyword in keywords if keyword in written or keyword in added]
        packet.set_value("zoo:Keywords", ",".join(managed))
