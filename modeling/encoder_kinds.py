"""The table of encoders by kind, and loading one by its name."""

from pathlib import Path

from .aligned_encoder import AlignedEncoder
from .clip_encoder import ClipEncoder
from .dual_encoder import DualEncoder
from .encoders import Encoder
from .errors import NesError
from .fitted_encoder import is_fitted_folder, load_fitted, save_fitted
from .hub_names import Hub

# A name with no stored kind is of the first that recognises it.
ENCODERS: dict[str | None, type[Encoder]] = {kind.kind: kind for kind in (AlignedEncoder, DualEncoder, ClipEncoder)}


def load_encoder(name: str, hub: Hub | None = None, checkpoint: Path = Path(), kind: str | None = None) -> Encoder:
    """Return an encoder without loading its towers. A folder's name is relative to `checkpoint`."""
    if is_fitted_folder(checkpoint / name):
        return load_fitted(checkpoint / name, hub or {}, load_encoder)
    kind = kind or next(
        kind for kind, candidate in ENCODERS.items() if candidate.recognises(name, hub or {}, checkpoint)
    )
    if kind not in ENCODERS:
        raise NesError(f"The encoder {name} is of the kind {kind!r}, which this nes-hf does not know. Upgrade it.")
    return ENCODERS[kind].open(name, hub or {}, checkpoint)


def save_encoder(encoder: Encoder, checkpoint: Path, folder: str) -> str:
    """Save what is local or fitted of an encoder into `checkpoint / folder`, and return the name that finds it."""
    if encoder.fitted_on is None:
        return encoder.save(checkpoint, folder)
    save_fitted(encoder, checkpoint / folder)
    return folder
