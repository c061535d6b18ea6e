"""Rows of text in columns, for a terminal."""

from collections.abc import Container, Sequence


def columns(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> str:
    """The rows as aligned lines. The columns in `left` are set to the left, and the others to the right."""
    from tabulate import tabulate  # Jobs that print no table run without it.

    sides = ["left" if index in left else "right" for index in range(len(rows[0]))]
    return str(tabulate(rows, tablefmt="plain", colalign=sides, disable_numparse=True))
