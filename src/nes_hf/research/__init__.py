"""What only the papers' studies and the starter's build need."""
