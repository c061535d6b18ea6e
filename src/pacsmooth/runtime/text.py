"""The text in a user's file, however an editor or a spreadsheet saved it."""

import math

# Any bytes are Latin-1, so a table in some other code page still gives its paths, groups and split.
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def decode(content: bytes) -> str:
    """The text without its BOM, in the first of `ENCODINGS` that fits. UTF-16 needs a BOM."""
    from charset_normalizer import from_bytes  # `make gpu` reads no user's file, and runs without it.

    # The library's own `best()` judges by looks, and reads the σ in the shipped config as Ïƒ.
    readings = from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    return str(min(readings, key=lambda reading: ENCODINGS.index(reading.encoding)))
