"""How each line of a figure looks, and the legend that says so."""

from dataclasses import dataclass, replace
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.lines import Line2D

from pacsmooth.figures.curves import PUBLISHED
from pacsmooth.figures.margins import Key
from pacsmooth.figures.points import COLUMNS, OPTIONAL_COLUMNS
from pacsmooth.figures.words import word_for
from pacsmooth.settings.curves import BLUE, CURVES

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
