"""The time at which an image was captured, by the camera's clock."""

from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags

from zoo.io.images.pillow import open_image, read_header_exif
from zoo.io.images.raw_decoding import open_raw
from zoo.io.images.raw_detection import is_camera_raw

_MIN_VALID_YEAR = 1981  # Earlier years come from a clock that was never set.


def read_capture_time(path: str) -> str | None:
    """Read the capture time from a file's metadata.

    Args:
        path: An image file.

    Returns:
        An ISO 8601 time without a time zone, or None if it is absent, malformed or implausible.
    """
    with suppress(Exception), open(path, "rb") as file:
        if is_camera_raw(Path(path).suffix, file):
            with open_raw(file) as raw:
                timestamp = raw.other.timestamp
        else:
            timestamp = _read_exif_timestamp(file)
        return timestamp.isoformat() if timestamp.year >= _MIN_VALID_YEAR else None
    return None


def _read_exif_timestamp(file: BinaryIO) -> datetime:
    with open_image(file) as image:
        tags = read_header_exif(image).get_ifd(ExifTags.IFD.Exif)
    timestamp = datetime.strptime(tags[ExifTags.Base.DateTimeOriginal][:19], "%Y:%m:%d %H:%M:%S")
    fraction = str(tags.get(ExifTags.Base.SubsecTimeOriginal, "")).strip(" \0")
    if fraction.isdecimal():
        timestamp += timedelta(seconds=float(f"0.{fraction}"))
    return timestamp
