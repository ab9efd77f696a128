"""The English words by which a caption denies, hedges, places things, or speaks of the picture itself."""

from nes_hf.modeling.english import ENGLISH


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _verbs(words: str) -> frozenset[str]:
    return frozenset(form for word in words.split() for form in ENGLISH.inflections(word))


DENIALS = _set("no not n't never without nor neither none lack lacks lacking devoid absence instead rather except")
HEDGES = _set("possibly probably perhaps likely maybe presumably apparently seemingly might may could would if whether")
HEDGES |= _set("like unclear similar typical reminiscent typically often commonly usually")
HEDGES |= _verbs("appear seem suggest indicate resemble imply evoke hint")
QUOTES = _set('" \u201c \u201d')
SEEN = _set("visible present seen shown depicted pictured sight view absent")  # "people are not visible" denies people

PICTURE_NOUNS = ENGLISH.term_list(
    [
        *ENGLISH.not_things,
        *"""angle appearance atmosphere backdrop blur centre closeup colour composition contrast corner description
        detail direction element exposure feature feel focus frame half impression lighting look moment mood object
        overview palette pattern perspective position presence rest row sense setting shade shape size space style
        subject depth manner activity scale section surface surroundings texture tone viewer""".split(),  # noqa: SIM905
        *(
            "left",
            "right",
            "light",
            "close up",
            "still life",
            "depth of field",
            "field of view",
            "eye level",
            "animal focus",
            "solo",
        ),
    ]
)
ALSO_THINGS = _set("top frame")  # where an attribute describes them, as in "a red top"
OF_PICTURE_ALWAYS = _set("background foreground")  # even where they end a known name
TOWARD_VIEWER = _set(
    "at into toward towards facing faces from to"
)  # before "the camera", which then is the photo's own
FRAMING_VERBS = _verbs(
    "show depict feature capture contain include add create provide display give make locate situate"
)
FRAMING_VERBS |= _set(
    "be is are was were been being 's 're has have had having do does did seen shown made given taken"
)
NO_ATTRIBUTES = _set("""other few several many various multiple more most same different visible present overall main
    left right top bottom upper lower front back rear middle central far distant nearby own first second third such
    additional detailed numerous""")

NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
ACTORS = {
    "he": "man",
    "she": "woman",
    "they": "people",
    "it": "",
    "him": "man",
    "her": "woman",
    "them": "people",
    "someone": "person",
    "one": "",
    "another": "",
    "both": "people",
}
PASSIVE_POSTURES = _set("seated parked perched curled crouched")
COMPLETE_VERBS = _verbs("walk jump fly swim sleep play graze pose smile wait park")  # with no place

# Each relation, and those that would make it false.
OPPOSITES = {
    relation: tuple(opposites.split(", "))
    for relations, opposites in {
        "on, on top of, atop, upon": "under, next to",
        "under, underneath, beneath, below": "on top of, above",
        "above, over": "below",
        "in front of, ahead of": "behind",
        "behind": "in front of",
        "in, inside, within, into": "outside, next to",
        "outside, outside of, out of": "inside",
        "next to, beside, near, by, alongside, close to": "on top of, far from",
        "far from, away from": "next to",
        "toward, towards": "away from",
        "left of, to the left of": "to the right of",
        "right of, to the right of": "to the left of",
        "up": "down",
        "down": "up",
    }.items()
    for relation in relations.split(", ")
}
