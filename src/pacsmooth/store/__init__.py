"""Stages on disk, with their receipts and locks."""
