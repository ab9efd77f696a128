"""Adding names and sentences to a model, with no training run."""
