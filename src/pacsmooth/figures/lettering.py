"""Text in a drawing, where only the config's own formulas are maths."""

import textwrap
from collections.abc import Collection

from matplotlib.text import Text

from pacsmooth.settings.maths import DOLLAR, split_at

_HARD_SPACE = "\0"


def letter(text: Text, formulas: Collection[str]) -> Text:
    """The same text, set so that these formulas are maths and any other dollar sign is itself."""
    parts = split_at(text.get_text(), formulas)
    if len(parts) > 1:
        parts[::2] = [part.replace("$", DOLLAR) for part in parts[::2]]
        text.set(text="".join(parts), parse_math=True)
    return text


def wrapped(text: str, letters: int, formulas: Collection[str]) -> str:
    """In lines of at most so many letters, which break no formula."""
    parts = split_at(" ".join(text.split()), formulas)
    parts[1::2] = [part.replace(" ", _HARD_SPACE) for part in parts[1::2]]
    is_plain = len(parts) == 1
    lines = textwrap.fill("".join(parts), letters, break_long_words=is_plain, break_on_hyphens=is_plain)
    return lines.replace(_HARD_SPACE, " ")
