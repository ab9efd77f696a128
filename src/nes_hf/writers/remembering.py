"""NES's writer behind the cache, so that after teaching it writes again only from the prompts that have changed."""

from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

from nes_hf import modeling
from nes_hf.features.photo_cache import read_writings, store_writings
from nes_hf.features.photos import cache_name
from nes_hf.modeling.configuration_nes import SETTING_TYPES
from nes_hf.modeling.constraints import Constraints
from nes_hf.modeling.memory import Recollection
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.nes_writer import Continuation, NesWriter, mark_of
from nes_hf.modeling.storage import digest
from nes_hf.modeling.writer import Options

REPEATABLE = {"num_beams", "num_return_sequences", "max_new_tokens"}  # arguments that leave nothing to chance


@cache
def _code_digest() -> str:
    return digest(*(path.read_bytes() for path in sorted(Path(modeling.__file__).parent.glob("*.py"))))


def _prompt_facts(recalled: Recollection, constraints: Constraints) -> list[object]:
    vectors = (recalled.mapper_input, recalled.fused_features)
    return [
        *(recalled.photo.content, [entry.caption for entry in recalled.retrieved], list(recalled.kept)),
        *(recalled.rejected, recalled.opening, recalled.is_plain),
        *(None if vector is None else vector.float().numpy().tobytes() for vector in vectors),
        *(constraints.required, sorted(constraints.forbidden), constraints.opening),
    ]


class RememberingWriter(NesWriter):
    """Looks each prompt up under a digest of all that decides its continuations."""

    def __init__(self, model: NesModel) -> None:
        super().__init__(model, model.memory, model.processor)

    @cached_property
    def _datastore(self) -> str:
        return digest(self.memory.captions.lines)

    def _identity(self, options: Options) -> str:
        model, settings = self.model, {name: getattr(self.settings, name) for name in SETTING_TYPES}
        weights = mark_of(model), model.dtype, model.device.type, cache_name(model.encoder)
        generation = self.generation_settings(options)[0].to_diff_dict()
        return digest(_code_digest(), self._datastore, weights, settings, generation)

    def continuations(
        self, recalled: Sequence[Recollection], options: Options, constraints: Sequence[Constraints]
    ) -> list[list[Continuation]]:
        """Return what the decoder writes after each recollection's opening, which it may have written before."""
        is_repeatable = options.generation.keys() <= REPEATABLE and not self.model.generation_config.do_sample
        if not (is_repeatable and all(one.photo.content for one in recalled)):
            return super().continuations(recalled, options, constraints)
        identity = self._identity(options)
        keys = [digest(identity, *_prompt_facts(*job)) for job in zip(recalled, constraints, strict=True)]
        found = read_writings(keys)
        if rows := [row for row, key in enumerate(keys) if key not in found]:
            written = super().continuations(
                [recalled[row] for row in rows], options, [constraints[row] for row in rows]
            )
            store_writings(new := dict(zip((keys[row] for row in rows), written, strict=True)))
            found |= new
        return [[Continuation(*one) for one in found[key]] for key in keys]
