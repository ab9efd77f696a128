"""A corpus's language and its entities: from the user's list, or else by spaCy."""

from collections.abc import Sequence
from pathlib import Path

from nes_hf.data.synonym_lists import read_synonym_list
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.language import Language
from nes_hf.modeling.terms import TermList
from nes_hf.parsing.language_tags import is_english
from nes_hf.preparation.languages import learn_language, pipeline_for
from nes_hf.preparation.tagging import tag_terms


def find_entities(
    captions: Sequence[str], tag: str, terms: str | Path | None = None, spacy_model: str | None = None
) -> tuple[Language, TermList]:
    """Return the language of some captions, and the terms of a file or else their commonest nouns."""
    listed = read_synonym_list(terms) if terms else None  # before the tagging, should it be unreadable
    if is_english(tag):
        return ENGLISH, listed or tag_terms(captions, spacy_model or ENGLISH.pipeline)
    language, tagged = learn_language(captions, tag, pipeline_for(tag, spacy_model, bool(terms)))
    if not (terms or tagged):
        raise NesError("No nouns were found in the captions. Give a term list with --terms.")
    return language, read_synonym_list(terms, language) if terms else tagged
