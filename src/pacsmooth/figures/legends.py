"""How each line of a figure looks, and the legend that says so."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from pacsmooth.figures.curves import PUBLISHED, SEPARATOR, word_for
from pacsmooth.figures.points import COLUMNS, OPTIONAL_COLUMNS
from pacsmooth.figures.style import letter, wrapped
from pacsmooth.settings.curves import BLUE, CURVES
from pacsmooth.settings.displays import Appearance

# A figure's legend and footer, and the room that they need.

# In inches. A narrower figure has its legend below.
WIDE = 5.0
# The footer's size as a share of the text's, and the width of its letters as a share of its size.
FOOTER_SIZE, LETTER_WIDTH = 0.76, 0.57
OUTSIDE = {"right": "outside right center", "below": "outside lower center"}

# The legend's entries.
Key = list[tuple[Line2D, str]]


def fit_margins(figure: Figure, key: Key, footer: str, look: Appearance, formulas: Collection[str]) -> None:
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


MARKERS, PUBLISHED_MARKERS = "os^Dv<>PX*", "x+1234"
GREY = "0.35"
# Beyond this, viridis is too pale for paper.
PALEST = 0.85

# A line's series and its curve.
Name = tuple[str, str]


@dataclass(frozen=True)
class Pen:
    color: Any
    linestyle: Any
    marker: str

    def sample(self) -> Line2D:
        return Line2D([], [], **vars(self))


def pens_for(points: pd.DataFrame) -> dict[Name, Pen]:
    """Colour tells the series apart and dashes the curves, unless there is only one series."""
    is_published = points["curve"].str.startswith(PUBLISHED)
    own = points[~is_published]
    series, curves = list(own["series"].unique()), list(own["curve"].unique())
    colours = _colours(own, len(series))
    # With no bound to draw, the dashes go to the empirical curve, as in the paper's Figure 3.
    dashes = {name: CURVES[name].dashes for name in curves} | (
        {} if "bound" in curves else {"empirical": "--"}
    )
    pens = {}
    for name, curve in _names(own):
        index = series.index(name) if len(series) > 1 else curves.index(curve)
        has_own_colour = len(series) == 1 and _has_our_palette()
        pens[name, curve] = Pen(
            color=CURVES[curve].colour if has_own_colour else colours[index % len(colours)],
            linestyle=dashes[curve] if len(series) > 1 and len(curves) > 1 else "-",
            marker=MARKERS[index % len(MARKERS)],
        )
    for index, published in enumerate(_names(points[is_published])):
        pens[published] = Pen(GREY, ":", PUBLISHED_MARKERS[index % len(PUBLISHED_MARKERS)])
    return pens


def key_for(pens: dict[Name, Pen], labels: dict[str, str]) -> Key:
    """Where both colours and dashes vary, each is listed once, and not every pair of them."""
    own = {name: pen for name, pen in pens.items() if name[1] in CURVES}
    by_series = {series: pen for (series, _), pen in own.items()}
    by_curve = {word_for(curve, labels): pen for (_, curve), pen in own.items()}
    if len(by_series) > 1 and len(by_curve) > 1:
        entries = [(replace(pen, linestyle="-"), series) for series, pen in by_series.items()]
        entries += [(replace(pen, color="black", marker=""), curve) for curve, pen in by_curve.items()]
    else:
        entries = [
            (
                pen,
                ", ".join(
                    filter(None, [word_for(curve, labels) * (len(by_curve) > 1 or not series), series])
                ),
            )
            for (series, curve), pen in own.items()
        ]
    entries += [(pen, f"{name[0]} (published estimate)") for name, pen in pens.items() if name not in own]
    return [(pen.sample(), text) for pen, text in entries]


def _names(points: pd.DataFrame) -> list[Name]:
    return list(dict.fromkeys(zip(points["series"], points["curve"], strict=True)))


def _has_our_palette() -> bool:
    return bool(sns.color_palette()[0] == mpl.colors.to_rgb(BLUE))


def _colours(points: pd.DataFrame, count: int) -> list[Any]:
    """Series along one number run from dark to light, in the sweep's order. So do more than seven."""
    settings = points.drop(columns=[*COLUMNS, *OPTIONAL_COLUMNS], errors="ignore").assign(
        radius=points["radius"]
    )
    numbers = settings.select_dtypes("number")
    is_along_one = (
        numbers.groupby(points["series"]).nunique().max().eq(1) & numbers.nunique().eq(count)
    ).any()
    if count > len(sns.color_palette()) or (count > 2 and is_along_one and _has_our_palette()):
        return list(map(mpl.colors.to_hex, mpl.colormaps["viridis"](np.linspace(0, PALEST, count))))
    return list(sns.color_palette())
