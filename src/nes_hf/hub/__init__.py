"""Checkpoints by name: loading them, their model cards, and publishing them."""
