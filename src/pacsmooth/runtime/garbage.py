"""Keeping Python's cycle collector out of start-up, where it walks a million objects and finds nothing."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """Turn Python's cycle collector off within the block, and leave it as it was afterwards.

    This speeds up imports and parsing, which make many objects that last.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def gc_frozen_after_imports() -> Iterator[None]:
    """Pause the cycle collector within the block, and freeze all objects if the block imports anything.

    The collector never walks frozen objects, even at exit, so this suits only a command's own process.
    """
    loaded = len(sys.modules)
    with gc_paused():
        yield
        # Freezing every time would make a program that runs many commands keep all their garbage.
        if len(sys.modules) > loaded:
            gc.freeze()
