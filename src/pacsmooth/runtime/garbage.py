"""Keeping Python's cycle collector out of start-up, where it walks a million objects and finds nothing."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    """For imports and parsing, which make many objects that last. The collector is then left as it was."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def lasting_imports() -> Iterator[None]:
    """For a command's own process: what is loaded by the end of the block is never walked, even at exit."""
    loaded = len(sys.modules)
    with without_collecting():
        yield
        if len(sys.modules) > loaded:  # Or a program that runs many commands would keep their garbage.
            gc.freeze()
