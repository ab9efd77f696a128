"""Learning a language other than English from a corpus, by spaCy's pipeline for it."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, takewhile
from typing import NamedTuple

import regex
from tqdm import tqdm

from nes_hf.modeling.errors import NesError
from nes_hf.modeling.language import Language
from nes_hf.modeling.terms import TermList, is_unspaced, word_spans
from nes_hf.parsing.language_tags import MOSTLY, base_of, has_spaces, name_of, stop_words, strangers_among
from nes_hf.preparation.tagging import MOST_TERMS, load_tagger, tagged_sample

logger = logging.getLogger(__name__)

NO_PIPELINE = "none"
# The languages for which spaCy 3.8 publishes one.
PUBLISHED = frozenset("ca da de el en es fi fr hr it ja ko lt mk nb nl pl pt ro ru sl sv uk zh".split())  # noqa: SIM905
NOUNS, CONTENT = ("NOUN", "PROPN"), ("NOUN", "PROPN", "VERB", "ADJ", "ADV")
USUAL_ARTICLE = 0.05  # the share of sentences' determiners from which one is an article, unlike "several"
SOME = 0.05  # a share of a corpus in other languages that is warned of
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*(?:-\p{L}[\p{L}\p{M}]*)*")
_FULL_STOP = regex.compile(r"\p{Sentence_Terminal}$")


class Word(NamedTuple):
    """A word of a caption, with its universal part of speech and the space after it."""

    text: str
    lemma: str
    tag: str
    space: str = " "


def check_language(captions: Sequence[str], tag: str, is_named: bool = True) -> None:
    """Refuse captions that are mostly in another language than the named one, and warn of those that partly are."""
    strangers = strangers_among(captions, tag)
    message = f"The captions should be in {name_of(tag)}, but {strangers}." if strangers.share else ""
    if strangers.share > MOSTLY:
        message += f" To train a model of that language, give --language {strangers.language} and no --model."
    if strangers.share > MOSTLY and is_named:
        raise NesError(message)
    if strangers.share > SOME:
        logger.warning("%s", message)


def pipeline_for(tag: str, given: str | None, has_terms: bool = False) -> str:
    """Return the spaCy pipeline that tags a language, or nothing where a model has to do without."""
    import spacy

    code = {"no": "nb"}.get(base_of(tag), base_of(tag))
    installed = sorted(name for name in spacy.util.get_installed_models() if name.startswith(f"{code}_"))
    if given != NO_PIPELINE and (name := given or next(reversed(installed), None)):
        return name
    if not has_terms and given is None and code in PUBLISHED:
        raise NesError(
            f"{name_of(tag)} needs spaCy's pipeline for it. Run `python -m spacy download "
            f"{code}_core_{'web' if code == 'zh' else 'news'}_sm`. To do without, give --terms"
            f"{f' or --spacy-model {NO_PIPELINE}' * has_spaces(tag)}."
        )
    if not has_terms and not has_spaces(tag):
        raise NesError(f"Without a spaCy pipeline, no words can be found in {name_of(tag)}. Give its nouns as --terms.")
    return ""


def _tagged(captions: Sequence[str], pipeline: str, tag: str) -> Iterator[list[Word]]:
    tagger = load_tagger(pipeline)
    if tagger.lang not in (base_of(tag), "nb" if base_of(tag) == "no" else "xx"):
        raise NesError(f"The spaCy pipeline {pipeline} is for {name_of(tagger.lang)}, and not for {name_of(tag)}.")
    for document in tqdm(tagger.pipe(captions, batch_size=256), "Tagging words", len(captions), mininterval=1):
        yield [Word(one.text, one.lemma_ or one.text, one.pos_, one.whitespace_) for one in document]


def first_nouns(sentences: Sequence[str], language: Language) -> list[str]:
    """Return the first run of nouns in each sentence, which is empty if it has none or the language has no pipeline."""
    if not language.pipeline:
        return [""] * len(sentences)
    found = []
    for words in _tagged(sentences, pipeline_for(language.code, None), language.code):
        run = takewhile(lambda word: word.tag in NOUNS, dropwhile(lambda word: word.tag not in NOUNS, words))
        found.append("".join(word.text + word.space for word in run).strip())
    return found


def _untagged(captions: Sequence[str], tag: str) -> Iterator[list[Word]]:
    """Every word but the stop words passes for a noun."""
    plain = stop_words(tag)
    for caption in captions:
        texts = [caption[start:end] for start, end in word_spans(caption)]
        yield [Word(text, text, "X" if text.lower() in plain else "NOUN") for text in texts]


class _Counts:
    """How a corpus uses its words."""

    def __init__(self, sentences: Iterable[list[Word]]) -> None:
        self.tags: dict[str, Counter[str]] = defaultdict(Counter)  # by word
        self.lemmas: dict[str, Counter[str]] = defaultdict(Counter)  # likewise
        self.spellings: dict[str, Counter[str]] = defaultdict(Counter)  # likewise
        self.openings: dict[str, Counter[str]] = defaultdict(Counter)  # what stands before a noun that opens a sentence
        for words in sentences:
            for place, word in enumerate(words):
                key = word.text.lower()
                self.tags[key][word.tag] += 1
                self.lemmas[key][word.lemma.lower()] += 1
                self.spellings[key][word.text if place else key] += bool(place)  # a first capital says nothing
            if words[1:] and words[0].tag == "DET" and words[1].tag in NOUNS:
                self.openings[words[1].text.lower()][words[0].text.lower() + words[0].space] += 1
            elif words and words[0].tag in NOUNS:
                self.openings[words[0].text.lower()][""] += 1

    def mostly(self, *tags: str) -> frozenset[str]:
        """The words that have one of these tags at least half of the time."""
        counts = ((word, own) for word, own in self.tags.items() if _WORD.fullmatch(word))
        return frozenset(word for word, own in counts if 2 * sum(own[tag] for tag in tags) >= own.total())

    def paradigms(self, words: Iterable[str]) -> dict[str, list[str]]:
        """The forms of each word, under its lemma or, where a tagger made that up, under its commonest form."""
        forms: dict[str, list[str]] = defaultdict(list)
        for word in sorted(words, key=lambda word: (-self.tags[word].total(), word)):
            forms[self.lemmas[word].most_common(1)[0][0]].append(word)
        return {lemma if lemma in own else own[0]: own for lemma, own in forms.items()}

    def determiners(self, least: int) -> dict[str, str]:
        """The article that each noun mostly has where it opens a sentence."""
        overall = Counter(word for own in self.openings.values() for word in own.elements())
        usual = ((noun, *own.most_common(1)[0]) for noun, own in self.openings.items())
        common = USUAL_ARTICLE * overall.total()
        return {noun: word for noun, word, count in usual if word and count >= least and overall[word] >= common}

    def _is_run_together(
        self, word: str, nouns: frozenset[str], leaders: frozenset[str], followers: frozenset[str]
    ) -> bool:
        """Whether a segmenter has joined a commoner noun to the measure word before it, or the word after it."""
        parts = [(word[:cut], word[cut:]) for cut in range(1, len(word) if is_unspaced(word) else 0)]
        within = [
            *(first for first, last in parts if last in followers),
            *(last for first, last in parts if first in leaders),
        ]
        return any(noun in nouns and self.tags[noun].total() > self.tags[word].total() for noun in within)

    def terms(self, least: int) -> TermList:
        """The commonest nouns. Without spaces, one is left out that mostly stands within verbs and particles."""
        nouns = frozenset(word for word in self.mostly(*NOUNS) if word[1:] or is_unspaced(word))
        leaders, followers = self.mostly("NUM"), self.mostly("VERB", "PART", "ADP")
        nouns -= {word for word in nouns if self._is_run_together(word, nouns, leaders, followers)}
        others = [(word, own.total()) for word, own in self.tags.items() if word in followers and is_unspaced(word)]
        paradigms = self.paradigms(nouns)
        counts = Counter({lemma: sum(self.tags[form].total() for form in own) for lemma, own in paradigms.items()})
        common = [
            lemma
            for lemma, count in counts.most_common(MOST_TERMS)
            if count >= max(least, sum(times for word, times in others if lemma in word))
        ]
        return TermList({self.spellings[lemma].most_common(1)[0][0]: paradigms[lemma] for lemma in common})


def _full_stop(captions: Sequence[str]) -> str:
    endings = Counter(found[0] for caption in captions if (found := _FULL_STOP.search(caption[-1:])))
    return endings.most_common(1)[0][0] if endings else ""


def learn_language(captions: Sequence[str], tag: str, pipeline: str) -> tuple[Language, TermList]:
    """Return what a corpus shows of its language, and its commonest nouns. `pipeline` is as `pipeline_for` gives it."""
    sample, least = tagged_sample(captions)
    if not pipeline:
        logger.warning(
            "No spaCy pipeline tags %s, so the model learns no articles and no forms of words: `teach`, --forbid and "
            "`check` match only the very word. Without --terms, verbs and adjectives count as entities and tags too.",
            name_of(tag),
        )
    counts = _Counts(_tagged(sample, pipeline, tag) if pipeline else _untagged(sample, tag))
    content = counts.mostly(*CONTENT)
    language = Language(
        tag,
        pipeline.replace("\\", "/").rstrip("/").rpartition("/")[2],
        _full_stop(sample),
        counts.paradigms(content),
        counts.determiners(least),
        words_without_detail=frozenset(filter(_WORD.fullmatch, counts.tags)) - content - counts.mostly("NUM"),
        articles=counts.mostly("DET"),
        counts=counts.mostly("NUM"),
        adjectives=counts.mostly("ADJ"),
        verbs=counts.mostly("VERB"),
    )
    return language, counts.terms(least)
