"""Reads the commands, flags, keys and Python names that a manual shows."""

import re

CONTRIBUTORS_PAGES = ("architecture.md",)


def user_pages(root):
    pages = [root / "README.md", root / "model_card.md", *sorted((root / "docs").glob("*.md"))]
    return [page for page in pages if page.name not in CONTRIBUTORS_PAGES]


def shown_in(pages):
    text = "\n".join(page.read_text("utf-8") for page in pages)
    blocks = re.findall(r"```\w*\n(.*?)```", text, re.DOTALL)
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    code = "\n".join([*blocks, *spans]).replace("\\\n", " ")
    calls = re.findall(r"(?:^|&& )nes-hf ([a-z][\w-]*)([^#|&\n]*)", code, re.MULTILINE)
    imports = re.findall(r"from (nes_hf[\w.]*) import ([\w, ]+)", code)
    shown = {
        "commands": {
            f"{name} {flag}".strip() for name, rest in calls for flag in ["", *re.findall(r"--[a-z][\w-]*", rest)]
        },
        "flags": {found[0] for span in spans if (found := re.match(r"--[a-z][\w-]*", span))},
        "python": {
            *re.findall(r"\b(?:nes_hf|model|processor)\.\w+(?=\()|\bnes_hf\.\w+$", code, re.MULTILINE),
            *(f"{module}.{name.strip()}" for module, names in imports for name in names.split(",")),
        },
        "keys": {found[1] for span in spans if (found := re.fullmatch(r"([a-z]\w*)(?:: .*)?", span))},
    }
    return {kind: sorted(names) for kind, names in shown.items()}
