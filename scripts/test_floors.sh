#!/usr/bin/env bash
# Runs the tests with every requirement of setup.cfg at its lowest allowed version. Further arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

venv="${NES_HF_FLOORS_VENV:-${XDG_CACHE_HOME:-$HOME/.cache}/nes-hf-floors}"
[ -x "$venv/bin/python" ] || python3 -m venv "$venv"
source "$venv/bin/activate"
floors=$(python -c '
import configparser
(setup := configparser.ConfigParser()).read("setup.cfg")
print(*(line.partition(",")[0].replace(">=", "==") for line in setup["options"]["install_requires"].split()))')
pip install --quiet $floors --editable ".[evaluate,heic,java,lora,plots]" pytest pytest-xdist
# These need extras whose own requirements lie above the floors, or build the package.
pytest --ignore=tests/test_{demo,synthesis,install}.py "$@"
