"""The one reader of captions, whatever holds them."""

from nes_hf.data.captions.reading import load_captions, read_captions, read_records
from nes_hf.data.captions.records import Caption, Source, captions_of, is_rejected
from nes_hf.data.captions.shards import shard_captions

__all__ = [
    "Caption",
    "Source",
    "captions_of",
    "is_rejected",
    "load_captions",
    "read_captions",
    "read_records",
    "shard_captions",
]
