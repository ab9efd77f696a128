"""What a caption claims: things, with their attributes, counts, actions and relations."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from nes_hf.modeling.claims import Claim, Reading, Span
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.objects import kind_of
from nes_hf.modeling.terms import TermList
from nes_hf.parsing import english
from nes_hf.parsing.layout import layout_of
from nes_hf.parsing.parser import Token, english_parser, tokenize

LONGEST_NAME = 6  # tokens
MODIFIERS = ("amod", "compound", "nmod")
SUBJECTS = ("nsubj", "nsubjpass")
_RELATIONS = TermList({relation: [relation] for relation in english.OPPOSITES})


def _scope(cue: Token) -> list[Token]:
    """What a denial or a hedge covers: the rest of its phrase or clause, up to a clause with a subject of its own."""
    top = cue if (cue.children and cue.role != "det") or not cue.head else cue.head
    rest = [token for token in top.subtree() if token.start >= cue.start]
    clauses = (one for one in rest if one is not top and one.role in ("conj", "ccomp") and one.served_by(*SUBJECTS))
    ends = [one.subtree()[0].start for one in clauses if top.word not in english.HEDGES or one.role == "conj"]
    end = min([*ends, *(token.start for token in rest if token.word == "but"), rest[-1].end])
    covered = [token for token in rest if token.start < end]
    if cue.role == "neg" and any(token.word in english.SEEN for token in covered[:3]):
        covered += [token for subject in top.served_by(*SUBJECTS) for token in subject.subtree()]
    return covered


def _unclaimed(tokens: Sequence[Token]) -> set[Token]:
    """The tokens that are denied, hedged or quoted, or are one of several possibilities."""
    marks = [place for place, token in enumerate(tokens) if token.word in english.QUOTES]
    quoted = (tokens[start:end] for start, end in zip(marks[::2], marks[1::2], strict=False) if start)
    found = {token for words in quoted for token in words}
    for token in tokens:
        if token.word in english.DENIALS or token.word in english.HEDGES:
            found.update(_scope(token))
        elif token.word == "or" and token.head:
            found.update([token.head, *(one for item in token.head.served_by("conj") for one in item.subtree())])
    return found


class _Sentence:
    """Finds the claims in one parsed sentence."""

    def __init__(self, text: str, span: Span, tokens: list[Token], names: TermList, taught: TermList) -> None:
        self.text, self.span, self.tokens, self.names, self.taught = text, span, tokens, names, taught
        self.unclaimed = _unclaimed(tokens)

    def _phrase(self, place: int, terms: TermList) -> tuple[int, str] | None:
        """The start and the term of the longest phrase of these terms that ends at a token."""
        openers = (token for token in self.tokens[max(0, place - LONGEST_NAME) : place + 1] if token.word[0].isalnum())
        phrases = ((token.start, self.text[token.start : self.tokens[place].end]) for token in openers)
        return next(((at, term) for at, words in phrases if "," not in words and (term := terms.lookup(words))), None)

    def _is_of_picture(self, place: int, start: int) -> bool:
        before = {token.word for token in self.tokens[max(0, place - 2) : place]}
        if self.tokens[place].word == "camera" and "the" in before and before & english.TOWARD_VIEWER:
            return True
        if self.tokens[place].word in english.ALSO_THINGS and self.tokens[place].served_by("amod"):
            return any(one.word in english.NO_ATTRIBUTES for one in self.tokens[place].served_by("amod"))
        if self.tokens[place].word in english.OF_PICTURE_ALWAYS:
            return True
        return bool((found := self._phrase(place, english.PICTURE_NOUNS)) and found[0] <= start)

    def _thing(self, place: int) -> Claim | None:
        token = self.tokens[place]
        if found := self._phrase(place, self.taught):
            return Claim(found[0], token.end, self.span, "name", found[1], found[1])
        start, term = (known := self._phrase(place, self.names)) or (token.start, token.word)
        is_alone = known and not any(one.word.isalpha() and not start <= one.start < token.end for one in self.tokens)
        is_head = token.is_noun and token.role not in (*MODIFIERS, "npadvmod")
        if (
            not (is_head or is_alone)
            or self._is_of_picture(place, start)
            or token.word in ENGLISH.adjectives - {"orange"}
        ):
            return None
        if not known and (token.tag.startswith("NNP") or len(token.word) < 3 or token.word in english.NUMBERS):
            return None
        return Claim(start, token.end, self.span, kind_of(term) if known else "rare_noun", term, term)

    @cached_property
    def things(self) -> dict[Token, Claim]:
        """Each thing that is said to be there, by its last word."""
        things, first = {}, self.span[1]
        for place, token in reversed(list(enumerate(self.tokens))):
            if token.end <= first and token.word[0].isalpha() and token not in self.unclaimed:
                if thing := self._thing(place):
                    things[token], first = thing, thing.start
                elif found := self._phrase(place, english.PICTURE_NOUNS):
                    first = found[0]
        return dict(reversed(things.items()))

    def _is_free(self, token: Token) -> bool:
        """Whether a word is claimed, and is no part of a thing's name."""
        is_in_name = any(thing.start <= token.start < thing.end for thing in self.things.values())
        return token.word[0].isalnum() and token not in self.unclaimed and not is_in_name

    def _said(self, token: Token) -> str:
        """A thing's or a pronoun's words, after any article that they need."""
        if thing := self.things.get(token):
            words = self.text[thing.start : thing.end].lower()
            return words if token.tag in ("NNS", "NNPS") else ENGLISH.phrase_of(words)
        return token.word

    def _noun(self, token: Token) -> str:
        earlier = (thing.term for thing in self.things.values() if thing.end <= token.start)
        return self.things[token].term if token in self.things else english.ACTORS[token.word] or next(earlier, "thing")

    def _is_actor(self, token: Token) -> bool:
        return token in self.things or token.word in english.ACTORS

    def _actor(self, verb: Token) -> Token | None:
        """The thing or the pronoun that a verb or a predicate is about."""
        for token in (verb, *verb.ancestors()):
            subjects = [one for one in token.served_by(*SUBJECTS) if not one.tag.startswith("W")]
            if actor := next(iter(subjects), token if token is not verb and token.is_noun else None):
                members = (one for of in actor.served_by("prep") if of.word == "of" for one in of.served_by("pobj"))
                found = (one for one in (actor, *members) if self._is_actor(one))
                return next(found, None)
        return None

    def _claim(self, token: Token, kind: str, about: Token, frame: str, rivals: Sequence[str] = ()) -> Claim:
        return Claim(token.start, token.end, self.span, kind, token.word, self._noun(about), frame, tuple(rivals))

    def _attribute(self, token: Token) -> Claim | None:
        first = token.first_conjunct
        if first.role in MODIFIERS:
            about = next((one for one in first.ancestors() if one.first_conjunct.role not in MODIFIERS), None)
            about = first.head if first.head in self.things else about
        else:
            is_predicate = first.role in ("acomp", "oprd", "attr") and (
                token.tag == "JJ" or token.word in ENGLISH.colours
            )
            about = self._actor(first) if is_predicate else None
        is_proper = token.tag.startswith("NNP") and self.text[token.start].isupper()
        if about not in self.things or is_proper or not token.word[0].isalpha() or token.word in english.NO_ATTRIBUTES:
            return None
        thing = self.things[about]
        return self._claim(token, "attribute", about, f"{{}} {self.text[thing.start : thing.end].lower()}")

    def _count(self, token: Token) -> Claim | None:
        is_small = token.word.isascii() and token.word.isdigit() and len(token.word) < 3 and 1 < int(token.word) <= 12
        word = english.NUMBERS[int(token.word) - 1] if is_small else token.word
        if token.role != "nummod" or token.head not in self.things or word not in english.NUMBERS:
            return None
        number, thing = english.NUMBERS.index(word), self.things[token.head]
        rivals = [english.NUMBERS[other] for other in range(max(0, number - 2), min(12, number + 3)) if other != number]
        frame = f"{{}} {self.text[thing.start : thing.end].lower()}"
        return self._claim(token, "count", token.head, frame, rivals)._replace(term=word)

    def _action(self, token: Token) -> Claim | None:
        if not token.is_verb or token.word in english.FRAMING_VERBS or token.role in (*MODIFIERS, "aux", "auxpass"):
            return None
        if not (actor := self._actor(token)) or (token.tag == "VBN" and token.word not in english.PASSIVE_POSTURES):
            return None
        objects = (self._said(one) for one in token.served_by("dobj") if one in self.things)
        places = ((prep, one) for prep in token.served_by("prep") for one in prep.served_by("pobj"))
        rest = next(objects, "") or next(
            (f"{prep.word} {self._said(one)}" for prep, one in places if one in self.things), ""
        )
        return self._claim(token, "action", actor, f"{self._said(actor)} {{}} {rest}".strip())

    def _relations(self) -> Iterator[Claim]:
        offset, by_end = self.span[0], {token.end: token for token in self.tokens}
        for relation, start, end in _RELATIONS.mentions(self.text[slice(*self.span)]):
            last = by_end.get(offset + end)
            if not last or last.start < offset + start or last in self.unclaimed or last.role == "agent":
                continue
            top = next(
                token for token in (*reversed([*last.ancestors()]), last) if offset + start <= token.start < last.end
            )
            owner = (
                top.head if top.head in self.things else top.head and self._actor(top.head if top.head.is_verb else top)
            )
            if (there := next((one for one in last.served_by("pobj") if self._is_actor(one)), None)) and owner:
                frame, rivals = f"{self._said(owner)} {{}} {self._said(there)}", english.OPPOSITES[relation]
                yield Claim(offset + start, last.end, self.span, "relation", relation, self._noun(owner), frame, rivals)

    def claims(self) -> list[Claim]:
        """Return its claims from left to right. No word is in two."""
        relations = list(self._relations())
        is_in_relation = {one for one in self.tokens if any(own.start <= one.start < own.end for own in relations)}
        free = (token for token in self.tokens if self._is_free(token) and token not in is_in_relation)
        details = [claim for one in free if (claim := self._count(one) or self._attribute(one) or self._action(one))]
        apart = [
            one
            for one in relations
            if all(own.end <= one.start or one.end <= own.start for own in self.things.values())
        ]
        return sorted([*self.things.values(), *details, *apart])


def read_claims(captions: Sequence[str], names: TermList, taught: TermList) -> list[Reading]:
    """Return each caption's sentences and claims. `names` and `taught` say which words are one thing, and which."""
    layouts = list(map(layout_of, captions))
    sentences = [[(span, tokenize(plain, *span)) for span in spans] for plain, spans in layouts]
    english_parser().parse(
        [(one.plain, own) for one, found in zip(layouts, sentences, strict=True) for _, own in found]
    )
    readings = []
    for caption, (plain, spans), found in zip(captions, layouts, sentences, strict=True):
        claims = [claim for span, tokens in found for claim in _Sentence(plain, span, tokens, names, taught).claims()]
        readings.append(Reading(caption, plain, spans, claims))
    return readings
