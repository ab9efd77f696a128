"""Runs the README's commands and code in order, on a few small files with the names that it uses."""

import json
import re
import shlex
import shutil
from pathlib import Path

import openpyxl
import pytest

ROOT = Path(__file__).parent.parent
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
SENTENCES = ["A tabby cat waits for adoption.", "A shy dog needs a home.", "This kitten has green eyes."]


@pytest.fixture
def user(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "docs" / "images", tmp_path / "docs" / "images")
    shutil.copy(ROOT / "docs" / "cats.txt", tmp_path / "docs")
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    shutil.copy("docs/images/cat.jpg", "photos")
    shutil.copytree("photos", "examples/Biscuit")
    book = openpyxl.Workbook()
    for sentence in ["Sentence", *SENTENCES]:
        book.active.append([sentence])
    book.save("sentences.xlsx")
    Path("captions.txt").write_text("\n".join(SENTENCES))
    Path("references.json").write_text(json.dumps([{"file_name": "cat.jpg", "caption": "A cat."}]))


def test_the_readme_runs(starter, user, cli, monkeypatch):
    pytest.importorskip("en_core_web_sm", reason="spaCy's English model is not installed")
    reached = []  # these two serve and upload; test_demo.py and test_hub.py run them for real
    monkeypatch.setattr("nes_hf.demo.launch", lambda **_: reached.append("demo"))
    monkeypatch.setattr("nes_hf.hub.publishing.push", lambda name, **flags: reached.append(is_ready_to_push(**flags)))
    output = ""
    for language, code in BLOCKS:
        if language == "python":
            exec(code, {})
        elif language == "json":
            shown, printed = json.loads(code), json.loads(output)
            assert shown.keys() == printed.keys() and shown["entities"][0] in printed["caption"]
        for command in re.findall(r"nes-hf (.*)", code) if language == "bash" else ():
            if "SmolVLM" in command:  # test_other_captioners.py runs it, where it can be had
                continue
            status, output, messages = cli(*shlex.split(command, comments=True))
            assert status == 0, f"{command}: {messages}"
            assert "--model mine" not in command or json.loads(output)["caption"].startswith("Biscuit")
            assert "--model cats" not in command or "tabby" in json.loads(output)["caption"]
    assert reached == ["demo", True]


def is_ready_to_push(model, scores):
    return Path(model, "manifest.json").exists() and "cider" in json.loads(Path(*scores).read_text())


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            assert heading in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
                for title in re.findall(r"#+ (.*)", path.read_text())
            ]
