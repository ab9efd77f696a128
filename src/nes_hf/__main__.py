"""`python -m nes_hf` is the `nes-hf` command."""

from nes_hf.cli import main

raise SystemExit(main())
