"""Keeping a general model general while it trains on a domain: it rehearses its own captions, and keeps them."""

import math
import random
from dataclasses import dataclass, replace

from nes_hf.modeling.datastore import Datastore
from nes_hf.modeling.errors import without_login
from nes_hf.modeling.lessons import Lesson
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.parts import ALIGNED_STARTER, earlier_encoder
from nes_hf.teaching.adding import add_lessons
from nes_hf.teaching.run import MOST_SENTENCES, review, sentence_lesson, tally_sentences
from nes_hf.training.arguments import NesArguments
from nes_hf.training.images import synthetic_shards

TRAINED_SINCE = "before the model was trained further"
Corpus = dict[str, list]  # the columns `caption` and `image_id`


def stays_general(model: NesModel, arguments: NesArguments, captions: int) -> bool:
    """Return whether this run continues the starter, or a taught model, on text that can be taught to it."""
    is_starter = model.parts.history.get("terms") and earlier_encoder(model.parts.encoder_record) != ALIGNED_STARTER
    has_other_data = arguments.datastore or arguments.streaming or arguments.images or synthetic_shards(arguments)
    return (
        bool(is_starter or model.memory.lessons)
        and not (arguments.domain_only or has_other_data)
        and captions <= MOST_SENTENCES
    )


@dataclass
class Rehearsal:
    """The everyday datastore that a model had, and the lesson of the domain that it trains on."""

    datastore: Datastore
    lesson: Lesson

    @classmethod
    def of(cls, model: NesModel, arguments: NesArguments, corpus: Corpus) -> "Rehearsal":
        """Return the rehearsal for a run on this corpus."""
        source = without_login(arguments.source.name)
        return cls(model.datastore, sentence_lesson(model, source, tally_sentences(corpus["caption"], source)))

    def mix(self, corpus: Corpus, arguments: NesArguments) -> tuple[Corpus, Corpus]:
        """Return the captions to retrieve from and those to train on, which hold several epochs in one.

        Each pass over the domain thus meets other everyday captions, which it cannot learn by heart.
        """
        size = len(corpus["caption"])
        passes = max(1, min(math.ceil(arguments.num_train_epochs), len(self.datastore) // size))
        rows = random.Random(arguments.seed).sample(range(len(self.datastore)), min(passes * size, len(self.datastore)))
        everyday: Corpus = {"caption": [self.datastore[row].caption for row in rows], "image_id": [None] * len(rows)}
        arguments.num_train_epochs /= passes
        return {key: corpus[key] + everyday[key] for key in everyday}, {
            key: corpus[key] * passes + everyday[key] for key in everyday
        }

    def finish(self, model: NesModel) -> None:
        """Give a trained model its everyday datastore back, teach it the domain, and check what it was taught."""
        model.use_datastore(self.datastore)
        model.outdate_calibration(TRAINED_SINCE)
        model.remember(lessons=replace(add_lessons(model, [self.lesson]), trained_decoder=True))
        review(model)
