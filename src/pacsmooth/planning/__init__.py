"""From a config to stages, their cost and their jobs. Nothing here imports torch."""
