"""Teaching by example: reading a folder of photos for each name, and telling kinds from particular things."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from nes_hf.data.folders import photos_under, some
from nes_hf.data.name_lists import name_key
from nes_hf.features.photos import CachedEncoding
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.examples import Example, Examples
from nes_hf.modeling.lessons import Lesson, Name, OwnName, TaughtNames
from nes_hf.modeling.memory import Memory
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.objects import kind_of

logger = logging.getLogger(__name__)

MOST_EXAMPLES = 20_000
# In logits on a name's examples. An everyday name, and one that reads like a kind's, may lie so far below the best.
EVERYDAY_LAG, UNLISTED_LAG = 7.0, 4.0
OWN_LEAD = 2.5  # and a name that the encoder knows as a whole lies so far above the everyday ones in it


def find_examples(folder: str | Path) -> dict[str, list[Path]]:
    """Return the photos under each of a folder's folders, by that folder's name."""
    if not (top := Path(folder)).is_dir():
        raise NesError(f"{top} is no folder. --examples takes one that holds a folder of photos for each name.")
    found: dict[str, list[Path]] = {}
    spellings, loose = dict[str, str](), []
    for number, path in enumerate(photos_under(top)):
        if number == MOST_EXAMPLES:
            raise NesError(f"{top} has over {MOST_EXAMPLES:,} photos, which is the limit. A few for each name will do.")
        first, *rest = path.relative_to(top).parts
        name = " ".join(unicodedata.normalize("NFC", first).replace("_", " ").split())
        if not rest:
            loose.append(first)
        elif not (name_key(name) and name.isprintable()):
            raise NesError(f"The name of the folder {top / first} cannot stand in a caption. Rename it.")
        else:
            found.setdefault(spellings.setdefault(name_key(name), name), []).append(path)
    if not found:
        raise NesError(f"{top} has no folders of photos. Make one for each name, such as {top / 'Biscuit'}.")
    if loose:
        logger.warning("%d photos lie in no name's folder, and are left out: %s.", len(loose), some(loose))
    return found


def example_lesson(model: NesModel, source: str, photos: dict[str, list[Path]]) -> Lesson:
    """Return a lesson of each name's photos. One that cannot be read is left out, and so is one under two names."""
    encoding, examples = CachedEncoding.of(model), list[Example]()
    given = [(name, path) for name, paths in photos.items() for path in paths]
    places: dict[str, dict[str, Path]] = {}
    for (name, path), features in zip(given, encoding.readable([path for _, path in given]), strict=True):
        if features and name not in places.setdefault(features.content, {}):
            places[features.content][name] = path
            examples.append(Example(features.vector, features.content, name))
    if shared := [next(iter(own.values())) for own in places.values() if len(own) > 1]:
        logger.warning("%d photos are under several names, and are left out: %s.", len(shared), some(shared))
    examples = [example for example in examples if len(places[example.photo]) == 1]
    if lacking := sorted(photos.keys() - {example.name for example in examples}):
        raise NesError(f"No photo of {some(lacking)} can be used. Nothing was taught.")
    return Lesson(source, list(map(Name, photos)), examples=examples)


def _everyday_vectors(memory: Memory) -> torch.Tensor:
    return memory.lexicon.things.vectors if memory.lexicon else memory.vocabulary.vectors


def _parent_in(memory: Memory, photos: torch.Tensor) -> str:
    """Return the everyday noun for what photos (photos, width) show: a dog, and not its breed."""
    row = int((_everyday_vectors(memory) @ photos.mean(0)).argmax())
    if not memory.lexicon:
        return memory.vocabulary.names[row]
    above = memory.lineage(memory.lexicon.things.names[row])
    return next((name for name in above[:-1] if name in memory.vocabulary.terms.forms), above[0])


def parents_shown(memory: Memory, examples: Sequence[Example]) -> dict[str, str]:
    """Return, by its key, the parent that each name's examples suggest, unless the lexicon has a fitting one."""
    vectors: dict[str, list[torch.Tensor]] = {}
    for example in examples:
        vectors.setdefault(name_key(example.name), []).append(example.vector)
    parents = {key: _parent_in(memory, torch.stack(own)) for key, own in vectors.items() if key}
    for key, parent in parents.items():
        if (listed := memory.names.lookup(key)) in memory.lineage(parent):  # a dog is no kind of dog
            parents[key] = next(iter(memory.lineage(listed or key)[1:]), "")
    return parents


def _own_name(memory: Memory, name: Name, vector: torch.Tensor, examples: Sequence[Example]) -> OwnName | None:
    """None for a kind that the encoder knows by its words, which then find it too."""
    language, text, mentions = memory.language, name.name, memory.names.mentions(name.name)
    photo = torch.stack([example.vector for example in examples]).mean(0) / memory.temperature
    best = float((_everyday_vectors(memory) @ photo).max())
    lead, leads = (
        float(vector @ photo) - best,
        (memory.vectors_of([one.term for one in mentions]) @ photo - best).tolist(),
    )
    above, is_determined = {*memory.lineage(name.parent), kind_of(name.parent)}, language.is_determined(text)
    ends_as_its_kind = False  # as "Nimbus backpack" does, and "Mr Whiskers" does not
    if mentions and (head := mentions[-1]).end == len(text) and leads[-1] >= -EVERYDAY_LAG:
        ends_as_its_kind = (
            text[head.start :].islower() or head.term in above or name.parent in memory.lineage(head.term)
        )
    if memory.names.lookup(text):
        is_kind = lead >= -EVERYDAY_LAG
    else:
        is_proper = is_determined or any(map(str.isdigit, text)) or (" " not in text and not text.islower())
        least = -UNLISTED_LAG if ends_as_its_kind or text.islower() else 0.0
        is_kind = not is_proper and lead >= max([least, *(other + OWN_LEAD for other in leads)])
    written = next((example.phrase for example in reversed(examples) if example.phrase), "")
    if name.description or (is_kind and not all(example.phrase for example in examples)):
        return None
    phrase = written or (language.phrase_of(text) if ends_as_its_kind and not is_determined else text)
    return OwnName(phrase, not above.isdisjoint(language.human), memory.is_everyday(text, phrase))


def with_examples(memory: Memory, names: TaughtNames, examples: Examples | None) -> TaughtNames:
    """Return the names with their examples, and with a note on each that only those can find."""
    names, own = replace(names, examples=examples, own={}), {}
    for row, rows in names.example_rows.items() if examples else ():
        shown = [examples.rows[number] for number in rows] if examples else []
        if found := _own_name(memory, names.names[row], names.vectors[row], shown):
            own[names.names[row].name] = found
    return replace(names, own=own)
