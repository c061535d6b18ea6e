"""What one does with a finished run: pass it on, load it, compare it and verify it."""
