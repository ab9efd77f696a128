"""Recollection caption files, photo folders and boxes, and writing results."""
