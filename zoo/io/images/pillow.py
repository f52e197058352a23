"""Pillow operations that neither read nor change Pillow's process-wide settings.

Pillow keeps its pixel limit, its tolerance of truncated files and its format registry in module
globals, which belong to the application. Its default limit rejects a 200-megapixel image, and
its format plugins enforce that limit themselves, with no per-call option. So files are opened
by a second instance of the installed package, imported under another name, with its own globals.

Images from `open_image` have Pillow's usual interface, but are not instances of
`PIL.Image.Image`. They must not leave `zoo.io.images`.
"""

import importlib
import importlib.util
import logging
import sys
from io import BytesIO
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import PIL
import pillow_heif
from PIL import Image, UnidentifiedImageError

from zoo.io.images.limits import MAX_PIXELS, ImageTooLargeError, check_pixel_limit

logger = logging.getLogger(__name__)

_PACKAGE_NAME = "_zoo_pillow"
_PLUGIN_NAMES = ("Jpeg", "Png", "Tiff", "WebP", "Bmp", "Avif", "Gif")
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "AVIF", "HEIF", "GIF")
_HEIF_BRANDS = b"heic heix heim heis hevc hevx hevm hevs mif1 msf1".split()


def _log_warning(message: object, *args: object, **kwargs: object) -> None:
    """Replace `warnings.warn`. Pillow's warnings concern metadata that the loader ignores."""
    logger.debug("Pillow: %s", message)


def _import_isolated_pillow() -> Any:
    """Import and configure the second instance of Pillow, and return its package."""
    spec = importlib.util.spec_from_file_location(_PACKAGE_NAME, PIL.__file__)
    assert spec is not None and spec.loader is not None
    package = importlib.util.module_from_spec(spec)
    sys.modules[_PACKAGE_NAME] = package
    sys.modules[f"{_PACKAGE_NAME}._imaging"] = Image.core  # The C core is shared.
    spec.loader.exec_module(package)
    for name in ("Image", *(f"{plugin}ImagePlugin" for plugin in _PLUGIN_NAMES)):
        module = importlib.import_module(f"{_PACKAGE_NAME}.{name}")
        vars(module)["warnings"] = SimpleNamespace(warn=_log_warning)
    package.Image.MAX_IMAGE_PIXELS = 2 * MAX_PIXELS  # The AVIF decoder stops at half of it.
    return package


_isolated = _import_isolated_pillow()

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile
    from PIL.TiffImagePlugin import ImageFileDirectory_v2
else:
    ImageFile = _isolated.ImageFile.ImageFile
    ImageFileDirectory_v2 = _isolated.TiffImagePlugin.ImageFileDirectory_v2


class _HeifImageFile(ImageFile):
    """The primary image of a HEIF file. pillow-heif's plugin is bound to the global instance."""

    format = "HEIF"

    def _open(self) -> None:
        try:
            self._container = pillow_heif.open_heif(self.fp, remove_stride=False)
        except (OSError, ValueError, RuntimeError, EOFError) as error:
            raise SyntaxError(str(error)) from None  # Pillow's signal to try the next format.
        self._size = self._container.size
        self._mode = self._container.mode
        self.info = self._container.info
        pillow_heif.set_orientation(self.info)  # Resets the tag, since libheif rotates the pixels.

    def load(self) -> "Image.core.PixelAccess | None":
        if self._im is None:
            data = self._container.data
            self._size = self._container.size  # Decoding can change the size.
            self.load_prepare()
            self.frombytes(data, "raw", (self.mode, self._container.stride))
            del self._container
        return super().load()


def _is_heif(header: bytes) -> bool:
    return header[4:8] == b"ftyp" and header[8:12] in _HEIF_BRANDS


_isolated.Image.register_open(_HeifImageFile.format, _HeifImageFile, _is_heif)


def open_image(file: BinaryIO) -> ImageFile:
    """Read the header of an image file. Pixels are decoded on first access.

    Raises:
        ImageTooLargeError: The image has more than `MAX_PIXELS` pixels.
        UnidentifiedImageError: The header is corrupt, or the format is not supported.
    """
    try:
        image = _isolated.Image.open(file, formats=_FORMATS)
    except _isolated.Image.DecompressionBombError:
        raise ImageTooLargeError from None
    except _isolated.UnidentifiedImageError as error:
        raise UnidentifiedImageError(str(error)) from None
    check_pixel_limit(image.size)
    return image


def read_header_exif(image: ImageFile) -> Image.Exif:
    """Return the EXIF tags in the header. A PNG's `getexif` would decode the pixels first."""
    return _isolated.Image.Image.getexif(image)


def decode_rgb_image(data: bytes) -> Image.Image:
    """Decode an encoded image without applying its orientation or color profile.

    Args:
        data: The content of an image file.

    Returns:
        The pixels of `Image.open(BytesIO(data)).convert("RGB")`, whatever Pillow's pixel limit.
    """
    with open_image(BytesIO(data)) as image:
        return Image.fromarray(np.asarray(image if image.mode == "RGB" else image.convert("RGB")))


def crop_image(image: Image.Image, box: tuple[int, int, int, int]) -> Image.Image:
    """Crop an image like `Image.crop`, which would check the result against Pillow's pixel limit.

    Args:
        image: The source image, in any mode.
        box: `(left, top, right, bottom)` in pixels. Areas outside the image are filled with zeros.

    Returns:
        A new image of size `(right - left, bottom - top)`.
    """
    left, top, right, bottom = box
    size = (right - left, bottom - top)
    if 0 in size:  # `resize` and `transform` reject an empty result.
        return image.crop(box)
    if 0 <= left < right <= image.width and 0 <= top < bottom <= image.height:
        return image.resize(size, Image.Resampling.NEAREST, box)  # A plain copy at scale 1.
    return image.transform(size, Image.Transform.EXTENT, box)
