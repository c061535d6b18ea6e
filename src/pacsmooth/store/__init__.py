"""Stages on disk, with their receipts, locks and checkpoints."""
