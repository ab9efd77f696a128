"""A text field's versions in several languages, of which a caption takes only its own."""

from nes_hf.data.xmp.packet import Packet, clean
from nes_hf.parsing.language_tags import is_same_language, other_language

Versions = dict[str, str]  # texts by their xml:lang


class Alternatives:
    """A field as it is before its default text changes. `written` holds the versions that nes-hf put there."""

    def __init__(self, packet: Packet, name: str, written: Versions) -> None:
        self.packet, self.name, self.written = packet, name, dict(written)
        self.before, self.default = packet.in_languages(name), next(iter(packet.values(name)), "")

    def theirs(self, tag: str) -> Versions:
        """Return the user's versions in a language, other than a copy of the default text."""
        own = ((other, text) for other, text in self.before.items() if is_same_language(other, tag))
        return {other: text for other, text in own if text not in (self.written.get(other), self.default)}

    def is_foreign(self, text: str, tag: str) -> bool:
        """Return whether a user's text is in another language: by the version that repeats it, or else plainly."""
        if marked := [other for other, own in self.before.items() if own == text]:
            return not any(is_same_language(other, tag) for other in marked)
        return bool(other_language(text, tag))

    def keep(self, tag: str, text: str) -> None:
        """Have a text of ours stay in its language, unless the field has one in that."""
        if text and not any(is_same_language(other, tag) for other in self.before):
            self.before[tag] = self.written[tag] = text

    def settle(self, tag: str, line: str, users_part: str, replaces: bool = False) -> Versions:
        """Put the other languages back as they were, set this one, and return the versions that are then ours.

        The default text is by now our `line`, the `users_part`, or the two joined.
        """
        default = next(iter(self.packet.values(self.name)), "")
        for other, text in self.before.items():
            if not is_same_language(other, tag):
                self.packet.set_text(self.name, text, other)
        if self.theirs(tag) and not (replaces and line):
            self.written.pop(tag, None)
            return self.written
        if users_part and not self.is_foreign(users_part, tag):  # a version of ours alone would hide theirs
            line = default if default != users_part else ""
        if line or (tag in self.written and self.packet.in_languages(self.name).get(tag) == self.written[tag]):
            for other in (*self.theirs(tag), tag):
                self.packet.set_text(self.name, line, other)
        return {other: text for other, text in (self.written | {tag: clean(line)}).items() if text}
