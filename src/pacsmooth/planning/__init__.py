"""Planning turns a config into stages, and estimates their cost. Nothing here imports torch."""
