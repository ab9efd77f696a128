"""Embedding names, and inferring the parents of those that were given none."""

from collections.abc import Mapping, Sequence

import torch
from torch.nn.functional import normalize

from nes_hf.data.name_lists import name_key
from nes_hf.data.name_lists.labels import PARENTS
from nes_hf.features.embedding import embed_captions
from nes_hf.modeling.memory import Memory
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.taught_names import Name, TaughtNames

HUB_WEIGHT = 0.5  # the share of a name's median cosine with unlabelled photos that is taken off


def embed_names(memory: Memory, names: Sequence[str]) -> torch.Tensor:
    """Return the true text tower's vector of each name, or description."""
    return embed_captions(memory.encoder, list(map(memory.language.prompt_for, names)), exact=True).float()


def infer_parents(model: NesModel, names: Sequence[Name], vectors: torch.Tensor) -> list[Name]:
    """Return one list's names, each with a parent. The list as a whole counts too: among dogs, a boxer is one."""
    if all(name.parent for name in names):
        return list(names)
    if not model.memory.language.is_english:  # as the usual parents are
        nearest = zip(names, vectors, strict=True)
        return [one._replace(parent=one.parent or model.memory.noun_near(own, one.name)) for one, own in nearest]
    parents = list(dict.fromkeys([*(name.parent for name in names if name.parent), *PARENTS]))
    kinds = embed_names(model.memory, parents)
    cosines = normalize(vectors - kinds.mean(0), dim=-1) @ normalize(kinds - kinds.mean(0), dim=-1).T
    inferred = []
    for name, ranked in zip(names, (cosines + cosines.mean(0)).topk(3).indices.tolist(), strict=True):
        key = name_key(name.name)
        own_words = {key, *(key.split() if model.memory.nouns.lookup(key) else ())}  # a hot dog is no dog
        parent = next((parents[row] for row in ranked if parents[row] not in own_words), parents[ranked[-1]])
        inferred.append(name._replace(parent=name.parent or parent))
    return inferred


def _in_singular(model: NesModel, parent: str) -> str:
    """A keyword hierarchy has "Dogs" where a caption needs "dog"."""
    key = name_key(parent)
    language, listed = model.memory.language, model.memory.nouns.lookup(key)
    nouns = filter(None, (*PARENTS, listed) if language.is_english else [listed])
    return next((noun for noun in nouns if key in map(name_key, (noun, *language.plurals(noun)))), parent)


def prepare_names(model: NesModel, lists: Sequence[Sequence[Name]], shown: Mapping[str, str]) -> TaughtNames:
    """Embed lists of names, of which a later one overrules an earlier. `shown` has parents for those given none."""
    given: dict[str, Name] = {}
    rows: dict[str, tuple[Name, torch.Tensor]] = {}
    for lesson in filter(None, lists):
        singular = {parent: _in_singular(model, parent) for parent in {name.parent for name in lesson}}
        for name, parent, description in lesson:
            earlier = given.get(key := name_key(name), Name(name, shown.get(key, "")))
            given[key] = Name(name, singular[parent] or earlier.parent, description or earlier.description)
        listed = [given[name_key(name.name)] for name in lesson]
        embedded = embed_names(model.memory, [name.description or name.name for name in listed])
        for inferred, vector in zip(infer_parents(model, listed, embedded), embedded, strict=True):
            rows[name_key(inferred.name)] = inferred, vector
    names, vectors = [name for name, _ in rows.values()], torch.stack([vector for _, vector in rows.values()])
    parents = embed_names(model.memory, list(dict.fromkeys(name.parent for name in names)))
    return TaughtNames(names, vectors, parents, torch.zeros(len(names)), model.memory.vocabulary)


def name_hubness(vectors: torch.Tensor, photos: torch.Tensor) -> torch.Tensor:
    """Return what to take off each name's cosines, from names (names, width) and photos (photos, width)."""
    hubness = HUB_WEIGHT * (vectors @ photos.T).median(1).values
    return hubness - hubness.mean()
