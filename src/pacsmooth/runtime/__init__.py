"""What every layer uses: errors, files, text, random streams, checkpoints, progress and provenance."""
