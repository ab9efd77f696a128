"""A checkpoint's configuration: every setting that shapes a caption, by step. Those of the papers default to theirs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .hardware import FLOORS  # noqa: F401  (it must refuse an old transformers before the next import fails)

# isort: split
from transformers import PreTrainedConfig

from .errors import NesError
from .storage import FORMAT_VERSION

settings_group = dataclass(kw_only=True, eq=False, repr=False)


@settings_group
class EncoderSettings:
    """Encoding photos and captions."""

    encoder: str = "ViT-B-32"  # gives the vectors that the mapper and the judge read
    retrieval_encoder: str | None = "RN50"  # gives those by which captions are retrieved; None is `encoder`
    encoder_precision: str = "auto"  # with `fastest`, also int8 on a CPU where that is the quickest
    merged_tokens: int = 0  # in each layer of SigLIP's photo tower, which is quicker and less exact
    text_tower: str = "auto"  # `exact`, `quick`, or with `auto` the quick one for a long corpus on a CPU
    blank_range: float = 0.06  # an image whose normalised pixels differ by less, about 8 levels in 255, is blank


@settings_group
class RetrievalSettings:
    """Retrieving captions."""

    retrieved_captions: int = 9  # so many have their entities sorted
    fused_captions: int = 5  # the mapper attends to so many; 0 switches the fusion off
    hubness_depth: int = 32  # so many times the wanted captions are fetched before their hubness is taken off
    project_onto_datastore: bool = False  # replaces the photo's vector with DeCap's projection
    datastore_softness: float = 1.0  # its temperature, as a multiple of the encoder's own
    modality_gap: str = "none"  # how a photo's vector is moved to the captions' for the mapper
    projected_captions: int = 60  # so many are averaged by `projection`
    projection_softness: float = 2.0  # its temperature, as a multiple of the encoder's own
    rarity_sample: int = 5000  # so many of the datastore's captions show how rare a token or an n-gram is
    word_sample: int = 20_000  # so many show how common a word is, and which runs of words occur
    common_word_share: float = 5e-4  # a word in more of those would be a known noun if it were a noun


@settings_group
class EntitySettings:
    """Sorting entities into kept and rejected. A threshold of None is the encoder's own."""

    entity_source: str = "similarity"  # the rule that keeps an entity
    entity_templates: list | tuple = ("A photo of {}",)  # a term's vector is the mean over these
    prompt_template: str = "There are {} in the image."  # tells the decoder the kept entities
    plain_template: str | None = None  # tells a decoder that was trained for it to say its entities and no more
    key_entities: int = 3  # at most so many of the vocabulary's best terms are kept
    key_probability: float = 0.2  # the share of the softmax that such a term needs
    entity_threshold: float | None = None  # the cosine above which a retrieved entity is kept
    synonym_threshold: float | None = None  # two kept entities nearer than this count as one
    entity_votes: int = 5  # with `votes`, so many retrieved captions have to name an entity
    max_entities: int = 10  # the prompt lists at most so many


@settings_group
class NamingSettings:
    """Recalling names from the lexicon, where the checkpoint has one."""

    naming_softness: float = 1.0  # the temperature of the names' softmax, as a multiple of the encoder's own
    subject_shares: list | tuple = (0.15, 0.4, 0.75)  # the narrowest name with each share of the photo may be said
    least_region_share: float = 0.25  # a name with this share of any region is judged too
    region_names: int = 6  # at most so many of those
    least_kept_chance: float = 0.5  # an entity that is less likely is rejected
    plain_entities: int = 3  # a plain caption is written from at most so many, and a full one from one more


@settings_group
class MapperSettings:
    """Fusing and mapping to a prefix."""

    mapper_width: int = 768  # of its tokens
    mapper_layers: int = 8  # of its transformer
    mapper_heads: int = 8  # of its attention
    input_length: int = 10  # the photo's vector becomes so many tokens
    prefix_length: int = 10  # the decoder reads so many


@settings_group
class SuppressionSettings:
    """Suppressing what matches the rejected entities."""

    suppression: str = "fixed"  # how the parts of the prefix are selected
    suppressed_unit: str = "part"  # one head of one token, a whole `token`, or a `head` or `dimension` of all
    suppression_threshold: float = 0.5  # with `fixed`, the attention above which a part is selected
    suppression_strength: float = 0.3  # the paper's lambda, by which a selected part is scaled
    suppression_share: float = 0.01  # with `proportional`, the share of parts that is selected


@settings_group
class DecoderSettings:
    """The language and the shape of GPT-2."""

    language: str = "en"  # of the captions that it trains on and writes, as a tag such as de or zh
    decoder: str = "openai-community/gpt2"  # the pretrained model that it starts from
    decoder_width: int | None = None  # a narrower GPT-2 keeps only the pretrained token embeddings, projected
    decoder_layers: int | None = None  # it keeps so many of the first layers
    vocabulary_size: int | None = None  # it keeps the corpus's commonest tokens, and spells rarer words in pieces
    lora_rank: int = 0  # above 0, the decoder is frozen and trains through an adapter
    dropout: float = 0.1  # in training


@settings_group
class WritingSettings:
    """Writing candidates."""

    caption_from: str = "decoder"  # the best beam, the best of many `candidates`, or the `nearest` caption
    writer_precision: str = "auto"  # with `int8` or `fastest`, the decoder writes in int8 as the encoder would
    candidate_prompts: int = 5  # so many lists of entities are each written from
    retrieved_candidates: int = 10  # so many of the nearest captions are candidates too
    noun_candidates: int = 0  # so many of the nouns that best fit the photo are candidates by themselves
    guidance_weight: float = 0.0  # draws the decoder to the retrieved captions' wording
    guidance_tokens: int = 3  # so many last tokens are matched, which with the next one makes CIDEr's n-grams
    repeat_penalty: float = 0.0  # the cost of naming a thing twice, in decoding and in the choice
    content_rarity: float = 2.0  # in nats; a commoner token, such as "with", may be repeated
    short_length_penalty: float = 0.0  # beam search's length penalty when a short caption is asked for
    full_length_penalty: float = 2.0  # and when a full one is
    required_bonus: float = 4.0  # in nats: enough to bring a required word in where it fits, and not to force it


@settings_group
class SelectionSettings:
    """Choosing among candidates, and saying how sure the choice is."""

    consensus_captions: int = 60  # a candidate should agree with so many retrieved captions
    near_captions: int = 9  # so many of those count as near
    least_log_share: float = -14.0  # a noun's log share of a region counts as no less than this
    evidence_weight: float = 0.8  # the cost of an object that is expected to be invented
    coverage_weight: float = 0.3  # the worth of one that is expected to be present
    other_noun_weight: float = 0.0  # a noun that is no COCO object counts as this share of one, in both of those
    retrieved_penalty: float = 0.2  # a retrieved caption wins only where the decoder is clearly out of its domain
    unseen_run_penalty: float = 0.0  # the cost of each run of four words that the datastore lacks, as broken ones do
    nameless_penalty: float = 0.0  # the cost of naming no known noun, which leaves nothing to check
    colour_weight: float = 0.0  # the worth of a colour that all retrieved captions name
    word_weight: float = 0.08  # the worth of each word when a full caption is asked for, and its cost in a short one
    vague_worth: float = 0.4  # with a judge fitted to labels, a vague caption's worth, where a right one's is 1
    false_cost: float = 0.5  # and the cost of a false one
    detail_worth: float = 0.3  # and the worth of consensus with the retrieved captions, in a true one
    noun_weights: list | tuple = ()  # until calibrated: of a noun's log share of a region, or else of the whole,
    # and of its lift among the retrieved captions; then a bias
    confidence: dict | None = None  # the judge's logistic models, which `nes-hf calibrate` fits


@settings_group
class TagSettings:
    """Finding tags."""

    least_tag_chance: float = 0.57  # a noun that is this likely becomes a tag
    least_tag_log_share: float = -6.0  # an object that no retrieved caption names needs this in its best region
    least_tag_share: float = 0.15  # any other noun needs this share of the retrieved captions


@settings_group
class CheckingSettings:
    """Checking the claims of anyone's caption."""

    rival_nouns: int = 20  # a word competes with so many of the known nouns that are nearest to it
    same_word_cosine: float = 0.995  # a rival that is nearer than this is the word itself
    region_softness: float = 2.0  # times the encoder's temperature, in finding the regions that a noun is in
    surely_false: float = 0.03  # below this chance by its word alone, a claim's sentence is not read
    lone_sentence_weight: float = 0.2  # log odds for each logit by which a caption of one sentence fits its photo
    unfitted_doubt: float = 0.1  # before calibration, a noun below this chance is doubtful


@settings_group
class VerifyingSettings:
    """Verifying with a detector. A threshold of None goes by the kind of detector."""

    detector: str = "facebook/detr-resnet-50"  # any transformers detection or zero-shot detection model
    detector_size: int = 400  # the shorter side at which it sees a photo
    found_threshold: float | None = None  # the score at which an object is found
    denied_threshold: float | None = None  # the score below which it is denied
    found_in_prompt: int = 3  # so many of the largest found objects join the kept entities
    detector_trust: float = 1.0  # how far an object's chance in NES's captions rises toward the detector's score
    detector_log_odds: float = 4.0  # the most that the detector moves the log odds of a checked claim
    least_object_chance: float = 0.5  # another writer has to write again without an object that is less likely
    least_noun_chance: float = 0.15  # the same for any other noun, which is more often doubted wrongly
    least_told_chance: float = 0.8  # another writer is told a name of the lexicon that is this likely
    verify_retries: int = 3  # it writes again at most so often
    repeated_tokens: int = 5  # and may then not say so many tokens twice, since a model that is refused a word loops


@settings_group
class LessonSettings:
    """Recalling taught names, examples and sentences. A lead is in logits."""

    parent_lead: float = 0.5  # a name has to beat by this its parent, which stands for the kinds that are not listed
    everyday_lead: float = -1.0  # and by this the best everyday noun
    least_name_chance: float = 0.25  # a name is said if it is this likely
    least_name_lead: float = 1.2  # and so many times as likely as the next
    least_parent_chance: float = 0.5  # failing that, its parent is said if the names together are this likely
    listed_names: int = 5  # so many are reported
    least_listed_chance: float = 0.01  # if they are this likely
    least_likeness: float = 0.7  # a photo that is so like its examples shows a particular thing, at even odds
    least_person_likeness: float = 0.9  # the same for a person, since the encoder sees the scene and not the face
    likeness_softness: float = 0.04  # so much more likeness multiplies those odds by e
    parent_lag: float = 4.0  # the odds are even, too, where the parent fits so much worse than in the examples
    usual_photo_cosine: float = 0.45  # of unrelated photos, for an encoder that lacks their mean
    kind_likeness: float = 0.5  # a kind's name gains on photos that are more like its examples than this
    likeness_lead: float = 16.0  # by so much for each unit of likeness
    retrieved_sentences: int = 150  # so many of the nearest sentences are weighed
    sentence_softness: float = 2.0  # the temperature of their weights, as a multiple of the encoder's own
    compared_sentences: int = 3  # so many sentences and everyday captions show which lie nearer to a photo
    domain_lead: float = -2.0  # a photo is of their domain if the sentences lead by this
    sentence_lead: float = 2.0  # a taught sentence that leads captions and names by this needs no other's support
    least_support: float = 0.25  # any other needs this share of the nearest sentences to have its details
    least_lift: float = 0.05  # and this much more than any sentences would
    agreed_share: float = 0.5  # the photo shows a name that this share of the nearest sentences has
    guiding_sentences: int = 60  # so many guide a decoder that was trained on them


CHOICES = {
    "text_tower": ("auto", "exact", "quick"),
    "modality_gap": ("none", "projection", "moments"),
    "entity_source": ("similarity", "classifier", "votes", "all", "none"),
    "suppression": ("fixed", "top_k", "top_k_minus_one", "proportional", "none"),
    "suppressed_unit": ("part", "head", "token", "dimension"),
    "caption_from": ("decoder", "candidates", "nearest"),
}
# These fix the shapes of the weights, so a trained checkpoint cannot change them.
STRUCTURE = (
    *("encoder", "retrieval_encoder", "decoder", "decoder_width", "decoder_layers", "vocabulary_size", "lora_rank"),
    *("language", *MapperSettings.__annotations__),
)


class NesConfig(
    PreTrainedConfig,
    EncoderSettings,
    RetrievalSettings,
    EntitySettings,
    NamingSettings,
    MapperSettings,
    SuppressionSettings,
    DecoderSettings,
    WritingSettings,
    SelectionSettings,
    TagSettings,
    CheckingSettings,
    VerifyingSettings,
    LessonSettings,
):
    """Every setting of the model, and what follows from its parts."""

    model_type = "nes"

    format_version: int = FORMAT_VERSION
    feature_width: int = 512
    encoder_kinds: dict | None = None  # by the name in `encoder` and `retrieval_encoder`
    decoder_config: dict | None = None

    def get_text_config(self, *args: Any, **kwargs: Any) -> "NesConfig":
        """Return this config, since transformers would take `encoder` and `decoder` for nested ones."""
        return self

    @property
    def suppresses(self) -> bool:
        """Whether the settings reject entities and suppress them."""
        return self.suppression != "none" and self.entity_source in ("similarity", "votes")

    @classmethod
    def setting_names(cls) -> list[str]:
        """Return the names that `change`, recipes and flags take."""
        return list(SETTING_TYPES)

    @classmethod
    def from_settings(cls, **settings: Any) -> "NesConfig":
        """Return the config of a model that has yet to be trained."""
        config = cls(**settings)
        config.change(**settings)
        return config

    def change(self, **settings: Any) -> None:
        """Change settings of a trained model, refusing those that its weights depend on."""
        for name, value in settings.items():
            if name not in SETTING_TYPES:
                raise NesError(f"Unknown setting {name!r}. The settings are: {', '.join(SETTING_TYPES)}.")
            if name in STRUCTURE and value != getattr(self, name):
                raise NesError(f"{name} is fixed by the checkpoint, at {getattr(self, name)!r}.")
            setattr(self, name, value)
        self.check()

    @contextmanager
    def changed(self, **settings: Any) -> Iterator[None]:
        """Change settings for the length of a `with` block."""
        before = {name: getattr(self, name) for name in settings}
        try:
            self.change(**settings)
            yield
        finally:
            self.update(before)

    def check(self) -> None:
        """Refuse a setting of the wrong type or outside its range."""
        for name, kind in SETTING_TYPES.items():
            value = getattr(self, name)
            if not isinstance(value, kind) and not (isinstance(value, int) and isinstance(0.0, kind)):
                raise NesError(f"{name} cannot be {value!r}: it takes {getattr(kind, '__name__', kind)}.")
            if isinstance(value, int) and value < 0 and not name.endswith(("threshold", "lead", "log_share")):
                raise NesError(f"{name} cannot be negative.")
            if name in CHOICES and value not in CHOICES[name]:
                raise NesError(f"Unknown {name} {value!r}. Choose from: {', '.join(CHOICES[name])}.")
        if min(self.mapper_heads, self.mapper_layers, self.input_length, self.prefix_length) < 1:
            raise NesError("The mapper needs at least one head, layer, input token and prefix token.")
        if [isinstance(weight, int | float) for weight in self.noun_weights] not in ([], [True] * 4):
            raise NesError("noun_weights takes four numbers, or none.")
        if self.mapper_width % self.mapper_heads:
            raise NesError(f"mapper_width {self.mapper_width} does not divide into {self.mapper_heads} heads.")


SETTING_GROUPS = NesConfig.__bases__[1:]
SETTING_TYPES = {name: kind for group in SETTING_GROUPS for name, kind in group.__annotations__.items()}
