"""Maths in captions and labels. Only a formula that the config holds is one, so names from data stay text."""

import re
from collections.abc import Collection
from itertools import accumulate

# An escaped dollar sign, or what lies between two others. "$5 and $10" are prices.
_SPAN = re.compile(r"\\\$|\$\d[^$]*\$\d|(\$(?:\\.|[^$\\])+\$)")
DOLLAR = r"\$"


def formulas_in(*texts: str) -> list[str]:
    """The parts of these texts that are to be printed as they are written, each with its dollar signs."""
    # Some places print a text with its spaces as they are, and others with single ones.
    spellings = dict.fromkeys(each for text in texts for each in (text, " ".join(text.split())))
    spans = (span for text in spellings for span in _SPAN.finditer(text))
    return [span[0] for span in spans if span[0] == DOLLAR or (span[1] and _is_well_formed(span[1]))]


def split_at(text: str, known: Collection[str]) -> list[str]:
    """Plain text at the even places, and the known parts between them at the odd ones."""
    if not known:
        return [text]
    return re.split(f"({'|'.join(map(re.escape, sorted(known, key=len, reverse=True)))})", text)


def _is_well_formed(formula: str) -> bool:
    bare = re.sub(r"\\.", "", formula)
    depths = list(accumulate({"{": 1, "}": -1}.get(letter, 0) for letter in bare))
    return min(depths) == depths[-1] == 0 and not re.search("[%#&]", bare)
