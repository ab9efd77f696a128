"""Teaching a model from a user's files, and saving it as an ordinary checkpoint."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from nes_hf.captioning.edits import Edits, read_edits
from nes_hf.data.captions import Source, read_captions
from nes_hf.data.destinations import check_new_file, check_new_folder, check_writable
from nes_hf.data.folders import some
from nes_hf.data.name_lists import name_key, read_names
from nes_hf.data.pages import check_page_path
from nes_hf.features.photos import CachedEncoding
from nes_hf.hub.cards import write_card
from nes_hf.hub.loading import STARTER, load_model, locate
from nes_hf.modeling.errors import NesError, without_login
from nes_hf.modeling.lessons import FOLDER, RECORD, Lesson, Lessons, count_sentences
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.storage import digest, locked, name_beside, written_files
from nes_hf.modeling.taught_names import Name
from nes_hf.parsing.language_tags import base_of, name_of
from nes_hf.preparation.hubness import embed_sample, sample_photos
from nes_hf.preparation.languages import check_language
from nes_hf.teaching.adding import add_lessons
from nes_hf.teaching.checks import Findings, check_names
from nes_hf.teaching.corrections import Corrected, Learned, correction_lesson
from nes_hf.teaching.examples import example_lesson, find_examples
from nes_hf.teaching.finding import find_names, find_new_subjects
from nes_hf.teaching.matches_page import TITLE, write_matches_page

logger = logging.getLogger(__name__)

MOST_SENTENCES = 200_000


@dataclass
class Taught:
    """What a taught model knows, what is doubtful in that, and where its page of matches is."""

    names: list[Name]
    sentences: int
    findings: Findings
    page: Path | None = None
    examples: int = 0
    own_names: list[str] = field(default_factory=list)  # which only their examples can find
    learned: list[Learned] = field(default_factory=list)  # from each correction


def source_digest(name: str | Path, *part: str | None) -> str:
    """Return a digest of a file's place or a dataset's id, and of any column or split that was chosen in it."""
    return digest(str(Path(name).resolve() if Path(name).exists() else without_login(str(name))), *filter(None, part))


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


def names_in(model: NesModel, counts: dict[str, int]) -> list[Name]:
    """Return the names that are found in sentences."""
    language, nouns = model.memory.language, model.memory.nouns
    found = find_names(counts, nouns) if language.is_english else find_new_subjects(counts, nouns, language)
    logger.info("Found %d names in the sentences%s", len(found), f": {some(found)}" if found else ".")
    return list(map(Name, found))


def sentence_lesson(model: NesModel, source: str, counts: dict[str, int]) -> Lesson:
    """Return a lesson of sentences, with the names that are found in them."""
    return Lesson(source_digest(source), names_in(model, counts), counts)


def review(model: NesModel) -> Taught:
    """Check what a model was taught, warn of what is doubtful, and return it."""
    lessons = model.memory.lessons or Lessons([])
    findings = check_names(model, lessons.names) if lessons.names else Findings()
    findings.warn()
    model.judge.warn_of_calibration()
    names, own = (lessons.names.names, list(lessons.names.own)) if lessons.names else ([], [])
    examples = sum(len(lesson.examples) for lesson in lessons.given)
    return Taught(names, len(count_sentences(lessons.given)), findings, None, examples, own)


def _corrections(model: NesModel, output: str | Path, edits: Edits) -> tuple[Lesson, list[Learned]]:
    """Refuse an output that neither teaches anything nor takes an earlier correction back."""
    own = model.config.language
    if other := next((edit.language for edit in edits.edited if base_of(edit.language) != base_of(own)), None):
        raise NesError(
            f"The captions in {output} are in {name_of(other)}, and the model reads {name_of(own)}. Correct captions "
            "in the model's own language, or teach the photos with --examples."
        )
    source, photos = source_digest(output, "corrections"), [edit.photo.photo for edit in edits.edited]
    encoded = zip(edits.edited, CachedEncoding.of(model).readable(photos), strict=True)
    corrected = [Corrected(edit.photo.file_name, photo, *edit[1:4]) for edit, photo in encoded if photo]
    lesson, learned = correction_lesson(model.memory, source, corrected, edits.unedited)
    if not (lesson.examples or any(one.source == source for one in (model.memory.lessons or Lessons([])).given)):
        if edits.edited:
            raise NesError(f"No edit in {output} puts a name in or takes one out. Nothing was taught.")
        raise NesError(f"No caption in {output} was edited, so there is nothing to learn from it.")
    return lesson, learned


def _is_same_model(first: NesModel, second: NesModel) -> bool:
    """Whether they differ in no more than their lessons and settings."""
    ours, theirs = first.state_dict(), second.state_dict()
    return (
        first.parts.encoder_record == second.parts.encoder_record
        and first.datastore.lines == second.datastore.lines
        and ours.keys() == theirs.keys()
        and all(torch.equal(ours[name], theirs[name]) for name in ours)
    )


def _resume(folder: Path, base: str | Path | None, **loading: Any) -> tuple[NesModel, list[Lesson]]:
    """The model that was taught into a folder, and those lessons of `base` that it lacks."""
    model = load_model(folder, trainable=True, **loading)
    if base is None or Path(locate(base)).resolve() == folder.resolve():
        return model, []
    if not _is_same_model(model, other := load_model(base, trainable=True, **loading)):
        raise NesError(
            f"{folder} was taught from another model than {base}. Leave out --model to add to its lessons, name "
            "another --output, or pass --overwrite to discard them."
        )
    known = {lesson.source for lesson in (model.memory.lessons or Lessons([])).given}
    return model, [lesson for lesson in (other.memory.lessons or Lessons([])).given if lesson.source not in known]


def _lessons_of(name: str | Path, model: NesModel, has_photos: bool) -> Lessons:
    """Another model's lessons. Its vectors, and so its correction from photos, hold only for the same encoder."""
    other = load_model(name, device="cpu")
    if not (lessons := other.memory.lessons):
        raise NesError(f"{name} was taught nothing, so --lessons-from has nothing to take.")
    if base_of(theirs := other.config.language) != base_of(model.config.language) and lessons.sentences:
        raise NesError(f"{name} was taught sentences in {name_of(theirs)}, which this model does not write.")
    if other.parts.encoder.fingerprint == model.parts.encoder.fingerprint:
        return lessons
    if not has_photos and any(part and part.hubness.any() for part in (lessons.names, lessons.sentences)):
        logger.info("%s has another encoder, and stores no photos. Give --photos again for their correction.", name)
    if lessons.examples:
        logger.warning("%s has another encoder, so its examples and corrections stay behind. Teach them again.", name)
    own = {name_key(word) for word in lessons.names.own} if lessons.names else set()
    given = [
        Lesson(one.source, [n for n in one.names if name_key(n.name) not in own], one.sentences)
        for one in lessons.given
    ]
    return Lessons([one for one in given if one.names or one.sentences], domain_only=lessons.domain_only)


def _claim_source(model: NesModel, name: str | Path, split: str | None, column: str | None) -> str:
    """Each column of a file is a lesson of its own. The first that is chosen corrects a reading without one."""
    unchosen, chosen = source_digest(name, split), source_digest(name, split, column)
    for lesson in (model.memory.lessons or Lessons([])).given:
        if lesson.source == unchosen:
            lesson.source = chosen
    return chosen


def teach(
    output: str | Path,
    model: str | Path | None = None,
    *,
    terms: str | Path | None = None,
    column: str | None = None,
    captions: Source | str | Path | None = None,
    examples: str | Path | None = None,
    corrections: str | Path | None = None,
    lessons_from: str | Path | None = None,
    photos: str | Path | None = None,
    domain_only: bool | None = None,
    encoding: str = "utf-8",
    overwrite: bool = False,
    **loading: Any,
) -> Taught:
    """Save or add to a checkpoint that knows names, sentences, example photos, corrections and another's lessons."""
    folder, source = Path(output), Source.of(captions) if captions else None
    if source and column and not terms:
        source = replace(source, column=column)
    check_writable(folder)
    with locked(folder, "teach", wait=False):  # from reading the earlier lessons to saving them with the new
        was_taught = f"{FOLDER}/{RECORD}" in written_files(folder) and not (folder / "trainer_state.json").exists()
        check_new_folder(folder, "model.safetensors", overwrite or was_taught, [terms, source and source.name])
        listed = read_names(terms, encoding, column) if terms else []
        counts = tally_sentences((caption.text for caption in read_captions(source)), source.name) if source else {}
        shown, edits = find_examples(examples) if examples else {}, read_edits(corrections) if corrections else None
        paths, page = sample_photos(photos) if photos else [], name_beside(folder.resolve(), "{}-matches.html")
        if paths:
            check_new_file(page, overwrite=True)
            check_page_path(page, TITLE)
        if was_taught and not overwrite:
            loaded, new = _resume(folder, model, **loading)
        else:
            loaded, new = load_model(model or STARTER, trainable=True, **loading), []
        taken = _lessons_of(lessons_from, loaded, bool(paths)) if lessons_from else None
        if not (listed or counts or shown or edits or taken or loaded.memory.lessons):
            raise NesError("Give names with --terms, sentences with --captions, --examples or --corrections.")
        if counts:
            check_language(list(counts), loaded.config.language, is_named=not loaded.memory.language.is_english)
        learned: list[Learned] = []
        if corrections and edits:
            lesson, learned = _corrections(loaded, corrections, edits)
            new.append(lesson)
        if examples:
            new.append(example_lesson(loaded, source_digest(examples, "examples"), shown))
        if terms:
            new.append(Lesson(_claim_source(loaded, terms, None, column), listed))
        if source:
            names = [] if terms else names_in(loaded, counts)
            new.append(Lesson(_claim_source(loaded, source.name, source.split, source.column), names, counts))
        paths, features = embed_sample(CachedEncoding.of(loaded), paths) if paths else ([], None)
        loaded.remember(lessons=(lessons := add_lessons(loaded, new, features, domain_only, taken)))
        taught = replace(review(loaded), learned=learned)
        write_card(loaded)
        loaded.save_pretrained(folder)
    if lessons.names and features is not None:
        write_matches_page(page, lessons.names, taught.findings, paths, features, loaded.memory)
        taught.page = page
    return taught
