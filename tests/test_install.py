"""The wheel, built from the sdist, away from the checkout and without any extra."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
BASE_ONLY = """
import sys
sys.modules.update(dict.fromkeys(["diffusers", "evaluate", "gradio", "matplotlib", "peft", "pillow_heif", "spacy"]))
import nes_hf.cli, nes_hf.modeling, nes_hf.data.recipes
assert nes_hf.modeling.__file__.startswith(sys.argv[1]) and nes_hf.data.recipes.read_recipe("baselines/decap")
assert nes_hf.cli.main(["demo"]) == 2
sys.exit(nes_hf.cli.main(["caption", sys.argv[2]]))
"""


def test_the_wheel_captions_a_photo(starter, tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "runs", "*.egg-info")
    )
    subprocess.run([sys.executable, "-m", "build", source], check=True, capture_output=True)
    assert next(source.glob("dist/*.whl")).stat().st_size < 60_000_000
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([*install, *source.glob("dist/*.whl")], check=True, capture_output=True)
    command = [sys.executable, "-c", BASE_ONLY, tmp_path / "site", ROOT / "docs/images/cat.jpg"]
    environment = {name: value for name, value in os.environ.items() if "VERBOSITY" not in name}
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=tmp_path, env=environment | {"PYTHONPATH": str(tmp_path / "site")}
    )
    assert done.returncode == 0, done.stderr
    assert "cat" in json.loads(done.stdout)["caption"]
    (only_message,) = done.stderr.splitlines()
    assert 'pip install ".[demo]"' in only_message
