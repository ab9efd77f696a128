"""A user's own entities or objects. Commas set off synonyms here, and a parent in a list of names to teach."""

from pathlib import Path

from nes_hf.data.photo_keys import composed
from nes_hf.data.text_files import read_lines
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.language import Language
from nes_hf.modeling.terms import TermList, check_length


def read_synonym_list(path: str | Path, language: Language = ENGLISH) -> TermList:
    """Return the terms of a file with a term a line, and its synonyms after commas."""
    terms = language.term_list(composed(check_length(line, f"A line of {path}")) for line in read_lines(Path(path)))
    if not terms:
        raise NesError(f"{path} holds no terms. Write one a line.")
    return terms
