"""The configuration of a checkpoint: every group of settings, and the one way to change them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .versions import FLOORS  # noqa: F401  (it must refuse an old transformers before the next import fails)

# isort: split
from transformers import PreTrainedConfig

from .errors import NesError
from .storage import FORMAT_VERSION

settings_group = dataclass(kw_only=True, eq=False, repr=False)


@settings_group
class EncoderSettings:
    """Embedding photos and captions."""

    encoder: str = "ViT-B-32"
    retrieval_encoder: str | None = "RN50"  # None: the same as `encoder`
    encoder_precision: str = "auto"  # fastest: also int8, on a CPU where that is the quickest
    merged_tokens: int = 0  # in each layer of SigLIP's photo tower, which is quicker and less exact
    text_tower: str = "auto"  # exact, quick, or auto: the quick one for a long corpus on a CPU


@settings_group
class RetrievalSettings:
    """Retrieving captions."""

    retrieved_captions: int = 9  # whose entities are sorted
    fused_captions: int = 5  # that the mapper attends to; 0 switches the fusion off
    project_onto_datastore: bool = False  # DeCap
    modality_gap: str = "none"  # how a photo's vector is moved to the captions' for the mapper
    projected_captions: int = 60  # for `projection`
    projection_softness: float = 2.0  # its temperature, as a multiple of the encoder's own


@settings_group
class EntitySettings:
    """Sorting entities into kept and rejected. A threshold of None is the encoder's own."""

    entity_source: str = "similarity"
    entity_templates: list | tuple = ("A photo of {}",)
    prompt_template: str = "There are {} in the image."
    key_entities: int = 3
    key_probability: float = 0.2
    entity_threshold: float | None = None
    synonym_threshold: float | None = None
    entity_votes: int = 5
    max_entities: int = 10


@settings_group
class MapperSettings:
    """Fusing and mapping to a prefix."""

    mapper_width: int = 768
    mapper_layers: int = 8
    mapper_heads: int = 8
    input_length: int = 10
    prefix_length: int = 10


@settings_group
class SuppressionSettings:
    """Suppressing what matches the rejected entities."""

    suppression: str = "fixed"
    suppression_threshold: float = 0.5
    suppression_strength: float = 0.3  # lambda
    suppression_share: float = 0.01  # for `proportional`


@settings_group
class DecoderSettings:
    """Writing with GPT-2."""

    decoder: str = "openai-community/gpt2"
    decoder_width: int | None = None  # a narrower GPT-2 keeps only the pretrained token embeddings, projected
    decoder_layers: int | None = None
    vocabulary_size: int | None = None  # keep the corpus's commonest tokens; rarer words are spelled in pieces
    lora_rank: int = 0  # above 0, the decoder is frozen and trains through an adapter
    dropout: float = 0.1


@settings_group
class SelectionSettings:
    """Choosing among candidates, and saying how sure the choice is."""

    caption_from: str = "decoder"
    consensus_captions: int = 60
    candidate_prompts: int = 5
    retrieved_candidates: int = 10
    evidence_weight: float = 0.8  # the cost of an object that is expected to be invented
    coverage_weight: float = 0.3  # the worth of one that is expected to be present
    other_noun_weight: float = 0.0  # a noun that is no COCO object counts as this share of one, in both of those
    detector_trust: float = 1.0  # how far an object's chance rises toward a detector's score for it
    retrieved_penalty: float = 0.2  # a retrieved caption wins only where the decoder is clearly out of its domain
    guidance_weight: float = 0.0  # draws the decoder to the retrieved captions' wording
    repeat_penalty: float = 0.0  # the cost of naming a thing twice, in decoding and in the choice
    colour_weight: float = 0.0  # the worth of a colour that all retrieved captions name
    confidence: dict | None = None  # set by `nes-hf calibrate`


@settings_group
class DetectorSettings:
    """Verifying with a detector. A threshold of None goes by the kind of detector."""

    detector: str = "facebook/detr-resnet-50"
    detector_size: int = 400
    found_threshold: float | None = None
    denied_threshold: float | None = None


CHOICES = {
    "text_tower": ("auto", "exact", "quick"),
    "modality_gap": ("none", "projection", "moments"),
    "entity_source": ("similarity", "classifier", "votes", "all", "none"),
    "suppression": ("fixed", "top_k", "top_k_minus_one", "proportional", "none"),
    "caption_from": ("decoder", "candidates", "nearest"),
}
# These fix the shapes of the weights, so a trained checkpoint cannot change them.
STRUCTURE = (
    *("encoder", "retrieval_encoder", "decoder", "decoder_width", "decoder_layers", "vocabulary_size", "lora_rank"),
    *MapperSettings.__annotations__,
)


class NesConfig(
    PreTrainedConfig,
    EncoderSettings,
    RetrievalSettings,
    EntitySettings,
    MapperSettings,
    SuppressionSettings,
    DecoderSettings,
    SelectionSettings,
    DetectorSettings,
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
            if isinstance(value, int) and value < 0 and "threshold" not in name:
                raise NesError(f"{name} cannot be negative.")
            if name in CHOICES and value not in CHOICES[name]:
                raise NesError(f"Unknown {name} {value!r}. Choose from: {', '.join(CHOICES[name])}.")
        if min(self.mapper_heads, self.mapper_layers, self.input_length, self.prefix_length) < 1:
            raise NesError("The mapper needs at least one head, layer, input token and prefix token.")
        if self.mapper_width % self.mapper_heads:
            raise NesError(f"mapper_width {self.mapper_width} does not divide into {self.mapper_heads} heads.")


SETTING_GROUPS = NesConfig.__bases__[1:]
SETTING_TYPES = {name: kind for group in SETTING_GROUPS for name, kind in group.__annotations__.items()}
