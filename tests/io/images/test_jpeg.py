"""Detection of missing JPEG data, without rejecting harmless irregularities."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
from conftest import make_image
from PIL import Image

from zoo import ImageError
from zoo.io.images.loading import load_image

EOI = b"\xff\xd9"
NOISE = np.random.default_rng(0).integers(0, 20, (192, 256, 3), np.uint8)
IMAGE = Image.fromarray(np.asarray(make_image(256, 192)) + NOISE)
ENCODINGS = {
    "baseline": {},
    "full chroma": {"subsampling": 0, "quality": 95},
    "optimized": {"optimize": True},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_rows": 1},
    "progressive restarts": {"progressive": True, "restart_marker_blocks": 5},
    "rgb": {"keep_rgb": True},
    "gray": {"mode": "L"},
    "cmyk": {"mode": "CMYK"},
}


def encode_image(image=IMAGE, mode="RGB", image_format="JPEG", **options):
    stream = io.BytesIO()
    image.convert(mode).save(stream, image_format, **options)
    return stream.getvalue()


def load_content(content):
    Path("a.jpg").write_bytes(content)
    return load_image(Path("a.jpg"))


def decode_with_pillow(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def insert_stray_bytes(content):
    return content.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)


def assert_incomplete(content):
    with pytest.raises(ImageError, match="may be a partial copy"):
        load_content(content)


HARMLESS_EDITS = {
    "none": lambda content: content,
    "zeros after EOI": lambda content: content + bytes(5000),
    "video after EOI": lambda content: content + b"\0\0\0\x18ftypmp42" + NOISE.tobytes(),
    "partial image after EOI": lambda content: content + content[: len(content) // 2],
    "zeros before EOI": lambda content: content[:-2] + bytes(5000) + EOI,
    "bytes before EOI": lambda content: content[:-2] + b"padding" * 9 + EOI,
    "no EOI": lambda content: content[:-2],
    "stray header bytes": insert_stray_bytes,
    "unknown JFIF version": lambda content: content.replace(b"JFIF\0\1", b"JFIF\0\7"),
}
CORRUPTIONS = {
    "truncated": lambda content, offset: content[:offset],
    "early EOI": lambda content, offset: content[:offset] + EOI,
    "zeroed": lambda content, offset: content[:offset].ljust(len(content), b"\0"),
    "zeroed to EOI": lambda content, offset: content[:offset].ljust(len(content) - 2, b"\0") + EOI,
    "filled with 0xFF": lambda content, offset: content[:offset].ljust(len(content), b"\xff"),
    "early EOI, stray bytes": lambda content, offset: insert_stray_bytes(content[:offset]) + EOI,
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("edit", HARMLESS_EDITS)
def test_complete_file_matches_pillow(encoding, edit):
    content = encode_image(**ENCODINGS[encoding])
    actual = load_content(HARMLESS_EDITS[edit](content))
    np.testing.assert_array_equal(actual, decode_with_pillow(content))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_partial_copy_is_rejected(encoding, corruption):
    content = encode_image(**ENCODINGS[encoding])
    for fraction in (0.2, 0.5, 0.7, 0.9, 0.97):
        with pytest.raises(ImageError, match=r"a\.jpg"):
            load_content(CORRUPTIONS[corruption](content, int(fraction * len(content))))


def test_progressive_file_that_ends_between_scans_is_rejected():
    content = encode_image(progressive=True)
    scan_offsets = [match.start() for match in re.finditer(b"\xff\xda", content)]
    assert len(scan_offsets) == 10
    for offset in scan_offsets[1:]:
        assert_incomplete(content[:offset] + EOI)


@pytest.mark.parametrize("encoding", ["baseline", "optimized", "progressive", "restarts"])
def test_zeroed_block_inside_a_scan_is_rejected(encoding):
    content = bytearray(encode_image(**ENCODINGS[encoding], quality=95))
    content[6000:10096] = bytes(4096)
    assert_incomplete(content)


@pytest.mark.parametrize("encoding", ["baseline", "optimized", "progressive", "gray"])
@pytest.mark.parametrize("color", ["black", "#808080"])
@pytest.mark.parametrize("edit", ["none", "stray header bytes", "zeros after EOI"])
def test_uniform_bottom_region_is_not_treated_as_missing_data(encoding, color, edit):
    image = Image.new("RGB", (256, 1024), color)
    image.paste(IMAGE)
    content = encode_image(image, **ENCODINGS[encoding])
    actual = load_content(HARMLESS_EDITS[edit](content))
    np.testing.assert_array_equal(actual, decode_with_pillow(content))


def test_invalid_spectral_range_is_accepted_and_does_not_mask_truncation():
    content = encode_image()
    offset = content.index(b"\xff\xda") + 12
    modified = content[:offset] + b"\0" + content[offset + 1 :]  # as some phones write it
    np.testing.assert_array_equal(load_content(modified), decode_with_pillow(content))
    assert_incomplete(modified[: len(modified) // 2] + EOI)


def test_mpo_gives_its_first_image():
    content = encode_image(image_format="MPO", save_all=True, append_images=[IMAGE.rotate(180)])
    np.testing.assert_array_equal(load_content(content), decode_with_pillow(encode_image()))
    assert_incomplete(CORRUPTIONS["zeroed"](content, len(content) // 4))


def test_unusual_subsampling_is_decoded_and_checked_for_missing_data():
    # Every block of a uniform gray has the same code, so the subsampling can be redeclared.
    content = encode_image(Image.new("RGB", (96, 64), "#808080"), subsampling=0)
    scan_offset = content.index(b"\xff\xda") + 14
    coded_unit = "001010" * 3 + "0000" * 2  # three luma blocks and two chroma blocks
    header = content[:scan_offset].replace(b"\3\1\x11\0", b"\3\1\x31\0")
    content = header + int(coded_unit * 32, 2).to_bytes(104) + EOI
    assert (load_content(content) == 128).all()
    for corruption in ("early EOI", "zeroed", "zeroed to EOI"):
        assert_incomplete(CORRUPTIONS[corruption](content, len(content) - 60))
    for ending in (b"\xff\x20" + content[-58:], b"\xff\xee\0\x0eAdobe\0d\0\0\0\0\1" + EOI):
        assert_incomplete(content[:-60] + ending)
