"""Rows of text in columns, for a terminal."""

from collections.abc import Sequence


def columns(rows: Sequence[Sequence[str]], words: int = 1) -> str:
    """The first `words` columns are set to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = [str.ljust if index < words else str.rjust for index in range(len(widths))]
    return "\n".join(
        "  ".join(side(cell, width) for cell, width, side in zip(row, widths, sides, strict=True)).rstrip()
        for row in rows
    )
