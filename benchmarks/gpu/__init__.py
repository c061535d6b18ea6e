"""`make gpu`: check and time the whole method on one GPU, in under ten minutes. docs/gpu.md describes it."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
