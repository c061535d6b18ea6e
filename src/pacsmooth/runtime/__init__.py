"""What every layer uses: errors, files, random streams, progress and provenance."""
