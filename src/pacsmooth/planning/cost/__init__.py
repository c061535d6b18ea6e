"""Estimate how much work a stage is, where it runs, and how long it takes there."""
