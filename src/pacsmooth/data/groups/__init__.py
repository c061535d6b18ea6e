"""Finding the examples that count once: copies, and those that a source names together."""
