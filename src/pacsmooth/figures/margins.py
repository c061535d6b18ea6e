"""Making room beside and below a figure's panels for its legend and its footer."""

import textwrap
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from pacsmooth.figures.curves import SEPARATOR
from pacsmooth.settings.displays import Look

# In inches. A narrower figure has its legend below.
WIDE, GAP = 5.0, 0.05
# The footer's size as a share of the text's, and the width of its letters as a share of its size.
FOOTER_SIZE, LETTER_WIDTH = 0.76, 0.57

Key = list[tuple[Artist, str]]


def fit_margins(figure: Figure, key: Key, footer: list[str], look: Look) -> None:
    """A width or a height that was not given grows by the margins. One that was is kept exactly."""
    width, height = figure.get_size_inches()
    given = look.size or (tuple(mpl.rcParams["figure.figsize"]) if _sheet_sets_size() else (None, None))
    place = look.legend if look.legend != "auto" else "below" if given[0] and width < WIDE else "right"
    legend = None if place == "none" or not key or _repeats_axis(figure, key) else _legend(figure, key, place)
    legend_width, legend_height = _inches(figure, legend) if legend else (0, 0)
    right = legend_width + GAP if legend and place == "right" else 0
    width += 0 if given[0] else right
    size = FOOTER_SIZE * mpl.rcParams["font.size"]
    text = _wrapped(footer, int(width * 72 / (LETTER_WIDTH * size)))
    under = _inches(figure, figure.supxlabel(text, y=0, size=size, color="0.3"))[1] + 2 * GAP if text else 0
    below = under + (legend_height + GAP if legend and place == "below" else 0)
    if not given[1]:
        height = max(height, legend_height + 2 * GAP if right else 0) + below
    figure.set_size_inches(width, height)
    if text:
        figure.supxlabel(text, y=GAP / height, size=size, color="0.3")
    if legend and place in ("right", "below"):
        legend.set_bbox_to_anchor((1, (1 + below / height) / 2) if right else (0.5, under / height))
    rect = (0, below / height, 1 - right / width, 1 - below / height)
    figure.set_layout_engine("constrained", rect=rect, wspace=0.05)
    figure.draw_without_rendering()


def _sheet_sets_size() -> bool:
    return list(mpl.rcParams["figure.figsize"]) != list(mpl.rcParamsDefault["figure.figsize"])


def _repeats_axis(figure: Figure, key: Key) -> bool:
    return len(key) == 1 and figure.axes[0].get_ylabel().startswith(key[0][1])


def _legend(figure: Figure, key: Key, place: str) -> Legend:
    """Below the panels, it has as many columns as fit."""
    handles, names = zip(*key, strict=True)
    owner = figure if place in ("right", "below") else figure.axes[-1]
    # Long enough to show the dashes on both sides of the marker.
    length = 3.6 if any(each.get_linestyle() != "-" for each in handles) else 2
    where: Any = {"right": "center right", "below": "lower center"}.get(place, place)
    for columns in range(min(len(key), 5) if place == "below" else 1, 0, -1):
        legend: Legend = owner.legend(
            handles, names, loc=where, ncols=columns, handlelength=length, columnspacing=1
        )
        legend.set_in_layout(False)
        for text in legend.get_texts():
            text.set_parse_math(True)
        if columns == 1 or _inches(figure, legend)[0] < figure.get_figwidth():
            break
        legend.remove()
    return legend


def _inches(figure: Figure, artist: Artist) -> tuple[float, float]:
    box = artist.get_window_extent()
    return box.width / figure.dpi, box.height / figure.dpi


def _wrapped(parts: list[str], letters: int) -> str:
    """Lines break between the parts where possible."""
    lines = [""]
    for part in parts:
        if lines[-1] and len(lines[-1] + SEPARATOR + part) > letters:
            lines.append("")
        lines[-1] += (SEPARATOR if lines[-1] else "") + textwrap.fill(part, letters)
    return "\n".join(lines)
