"""All that a model can recall for a photo, and the sorting of its entities: equations 4 to 6 and appendix F."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch

from .configuration_nes import NesConfig
from .datastore import Datastore, Entry
from .encoders import Calibration, Encoder
from .english import ENGLISH
from .errors import NesError
from .features import PhotoFeatures, queries_of, vectors_of
from .image_kinds import ImageKinds
from .language import Language
from .lessons import Lessons, Neighbours
from .lexicon import Lexicon, Shares
from .modality_gap import match_moments, project_onto_captions
from .objects import OBJECT_NAMES, kind_of, object_of
from .taught_names import Match, TaughtNames, singled_out
from .terms import Gram, Mention, Rarity, Scores, TermList, Vocabulary, count_ngrams, runs_of, words_of

BLANK = "A blank image."


class Subject(NamedTuple):
    """A name that a caption may open with."""

    name: str
    phrase: str
    chance: float | None = None  # if it was taught
    stand_in: str = ""  # then also the everyday noun that a decoder reads which has not learnt to copy names
    is_own: bool = False  # whether it is a particular thing's name, for which every decoder reads that noun


@dataclass
class Recollection:
    """What was recalled for one photo, or in training for one caption, before anything is written."""

    photo: PhotoFeatures
    rows: list[int] = field(default_factory=list)  # in the datastore, nearest first
    cosines: list[float] = field(default_factory=list)
    retrieved: list[Entry] = field(default_factory=list)
    kept: Scores = field(default_factory=dict)
    rejected: Scores = field(default_factory=dict)
    names: list[Match] = field(default_factory=list)  # the likeliest taught ones
    denied: list[str] = field(default_factory=list)  # what the user took out of a like photo's caption
    things: Shares | None = None  # of the lexicon
    places: Shares | None = None
    subjects: list[Subject] = field(default_factory=list)  # the taught first, and then from narrow to broad
    non_photo: tuple[str, float] | None = None  # the caption of an image that is no photo, and its lead in logits
    sentences: Neighbours | None = None  # the nearest taught ones, if the photo is of their domain
    mapper_input: torch.Tensor | None = None  # in place of the photo's vector, once the modality gap is closed
    fused_features: torch.Tensor | None = None  # (captions, width), where those are not the datastore's rows
    is_plain: bool = False  # whether the decoder is to say the kept entities and no more
    opening: str = ""  # the words that the decoder goes on from


def count_votes(retrieved: Sequence[Entry]) -> Counter[str]:
    """Return how many of the captions name each entity."""
    return Counter(entity for entry in retrieved for entity in entry.entities)


def word_shares(entries: Sequence[Entry]) -> dict[str, float]:
    """Return the share of the captions that have each word or term."""
    counts = Counter(word for entry in entries for word in {*words_of(entry.caption), *entry.entities})
    return {word: count / len(entries) for word, count in counts.items()}


def key_entities(cosines: torch.Tensor, most: int, probability: float, temperature: float) -> list[int]:
    """Return appendix F's rows of the `most` highest cosines (terms,) whose softmax passes `probability`."""
    top = (cosines / temperature).softmax(-1).topk(min(most, len(cosines)))
    return top.indices[top.values > probability].tolist()


def sort_by_similarity(key: Sequence[str], candidates: Scores, threshold: float) -> tuple[list[str], list[str]]:
    """Return the kept and the rejected by equations 4 to 6, from key entities and candidates' cosines."""
    others = sorted((name for name in candidates if name not in key), key=lambda name: -candidates[name])
    kept = [*key, *(name for name in others if candidates[name] > threshold)]
    return kept, [name for name in others if name not in kept]


def merge_synonyms(names: Sequence[str], vectors: torch.Tensor, threshold: float) -> list[str]:
    """Drop each name that nearly repeats an earlier one: the decoder would try to say both."""
    alike = (vectors @ vectors.T > threshold).tolist()
    distinct: list[int] = []
    for row in range(len(names)):
        if not any(alike[row][earlier] for earlier in distinct):
            distinct.append(row)
    return [names[row] for row in distinct]


@dataclass(frozen=True, eq=False)
class Memory:
    """The datastore, the names and the lessons. To change one, make a new memory with `dataclasses.replace`."""

    settings: NesConfig
    encoder: Encoder
    vocabulary: Vocabulary
    datastore: Datastore | None = None
    lessons: Lessons | None = None
    image_kinds: ImageKinds | None = None
    lexicon: Lexicon | None = None
    language: Language = ENGLISH

    @property
    def captions(self) -> Datastore:
        """The datastore, which only a model that is being assembled lacks."""
        if self.datastore is None:
            raise NesError("The model has no datastore yet. Call use_datastore.")
        return self.datastore

    @property
    def calibration(self) -> Calibration:
        """The encoder's calibration, under any thresholds that the settings give."""
        given = {name: getattr(self.settings, name) for name in ("entity_threshold", "synonym_threshold")}
        return replace(self.encoder.calibration, **{name: value for name, value in given.items() if value is not None})

    @property
    def temperature(self) -> float:
        """What a cosine is divided by to give a logit."""
        return self.encoder.calibration.temperature

    @property
    def is_judged(self) -> bool:
        """Whether candidates are chosen or get a confidence, which takes more captions and the photo's regions."""
        return self.settings.caption_from == "candidates" or bool(self.settings.confidence or self.lessons)

    @property
    def taught_names(self) -> TaughtNames | None:
        """The names of its lessons, if they have any."""
        return self.lessons.names if self.lessons else None

    @cached_property
    def nouns(self) -> TermList:
        """Every noun that the model can recognise in a caption."""
        own = self.vocabulary.terms | self.captions.terms
        return own | OBJECT_NAMES if self.language.is_english else own

    def object_of(self, noun: str) -> str | None:
        """Return the COCO class that a noun names, or None. The classes' words are English."""
        return object_of(noun) if self.language.is_english else None

    def kind_of(self, noun: str) -> str:
        """Return "person", "object" for any other COCO class, or else "noun"."""
        return kind_of(noun) if self.language.is_english else "noun"

    @cached_property
    def names(self) -> TermList:
        """Those nouns, and the lexicon's names."""
        return self.lexicon.terms_with(self.nouns) if self.lexicon else self.nouns

    def things_in(self, text: str) -> list[Mention]:
        """Return where a text names things, the taught ones too. A word such as "flies" is taken for a verb."""
        found = self.names.mentions(text)
        if self.lexicon:
            words = (text[start:end].lower() for _, start, end in found)
            is_verb = (word in self.common_words and not self.nouns.lookup(word) for word in words)
            pairs = zip(found, is_verb, strict=True)
            found = [one for one, verb in pairs if not verb or self.language.follows_article(text, one.start)]
            found = [one for one in self.language.heads(found) if one.term not in self.language.not_things]
        taught = self.taught_names.terms.mentions(text) if self.taught_names else []
        return taught + [one for one in found if all(one.end <= own.start or own.end <= one.start for own in taught)]

    def without_own_names(self, text: str) -> str:
        """Return a text as the encoder can read it, with "a dog" for Biscuit."""
        names = self.taught_names
        for term, start, end in reversed(names.terms.mentions(text)) if names and names.own else ():
            if names and term in names.own:
                parent = names.stand_in(names.rows[term])
                text = text[:start] + (self.phrase_of(parent) if term in names.terms.proper else parent) + text[end:]
        return text

    def lineage(self, name: str) -> list[str]:
        """Return a name, and those above it in the lexicon."""
        return self.lexicon.lineage(name) if self.lexicon else [name]

    def phrase_of(self, name: str) -> str:
        """Return a name with any article that it needs."""
        lexeme = self.lexicon.lexeme(name) if self.lexicon else None
        return lexeme.phrase if lexeme else self.language.phrase_of(name)

    def is_everyday(self, name: str, phrase: str) -> bool:
        """Return whether a name, as a phrase has it, is a known noun: "a biscuit" and "rice" are, "Biscuit" is not."""
        listed = self.names.lookup(name)
        is_bare = name.islower() and (self.language.is_plural(name) or self.phrase_of(listed or name) == name)
        return bool(listed) and (name != phrase or is_bare)

    def vectors_of(self, names: Sequence[str]) -> torch.Tensor:
        """Return the names' vectors, (names, width). Only one that is stored nowhere takes the text tower."""

        def vector(name: str) -> torch.Tensor:
            if name in self.vocabulary.terms.forms:
                return self.vocabulary[[name]][0]
            if (taught := self.taught_names) and (stored := taught.vector_of(name)) is not None:
                return stored
            listed = (tree.vectors[tree.rows[name]] for tree in self.lexicon or () if name in tree.rows)
            if (found := next(listed, None)) is not None:
                return found
            known = self.vocabulary.terms.lookup(object_of(name) or name) if self.lexicon else None
            return self.vocabulary[[known or name]][0]

        return torch.stack(list(map(vector, names))) if names else self.vocabulary[[]]

    @cached_property
    def sample(self) -> list[str]:
        """Some thousand of the datastore's captions."""
        return [entry.caption for entry in self.captions.entries(self.settings.rarity_sample)]

    @cached_property
    def rarity(self) -> Rarity:
        """How rare each n-gram is in the datastore."""
        return Rarity(count_ngrams(words_of(caption)) for caption in self.sample)

    @cached_property
    def usual_runs(self) -> set[Gram]:
        """The runs of words that the datastore's captions have."""
        return {run for entry in self.captions.entries(self.settings.word_sample) for run in runs_of(entry.caption)}

    @cached_property
    def usual_shares(self) -> dict[str, float]:
        """The share of the datastore's captions that have each word or term."""
        return word_shares(list(self.captions.entries(self.settings.word_sample)))

    def noun_shares(self, captions: Sequence[Sequence[str]]) -> Counter[str]:
        """Return the share of some captions' entities that have each noun. All words for one object count together."""
        counts = Counter(name for nouns in captions for name in {self.object_of(noun) or noun for noun in nouns})
        return Counter({name: count / len(captions) for name, count in counts.items()})

    @cached_property
    def usual_noun_shares(self) -> Counter[str]:
        """Those shares in the whole datastore."""
        return self.noun_shares([entry.entities for entry in self.captions.entries(self.settings.word_sample)])

    def best_nouns(self, photo: PhotoFeatures) -> list[str]:
        """Return the `noun_candidates` terms that best fit a photo."""
        count = self.settings.noun_candidates
        rows = key_entities(self.vocabulary.vectors @ photo.vector, count, 0, self.temperature) if count else []
        return [self.vocabulary.names[row] for row in rows]

    @cached_property
    def common_words(self) -> set[str]:
        """The words that are so common that they would be known nouns if they were nouns."""
        return {word for word, share in self.usual_shares.items() if share > self.settings.common_word_share}

    def noun_near(self, vector: torch.Tensor, besides: str = "") -> str:
        """Return the noun that best fits a vector, of those that several of its nearest captions name."""
        has_own_index = self.captions.features is None  # and not another encoder's
        rows = (
            self.captions.search(vector[None], self.settings.consensus_captions)[1][0].tolist() if has_own_index else []
        )
        votes = count_votes([self.captions[row] for row in rows if row >= 0])
        votes.pop(self.nouns.lookup(besides) or "", None)
        nouns = [noun for noun, count in votes.items() if 4 * count >= max(votes.values())] or self.vocabulary.names
        return nouns[int((self.vectors_of(nouns) @ vector).argmax())]

    def nearness(self, cosines: Sequence[float]) -> float:
        """Return the mean of the few highest cosines, by which taught sentences and the datastore are compared."""
        highest = sorted(cosines)[-self.settings.compared_sentences :]
        return sum(highest) / max(1, len(highest))

    def retrieve(
        self, photos: Sequence[PhotoFeatures], exclude: Sequence[Collection[int]] | None = None
    ) -> list[Recollection]:
        """Return each photo's nearest captions, without those whose marks are in `exclude`, and its names."""
        if not photos:
            return []
        settings, store, recalled = self.settings, self.captions, []
        wide = settings.consensus_captions if self.is_judged or settings.guidance_weight else 1
        projected = settings.projected_captions if settings.modality_gap == "projection" else 0
        count = max(settings.retrieved_captions, settings.fused_captions, wide, projected)
        cosines, rows = store.search_for_photos(queries_of(photos), count, settings.hubness_depth, exclude)
        for photo, near, found in zip(photos, cosines.tolist(), rows.tolist(), strict=True):
            found = [row for row in found if row >= 0]
            recalled.append(Recollection(photo, found, near[: len(found)], [store[row] for row in found]))
        if self.lessons:
            self._add_lessons(recalled, self.lessons)
        for one in recalled:
            one.subjects, one.non_photo = self._taught_subjects(one.names), self._non_photo(one.photo)
            if self.lexicon:
                self._add_lexicon(one, self.lexicon)
        return recalled

    def _non_photo(self, photo: PhotoFeatures) -> tuple[str, float] | None:
        if photo.is_blank:
            return BLANK, math.inf
        if not self.image_kinds or "outdated" in (self.settings.confidence or {}):
            return None
        caption, lead = self.image_kinds.lead(photo.vector)
        return (caption, lead / self.temperature) if lead >= 0 else None

    def _add_lexicon(self, recalled: Recollection, lexicon: Lexicon) -> None:
        temperature = self.settings.naming_softness * self.temperature
        recalled.things, recalled.places = (tree.shares(recalled.photo.views, temperature) for tree in lexicon)
        named = lexicon.things.climb(recalled.things.whole, self.settings.subject_shares)
        recalled.subjects += [Subject(lexeme.name, lexeme.phrase) for lexeme in named]

    def _taught_subjects(self, matches: Sequence[Match]) -> list[Subject]:
        """The best name if it stands out, and its parent if the names under that are likely together."""
        if not (names := self.taught_names) or not matches:
            return []
        (row, chance), stand_in = matches[0], names.stand_in(matches[0].row)
        name, parent, _ = names.names[row]
        kinds = ((names.names[match.row], match.chance) for match in matches)
        together = sum(chance for one, chance in kinds if one.parent == parent and one.name not in names.own)
        is_said = singled_out(matches, self.settings) and (name not in names.own or chance >= 0.5)
        said = {name: chance} if is_said else {}
        said |= {parent: together} if together >= self.settings.least_parent_chance and parent != name else {}
        phrases = {word: names.own[word].phrase if word in names.own else self.phrase_of(word) for word in said}
        return [Subject(word, phrase, said[word], stand_in, word in names.own) for word, phrase in phrases.items()]

    def _add_lessons(self, recalled: Sequence[Recollection], lessons: Lessons) -> None:
        settings, vectors = self.settings, vectors_of([one.photo for one in recalled])
        if lessons.names:
            found = lessons.names.recognise(vectors, settings, self.temperature, lessons.domain_only)
            for one, matches in zip(recalled, found, strict=True):
                one.names = matches
        if lessons.examples:
            for one in recalled:
                one.denied = lessons.examples.denied(one.photo.vector, settings)
        if lessons.sentences:
            for one in recalled:
                near = lessons.sentences.retrieve(one.photo.vector, settings, self.temperature)
                least = self.nearness(one.cosines) + settings.domain_lead * self.temperature
                one.sentences = near if lessons.domain_only or self.nearness(near.cosines) >= least else None

    def _sorted(self, recalled: Recollection) -> Recollection:
        settings, vocabulary, calibration = self.settings, self.vocabulary, self.calibration
        vector, source = recalled.photo.vector, settings.entity_source
        votes = count_votes(recalled.retrieved[: settings.retrieved_captions])
        kept: list[str] = []
        rejected: list[str] = []
        if source == "votes":
            kept = [name for name, count in votes.most_common() if count >= settings.entity_votes]
            rejected = [name for name in votes if name not in kept]
        elif source == "all":
            kept = [name for name, _ in votes.most_common()]
        elif source != "none":
            cosines = vocabulary.vectors @ vector
            rows = key_entities(cosines, settings.key_entities, settings.key_probability, calibration.temperature)
            candidates = vocabulary.scores(list(votes), vector) if source == "similarity" else {}
            key = [vocabulary.names[row] for row in rows]
            kept, rejected = sort_by_similarity(key, candidates, calibration.entity_threshold)
            kept = merge_synonyms(kept, vocabulary[kept], calibration.synonym_threshold)
        if subject := next((one.name for one in recalled.subjects if one.chance is None), None):
            kept = self.led_by(subject, kept)
            rejected = [name for name in rejected if name not in self.lineage(subject)]
        return self.with_entities(recalled, kept[: settings.max_entities], rejected)

    def led_by(self, subject: str, entities: Sequence[str]) -> list[str]:
        """Return a subject and those entities that are not the same thing by another name."""
        above, anyone = self.lineage(subject), self.language.anyone
        lines = ((name, self.lineage(self.names.lookup(name) or name)) for name in entities)
        others = [
            name for name, line in lines if not (line[0] in above or subject in line or anyone in {*line} & {*above})
        ]
        return [subject, *others] if above[1:] else list(entities)

    def with_entities(self, recalled: Recollection, kept: Sequence[str], rejected: Sequence[str]) -> Recollection:
        """Return a recollection with these entities, each with its cosine."""

        def scores(names: Sequence[str]) -> Scores:
            return dict(zip(names, (self.vectors_of(names) @ recalled.photo.vector).tolist(), strict=True))

        return replace(recalled, kept=scores(kept), rejected=scores(rejected))

    def sort_entities(self, recalled: Sequence[Recollection]) -> list[Recollection]:
        """Return the recollections with their entities sorted into kept and rejected."""
        return list(map(self._sorted, recalled))

    def _across_gap(self, recalled: Recollection) -> torch.Tensor | None:
        settings, vector = self.settings, recalled.photo.vector
        if settings.modality_gap == "projection" and (rows := recalled.rows[: settings.projected_captions]):
            captions = self.captions.features_of(torch.tensor(rows))
            scores = captions @ vector - self.captions.hubness_of(torch.tensor(rows))
            return project_onto_captions(scores, captions, settings.projection_softness * self.temperature)
        if settings.modality_gap != "moments":
            return None
        if self.encoder.moments is None:
            raise NesError("modality_gap: moments needs an encoder from `nes-hf fit-encoder --photos`.")
        return match_moments(vector, self.encoder.moments)

    def project_onto_datastore(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return DeCap's projection of photos' vectors onto all the datastore's captions."""
        captions = torch.cat(list(self.captions.all_features()))
        blocks, temperature = vectors.split(256), self.settings.datastore_softness * self.temperature
        return torch.cat([project_onto_captions(block @ captions.T, captions, temperature) for block in blocks])

    def close_gap(self, recalled: Sequence[Recollection]) -> list[Recollection]:
        """Return the recollections with each photo's vector moved to where captions lie, as the settings say."""
        if not self.settings.project_onto_datastore:
            return [replace(one, mapper_input=self._across_gap(one)) for one in recalled]
        moved = self.project_onto_datastore(vectors_of([one.photo for one in recalled]))
        return [replace(one, photo=replace(one.photo, vector=to)) for one, to in zip(recalled, moved, strict=True)]

    def recall(
        self, photos: Sequence[PhotoFeatures], exclude: Sequence[Collection[int]] | None = None
    ) -> list[Recollection]:
        """Retrieve for each photo, sort its entities and close the modality gap."""
        return self.close_gap(self.sort_entities(self.retrieve(photos, exclude)))
