"""Self-contained HTML: autoescaped templates, and images as data URIs."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from zoo.errors import ImageError
from zoo.io.images.loading import acquire_large_image_lock, load_image

_ENVIRONMENT = Environment(
    loader=PackageLoader("zoo.reports"), autoescape=True, undefined=StrictUndefined
)


def render_template(template_name: str, **variables: Any) -> str:
    """Render a page.

    Args:
        template_name: Name of a file in `templates/`, without `.html`.
        **variables: The template's variables. Every page needs `title`.

    Returns:
        The HTML, with all values escaped.
    """
    return _ENVIRONMENT.get_template(f"{template_name}.html").render(variables)


def to_data_uri(content: bytes, media_subtype: str) -> str:
    """Return an encoded image as a data URI.

    Args:
        content: The bytes of an image file.
        media_subtype: The media type after `image/`, such as `jpeg` or `svg+xml`.
    """
    return f"data:image/{media_subtype};base64,{base64.b64encode(content).decode()}"


def make_thumbnail_uri(path: Path, max_side: int = 320) -> str:
    """Return a JPEG thumbnail of `path` as a data URI, or "" if the file cannot be decoded."""
    try:
        with acquire_large_image_lock(path):
            image = Image.fromarray(load_image(path))
            image.thumbnail((max_side, max_side))
    except ImageError:
        return ""
    return to_data_uri(encode_jpeg(image), "jpeg")


def encode_jpeg(image: Image.Image, quality: int = 80, **options: Any) -> bytes:
    """Encode an image as JPEG.

    Args:
        image: An RGB or grayscale image.
        quality: JPEG quality, from 1 to 100.
        **options: Further options of Pillow's JPEG encoder.

    Returns:
        The bytes of the file.
    """
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=quality, **options)
    return stream.getvalue()
