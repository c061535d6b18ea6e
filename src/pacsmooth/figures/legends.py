"""Choose how each line of a figure looks, and add the figure's legend and footer."""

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

from pacsmooth.figures.labels import FOOTER_SEPARATOR, PUBLISHED_PREFIX, label_for
from pacsmooth.figures.style import Drawing, typeset_formulas, wrap_text
from pacsmooth.settings.curves import BLUE, CURVES
from pacsmooth.settings.displays import Appearance

MARKERS, _PUBLISHED_MARKERS = "os^Dv<>PX*", "x+1234"
_GREY, _LONE_MARKER_SCALE = "0.35", 1.6
# Beyond this position, the colour map viridis is too pale for paper.
_PALEST = 0.85
# A figure that is narrower than this many inches has its legend below.
_WIDE_FIGURE = 5.0
# These are the footer's font size as a share of the text's, and a letter's width as a share of that size.
_FOOTER_SIZE, _LETTER_WIDTH = 0.76, 0.57
_FOOTER_LINES, _LONGEST_FOOTER_LINE = 2, 100
# Where a footer lacks room, these parts stay in it, and others move to the caption.
_FOOTER_PRIORITY = ("warning", "preset", "data", "differences", "confidence", "best")
_OUTSIDE_PLACES = {"right": "outside right center", "below": "outside lower center"}

# A line is identified by the names of its series and its curve.
LineId = tuple[str, str]
# Each entry of a legend is a sample of a line, and its text.
LegendEntries = list[tuple[Line2D, str]]


@dataclass(frozen=True)
class Pen:
    """The colour, dashes and marker of one line, under the names of matplotlib's arguments."""

    color: Any
    linestyle: Any
    marker: str
    markerfacecolor: str = "auto"


def pens_for(points: pd.DataFrame) -> dict[LineId, Pen]:
    """Return the colour, dashes and marker of each line, by the values in the columns (series, curve).

    A series is a run, and a curve is a quantity such as the bound. Colours tell the series apart and dashes
    the curves, of which the empirical one also has hollow marks. With only one series, colours tell the
    curves apart. Other papers' results are grey and dotted.
    """
    is_published = points["curve"].str.startswith(PUBLISHED_PREFIX)
    own = points[~is_published]
    series, curves = list(own["series"].unique()), list(own["curve"].unique())
    colours = _series_colours(len(series))
    # With no bound to draw, the dashes go to the empirical curve, as in the paper's Figure 3.
    dashes = {name: CURVES[name].dashes for name in curves}
    if "bound" not in curves:
        dashes["empirical"] = "--"
    pens = {}
    has_dashes = len(series) > 1 and len(curves) > 1
    for name, curve in _line_ids(own):
        index = series.index(name) if len(series) > 1 else curves.index(curve)
        has_own_colour = len(series) == 1 and _has_our_palette()
        pens[name, curve] = Pen(
            color=CURVES[curve].colour if has_own_colour else colours[index % len(colours)],
            # The test curve often lies on the empirical one, which shows through its dashes.
            linestyle=dashes[curve] if has_dashes or (curve == "test" and len(curves) > 1) else "-",
            marker=MARKERS[index % len(MARKERS)],
            markerfacecolor="white" if has_dashes and curve == "empirical" else "auto",
        )
    for index, published in enumerate(_line_ids(points[is_published])):
        pens[published] = Pen(_GREY, ":", _PUBLISHED_MARKERS[index % len(_PUBLISHED_MARKERS)])
    return pens


def legend_entries(pens: dict[LineId, Pen], labels: dict[str, str]) -> LegendEntries:
    """Return the legend's entries, each as (a sample line, its text).

    Where both colours and dashes vary, each is listed once, and not every pair of them.
    """
    own = {name: pen for name, pen in pens.items() if name[1] in CURVES}
    by_series = {series: pen for (series, _), pen in own.items()}
    by_curve = {label_for(curve, labels): pen for (_, curve), pen in own.items()}
    if len(by_series) > 1 and len(by_curve) > 1:
        entries = [
            (replace(pen, linestyle="none", markerfacecolor="auto"), series)
            for series, pen in by_series.items()
        ]
        entries += [(replace(pen, color=_GREY, marker="o"), curve) for curve, pen in by_curve.items()]
    else:
        entries = []
        for (series, curve), pen in own.items():
            curve_label = label_for(curve, labels) if len(by_curve) > 1 or not series else ""
            entries.append((pen, ", ".join(filter(None, [curve_label, series]))))
    entries += [(pen, f"{name[0]} (published estimate)") for name, pen in pens.items() if name not in own]
    # A run's sample is then its marker alone, which is drawn larger to show its colour.
    sizes = {"none": _LONE_MARKER_SCALE * mpl.rcParams["lines.markersize"]}
    return [(Line2D([], [], **vars(pen), markersize=sizes.get(pen.linestyle)), text) for pen, text in entries]


def add_legend_and_footer(
    figure: Drawing,
    entries: LegendEntries,
    footer: str,
    is_short: bool,
    look: Appearance,
    formulas: Collection[str],
) -> None:
    """Add the legend and the footer to a figure, and make room for them.

    A width or a height that the user gave is kept exactly. Any other grows by the room that they take.
    A footer that `is_short` has two lines, and leaves the rest in the figure's `footer_overflow`. `formulas`
    are the pieces of the text to typeset as maths.
    """
    width, height = figure.get_size_inches()
    sheet_size = tuple(mpl.rcParams["figure.figsize"])
    sheet_sets_size = sheet_size != tuple(mpl.rcParamsDefault["figure.figsize"])
    given = look.size or (sheet_size if sheet_sets_size else (None, None))
    default_place = "below" if given[0] and width < _WIDE_FIGURE else "right"
    place = default_place if look.legend == "auto" else look.legend
    if entries and place != "none":
        legend_width, legend_height = _size_in_inches(figure, _add_legend(figure, entries, place, formulas))
        if place == "right":
            width, height = width + (0 if given[0] else legend_width), max(height, legend_height + 0.1)
        elif place == "below":
            height += legend_height
    if footer:
        size = _FOOTER_SIZE * mpl.rcParams["font.size"]
        letters = min(_LONGEST_FOOTER_LINE, int(width * 72 / (_LETTER_WIDTH * size)))
        lines, figure.footer_overflow = _fit_footer(footer, letters, is_short, formulas)
        label = typeset_formulas(figure.supxlabel(lines, size=size, color="0.3"), formulas)
        height += _size_in_inches(figure, label)[1]
    figure.set_size_inches(width, given[1] or height)
    figure.draw_without_rendering()


def _add_legend(figure: Figure, entries: LegendEntries, place: str, formulas: Collection[str]) -> Legend:
    """Add a legend at `place`, and return it. Below the panels, it has as many columns as fit.

    A legend outside the panels belongs to their subfigure, which keeps it clear of the footer.
    """
    samples, names = zip(*entries, strict=True)
    owner = figure.subfigs[0] if place in _OUTSIDE_PLACES else figure.axes[-1]
    # A sample must be long enough to show its dashes.
    length = 2.8 if any(each.get_linestyle() != "-" for each in samples) else 2
    options: Any = {"loc": _OUTSIDE_PLACES.get(place, place), "handlelength": length}
    options |= {"columnspacing": 0.8, "handletextpad": 0.4}
    for columns in range(min(len(entries), 5) if place == "below" else 1, 0, -1):
        legend: Legend = owner.legend(samples, names, ncols=columns, **options)
        for text in legend.get_texts():
            typeset_formulas(text, formulas)
        if columns == 1 or _size_in_inches(figure, legend)[0] < figure.get_figwidth():
            break
        legend.remove()
    return legend


def _size_in_inches(figure: Figure, artist: Artist) -> tuple[float, float]:
    """Return the (width, height) of an artist as drawn."""
    box = artist.get_window_extent()
    return box.width / figure.dpi, box.height / figure.dpi


def _fit_footer(
    footer: str, width: int, is_short: bool, formulas: Collection[str]
) -> tuple[str, tuple[str, ...]]:
    """Wrap the footer into lines of `width` characters. Return that text, and the parts that were left out.

    Parts are left out only if the footer `is_short`. Those that matter most then get their room first, and
    all keep their order.
    """
    parts, kept = footer.split(FOOTER_SEPARATOR), set[str]()

    def wrapped(chosen: set[str]) -> str:
        """Return the chosen parts in lines, which are broken between parts where possible."""
        lines = [""]
        for part in (part for part in parts if part in chosen):
            if lines[-1] and len(lines[-1] + FOOTER_SEPARATOR + part) > width:
                lines.append("")
            lines[-1] += (FOOTER_SEPARATOR if lines[-1] else "") + wrap_text(part, width, formulas)
        return "\n".join(lines)

    ranks = {name: rank for rank, name in enumerate(_FOOTER_PRIORITY)}
    for part in sorted(parts, key=lambda part: ranks.get(part.partition(":")[0], len(ranks))):
        if not is_short or wrapped(kept | {part}).count("\n") < _FOOTER_LINES:
            kept.add(part)
    return wrapped(kept), tuple(part for part in parts if part not in kept)


def _line_ids(points: pd.DataFrame) -> list[LineId]:
    """Return the distinct (series, curve) pairs of the points, in their order."""
    return list(dict.fromkeys(zip(points["series"], points["curve"], strict=True)))


def _has_our_palette() -> bool:
    """Return whether the current colours are pacsmooth's, and not those of a user's style sheet."""
    return bool(sns.color_palette()[0] == mpl.colors.to_rgb(BLUE))


def _series_colours(count: int) -> list[Any]:
    """Return colours for `count` series: the current palette, or if that has too few, dark to light."""
    if count > len(sns.color_palette()):
        return list(map(mpl.colors.to_hex, mpl.colormaps["viridis"](np.linspace(0, _PALEST, count))))
    return list(sns.color_palette())
