"""Adding lessons to those that a model has, so that it loses none but an edited file's older version."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import torch

from nes_hf.data.folders import some
from nes_hf.data.name_lists import name_key
from nes_hf.modeling.examples import Examples
from nes_hf.modeling.lessons import Lesson, Lessons, TaughtSentences, count_sentences
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.taught_names import Name, TaughtNames
from nes_hf.preparation.hubness import hubness
from nes_hf.teaching.names import name_hubness, prepare_names
from nes_hf.teaching.own_names import find_own_names
from nes_hf.teaching.sentences import prepare_sentences

logger = logging.getLogger(__name__)

LATER_RULES = ("sentences", "examples", "names")  # a listed name overrules one that was found, or a folder's


def _keys(names: Sequence[Name]) -> list[str]:
    return [name_key(name.name) for name in names]


def _content(lesson: Lesson) -> dict[str, object]:
    shown = [f"{example.name or 'a correction'} ({example.photo[:6]})" for example in lesson.examples]
    return dict.fromkeys(lesson.sentences or shown or _keys(lesson.names))


def _is_version_of(new: Lesson, old: Lesson) -> bool:
    """Whether it is of the same kind and from the same file, or is the same lesson from a file that has moved."""
    is_copy = new.sentences == old.sentences and (bool(new.sentences) or new.names == old.names)
    return new.kind == old.kind and (new.source == old.source or (is_copy and _content(new) == _content(old)))


def _without(lesson: Lesson, photos: Collection[str]) -> Lesson:
    """A photo is an example of one name, the latest. A name goes with its last example."""
    if not (retaught := [example for example in lesson.examples if example.photo in photos]):
        return lesson
    logger.info("%d of those photos are taught again, and count only as they are now.", len(retaught))
    examples = [example for example in lesson.examples if example.photo not in photos]
    shown = {name_key(example.name) for example in examples}
    return replace(lesson, names=[name for name in lesson.names if name_key(name.name) in shown], examples=examples)


def _merged(earlier: Sequence[Lesson], new: Sequence[Lesson]) -> list[Lesson]:
    kept = []
    for old in earlier:
        lines, what = _content(old), old.kind
        if versions := [_content(lesson) for lesson in new if _is_version_of(lesson, old)]:
            gone = [line for line in lines if line not in versions[0]]
            without = f", which lacks {len(gone)} of them: {some(gone)}" if gone else "."
            logger.info("%d %s taught earlier are replaced by their file's new version%s", len(lines), what, without)
        else:
            logger.info("%d %s taught earlier are kept.", len(lines), what)
            kept.append(old)
    photos = {example.photo for lesson in new for example in lesson.examples}
    lessons = [*(_without(lesson, photos) for lesson in kept), *new]
    lessons = [lesson for lesson in lessons if lesson.names or lesson.sentences or lesson.examples]
    return sorted(lessons, key=lambda lesson: LATER_RULES.index(lesson.kind))


def _corrections(taught: TaughtNames | TaughtSentences | None) -> dict[str, float]:
    if taught is None:
        return {}
    keys = _keys(taught.names) if isinstance(taught, TaughtNames) else taught.texts
    return dict(zip(keys, taught.hubness.tolist(), strict=True))


def _hubness(
    keys: Sequence[str],
    earlier: Mapping[str, float],
    measured: Collection[str],
    measure: Callable[[list[int]], torch.Tensor],
) -> torch.Tensor:
    """Rows that are not `measured` keep their earlier correction. Those with none get the mean, which favours none."""
    known = {key: earlier[key] for key in keys if earlier.get(key)}
    if rows := [row for row, key in enumerate(keys) if key in measured]:
        known |= zip((keys[row] for row in rows), measure(rows).tolist(), strict=True)
    usual = sum(known.values()) / max(1, len(known))
    return torch.tensor([known.get(key, usual) for key in keys])


def add_lessons(
    model: NesModel,
    new: Sequence[Lesson],
    photos: torch.Tensor | None = None,
    domain_only: bool | None = None,
    taken: Lessons | None = None,
) -> Lessons:
    """Return a model's lessons with these added, and any that are `taken` from another, leaving the model as it is.

    `photos` are the vectors of unlabelled photos. They correct the new lessons or, if there are none, all.
    """
    taken = taken or Lessons([])
    earlier = model.memory.lessons or Lessons([], domain_only=taken.domain_only)
    # Where both models were taught from one file, this model's version of it stays.
    others = [other for other in taken.given if not any(_is_version_of(own, other) for own in (*earlier.given, *new))]
    given = _merged(earlier.given, new := [*others, *new])
    lessons = Lessons(given, domain_only=earlier.domain_only if domain_only is None else domain_only)
    lessons.trained_decoder = earlier.trained_decoder
    pictured, features = ([], torch.empty(0)) if photos is None else (new or given, photos)

    if examples := [example for lesson in given for example in lesson.examples]:
        moments = model.encoder.moments
        lessons.examples = Examples(examples, moments and moments.photo_mean)

    if lists := [lesson.names for lesson in given if lesson.names]:
        old = earlier.names
        is_same = lists == [lesson.names for lesson in earlier.given if lesson.names] and not earlier.examples
        own, parents = find_own_names(model.memory, given)
        names = old if old and is_same and not examples else prepare_names(model, lists, parents)
        correction = _hubness(
            _keys(names.names),
            _corrections(taken.names) | _corrections(old),
            {key for lesson in pictured for key in _keys(lesson.names)},
            lambda rows: name_hubness(names.vectors[rows], features),
        )
        own = {name.name: own[key] for name, key in zip(names.names, _keys(names.names), strict=True) if key in own}
        lessons.names = replace(names, hubness=correction, examples=lessons.examples, own=own)

    if counts := count_sentences(given):
        before = earlier.sentences
        is_same = bool(before and list(before.counts.items()) == list(counts.items()))
        sentences = before if before and is_same else prepare_sentences(model.encoder, counts, model.memory.language)
        correction = _hubness(
            sentences.texts,
            _corrections(taken.sentences) | _corrections(before),
            count_sentences(pictured),
            lambda rows: hubness(sentences.vectors[rows].split(8192), features),
        )
        lessons.sentences = replace(sentences, hubness=correction)
    return lessons
