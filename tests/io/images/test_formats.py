"""Directory scanning, and the detection of image and camera raw files."""

import os
import struct
from pathlib import Path

import pytest
from conftest import make_image
from sample_files import save_image

from zoo import ImageError
from zoo.io.images.formats import find_images
from zoo.io.images.loading import acquire_large_image_lock, load_image, read_image_size

IMAGE = make_image(16, 16)


def write_image(name, image_format="JPEG", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    save_image(IMAGE, name, image_format, **options)


def write_tiff_with_sub_ifd(name, photometric, tags):
    write_image(name, "TIFF", tiffinfo={330: 4096, **tags})
    sub_ifd = struct.pack("<HHHIII", 1, 262, 3, 1, photometric, 0)
    Path(name).write_bytes(Path(name).read_bytes().ljust(4096, b"\0") + sub_ifd)


def scan_paths(*paths):
    """Return the image paths, and the names of the skipped files."""
    skipped_files = []
    images = [path.as_posix() for path in find_images(map(Path, paths), skipped_files)]
    return images, [path.name for path in skipped_files]


def test_symlinked_directories_are_scanned_once_without_loops():
    for name in ("in/z.jpg", "in/real/a.jpg", "in/real/deep/b.jpg", "in/s/c.jpg", "far/d.jpg"):
        write_image(name)
    write_image("sibling.jpg")
    links = {"alias": "real", "album": "../far", "copy": "../far", "up": "..", "real/back": ".."}
    for name, target in links.items():
        Path("in", name).symlink_to(target)
    Path("far/in").symlink_to("../in")
    expected = ["in/z.jpg", "in/real/a.jpg", "in/real/deep/b.jpg", "in/s/c.jpg", "in/album/d.jpg"]
    assert scan_paths("in") == scan_paths("in", "in/real", "far") == (expected, [])


@pytest.mark.parametrize(
    "image_format", ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "AVIF", "HEIF"]
)
def test_images_are_detected_by_signature_and_other_files_are_skipped(image_format):
    names = ["in/a", "in/b.jpg_large", "in/c.mpo"]
    for name in [*names, "in/._a.jpg", "in/.cache/a.jpg"]:
        write_image(name, image_format)
    Path("in/cars.txt").write_text("BMW, and other makes of car")
    Path("in/clip.mp4").write_bytes(b"\0\0\0\x18ftypmp42")
    Path("in/empty").touch()
    assert scan_paths("in") == (names, ["._a.jpg", "cars.txt", "clip.mp4", "empty"])
    assert [load_image(Path(name)).shape for name in names] == [(16, 16, 3)] * 3


def test_broken_symlinks_are_reported():
    Path("unmounted").symlink_to("missing")
    Path("itself").symlink_to("itself")
    assert scan_paths(".") == (["itself", "unmounted"], [])
    with pytest.raises(ImageError, match="No such file"):
        load_image(Path("unmounted"))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="the platform has no named pipes")
@pytest.mark.parametrize("reader", [load_image, read_image_size, acquire_large_image_lock])
def test_pipe_is_reported_without_being_opened(reader):
    os.mkfifo("a.jpg")
    os.mkfifo("log")
    assert scan_paths(".") == (["a.jpg"], ["log"])
    with pytest.raises(ImageError, match="a pipe"):
        reader(Path("a.jpg"))


@pytest.mark.parametrize("suffix", ["nrw", "CRW", "3fr", "iiq", "x3f", "sr2", "rwl", "erf"])
def test_raw_files_are_detected_by_extension(suffix):
    write_image(f"a.{suffix}", "TIFF")
    assert scan_paths(".") == ([f"a.{suffix}"], [])
    with pytest.raises(ImageError, match="camera raw"):
        load_image(Path(f"a.{suffix}"))


@pytest.mark.parametrize("name", ["a.tif", "a.jpg", "a"])
@pytest.mark.parametrize(
    "write_file",
    [
        lambda name: write_image(name, "TIFF", tiffinfo={50706: b"\1\4\0\0"}),
        lambda name: write_tiff_with_sub_ifd(name, 32803, {}),
        lambda name: write_tiff_with_sub_ifd(name, 2, {254: 1}),
        lambda name: Path(name).write_bytes(b"II*\0\x10\0\0\0CR\2\0"),
        lambda name: Path(name).write_bytes(b"FUJIFILMCCD-RAW 0201"),
        lambda name: Path(name).write_bytes(b"\0\0\0\x18ftypcrx "),
    ],
    ids=["dng", "color filter array", "tiff/ep", "cr2", "raf", "cr3"],
)
def test_raw_files_are_detected_by_content(name, write_file):
    write_file(name)
    assert scan_paths(".") == ([name], [])
    with pytest.raises(ImageError, match="camera raw"):
        load_image(Path(name))


def test_rgb_tiff_with_a_sub_ifd_is_not_raw():
    write_tiff_with_sub_ifd("a.tif", 2, {271: "NIKON CORPORATION"})
    assert load_image(Path("a.tif")).tobytes() == IMAGE.tobytes()
