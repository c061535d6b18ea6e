"""What one does with a finished run: bound it, pass it on, load it and verify it."""
