"""The table of encoders by kind, and loading one by its name."""

from pathlib import Path

from .aligned_encoder import AlignedEncoder
from .clip_encoder import ClipEncoder
from .encoders import Encoder, Hub
from .errors import NesError

# A name with no stored kind is of the first that recognises it.
ENCODERS: dict[str | None, type[Encoder]] = {kind.kind: kind for kind in (AlignedEncoder, ClipEncoder)}


def load_encoder(name: str, hub: Hub | None = None, checkpoint: Path = Path(), kind: str | None = None) -> Encoder:
    """Return an encoder without loading its towers. A folder's name is relative to `checkpoint`."""
    kind = kind or next(
        kind for kind, candidate in ENCODERS.items() if candidate.recognises(name, hub or {}, checkpoint)
    )
    if kind not in ENCODERS:
        raise NesError(f"The encoder {name} is of the kind {kind!r}, which this nes-hf does not know. Upgrade it.")
    return ENCODERS[kind].open(name, hub or {}, checkpoint)
