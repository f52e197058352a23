"""Recognition of image files by extension or signature, and directory scanning."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from zoo.io.images.raw_detection import RAW_EXTENSIONS, RAW_SIGNATURE

_SUPPORTED_EXTENSIONS = (
    "jpg jpeg jpe jfif mpo png apng tif tiff webp bmp avif heic heif hif gif jxl"
)
# Listed so that a scan reports these images as errors instead of skipping them.
_UNSUPPORTED_EXTENSIONS = "jxr jp2 j2k psd psb xcf exr hdr tga ico ppm pgm pbm pnm qoi svg"
_IMAGE_EXTENSIONS = RAW_EXTENSIONS.union(
    _SUPPORTED_EXTENSIONS.split(), _UNSUPPORTED_EXTENSIONS.split()
)
_SIGNATURES = (
    rb"\xff\xd8\xff",  # JPEG
    rb"\x89PNG\r\n",
    rb"II[*+]\0|MM\0[*+]",  # TIFF, and most camera raw formats
    rb"RIFF....WEBP",
    rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",  # BMP, with a valid header size
    rb"GIF8[79]a",
    rb"....ftyp(avi[fs]|he[iv][cmsx]|m[is]f1)",  # AVIF, HEIF
    rb"\xff\x0a|\0\0\0\x0c(JXL |jP  )|\xff\x4f\xff\x51",  # JPEG XL, JPEG 2000
    rb"8BPS\0|v/1\x01|qoif|#\?RADIANCE",  # Photoshop, OpenEXR, QOI, Radiance
    RAW_SIGNATURE,
)
_SIGNATURE_PATTERN = re.compile(b"|".join(_SIGNATURES), re.DOTALL)


def has_image_extension(name: str) -> bool:
    """Return whether a file name has the extension of an image format, supported or not."""
    stem, _, extension = name.rpartition(".")
    return bool(stem) and extension.lower() in _IMAGE_EXTENSIONS


def find_images(paths: Iterable[Path], skipped_files: list[Path] | None = None) -> Iterator[Path]:
    """Expand directories into the image files that they contain.

    Args:
        paths: Files, which are yielded unchanged, and directories. A directory is scanned once,
            depth first and sorted by name, without its hidden entries.
        skipped_files: If given, receives the other files of each directory, hidden ones included.

    Yields:
        Image paths. Unreadable entries are included, so that opening them reports the cause.
    """
    visited: set[str] = set()
    for path in paths:
        if os.path.isdir(path):
            yield from _scan_directory(
                path, visited, [] if skipped_files is None else skipped_files
            )
        else:
            yield path


def _scan_directory(root: Path, visited: set[str], skipped_files: list[Path]) -> Iterator[Path]:
    stack = [root]
    # Symlinks are scanned last, so that a directory inside `root` is listed by its real name.
    symlinks: list[Path] = []
    while stack or symlinks:
        directory = stack.pop() if stack else symlinks.pop(0)
        real_path = os.path.realpath(directory)
        if real_path in visited:
            continue
        visited.add(real_path)
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError:
            yield directory
            continue
        subdirectories = []
        for entry in entries:
            path = directory / entry.name
            is_hidden = entry.name.startswith(".")
            is_directory = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            if not is_directory:
                if not is_hidden and _is_image_candidate(entry):
                    yield path
                else:
                    skipped_files.append(path)
            elif is_hidden:
                continue
            elif not entry.is_symlink():
                subdirectories.append(path)
            elif not Path(real_path).is_relative_to(path.resolve()):  # An ancestor would loop.
                symlinks.append(path)
        stack += reversed(subdirectories)


def _is_image_candidate(entry: os.DirEntry[str]) -> bool:
    """Return whether the entry has an image extension or signature, or cannot be read."""
    if has_image_extension(entry.name):
        return True
    try:
        if not entry.is_file():  # Opening a pipe would block.
            return not os.path.exists(entry)  # A broken symlink may point to an unmounted volume.
        with open(entry, "rb", buffering=0) as file:
            return bool(_SIGNATURE_PATTERN.match(file.read(32)))
    except OSError:
        return True
