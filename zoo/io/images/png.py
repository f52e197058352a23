"""PNG features that Pillow lacks: `cICP`, 16-bit color, and recovery from malformed metadata."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any, BinaryIO

import numpy as np

from zoo.io.images.pillow import open_image

_SIGNATURE_SIZE = 8
_MAX_DECOMPRESSED_BYTES = 64 << 20
_COLOR_CHUNK_SIZES = {b"cICP": 4, b"sRGB": 1, b"gAMA": 4, b"cHRM": 32}
# Pillow unpacks the high byte of each sample. These raw modes and channels select the low byte.
_LOW_BYTE_MODES = {
    "RGB;16B": ("RGB;16L", [0, 1, 2]),
    "RGBA;16B": ("RGBA;16L", [0, 1, 2]),
    "LA;16B": ("RGBA", [1, 1, 1]),
}


def read_cicp_chunk(file: BinaryIO) -> bytes | None:
    """Return the `cICP` chunk: primaries, transfer function, matrix and full-range flag."""
    for chunk_type, size in _iterate_chunks(file):
        if chunk_type == b"cICP" and size == _COLOR_CHUNK_SIZES[chunk_type]:
            return file.read(size)
        if chunk_type == b"IDAT":
            break
    return None


def decode_low_bytes(file: BinaryIO) -> np.ndarray | None:
    """Decode a 16-bit color PNG again for its `[height, width, 3]` low bytes; otherwise None."""
    with open_image(file) as image:
        tile = image.tile[0]
        raw_mode, *other_args = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if raw_mode not in _LOW_BYTE_MODES:
            return None
        low_byte_mode, channels = _LOW_BYTE_MODES[raw_mode]
        image.tile = [tile._replace(args=(low_byte_mode, *other_args))]
        return np.asarray(image)[..., channels]


def strip_metadata(data: bytes) -> tuple[bytes, dict[str, Any]]:
    """Return the file without metadata, and the `Image.info` entries that affect its pixels."""
    file = BytesIO(data)
    parts = [data[:_SIGNATURE_SIZE]]
    metadata: dict[str, Any] = {}
    for chunk_type, size in _iterate_chunks(file):
        body = file.read(size)
        checksum = file.read(4)
        is_critical = chunk_type[:1].isupper()
        is_valid_color_chunk = (
            _COLOR_CHUNK_SIZES.get(chunk_type) == size
            and zlib.crc32(chunk_type + body).to_bytes(4) == checksum
        )
        if is_critical or chunk_type == b"tRNS" or is_valid_color_chunk:
            parts += [size.to_bytes(4), chunk_type, body, checksum]
        else:
            with suppress(zlib.error):
                metadata |= _parse_metadata_chunk(chunk_type, body)
    return b"".join(parts), metadata


def _parse_metadata_chunk(chunk_type: bytes, body: bytes) -> dict[str, Any]:
    keyword, _, value = body.partition(b"\0")
    if chunk_type == b"eXIf":
        return {"exif": body}
    if chunk_type == b"iCCP":
        return {"icc_profile": _decompress_chunk(value[1:])}
    if chunk_type == b"iTXt" and keyword == b"XML:com.adobe.xmp":
        text = value[2:].split(b"\0", 2)[-1]
        return {"xmp": _decompress_chunk(text) if value[:1] == b"\1" else text}
    if keyword == b"Raw profile type exif":  # ImageMagick's keyword for EXIF
        text = _decompress_chunk(value[1:]) if chunk_type == b"zTXt" else value
        return {keyword.decode(): text.decode("latin-1")}
    return {}


def _decompress_chunk(data: bytes) -> bytes:
    return zlib.decompressobj().decompress(data, _MAX_DECOMPRESSED_BYTES)


def _iterate_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield each chunk's type and size, with `file` positioned at its body."""
    offset = _SIGNATURE_SIZE
    while True:
        file.seek(offset)
        header = file.read(8)
        if len(header) < 8 or not header[4:].isalpha():
            return
        size, chunk_type = struct.unpack(">I4s", header)
        yield chunk_type, size
        offset += size + 12  # length, type and checksum
