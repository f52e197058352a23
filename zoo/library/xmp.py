"""Editing of an XMP packet's properties that preserves all its other content."""

from collections.abc import Iterable
from typing import Any

from lxml import etree

_NAMESPACES = {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "zoo": "urn:uhd-iqa-zoo:1/",
}
_EMPTY_PACKET = (
    f'<x:xmpmeta xmlns:x="{_NAMESPACES["x"]}">\n'
    f' <rdf:RDF xmlns:rdf="{_NAMESPACES["rdf"]}"/>\n'
    "</x:xmpmeta>"
)


class XmpPacket:
    """An XMP document.

    Property names have a namespace prefix, as in `xmp:Rating`. A property may be stored as an
    attribute or as a child element, of any top-level `rdf:Description`.

    Args:
        content: The serialized packet. If it is `None` or empty, the packet starts empty.

    Raises:
        ValueError: If `content` is not XMP.
    """

    def __init__(self, content: bytes | None = None) -> None:
        parser = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True)
        try:
            root = etree.fromstring(content.strip() if content else _EMPTY_PACKET, parser)
        except etree.XMLSyntaxError as error:
            raise ValueError(f"malformed XML: {error.msg}") from error
        self._tree = root.getroottree()
        self._has_xml_declaration = b"<?xml" in (content or b"")[:8]
        self._is_new = not content
        self._rdf: Any = next(root.iter(_expand_name("rdf:RDF")), None)
        if self._rdf is None:
            raise ValueError("not an XMP file: no rdf:RDF element")

    def get_value(self, name: str) -> str | None:
        """Return the value of a simple property, or `None` if it is absent."""
        tag = _expand_name(name)
        for description in self._get_descriptions():
            value = description.get(tag, description.findtext(tag))
            if value is not None:
                return value.strip()
        return None

    def set_value(self, name: str, value: str) -> None:
        """Set a simple property. An existing attribute stays an attribute."""
        tag = _expand_name(name)
        for description in self._get_descriptions():
            if tag in description.attrib:
                description.set(tag, value)
                return
        self._get_or_create_element(name).text = value

    def get_items(self, name: str) -> list[str]:
        """Return the items of an array property, or an empty list if it is absent."""
        element = self._find_element(name)
        if element is None or not len(element):  # Some programs write one keyword without an array.
            value = self.get_value(name)
            return [value] if value else []
        return [item.text or "" for item in element.iter(_expand_name("rdf:li"))]

    def update_items(self, name: str, added: Iterable[str], removed: Iterable[str] = ()) -> None:
        """Add and remove items of an array property. An item in both arguments is removed."""
        old_items = self.get_items(name)
        removed = set(removed)
        new_items = [item for item in dict.fromkeys([*old_items, *added]) if item not in removed]
        if set(new_items) == set(old_items):
            return
        for description in self._get_descriptions():
            description.attrib.pop(_expand_name(name), None)
        element = self._get_or_create_element(name)
        container = element.find("*")
        if container is None:
            container_name = "rdf:Seq" if name == "digiKam:TagsList" else "rdf:Bag"
            element.text = None
            container = etree.SubElement(element, _expand_name(container_name))
        for item in container.findall(_expand_name("rdf:li")):
            if item.text in removed:
                container.remove(item)
        stored_items = {item.text or "" for item in container}
        for text in new_items:
            if text not in stored_items:
                etree.SubElement(container, _expand_name("rdf:li")).text = text

    def to_bytes(self) -> bytes:
        """Serialize as UTF-8. Only a new packet is indented."""
        if self._is_new:
            etree.indent(self._tree, " ")
        content = etree.tostring(
            self._tree, encoding="UTF-8", xml_declaration=self._has_xml_declaration
        )
        return content + b"\n"

    def _get_descriptions(self) -> list[Any]:
        return self._rdf.findall(_expand_name("rdf:Description"))

    def _find_element(self, name: str) -> Any:
        return self._rdf.find(f"{_expand_name('rdf:Description')}/{_expand_name(name)}")

    def _get_or_create_element(self, name: str) -> Any:
        element = self._find_element(name)
        if element is not None:
            return element
        description = self._rdf.find(_expand_name("rdf:Description"))
        if description is None:
            description = etree.SubElement(
                self._rdf, _expand_name("rdf:Description"), {_expand_name("rdf:about"): ""}
            )
        prefix = name.partition(":")[0]
        namespaces = {prefix: _NAMESPACES[prefix]}
        return etree.SubElement(description, _expand_name(name), nsmap=namespaces)


def _expand_name(name: str) -> str:
    """Convert `prefix:name` to lxml's `{namespace}name`."""
    prefix, local_name = name.split(":")
    return f"{{{_NAMESPACES[prefix]}}}{local_name}"
