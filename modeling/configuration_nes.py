"""The configuration of a checkpoint: every group of settings, and the one way to change them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .versions import FLOORS  # noqa: F401  (it must refuse an old transformers before the next import fails)

# isort: split
from transformers import PreTrainedConfig

from .errors import NesError
from .settings import (
    DecoderSettings,
    DetectorSettings,
    EncoderSettings,
    EntitySettings,
    MapperSettings,
    RetrievalSettings,
    SelectionSettings,
    SuppressionSettings,
)
from .storage import FORMAT_VERSION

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
