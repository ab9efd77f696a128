"""Plans of runs and tables, and the build of the starter model."""
