"""What the notebooks show, and how they become reports. Nothing here imports torch."""
