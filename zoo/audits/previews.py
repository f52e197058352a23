"""Small previews of the audited variants, for the report."""

import io

from PIL import Image

from zoo.io.images.pillow import crop_image

_HEIGHT = 160
_THUMBNAIL_WIDTH = 240
_GAP = 4
_BACKGROUND = "#f3f4f6"


def render_preview(image: Image.Image) -> bytes:
    """Return a JPEG of a thumbnail of `image` beside a center crop at native resolution.

    Most distortions are visible only in the crop.
    """
    scale = min(_THUMBNAIL_WIDTH / image.width, _HEIGHT / image.height, 1)
    width, height = (max(1, round(side * scale)) for side in image.size)
    # Averaging 3x3 point samples is much faster than filtering every pixel of a large image.
    thumbnail = image.resize((3 * width, 3 * height), Image.Resampling.NEAREST).reduce(3)
    left, top = (max(0, side - _HEIGHT) // 2 for side in image.size)
    box = (left, top, min(image.width, left + _HEIGHT), min(image.height, top + _HEIGHT))
    preview = Image.new("RGB", (_THUMBNAIL_WIDTH + _GAP + _HEIGHT, _HEIGHT), _BACKGROUND)
    preview.paste(thumbnail)
    preview.paste(crop_image(image, box), (_THUMBNAIL_WIDTH + _GAP, 0))
    stream = io.BytesIO()
    preview.save(stream, "JPEG", quality=88, subsampling=0)
    return stream.getvalue()
