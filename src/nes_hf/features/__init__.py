"""Photos and texts as vectors, kept in a cache, and the processes that share that work."""
