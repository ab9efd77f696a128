"""Stage one: from captions to a trainer."""

import logging
import math
from collections.abc import Iterator
from typing import Any

from transformers import set_seed

from nes_hf.data.captions import Caption, load_captions
from nes_hf.data.pairs import Pair, read_pairs
from nes_hf.evaluation.benchmark import Benchmark, Item
from nes_hf.evaluation.scoring import tally_captions
from nes_hf.evaluation.tokenizer import needs_characters
from nes_hf.features.embedding import embed_captions
from nes_hf.features.photos import CachedEncoding
from nes_hf.features.processes import Processes, sharing_work
from nes_hf.hub.loading import STARTER, load_model, open_encoders
from nes_hf.modeling.configuration_nes import NesConfig
from nes_hf.modeling.datastore import image_mark
from nes_hf.modeling.decoder import pad_tokens
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.parts import earlier_encoder
from nes_hf.modeling.terms import TermList
from nes_hf.modeling.writer import Options
from nes_hf.parsing.language_tags import is_english
from nes_hf.preparation.entities import find_entities
from nes_hf.preparation.fitting import prepare_encoder
from nes_hf.preparation.indexing import build_datastore
from nes_hf.preparation.languages import check_language
from nes_hf.training.arguments import NesArguments
from nes_hf.training.assembly import assemble, make_vocabulary, open_decoder
from nes_hf.training.batches import CaptionBatches
from nes_hf.training.examples import Examples, Preparer
from nes_hf.training.images import load_images, synthetic_shards
from nes_hf.training.rehearsal import Rehearsal, stays_general
from nes_hf.training.trainer import NesTrainer, Validation

logger = logging.getLogger(__name__)

MOST_EPOCHS = 20  # to which `least_steps` may stretch a run
UNTAGGED_NOUN_SHARE = 0.4  # what an entity counts for where verbs and adjectives are entities too


def _continued_model(
    settings: dict[str, Any], arguments: NesArguments, captions: list[str], precision: str
) -> NesModel:
    model = load_model(str(arguments.model), device="cpu", settings=settings)
    tag, known = model.config.language, model.memory.vocabulary.terms
    check_language(captions, tag, is_named="language" in settings or not is_english(tag))
    for encoder in (model.parts.encoder, model.parts.retrieval_encoder):
        encoder.place(arguments.device, precision).check_reachable()
    if adds_terms := arguments.terms or arguments.fresh_terms:
        known |= find_entities(captions, tag, arguments.terms, arguments.spacy_model)[1]
    if adds_terms or "entity_templates" in settings:
        model.remember(vocabulary=make_vocabulary(known, model.config, model.parts.encoder))
    return model


def _model(settings: dict[str, Any], arguments: NesArguments, captions: list[str]) -> NesModel:
    precision = settings.get("encoder_precision", arguments.precision)
    if arguments.model:
        return _continued_model(settings, arguments, captions, precision)
    config = NesConfig.from_settings(**settings)
    check_language(captions, config.language, is_named="language" in settings)
    shards = synthetic_shards(arguments) if config.encoder == STARTER else None
    if shards and (earlier := earlier_encoder(shards.settings["encoders"])):
        logger.warning("%s was made with an earlier starter's encoder, so %s is used.", shards.folder, earlier)
        config.encoder = earlier
    encoders = open_encoders(config.encoder, config.retrieval_encoder, arguments.device, precision)
    # A narrow decoder takes only English tokens from a pretrained one, which are of no use in another language.
    decoder = open_decoder(config.decoder) if is_english(config.language) or not config.decoder_width else None
    language, terms = find_entities(captions, config.language, arguments.terms, arguments.spacy_model)
    if not (language.pipeline or arguments.terms):  # or a single word would beat most true sentences
        config.evidence_weight *= UNTAGGED_NOUN_SHARE
    for encoder in encoders:
        encoder.text_tower = config.text_tower
        prepare_encoder(encoder, captions, language)
    set_seed(arguments.seed)
    sample = captions[:: len(captions) // 200_000 + 1]
    sample = list(map(language.tidy, sample)) if arguments.tidy_captions else sample
    return assemble(config, encoders, decoder, terms, sample, language)


def _inherit_noise(model: NesModel, arguments: NesArguments) -> None:
    for stage in model.parts.history.get("stages", []):
        for name in stage["settings"].keys() & {"input_noise", "query_noise"}:
            setattr(arguments, name, stage["settings"][name])


def photo_validation(model: NesModel, pairs: list[Pair], arguments: NesArguments) -> Validation:
    """Return a function that gives the model's current loss and CIDEr on these photos."""
    images = [pair.image for pair in pairs]
    embed = CachedEncoding(model.parts.encoder, model.parts.retrieval_encoder)
    recalled = model.memory.recall(
        embed([pair.path for pair in pairs], images), [[image_mark(image)] for image in images]
    )
    items = [Item(Caption("", pair.image), pair.captions) for pair in pairs]
    by_character = needs_characters([item.references[0] for item in items])
    benchmark = Benchmark(items, TermList({}), False, by_character, language=model.config.language)

    def validate() -> dict[str, float]:
        said, loss, tokens, size = [], 0.0, 0, arguments.per_device_eval_batch_size
        for start in range(0, len(pairs), size):
            said += [best.caption for best, *_ in model.describe(recalled[start : start + size], Options())]
            first = [
                model.memory.language.tidy(pair.captions[0]) if arguments.tidy_captions else pair.captions[0]
                for pair in pairs[start : start + size]
            ]
            labels = pad_tokens(model.processor.encode(first), -100)[0][:, : arguments.max_caption_tokens]
            inputs = model.writer.condition(recalled[start : start + size])
            loss += float(model(labels=labels.to(model.device), num_items_in_batch=1, **inputs).loss)
            tokens += int((labels >= 0).sum())
        return {"loss": loss / tokens, "cider": tally_captions(said, benchmark).scores()["cider"]}

    return validate


def _read_data(arguments: NesArguments) -> tuple[Any, dict[str, list], list[Pair]]:
    """The corpus, as much of it as the datastore takes, and the photos for validation."""
    if arguments.streaming and arguments.max_steps < 1:
        raise NesError("A stream has no known length, so --streaming needs --max-steps.")
    if bool(arguments.eval_captions) != bool(arguments.eval_images):
        raise NesError("Validation needs both --eval-captions and --eval-images.")
    corpus = load_captions(arguments.source, arguments.streaming)
    opening = next(corpus.iter(arguments.datastore_size)) if arguments.streaming else corpus.to_dict()
    references, photos = arguments.eval_captions, arguments.eval_images
    return corpus, opening, read_pairs(references, photos, "validation") if references and photos else []


def prepare_together(settings: dict[str, Any], arguments: NesArguments, processes: Processes) -> None:
    """Tag and embed the captions with every process taking a part, so that each machine's cache holds them all."""
    with processes.first_on_each_machine():
        captions = _read_data(arguments)[1]["caption"]
    with sharing_work():
        parts = _model(settings, arguments, captions).parts
        for encoder in dict.fromkeys((parts.encoder, parts.retrieval_encoder)):
            embed_captions(encoder, captions)


def stage_one(settings: dict[str, Any], arguments: NesArguments) -> NesTrainer:
    """Prepare the captions and return their trainer. What can be refused is, before anything is embedded."""
    corpus, opening, pairs = _read_data(arguments)
    model = _model(settings, arguments, opening["caption"])
    if arguments.inherit_noise and model.config.modality_gap == "projection":
        _inherit_noise(model, arguments)
    if arguments.datastore:
        model.use_datastore(arguments.datastore, embed_captions)
    images = load_images(arguments, model.parts)
    rehearsal, stored = None, opening
    if stays_general(model, arguments, len(opening["caption"])):
        rehearsal = Rehearsal.of(model, arguments, opening)
        stored, opening = rehearsal.mix(opening, arguments)
    elif arguments.domain_only:
        model.remember(lessons=None)
    if not arguments.datastore:
        terms = model.memory.vocabulary.terms
        model.use_datastore(
            build_datastore(
                model.parts.encoder,
                model.parts.retrieval_encoder,
                stored["caption"],
                stored["image_id"],
                terms,
                arguments.index,
            )
        )

    prepare = Preparer(model, arguments, images, opening["caption"])
    whole = None if arguments.streaming else prepare(opening["caption"], opening["image_id"])

    def chunks() -> Iterator[Examples]:
        if not arguments.streaming:
            return filter(None, [whole])
        return filter(
            None, (prepare(chunk["caption"], chunk["image_id"]) for chunk in corpus.iter(arguments.stream_chunk))
        )

    steps_per_epoch = math.ceil(len(whole or ()) / arguments.step_size)
    if arguments.max_steps < 1:
        least = min(arguments.least_steps, MOST_EPOCHS * steps_per_epoch)
        arguments.max_steps = max(1, least, math.ceil(arguments.num_train_epochs * steps_per_epoch))
    validate = photo_validation(model, pairs, arguments) if pairs else None
    for encoder in (model.parts.encoder, model.parts.retrieval_encoder):
        encoder.unload()
    model.datastore.release()
    batches = CaptionBatches(model, arguments, chunks, prepare.input_noise)
    trainer = NesTrainer(model, arguments, batches, validate, steps_per_epoch=steps_per_epoch)
    trainer.finish = rehearsal.finish if rehearsal else None
    return trainer
