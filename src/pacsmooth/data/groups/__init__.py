"""Finding the examples that count once in a bound: copies, and images that share an id."""
