"""Building the starter model."""
