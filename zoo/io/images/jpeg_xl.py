"""JPEG XL decoding. `imagecodecs` is imported on first use, since its import is slow."""

from collections.abc import Iterator
from io import BytesIO
from typing import BinaryIO

import numpy as np
from PIL import Image

_CODESTREAM_SIGNATURE = b"\xff\x0a"
_CONTAINER_SIGNATURE = b"\0\0\0\x0cJXL "
_HEADER_SIZE = 16  # Enough for the signature and the longest size header.
_ASPECT_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))  # width : height


def is_jpeg_xl(header: bytes) -> bool:
    """Return whether the first 8 bytes of a file are a JPEG XL signature."""
    return header.startswith((_CODESTREAM_SIGNATURE, _CONTAINER_SIGNATURE))


def read_size(file: BinaryIO) -> tuple[int, int]:
    """Return `(width, height)` as stored. `imagecodecs.jpegxl_info` would need the whole file."""
    bits = int.from_bytes(_read_codestream_header(file)[2:], "little")

    def read_bits(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def read_dimension() -> int:
        if is_small:
            return 8 * (1 + read_bits(5))
        return 1 + read_bits((9, 13, 18, 30)[read_bits(2)])

    is_small = read_bits(1)
    height = read_dimension()
    if ratio_code := read_bits(3):
        numerator, denominator = _ASPECT_RATIOS[ratio_code - 1]
        return height * numerator // denominator, height
    return read_dimension(), height


def reconstruct_jpeg(data: bytes) -> bytes | None:
    """Return the JPEG file that was losslessly transcoded into `data`, or None if there is none."""
    import imagecodecs

    if data.startswith(_CONTAINER_SIGNATURE):
        box_types = (box_type for box_type, _ in _iterate_boxes(BytesIO(data)))
        if b"jbrd" in box_types:
            return bytes(imagecodecs.jpegxl_decode_jpeg(data))
    return None


def decode_first_frame(data: bytes) -> tuple[Image.Image, np.ndarray | None]:
    """Decode the first frame of a JPEG XL file, upright.

    Returns:
        An 8-bit gray, RGB or CMYK image, and its `[height, width]` uint8 alpha channel or None.
        The image has an ICC profile, which libjxl generates for an enumerated color space.
    """
    import imagecodecs

    info = imagecodecs.jpegxl_info(data, planar=False)
    samples = np.atleast_3d(imagecodecs.jpegxl_decode(data, index=0, planar=False))
    extra_types = info["extrachannels"]
    color_count = samples.shape[2] - len(extra_types)
    samples = _reduce_to_8_bits(samples, info["bitspersample"], is_gray=color_count == 1)

    def get_extra_channel(channel_type: int) -> np.ndarray | None:
        if channel_type not in extra_types:
            return None
        return samples[..., color_count + extra_types.index(channel_type)]

    black = get_extra_channel(imagecodecs.JPEGXL.CHANNEL.BLACK)
    if color_count == 1:
        image = Image.fromarray(samples[..., 0])
    elif black is None:
        image = Image.fromarray(samples[..., :3])
    else:
        inks = 255 - np.dstack([samples[..., :3], black])  # JPEG XL stores full ink as 0.
        image = Image.frombytes("CMYK", black.shape[::-1], inks.tobytes())
    image.info["icc_profile"] = info["iccprofile"]
    return image, get_extra_channel(imagecodecs.JPEGXL.CHANNEL.ALPHA)


def _reduce_to_8_bits(samples: np.ndarray, bit_depth: int, is_gray: bool) -> np.ndarray:
    """Quantize samples to uint8. Scores depend on the rounding of each case, so it must stay."""
    if samples.dtype.kind == "f":
        levels = np.nan_to_num(samples.astype(np.float32).clip(0, 1), copy=False) * 255
        return (np.rint(levels) if is_gray else levels).astype(np.uint8)
    if bit_depth == 8:
        return samples
    # The high byte of the value at 16 bits, as for 16-bit PNG and TIFF.
    lookup_table = np.rint(np.linspace(0, 65535, 1 << bit_depth)).astype(np.uint16) >> 8
    return lookup_table.astype(np.uint8)[samples]


def _iterate_boxes(file: BinaryIO) -> Iterator[tuple[bytes, int | None]]:
    """Yield each box's type and end offset (None for end of file), with `file` at its payload."""
    offset = 0
    while True:
        file.seek(offset)
        header = file.read(8)
        if len(header) < 8:
            return
        size = int.from_bytes(header[:4])
        if size == 1:
            size = int.from_bytes(file.read(8))
        yield header[4:], offset + size if size else None
        if size < 8:  # The last box may omit its size.
            return
        offset += size


def _read_codestream_header(file: BinaryIO) -> bytes:
    file.seek(0)
    header = file.read(_HEADER_SIZE)
    if header.startswith(_CODESTREAM_SIGNATURE):
        return header
    header = b""
    for box_type, end in _iterate_boxes(file):
        if box_type not in (b"jxlc", b"jxlp"):  # The whole codestream, or a numbered part of it.
            continue
        if box_type == b"jxlp":
            file.read(4)
        available = _HEADER_SIZE if end is None else max(0, end - file.tell())
        header += file.read(min(_HEADER_SIZE, available))
        if len(header) >= _HEADER_SIZE:
            break
    if not header.startswith(_CODESTREAM_SIGNATURE):
        raise ValueError("the JPEG XL container has no codestream")
    return header
