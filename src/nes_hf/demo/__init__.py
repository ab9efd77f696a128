"""A Gradio page: drop photos, read their captions and the reasons, paint something out, and see what changes."""

import os
import socket
from typing import Any

from nes_hf.demo.account import CSS, description_html
from nes_hf.demo.describing import describe_canvas
from nes_hf.demo.page import build_demo
from nes_hf.hub.loading import STARTER
from nes_hf.modeling.errors import NesError, require
from nes_hf.writers.kinds import load_captioner

__all__ = ["CSS", "build_demo", "describe_canvas", "description_html", "launch"]


def launch(port: int | None = None, language: str | None = None, translator: str | None = None, **options: Any) -> None:
    """Serve on 127.0.0.1; only in a Hugging Face Space, where the host is a proxy, on every address."""
    require("gradio", "demo")
    host = "0.0.0.0" if os.environ.get("SPACE_ID") else "127.0.0.1"
    try:
        socket.create_server((host, port or 0)).close()
    except (OSError, OverflowError) as error:
        raise NesError(f"Port {port} is in use, or cannot be used ({error}). Choose another with --port.") from error
    page = build_demo(load_captioner(options.pop("model", STARTER), **options), language, translator)
    page.launch(server_name=host, server_port=port, css=CSS, share=False, ssr_mode=False)
