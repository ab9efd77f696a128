"""Reading and editing single properties of an XMP packet, and leaving the rest as it is."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any
from xml.dom import minidom
from xml.parsers import expat

from nes_hf.modeling.errors import NesError, loading

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
DEFAULT_LANGUAGE = "x-default"
NAMESPACES = {
    "acdsee": "http://ns.acdsee.com/iptc/1.0/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "dt": "http://darktable.sf.net/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "exifEX": "http://cipa.jp/exif/1.0/",
    "GAudio": "http://ns.google.com/photos/1.0/audio/",
    "GDepth": "http://ns.google.com/photos/1.0/depthmap/",
    "GImage": "http://ns.google.com/photos/1.0/image/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
}
MAX_BYTES, MAX_MARKS, MAX_DEPTH = 32 << 20, 500_000, 64
_META = "adobe:ns:meta/"
_PREFIXES = {uri: prefix for prefix, uri in NAMESPACES.items()}
_SYNTAX = (None, RDF, "http://www.w3.org/2000/xmlns/", "http://www.w3.org/XML/1998/namespace")
_EMPTY = f"""<x:xmpmeta xmlns:x="{_META}" x:xmptk="nes-hf">
 <rdf:RDF xmlns:rdf="{RDF}">
  <rdf:Description rdf:about="">
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>"""
_PADDING = "\0 \t\r\n"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# minidom writes these as they are in an attribute, where a parser then reads them as spaces.
_STAND_INS = {"\n": "\x01", "\r": "\x02", "\t": "\x03"}


def clean(text: str) -> str:
    """Return a text as a packet stores it."""
    return _NOT_IN_XML.sub("", text).strip()


def _parse(content: bytes) -> Any:
    """A first pass builds nothing, so that a file which would exhaust the memory is refused at once."""
    depth = 0

    def enter(*_: object) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_DEPTH:
            raise ValueError(f"it is past the limit of {MAX_DEPTH} levels.")

    def leave(_: str) -> None:
        nonlocal depth
        depth -= 1

    def refuse(*_: object) -> None:
        raise ValueError("it has a DOCTYPE, which XMP does not allow.")

    if len(content) > MAX_BYTES or content.count(b"<") + content.count(b"=") > MAX_MARKS:
        raise ValueError(f"it is past the limit of {MAX_BYTES >> 20} MB or {MAX_MARKS:,} tags and attributes.")
    encoding = json.detect_encoding(content)  # XMP may be in UTF-16 or UTF-32 too
    xml = content.strip(_PADDING.encode()) if encoding == "utf-8" else content.decode(encoding).strip(_PADDING)
    if not xml:
        return None
    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler, parser.StartDoctypeDeclHandler = enter, leave, refuse
    parser.Parse(xml, True)
    return minidom.parseString(xml)


def _children(node: Any, *rdf_names: str) -> list[Any]:
    elements = [child for child in node.childNodes if isinstance(child, minidom.Element)]
    return [
        child for child in elements if not rdf_names or (child.namespaceURI == RDF and child.localName in rdf_names)
    ]


def _holder(node: Any) -> Any:
    """The node with the text itself. A value that has qualifiers stands in an `rdf:value`."""
    if isinstance(node, minidom.Attr):
        return node
    inner = node.getAttributeNodeNS(RDF, "value") or next(iter(_children(node, "value", "Description")), None)
    return _holder(inner) if inner else node


def _items(node: Any) -> list[Any]:
    """A property's list items, or the property if it stands alone."""
    lists = _children(_holder(node), "Alt", "Bag", "Seq")
    return _children(lists[0], "li") if lists else [node]


def _text(item: Any) -> str:
    return "".join(node.data for node in _holder(item).childNodes if isinstance(node, minidom.Text)).strip()


def _is_default(item: Any) -> bool:
    return isinstance(item, minidom.Attr) or item.getAttribute("xml:lang").lower() in (DEFAULT_LANGUAGE, "")


def _remove(node: Any) -> None:
    if isinstance(node, minidom.Attr):
        node.ownerElement.removeAttributeNode(node)  # type: ignore[union-attr]
        return
    if isinstance(node.nextSibling, minidom.Text) and not node.nextSibling.data.strip():
        node.parentNode.removeChild(node.nextSibling)
    node.parentNode.removeChild(node)


def _declare_namespaces(top: Any) -> None:
    """Declare each prefix in and under an element that does not yet mean there what it should."""
    for element in (top, *top.getElementsByTagName("*")):
        for node in (element, *element.attributes.values()):
            if node.namespaceURI == RDF or node.namespaceURI not in _SYNTAX:
                declaration, scope = f"xmlns:{node.prefix}" if node.prefix else "xmlns", element
                while scope.parentNode.attributes is not None and not scope.hasAttribute(declaration):
                    scope = scope.parentNode
                if scope.getAttribute(declaration) != node.namespaceURI:
                    element.setAttribute(declaration, node.namespaceURI)


class Packet:
    """An XMP packet, or a new one if the file is missing or empty. Properties are named as in `dc:subject`."""

    def __init__(self, source: Path | bytes = b"", name: str = "the packet") -> None:
        name = source.name if isinstance(source, Path) else name
        with loading(f"{name} as XMP"):
            if isinstance(source, Path) and source.exists():
                with source.open("rb") as file:
                    source = file.read(MAX_BYTES + 1)
            document = _parse(source if isinstance(source, bytes) else b"")
        self.is_new = document is None
        self.document: Any = document or minidom.parseString(_EMPTY)
        if not (roots := self.document.getElementsByTagNameNS(RDF, "RDF")):
            raise NesError(f"{name} is not XMP: it has no rdf:RDF.")
        self.rdf: Any = roots[0]
        if self.rdf in self.document.childNodes:  # darktable needs the wrapper
            wrapper = self.document.createElementNS(_META, "x:xmpmeta")
            self.document.replaceChild(wrapper, self.rdf)
            wrapper.appendChild(self.rdf)
        if not _children(self.rdf):
            self._append(self.rdf, "Description").setAttributeNS(RDF, "rdf:about", "")
        for element in self.document.getElementsByTagNameNS(RDF, "*"):  # readers look for this very prefix
            element.tagName = element.nodeName = f"rdf:{element.localName}"

    def _append(self, parent: Any, name: str, text: str = "") -> Any:
        element = parent.appendChild(self.document.createElementNS(RDF, f"rdf:{name}"))
        self._write(element, text)
        return element

    def _write(self, item: Any, text: str) -> None:
        if isinstance(holder := _holder(item), minidom.Attr):
            holder.value = clean(text)
            return
        for node in [node for node in holder.childNodes if isinstance(node, minidom.Text)]:
            holder.removeChild(node)
        holder.appendChild(self.document.createTextNode(clean(text)))

    def _add(self, element: Any) -> Any:
        subject = _children(self.rdf)[0]
        subject.appendChild(element)
        subject.appendChild(self.document.createTextNode("\n  "))
        return element

    def _create(self, name: str) -> Any:
        return self._add(self.document.createElementNS(NAMESPACES[name.split(":")[0]], name))

    def _properties(self) -> list[tuple[str, Any]]:
        """Each name with its element or attribute. An unknown namespace stands in place of its prefix."""
        return [
            (f"{_PREFIXES.get(node.namespaceURI, node.namespaceURI)}:{node.localName}", node)
            for subject in _children(self.rdf)
            for node in (*_children(subject), *subject.attributes.values())
            if node.namespaceURI not in _SYNTAX
        ]

    def _nodes(self, name: str) -> list[Any]:
        return [node for found, node in self._properties() if found == name]

    def _list(self, name: str, kind: str) -> Any:
        """The property's list. A value that stood alone moves into a new one."""
        nodes, values = self._nodes(name), self.values(name)
        if lists := [found for node in nodes for found in _children(_holder(node), "Alt", "Bag", "Seq")]:
            return lists[0]
        self.remove(name)
        items = self._append(self._create(name), kind)
        for value in values:
            self._append(items, "li", value)
        return items

    def has(self, name: str) -> bool:
        """Return whether the packet has a property."""
        return bool(self._nodes(name))

    def names(self) -> list[str]:
        """Return the names of the properties."""
        return list(dict.fromkeys(name for name, _ in self._properties()))

    def values(self, name: str) -> list[str]:
        """Return a property's texts, that of the default language first."""
        items = (item for node in self._nodes(name) for item in _items(node))
        return list(filter(None, map(_text, sorted(items, key=lambda item: not _is_default(item)))))

    def remove(self, name: str) -> None:
        """Take a property out."""
        for node in self._nodes(name):
            _remove(node)

    def set_value(self, name: str, text: str) -> None:
        """Set a property that is a single text."""
        self.remove(name)
        self._write(self._create(name), text)

    def in_languages(self, name: str) -> dict[str, str]:
        """Return a property's texts by their `xml:lang`, without the default one."""
        items = (item for node in self._nodes(name) for item in _items(node) if not _is_default(item))
        return {item.getAttribute("xml:lang"): _text(item) for item in items if _text(item)}

    def set_text(self, name: str, text: str, language: str = DEFAULT_LANGUAGE) -> None:
        """Set a property's text in one language, or with an empty one take that out. Other languages stay."""

        def is_chosen(item: Any) -> bool:
            return (
                DEFAULT_LANGUAGE if _is_default(item) else item.getAttribute("xml:lang").lower()
            ) == language.lower()

        if not clean(text):
            self._rewrite(name, is_chosen, "")
            return
        items = self._list(name, "Alt")
        if not (chosen := next(filter(is_chosen, _children(items, "li")), None)):
            following = items.firstChild if language == DEFAULT_LANGUAGE else None
            chosen = items.insertBefore(self.document.createElementNS(RDF, "rdf:li"), following)
        chosen.setAttribute("xml:lang", language)
        self._write(chosen, text)

    def _rewrite(self, name: str, chosen: Callable[[Any], bool], text: str) -> None:
        for node in self._nodes(name):
            items = _items(node)
            found = list(filter(chosen, items))
            if clean(text):
                for item in found:
                    self._write(item, text)
            elif found:
                for item in [node] if found == items else found:
                    _remove(item)

    def replace(self, name: str, chosen: Callable[[str], bool], text: str) -> None:
        """Put a text in place of each chosen one, in any language, or with an empty one take those out."""
        self._rewrite(name, lambda item: chosen(_text(item)), text)

    def extend(self, name: str, values: Iterable[str], kind: str = "Bag") -> None:
        """Add to a list those of the values that it lacks, in any letter case."""
        known, items = {"", *(value.casefold() for value in self.values(name))}, None
        for value in map(clean, values):
            if value.casefold() not in known:
                known.add(value.casefold())
                self._append(items := items or self._list(name, kind), "li", value)

    def copy(self, other: "Packet", names: Collection[str]) -> None:
        """Take these properties whole from another packet, in place of any of the same name."""
        nodes = {name: node for name, node in reversed(other._properties()) if name in names}
        for name, node in self._properties():
            if name in nodes:
                _remove(node)
        for node in reversed(nodes.values()):
            if isinstance(node, minidom.Attr):
                self._write(self._add(self.document.createElementNS(node.namespaceURI, node.name)), node.value)
            else:
                self._add(self.document.importNode(node, True))

    def sign(self) -> None:
        """Name nes-hf as the toolkit that wrote the packet."""
        self.document.documentElement.setAttributeNS(_META, "x:xmptk", "nes-hf")

    def to_bytes(self) -> bytes:
        """Return the packet in UTF-8."""
        copy: Any = self.document.cloneNode(True)
        _declare_namespaces(copy.documentElement)
        for attribute in (node for element in copy.getElementsByTagName("*") for node in element.attributes.values()):
            attribute.value = attribute.value.translate(str.maketrans(_STAND_INS))
        text = "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', *(node.toxml() for node in copy.childNodes), ""])
        for real, stand_in in _STAND_INS.items():
            text = text.replace(stand_in, f"&#{ord(real)};")
        return text.replace("\r", "&#13;").encode()
