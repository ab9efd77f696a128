"""Training the English parser and its plurals from a spaCy pipeline."""
