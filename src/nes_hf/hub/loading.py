"""Loading a checkpoint or its encoders by name, ready to run."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache

from nes_hf.data.digests import content_digest
from nes_hf.modeling.devices import choose_device, choose_dtype
from nes_hf.modeling.encoders import Encoder, split_revision
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.parts import load_encoder
from nes_hf.modeling.storage import MANIFEST, checksum, read_json, write_json

STARTER = "starter"


def locate(model: str | Path) -> str:
    """A folder or a Hub id stays as it is; `starter` is the model inside the package."""
    return str(Path(__file__).parents[1] / STARTER if model == STARTER else model)


def identity_of(name: str | Path) -> int | str:
    """Tells checkpoints or datastores apart: by content where they are local, else by name."""
    manifest = Path(locate(name), MANIFEST)
    return checksum(manifest) if manifest.is_file() else str(name)


def model_digest(model: str | Path) -> str | None:
    """Return a digest of a checkpoint's content, edited settings included. One on the Hub must be downloaded."""
    name, hub = split_revision(locate(model), {})
    if not Path(name).is_dir():
        manifest = try_to_load_from_cache(name, MANIFEST, revision=hub.get("revision"))
        return content_digest(Path(manifest).parent) if isinstance(manifest, str) else None
    return content_digest(name)


def load_model(
    model: str | Path = STARTER,
    datastore: Any = None,
    device: Any = "auto",
    precision: Any = "auto",
    settings: Any = None,
    trainable: Any = False,
    **hub: Any,
) -> NesModel:
    """`settings` changes fields of NesConfig. `hub` is revision, token, cache_dir and local_files_only.

    With `auto` precision a CPU keeps the decoder in float32, since rounding there changes which beam wins. So does
    any device, for a `trainable` model.
    """
    place = choose_device(device)
    whole = trainable or (precision == "auto" and place.type == "cpu")
    dtype = torch.float32 if whole else choose_dtype(place, precision)
    name, hub = split_revision(locate(model), hub)
    loaded = NesModel.from_pretrained(name, dtype=dtype, **hub).to(place)
    loaded.config.change(**({} if precision == "auto" else {"encoder_precision": precision}) | (settings or {}))
    loaded.freeze()
    for encoder in (loaded.parts.encoder, loaded.parts.retrieval_encoder):
        encoder.place(loaded.device, loaded.config.encoder_precision)
    if datastore is not None:
        loaded.use_datastore(datastore)
    return loaded


def open_encoders(name: str, retrieval: str | None, device: torch.device, precision: str) -> tuple[Encoder, Encoder]:
    """The feature and the retrieval encoder, known to be reachable. `starter` names the starter model's."""
    opened: dict[str, Encoder] = {}
    for own in dict.fromkeys([name, retrieval or name]):
        opened[own] = load_encoder(f"{locate(own)}/encoder" if own == STARTER else own).place(device, precision)
        opened[own].check_reachable()
    return opened[name], opened[retrieval or name]


def store_settings(folder: str | Path, settings: dict[str, Any]) -> None:
    """Change a local checkpoint's inference settings in place."""
    path = Path(folder, "config.json")
    write_json(path, read_json(path) | settings)
