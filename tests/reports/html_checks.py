"""Assertions on generated HTML pages."""

import base64
import re
from html.parser import HTMLParser

_DATA_URI = re.compile(r"data:image/([\w+]+);base64,([A-Za-z0-9+/=]+)")
_URL_ATTRIBUTES = {"src", "srcset", "href", "xlink:href", "action", "data", "poster"}


class _UrlCollector(HTMLParser):
    def __init__(self):
        super().__init__()
        self.urls = []

    def handle_starttag(self, tag, attrs):
        self.urls += [value for name, value in attrs if name in _URL_ATTRIBUTES]


def find_external_urls(markup):
    """Return the URLs in attributes and CSS, other than data URIs and fragments."""
    collector = _UrlCollector()
    collector.feed(markup)
    css_urls = re.findall(r"""(?:url\(|@import\s+(?!url))["']?([^"')\s]*)""", markup)
    return [url for url in collector.urls + css_urls if not url.startswith(("data:", "#"))]


def assert_self_contained(page, expected_image_count):
    """Assert that neither the whole page nor an embedded SVG refers to another file or host."""
    assert page.rstrip().endswith("</html>")
    external_urls = find_external_urls(page)
    assert not external_urls, f"the page refers to {external_urls}"
    assert "://" not in page  # Base64 has no colon, so the embedded images cannot match.
    images = _DATA_URI.findall(page)
    assert len(images) == expected_image_count
    for media_subtype, content in images:
        if media_subtype == "svg+xml":
            external_urls = find_external_urls(base64.b64decode(content).decode())
            assert not external_urls, f"an SVG figure refers to {external_urls}"
