"""XMP sidecars that hide nothing of what their photos hold."""

from nes_hf.data.xmp.packet import Packet
from nes_hf.data.xmp.sidecar import Sidecar, read_caption, sidecar_path

__all__ = ["Packet", "Sidecar", "read_caption", "sidecar_path"]
