"""Every setting of the model. docs/method.md ties them to the paper."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .versions import FLOORS  # noqa: F401  (it must refuse an old transformers before the next line fails)

# isort: split
from transformers import PreTrainedConfig

from .errors import NesError
from .storage import FORMAT_VERSION

CHOICES = {
    "entity_source": ("similarity", "classifier", "votes", "all", "none"),
    "suppression": ("fixed", "top_k", "top_k_minus_one", "proportional", "none"),
    "caption_from": ("decoder", "candidates", "nearest"),
}
# These fix the shapes of the weights, so a trained checkpoint cannot change them.
STRUCTURE = (
    *("encoder", "retrieval_encoder", "decoder", "decoder_width", "decoder_layers", "vocabulary_size", "lora_rank"),
    *("mapper_width", "mapper_layers", "mapper_heads", "input_length", "prefix_length"),
)


class NesConfig(PreTrainedConfig):
    """The defaults are the paper's. A threshold of None is taken from the encoder's calibration."""

    model_type = "nes"

    format_version: int = FORMAT_VERSION

    encoder: str = "ViT-B-32"
    retrieval_encoder: str | None = "RN50"  # None: the same as `encoder`
    encoder_precision: str = "auto"  # fastest: also int8, on a CPU where that is the quickest
    feature_width: int = 512  # set from the encoder

    decoder: str = "openai-community/gpt2"
    decoder_config: dict | None = None  # set from the decoder
    decoder_width: int | None = None  # a narrower GPT-2 keeps only the pretrained token embeddings, projected
    decoder_layers: int | None = None
    vocabulary_size: int | None = None  # keep the corpus's commonest tokens; rarer words are spelled in pieces
    lora_rank: int = 0  # above 0, the decoder is frozen and trains through an adapter
    dropout: float = 0.1

    mapper_width: int = 768
    mapper_layers: int = 8
    mapper_heads: int = 8
    input_length: int = 10
    prefix_length: int = 10

    retrieved_captions: int = 9  # whose entities are sorted
    fused_captions: int = 5  # that the mapper attends to; 0 switches the fusion off
    project_onto_datastore: bool = False  # DeCap

    entity_source: str = "similarity"
    entity_templates: list | tuple = ("A photo of {}",)
    prompt_template: str = "There are {} in the image."
    key_entities: int = 3
    key_probability: float = 0.2
    entity_threshold: float | None = None
    synonym_threshold: float | None = None
    entity_votes: int = 5
    max_entities: int = 10

    suppression: str = "fixed"
    suppression_threshold: float = 0.5
    suppression_strength: float = 0.3  # lambda
    suppression_share: float = 0.01  # for `proportional`

    caption_from: str = "decoder"
    consensus_captions: int = 60
    candidate_prompts: int = 5
    retrieved_candidates: int = 10
    evidence_weight: float = 0.8  # the cost of an object that is expected to be invented
    coverage_weight: float = 0.3  # the worth of one that is expected to be present
    retrieved_penalty: float = 0.2  # a retrieved caption wins only where the decoder is clearly out of its domain
    confidence: dict | None = None  # set by `nes-hf calibrate`

    detector: str = "facebook/detr-resnet-50"
    detector_size: int = 400
    found_threshold: float | None = None  # None: by the kind of detector
    denied_threshold: float | None = None

    def get_text_config(self, *args: Any, **kwargs: Any) -> "NesConfig":
        """transformers would take the names in `encoder` and `decoder` for nested configs."""
        return self

    @classmethod
    def setting_names(cls) -> list[str]:
        derived = ("format_version", "feature_width", "decoder_config")
        return [name for name in NesConfig.__annotations__ if name not in derived]

    def change(self, **settings: Any) -> None:
        """Change settings of a trained model, refusing those that its weights depend on."""
        for name, value in settings.items():
            if name not in self.setting_names():
                raise NesError(f"Unknown setting {name!r}. The settings are: {', '.join(self.setting_names())}.")
            if name in STRUCTURE and value != getattr(self, name):
                raise NesError(f"{name} is fixed by the checkpoint, at {getattr(self, name)!r}.")
            setattr(self, name, value)
        self.check()

    @contextmanager
    def changed(self, **settings: Any) -> Iterator[None]:
        """`change`, for the length of a `with` block."""
        before = {name: getattr(self, name) for name in settings}
        try:
            self.change(**settings)
            yield
        finally:
            self.update(before)

    def check(self) -> None:
        for name in self.setting_names():
            value, kind = getattr(self, name), NesConfig.__annotations__[name]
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
