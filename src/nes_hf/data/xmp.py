"""Reading and editing the few properties of an XMP packet that hold a caption, and leaving the rest as it is."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.dom import minidom

from nes_hf.modeling.errors import NesError, loading

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
NAMESPACES = {
    "dc": "http://purl.org/dc/elements/1.1/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
}
_EMPTY = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{RDF}">
  <rdf:Description rdf:about="">
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>"""
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# minidom writes these as they are in an attribute, where a parser then reads them as spaces.
_STAND_INS = {"\n": "\x01", "\r": "\x02", "\t": "\x03"}


def _text(element: Any) -> str:
    return "".join(node.data for node in element.childNodes if isinstance(node, minidom.Text)).strip()


class Packet:
    """An XMP sidecar, or a new one if the file is missing or empty. Properties are named as in `dc:subject`."""

    def __init__(self, path: Path) -> None:
        with loading(f"{path.name} as XMP"):
            self.document = minidom.parseString((path.read_bytes().strip() if path.exists() else b"") or _EMPTY)
        if not (roots := self.document.getElementsByTagNameNS(RDF, "RDF")):
            raise NesError(f"{path.name} is not XMP: it has no rdf:RDF.")
        self.rdf: Any = roots[0]
        if not self._subjects():
            self._append(self.rdf, "Description").setAttribute(f"{self.rdf.prefix}:about", "")

    def _subjects(self) -> list[Any]:
        return [node for node in self.rdf.childNodes if (node.namespaceURI, node.localName) == (RDF, "Description")]

    def _append(self, parent: Any, name: str, text: str = "") -> Any:
        element = parent.appendChild(self.document.createElementNS(RDF, f"{self.rdf.prefix}:{name}"))
        if text:
            element.appendChild(self.document.createTextNode(_NOT_IN_XML.sub("", text)))
        return element

    def _property(self, name: str) -> Any:
        """Its element or its attribute, or None."""
        prefix, local = name.split(":")
        nodes = (node for subject in self._subjects() for node in (*subject.childNodes, *subject.attributes.values()))
        return next(
            (node for node in nodes if (node.namespaceURI, node.localName) == (NAMESPACES[prefix], local)), None
        )

    def has(self, name: str) -> bool:
        """Return whether the packet has a property."""
        return self._property(name) is not None

    def values(self, name: str) -> list[str]:
        """Return a property's texts, that of the default language first."""
        if (node := self._property(name)) is None or isinstance(node, minidom.Attr):
            return [node.value] if node and node.value else []
        items = sorted(
            node.getElementsByTagNameNS(RDF, "li"), key=lambda li: li.getAttribute("xml:lang") != "x-default"
        )
        return list(filter(None, map(_text, items or [node])))

    def _list(self, name: str, kind: str) -> Any:
        """The property's list. A value that stood alone moves into a new one."""
        node, values = self._property(name), self.values(name)
        for child in node.childNodes if isinstance(node, minidom.Element) else ():
            if child.namespaceURI == RDF:
                return child
        if isinstance(node, minidom.Attr):
            node.ownerElement.removeAttributeNode(node)  # type: ignore[union-attr]
        elif node:
            node.parentNode.removeChild(node)
        prefix, subject = name.split(":")[0], self._subjects()[0]
        element = subject.appendChild(self.document.createElementNS(NAMESPACES[prefix], name))
        element.setAttribute(f"xmlns:{prefix}", NAMESPACES[prefix])
        subject.appendChild(self.document.createTextNode("\n  "))
        items = self._append(element, kind)
        for value in values if kind != "Alt" else ():
            self._append(items, "li", value)
        return items

    def set_text(self, name: str, text: str) -> None:
        """Set a property's text in the default language, or with an empty one take that out. Other languages stay."""
        items = self._list(name, "Alt")
        for item in items.getElementsByTagNameNS(RDF, "li"):
            if item.getAttribute("xml:lang") in ("x-default", ""):
                items.removeChild(item)
        if text:
            (item := self._append(items, "li", text)).setAttribute("xml:lang", "x-default")
            if items.firstChild is not item:
                items.insertBefore(item, items.firstChild)

    def extend(self, name: str, values: Sequence[str]) -> None:
        """Add to a list those of the values that it lacks, in any letter case."""
        known = {value.casefold() for value in self.values(name)}
        for value in dict.fromkeys(values):
            if value.casefold() not in known:
                self._append(self._list(name, "Bag"), "li", value)

    def to_bytes(self) -> bytes:
        """Return the packet in UTF-8."""
        copy: Any = self.document.cloneNode(True)
        for attribute in (node for element in copy.getElementsByTagName("*") for node in element.attributes.values()):
            attribute.value = attribute.value.translate(str.maketrans(_STAND_INS))
        text = "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', *(node.toxml() for node in copy.childNodes), ""])
        return text.translate({ord(stand_in): f"&#{ord(real)};" for real, stand_in in _STAND_INS.items()}).encode()
