"""Building a term list from an English corpus, with spaCy."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from nes_hf.data.digests import content_digest
from nes_hf.features.cache import cache_folder, cached_file
from nes_hf.features.processes import Processes, sharers
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import digest, read_json
from nes_hf.modeling.terms import TermList

SAMPLE = 60_000  # captions; a noun too rare to be among them is too rare to learn
MOST_TERMS = 2000
SYNONYMS = ENGLISH.term_list(
    [
        *("airplane, plane, aeroplane", "bike, bicycle", "couch, sofa", "donut, doughnut", "tv, television"),
        *("cell phone, cellphone, mobile phone", "child, kid", "motorcycle, motorbike", "refrigerator, fridge"),
        *("man, guy", "woman, lady", "person", "tennis racket, tennis racquet, racket, racquet"),
    ]
)


def load_tagger(name: str) -> Any:
    """Return a spaCy model by its name or path."""
    import spacy

    try:
        return spacy.load(name, exclude=["parser", "ner"])
    except OSError as error:
        raise NesError(
            f"The spaCy model {name} is not installed. Run `python -m spacy download {name}`, "
            "or give a term list with --terms."
        ) from error


def _count(captions: Sequence[str], tagger: Any) -> tuple[Counter[str], dict[str, Counter[str]]]:
    """How often each word occurs, and the forms in which each noun and each compound was tagged."""
    words: Counter[str] = Counter()
    forms: dict[str, Counter[str]] = defaultdict(Counter)
    texts = (caption.lower() for caption in captions)
    for document in tqdm(tagger.pipe(texts, batch_size=256), "Tagging nouns", len(captions), mininterval=1):
        words.update(token.text for token in document)
        for token in document:
            if token.pos_ in ("NOUN", "PROPN") and token.is_alpha and len(token) > 1:
                lemma = (token.lemma_ or token.text).lower()
                forms[lemma][token.text] += 1
                if token.i and (before := token.nbor(-1)).pos_ in ("NOUN", "PROPN", "ADJ") and before.is_alpha:
                    forms[f"{before.text} {lemma}"][f"{before.text} {token.text}"] += 1
    return words, forms


def _count_together(
    captions: Sequence[str], tagger: Any, processes: Processes
) -> tuple[Counter[str], dict[str, Counter[str]]]:
    """The same counts, of which each process makes a part."""
    (words, forms), *others = processes.gather(_count(processes.part_of(captions), tagger))
    for more_words, more_forms in others:
        words.update(more_words)
        for lemma, counts in more_forms.items():
            forms[lemma].update(counts)
    return words, forms


def _choose_terms(words: Counter[str], forms: dict[str, Counter[str]], least: int) -> TermList:
    nouns: Counter[str] = Counter()
    for lemma, lemma_forms in forms.items():
        if " " not in lemma:
            nouns.update(lemma_forms)
    counts: Counter[str] = Counter()
    named: dict[str, list[str]] = defaultdict(list)
    for lemma, lemma_forms in forms.items():
        first, _, head = lemma.rpartition(" ")
        if first:  # a compound, if it takes up most uses of one of its words: "hot dog", "fire hydrant"
            by_head = lemma_forms.total() / forms[head].total() if nouns[first] > words[first] / 2 else 0
            if lemma_forms.total() < 4 * least or max(lemma_forms.total() / words[first], by_head) < 0.5:
                continue
            kept = [*lemma_forms, lemma, *ENGLISH.plurals(lemma)]
        elif head in ENGLISH.not_things:
            continue
        else:  # a term list cannot see grammar, so it takes only the forms that are mostly nouns
            kept = [
                form
                for form in dict.fromkeys([*lemma_forms, lemma, *ENGLISH.plurals(lemma)])
                if nouns[form] >= words[form] / 2
            ]
        term = SYNONYMS.lookup(lemma) or lemma
        counts[term] += sum(lemma_forms[form] for form in kept)
        named[term] += [*kept, *SYNONYMS.forms.get(term, ())]
    return TermList({term: named[term] for term, count in counts.most_common(MOST_TERMS) if count >= least})


def tagged_sample(captions: Sequence[str]) -> tuple[list[str], int]:
    """Return the captions that are tagged, and how many times a term has to be among them."""
    sample = list(captions[:: len(captions) // SAMPLE + 1])
    return sample, 1 + len(sample) // 12_000


def tag_terms(captions: Sequence[str], spacy_model: str = ENGLISH.pipeline) -> TermList:
    """Return the corpus's commonest nouns and compounds, each with its forms."""
    sample, least = tagged_sample(captions)
    path = cache_folder() / f"terms-{digest(content_digest(spacy_model) or spacy_model, sample)}.json"
    if not all((processes := sharers()).gather(path.exists())):
        counts = _count_together(sample, load_tagger(spacy_model), processes)
        terms = _choose_terms(*counts, least)
        if not terms:
            raise NesError(f"{spacy_model} finds no nouns in the captions. Give a term list with --terms.")
        cached_file(path.name, lambda: json.dumps(terms.forms).encode())
    return TermList(read_json(path))
