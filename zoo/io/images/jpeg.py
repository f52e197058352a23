"""JPEG decoding that rejects files with missing image data.

libjpeg fills in missing data and only warns. Pillow discards the warning; simplejpeg raises it.
"""

import re
from collections.abc import Iterator
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import simplejpeg

from zoo.io.images.pillow import open_image

_START_OF_IMAGE = b"\xff\xd8"
_END_OF_IMAGE = b"\xff\xd9"
_MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")  # excludes restarts and stuffed bytes
_RESERVED_MARKER_PATTERN = re.compile(rb"\xff[\x01-\xbf]")

_EOI = 0xD9
_SOS = 0xDA
_JFIF = 0xE0
_EXIF = 0xE1
_ICC = 0xE2
_ADOBE = 0xEE
_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL_MARKERS = (0xC0, 0xC1)
_PROGRESSIVE_MARKERS = (0xC2, 0xCA)
_HUFFMAN_MARKERS = (0xC0, 0xC1, 0xC2)

_DEFAULT_JFIF_BODY = b"JFIF\0\1\1\0\0\1\0\1\0\0"
_SCAN_PADDING = bytes(4)  # Some encoders do not flush their last bits.
_ZEROED_SECTOR = bytes(512)


class IncompleteJpegError(ValueError):
    """A JPEG file whose image data is partly missing."""

    def __init__(self) -> None:
        super().__init__("the image data is truncated or corrupt; the file may be a partial copy")


class _Segment(NamedTuple):
    marker: int
    body: bytes
    scan_data: memoryview  # the entropy-coded data after a scan header


def decode_jpeg(data: bytes) -> np.ndarray | None:
    """Decode the first image of a JPEG file, without applying its orientation or profile.

    Returns:
        A `[height, width, 3]` uint8 array, or None for a rare variant that Pillow must decode.

    Raises:
        IncompleteJpegError: Image data is missing.
    """
    segments = list(_iterate_segments(data))
    frame = next((segment for segment in segments if segment.marker in _FRAME_MARKERS), None)
    if frame is None or not _has_all_scans(frame, segments):
        raise IncompleteJpegError
    try:
        return simplejpeg.decode_jpeg(data)
    except ValueError:
        pass
    # libjpeg reports only its first warning, so retry without the harmless irregularities.
    normalized = _build_normalized_file(segments)
    has_end_marker = segments[-1].marker == _EOI
    try:
        simplejpeg.decode_jpeg(normalized, min_height=1, min_width=1)
    except ValueError as error:  # simplejpeg exposes libjpeg's message, but not its code.
        if match := re.search(r"(\d+) extraneous bytes", str(error)):
            # Either padding, or zeros that were decoded instead of the missing data.
            exceeds_padding = int(match[1]) > len(_SCAN_PADDING)
            if exceeds_padding and any(map(_has_zeroed_sector, segments)):
                raise IncompleteJpegError from None
        elif "Corrupt JPEG" in str(error) or not has_end_marker:
            raise IncompleteJpegError from None
        else:
            _check_length_with_pillow(normalized, frame, segments)
            return None
    if frame.marker not in _HUFFMAN_MARKERS and not has_end_marker:
        raise IncompleteJpegError  # Arithmetic-coded data can end anywhere without a warning.
    return simplejpeg.decode_jpeg(normalized, strict=False)


def strip_metadata(data: bytes) -> tuple[bytes, dict[str, Any]]:
    """Return the file without metadata, and the `Image.info` entries that affect its pixels."""
    segments = list(_iterate_segments(data))
    metadata: dict[str, Any] = {}
    profile_parts = []
    for marker, body, _ in segments:
        if marker == _EXIF and body.startswith(b"Exif\0\0"):
            metadata.setdefault("exif", body)
        elif marker == _EXIF and body.startswith(b"http://ns.adobe.com/xap/"):
            metadata["xmp"] = body
        elif marker == _ICC and body.startswith(b"ICC_PROFILE"):
            profile_parts.append(body)
    metadata["icc_profile"] = b"".join(part[14:] for part in sorted(profile_parts))
    normalized = _build_normalized_file(segments)
    if not any(segment.marker == _EOI for segment in segments):
        normalized = normalized.removesuffix(_END_OF_IMAGE)  # Truncation must stay detectable.
    return normalized, metadata


def _iterate_segments(data: bytes) -> Iterator[_Segment]:
    """Yield the segments of the first image. A video or further images may follow it."""
    view = memoryview(data)
    match = _MARKER_PATTERN.search(data, len(_START_OF_IMAGE))
    while match:
        marker = match[0][1]
        start = match.end()
        if marker == _EOI:
            yield _Segment(marker, b"", view[:0])
            return
        body_end = start + int.from_bytes(data[start : start + 2])
        match = _MARKER_PATTERN.search(data, body_end)
        scan_end = body_end
        if marker == _SOS:
            scan_end = match.start() if match else len(data)
        yield _Segment(marker, data[start + 2 : body_end], view[body_end:scan_end])


def _has_all_scans(frame: _Segment, segments: list[_Segment]) -> bool:
    """Return whether all coefficients are coded. libjpeg accepts a file that ends between scans."""
    completed: set[tuple[int, int]] = set()  # (component, coefficient)
    for body in (segment.body for segment in segments if segment.marker == _SOS):
        first, last, approximation = 0, 63, 0
        if frame.marker in _PROGRESSIVE_MARKERS:
            first, last, approximation = body[-3:].rjust(3)
        if approximation & 15 == 0:  # The scan has these coefficients' least significant bit.
            for component in body[1:-3:2]:
                completed.update((component, index) for index in range(first, last + 1))
    return len(completed) >= 64 * len(set(frame.body[6::3]))


def _build_normalized_file(segments: list[_Segment]) -> bytes:
    """Drop metadata, stray bytes and trailing zeros, and reset fields to what libjpeg expects."""
    is_sequential = any(segment.marker in _SEQUENTIAL_MARKERS for segment in segments)
    last_scan = next((segment for segment in reversed(segments) if segment.marker == _SOS), None)
    parts = [_START_OF_IMAGE]
    for segment in segments:
        marker = segment.marker
        body = segment.body
        scan_data = bytes(segment.scan_data)
        # The JFIF and Adobe segments determine whether the components are RGB or YCbCr.
        is_adobe = marker == _ADOBE and len(body) >= 12
        if marker == _JFIF and body.startswith(b"JFIF\0"):
            body = _DEFAULT_JFIF_BODY
        elif (marker >= _JFIF and not is_adobe) or marker == _EOI:
            continue
        elif marker == _SOS and is_sequential:
            body = body[:-3] + b"\0\x3f\0"
        if segment is last_scan:
            scan_data = scan_data.rstrip(b"\0") + _SCAN_PADDING
        parts += [bytes([0xFF, marker]), (len(body) + 2).to_bytes(2), body, scan_data]
        if segment is last_scan:
            break
    return b"".join([*parts, _END_OF_IMAGE])


def _check_length_with_pillow(normalized: bytes, frame: _Segment, segments: list[_Segment]) -> None:
    """Detect missing data under a subsampling that simplejpeg does not support.

    Without an end marker, libjpeg waits for the rest of a scan, which Pillow reports as truncation.
    """
    if any(_RESERVED_MARKER_PATTERN.search(segment.scan_data) for segment in segments):
        raise IncompleteJpegError  # libjpeg would treat the marker as the end of the scan.
    scan_count = sum(segment.marker == _SOS for segment in segments)
    if frame.marker in _SEQUENTIAL_MARKERS and scan_count == 1:
        read_ahead = bytes(8)
        with open_image(BytesIO(normalized.removesuffix(_END_OF_IMAGE) + read_ahead)) as image:
            try:
                image.load()
            except OSError:
                raise IncompleteJpegError from None


def _has_zeroed_sector(segment: _Segment) -> bool:
    return _ZEROED_SECTOR in bytes(segment.scan_data).rstrip(b"\0")
