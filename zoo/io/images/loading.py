"""The image loader: any supported file becomes upright, opaque, 8-bit sRGB."""

import math
import os
import re
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, TypeGuard

import numpy as np
from PIL import Image, UnidentifiedImageError

from zoo.errors import DecodeError, ImageError
from zoo.io.images import conversion, jpeg, jpeg_xl, png, raw_decoding
from zoo.io.images.color_metadata import detect_color_space
from zoo.io.images.limits import MAX_PIXELS, check_pixel_limit
from zoo.io.images.pillow import open_image
from zoo.io.images.raw_detection import is_camera_raw

type ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview

_LARGE_IMAGE_PIXELS = MAX_PIXELS // 5
_LARGE_IMAGE_LOCK = threading.Lock()


def is_image_source(value: object) -> TypeGuard[ImageSource]:
    """Return whether `value` is a path or the content of a file, as opposed to decoded pixels."""
    return isinstance(value, str | os.PathLike | bytes | bytearray | memoryview)


def load_image(source: ImageSource) -> np.ndarray:
    """Decode an image file to upright, opaque sRGB.

    Args:
        source: A path, or the content of a file.

    Returns:
        A uint8 array of shape `[height, width, 3]`.

    Raises:
        ImageError: The file is unreadable, truncated, unsupported or larger than `MAX_PIXELS`.
    """
    with _open_source(source) as (suffix, file):
        if is_camera_raw(suffix, file):
            with raw_decoding.open_raw(file) as raw:
                check_pixel_limit(raw_decoding.get_raw_size(raw))
                return raw_decoding.decode_raw(raw)
        if jpeg_xl.is_jpeg_xl(_read_bytes(file, 8)):
            return _decode_jpeg_xl(file)
        return _read_with_pillow(file, _decode_pixels)


def read_image_size(source: ImageSource) -> tuple[int, int]:
    """Read the size of an image from its header, without decoding the pixels.

    Args:
        source: A path, or the content of a file.

    Returns:
        `(width, height)` as stored, which may be before rotation.

    Raises:
        ImageError: The header is unreadable, or the image is larger than `MAX_PIXELS`.
    """
    with _open_source(source) as (suffix, file):
        if is_camera_raw(suffix, file):
            with raw_decoding.open_raw(file) as raw:
                size = raw_decoding.get_raw_size(raw)
        elif jpeg_xl.is_jpeg_xl(_read_bytes(file, 8)):
            size = jpeg_xl.read_size(file)
        else:
            size = _read_with_pillow(file, lambda image, _: image.size)
        check_pixel_limit(size)
        return size


def acquire_large_image_lock(source: ImageSource) -> AbstractContextManager[object]:
    """Limit memory use by letting one thread at a time process an image over 50 megapixels.

    Args:
        source: A path, or the content of a file.

    Returns:
        A context manager to hold while the pixels are in memory. It is a no-op for smaller images.

    Raises:
        ImageError: As `read_image_size` does.
    """
    if math.prod(read_image_size(source)) > _LARGE_IMAGE_PIXELS:
        return _LARGE_IMAGE_LOCK
    return nullcontext()


def convert_to_srgb(image: Image.Image) -> np.ndarray:
    """Convert an image that the caller opened to upright, opaque sRGB.

    The caller may have edited the pixels, so only color metadata is read from the image's file.

    Args:
        image: An image in any mode.

    Returns:
        A uint8 array of shape `[height, width, 3]`.
    """
    filename = getattr(image, "filename", "")
    with open(filename, "rb") if os.path.isfile(filename) else nullcontext() as file:
        color_space = detect_color_space(image, file)
    if color_space:
        pixels = conversion.convert_with_color_space(image, color_space, file=None)
    else:
        pixels = conversion.convert_with_profile(image)
    return conversion.apply_orientation(pixels, image)


@contextmanager
def _open_source(source: ImageSource) -> Iterator[tuple[str, BinaryIO]]:
    """Yield the suffix and the open file, and convert any exception to an `ImageError`."""
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else "image"
    try:
        if not isinstance(source, str | os.PathLike):
            yield "", BytesIO(source)
            return
        if stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            raise DecodeError("expected a regular file, got a pipe, socket or device")
        with open(path, "rb") as file:
            yield Path(path).suffix, file
    except DecodeError as error:
        raise ImageError(path, str(error)) from None
    except UnidentifiedImageError:
        reason = "the file is corrupt, or its format or pixel type is not supported"
        raise ImageError(path, reason) from None
    except MemoryError:
        raise ImageError(path, "not enough memory to decode the image") from None
    except Exception as error:  # Decoders report corruption with many unrelated exception types.
        reason = getattr(error, "strerror", None) or f"cannot be decoded: {error}"
        raise ImageError(path, reason) from error


def _read_bytes(file: BinaryIO, size: int = -1) -> bytes:
    file.seek(0)
    return file.read(size)


def _read_with_pillow[T](file: BinaryIO, reader: Callable[[Image.Image, BinaryIO], T]) -> T:
    """Call `reader` on the opened image, and retry without metadata if that fails.

    Pillow rejects some malformed or oversized metadata although the pixel data is intact.
    """
    try:
        with open_image(file) as image:
            return reader(image, file)
    except jpeg.IncompleteJpegError:
        raise
    except (OSError, ValueError, SyntaxError, RuntimeError):
        stripped = _strip_metadata(file)
        if stripped is None:
            raise
    data, metadata = stripped
    file = BytesIO(data)
    with open_image(file) as image:
        image.info.update(metadata)
        return reader(image, file)


def _strip_metadata(file: BinaryIO) -> tuple[bytes, dict[str, Any]] | None:
    """Return the file without metadata and the `Image.info` entries to restore, if supported."""
    header = _read_bytes(file, 12)
    if header.startswith(b"\xff\xd8\xff"):
        return jpeg.strip_metadata(_read_bytes(file))
    if header.startswith(b"\x89PNG"):
        return png.strip_metadata(_read_bytes(file))
    if header[4:] == b"ftypavif":  # AVIF stores rotation outside EXIF, so that item is not needed.
        return re.sub(rb"(?s)(infe\x02.{7})Exif", rb"\1skip", _read_bytes(file), count=1), {}
    return None


def _decode_pixels(image: Image.Image, file: BinaryIO) -> np.ndarray:
    # Every JPEG goes through `decode_jpeg`, since it also detects missing data.
    pixels = jpeg.decode_jpeg(_read_bytes(file)) if image.format in ("JPEG", "MPO") else None
    if color_space := detect_color_space(image, file):
        pixels = conversion.convert_with_color_space(image, color_space, file)
    elif pixels is None or image.mode == "CMYK":
        pixels = conversion.convert_with_profile(image)
    else:
        conversion.apply_profile_in_place(pixels, image)
    return conversion.apply_orientation(pixels, image)


def _decode_jpeg_xl(file: BinaryIO) -> np.ndarray:
    check_pixel_limit(jpeg_xl.read_size(file))
    data = _read_bytes(file)
    if jpeg_data := jpeg_xl.reconstruct_jpeg(data):
        return _read_with_pillow(BytesIO(jpeg_data), _decode_pixels)
    image, alpha = jpeg_xl.decode_first_frame(data)
    pixels = _decode_pixels(image, file)
    return pixels if alpha is None else conversion.composite_over_white(pixels, alpha)
