"""Folders in, rows out."""
