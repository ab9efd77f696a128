"""One typed interface to a captioner, with NES and transformers' captioners behind it."""
