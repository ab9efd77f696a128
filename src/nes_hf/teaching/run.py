"""Teaching a model from a user's files, and saving it as an ordinary checkpoint."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from nes_hf.data.captions import Source, read_captions
from nes_hf.data.destinations import check_new_file, check_new_folder
from nes_hf.data.folders import some
from nes_hf.data.name_lists import name_key, read_names
from nes_hf.data.pages import check_page_path
from nes_hf.hub.cards import write_card
from nes_hf.hub.loading import STARTER, load_model
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.lessons import FOLDER, RECORD, Lesson, Lessons, count_sentences
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.ownership import written_files
from nes_hf.modeling.storage import digest, name_beside
from nes_hf.modeling.taught_names import Name
from nes_hf.preparation.hubness import embed_sample, sample_photos
from nes_hf.teaching.checks import Findings, check_names
from nes_hf.teaching.finding import common_words, find_names
from nes_hf.teaching.matches_page import TITLE, write_matches_page
from nes_hf.teaching.names import prepare_names
from nes_hf.teaching.sentences import prepare_sentences

logger = logging.getLogger(__name__)

MOST_SENTENCES = 200_000


@dataclass
class Taught:
    """What a taught model knows, what is doubtful in that, and where its page of matches is."""

    names: list[Name]
    sentences: int
    findings: Findings
    page: Path | None = None


def source_digest(name: str | Path) -> str:
    """Return a digest of a file's place, or of a dataset's id."""
    return digest(str(Path(name).resolve() if Path(name).exists() else name))


def tally_sentences(texts: Iterable[str], source: str) -> dict[str, int]:
    """Return how often each sentence is given, and refuse more than can be taught."""
    counts: Counter[str] = Counter()
    for text in texts:
        counts[text] += 1
        if len(counts) > MOST_SENTENCES:
            raise NesError(
                f"{source} has over {MOST_SENTENCES:,} different sentences, the limit for teaching. So many are "
                "enough for `nes-hf train --recipe cpu`."
            )
    return dict(counts)


def sentence_lesson(model: NesModel, source: str, counts: dict[str, int]) -> Lesson:
    """Return a lesson of sentences, with the names that are found in them."""
    found = find_names(counts, model.nouns, common_words(entry.caption for entry in model.datastore.entries(20_000)))
    logger.info("Found %d names in the sentences%s", len(found), f": {some(found)}" if found else ".")
    return Lesson(source_digest(source), list(map(Name, found)), counts)


def _content(lesson: Lesson) -> Collection[str]:
    return lesson.sentences or {name_key(name.name) for name in lesson.names}


def _is_edit_of(new: Lesson, old: Lesson) -> bool:
    """Whether it is of the same kind, and from the same file or with half of their lines in common."""
    ours, theirs = _content(new), _content(old)
    overlaps = 2 * sum(line in theirs for line in ours) >= max(len(ours), len(theirs))
    return bool(new.sentences) == bool(old.sentences) and (new.source == old.source or overlaps)


def _merged(earlier: Sequence[Lesson], new: Sequence[Lesson]) -> list[Lesson]:
    kept = []
    for old in earlier:
        replaced = any(_is_edit_of(lesson, old) for lesson in new)
        fate = "are replaced by their edited version" if replaced else "are kept"
        logger.info("%d %s taught earlier %s.", len(_content(old)), "sentences" if old.sentences else "names", fate)
        kept += [] if replaced else [old]
    return sorted([*kept, *new], key=lambda lesson: not lesson.sentences)  # so that listed names overrule found ones


def add_lessons(
    model: NesModel, new: Sequence[Lesson], photos: torch.Tensor | None = None, domain_only: bool | None = None
) -> Lessons:
    """Return a model's lessons with these added, leaving the model as it is. `photos` are unlabelled features."""
    earlier = model.parts.lessons or Lessons([])
    lessons = Lessons(
        _merged(earlier.given, new), domain_only=earlier.domain_only if domain_only is None else domain_only
    )
    lists, counts = [lesson.names for lesson in lessons.given], count_sentences(lessons.given)
    same_sentences = earlier.sentences and list(earlier.sentences.counts.items()) == list(counts.items())
    lessons.trained_decoder = earlier.trained_decoder
    if photos is None and lists == [lesson.names for lesson in earlier.given]:
        lessons.names = earlier.names
    elif any(lists):
        lessons.names = prepare_names(model, lists, photos)
    if photos is None and same_sentences:
        lessons.sentences = earlier.sentences
    elif counts:
        lessons.sentences = prepare_sentences(model.encoder, counts, photos)
    for before, now in ((earlier.names, lessons.names), (earlier.sentences, lessons.sentences)):
        if before and now and before.hubness.any() and not now.hubness.any():
            logger.warning("The correction from unlabelled photos was for the earlier lessons. Pass --photos again.")
    return lessons


def review(model: NesModel) -> Taught:
    """Check what a model was taught, warn of what is doubtful, and return it."""
    lessons = model.parts.lessons or Lessons([])
    findings = check_names(model, lessons.names) if lessons.names else Findings()
    findings.warn()
    model.warn_of_calibration()
    return Taught(lessons.names.names if lessons.names else [], len(count_sentences(lessons.given)), findings)


def teach(
    output: str | Path,
    model: str | Path = STARTER,
    *,
    terms: str | Path | None = None,
    captions: Source | str | Path | None = None,
    photos: str | Path | None = None,
    domain_only: bool | None = None,
    encoding: str = "utf-8",
    overwrite: bool = False,
    **loading: Any,
) -> Taught:
    """Save a checkpoint that also knows the names in `terms` and the sentences in `captions`."""
    folder, source = Path(output), Source.of(captions) if captions else None
    was_taught = f"{FOLDER}/{RECORD}" in written_files(folder) and not (folder / "trainer_state.json").exists()
    check_new_folder(folder, "model.safetensors", overwrite or was_taught, [terms, source and source.name])
    new = [Lesson(source_digest(terms), read_names(terms, encoding))] if terms else []
    counts = tally_sentences((caption.text for caption in read_captions(source)), source.name) if source else {}
    paths, page = sample_photos(photos) if photos else [], name_beside(folder.resolve(), "{}-matches.html")
    if paths:
        check_new_file(page, overwrite=True)
        check_page_path(page, TITLE)
    loaded = load_model(model, trainable=True, **loading)
    if not (new or counts or loaded.parts.lessons):
        raise NesError("Give names with --terms, sentences with --captions, or both.")
    new += [sentence_lesson(loaded, source.name, counts)] if source else []
    paths, features = embed_sample(loaded.encoder, paths) if paths else ([], None)
    lessons = loaded.parts.lessons = add_lessons(loaded, new, features, domain_only)
    taught = review(loaded)
    write_card(loaded)
    loaded.save_pretrained(folder)
    if lessons.names and features is not None:
        write_matches_page(page, lessons.names, taught.findings, paths, features, loaded.calibration.temperature)
        taught.page = page
    return taught
