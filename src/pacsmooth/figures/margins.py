"""A figure's legend and footer, and the room that they need."""

from collections.abc import Collection
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from pacsmooth.figures.lettering import letter, wrapped
from pacsmooth.figures.words import SEPARATOR
from pacsmooth.settings.displays import Look

# In inches. A narrower figure has its legend below.
WIDE = 5.0
# The footer's size as a share of the text's, and the width of its letters as a share of its size.
FOOTER_SIZE, LETTER_WIDTH = 0.76, 0.57
OUTSIDE = {"right": "outside right center", "below": "outside lower center"}

# The legend's entries.
Key = list[tuple[Line2D, str]]


def fit_margins(figure: Figure, key: Key, footer: str, look: Look, formulas: Collection[str]) -> None:
    """A width or a height that was not given grows by the margins. One that was is kept exactly."""
    width, height = figure.get_size_inches()
    given = look.size or (tuple(mpl.rcParams["figure.figsize"]) if _sheet_sets_size() else (None, None))
    place = look.legend if look.legend != "auto" else "below" if given[0] and width < WIDE else "right"
    if key and place != "none":
        legend_width, legend_height = _inches(figure, _legend(figure, key, place, formulas))
        if place == "right":
            width, height = width + (0 if given[0] else legend_width), max(height, legend_height + 0.1)
        elif place == "below":
            height += legend_height
    if footer:
        size = FOOTER_SIZE * mpl.rcParams["font.size"]
        lines = _footer_lines(footer, int(width * 72 / (LETTER_WIDTH * size)), formulas)
        height += _inches(figure, letter(figure.supxlabel(lines, size=size, color="0.3"), formulas))[1]
    figure.set_size_inches(width, given[1] or height)
    figure.draw_without_rendering()


def _sheet_sets_size() -> bool:
    return list(mpl.rcParams["figure.figsize"]) != list(mpl.rcParamsDefault["figure.figsize"])


def _legend(figure: Figure, key: Key, place: str, formulas: Collection[str]) -> Legend:
    """Below the panels, it has as many columns as fit. The subfigure keeps it clear of the footer."""
    samples, names = zip(*key, strict=True)
    owner = figure.subfigs[0] if place in OUTSIDE else figure.axes[-1]
    # Long enough to show the dashes.
    length = 2.8 if any(each.get_linestyle() != "-" for each in samples) else 2
    options: Any = {"loc": OUTSIDE.get(place, place), "handlelength": length, "columnspacing": 1}
    for columns in range(min(len(key), 5) if place == "below" else 1, 0, -1):
        legend: Legend = owner.legend(samples, names, ncols=columns, **options)
        for text in legend.get_texts():
            letter(text, formulas)
        if columns == 1 or _inches(figure, legend)[0] < figure.get_figwidth():
            break
        legend.remove()
    return legend


def _inches(figure: Figure, artist: Artist) -> tuple[float, float]:
    box = artist.get_window_extent()
    return box.width / figure.dpi, box.height / figure.dpi


def _footer_lines(footer: str, letters: int, formulas: Collection[str]) -> str:
    """Lines break between the parts where possible."""
    lines = [""]
    for part in footer.split(SEPARATOR):
        if lines[-1] and len(lines[-1] + SEPARATOR + part) > letters:
            lines.append("")
        lines[-1] += (SEPARATOR if lines[-1] else "") + wrapped(part, letters, formulas)
    return "\n".join(lines)
