"""Drawing risk curves with seaborn, fit for a paper."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from pacsmooth.figures.curves import SEPARATOR, word_for
from pacsmooth.figures.margins import fit_margins
from pacsmooth.figures.style import Drawing, style_for, styled
from pacsmooth.settings.curves import CURVES, RED
from pacsmooth.settings.displays import Look
from pacsmooth.settings.fields import as_text

MARKERS = "os^Dv<>"
DASHES: Any = {"-": "", "--": (4, 1.6), ":": (1, 1.4), "-.": (3, 1.2, 1, 1.2)}
# In inches: a panel, the least width of one, and the room for the y axis.
PANEL_WIDTH, PANEL_HEIGHT, NARROWEST_PANEL, Y_AXIS = 2.7, 2.5, 1.7, 0.6
MOST_MARKERS, MOST_TICKS = 9, 7


@dataclass(frozen=True)
class Words:
    titles: Sequence[str] = ("",)
    footer: str = ""
    labels: dict[str, str] = field(default_factory=dict)


def draw_curves(
    points: pd.DataFrame, words: Words, x: str | None = None, look: Look | None = None, sheet: str = ""
) -> Drawing:
    """A panel for each title, from rows like those of `display_points`. `x` is a column, or the radius.

    Rows that differ only in their seed are drawn as their mean, in a band from the lowest to the highest.
    """
    look = look or Look()
    points = points.assign(x=_positions(points[x or "radius"]))
    points["line"] = points.groupby(["series", "curve"], sort=False).ngroup().astype(str)
    lines = points.drop_duplicates("line").set_index("line")[["series", "curve"]]
    names, axis_labels = _line_names(lines, words.labels), _axis_labels(points, x, look, words.labels)
    text = [*words.titles, words.footer, *names.values(), *axis_labels, *map(str, points["x"].unique())]
    style = style_for(look, sheet, "".join(text))
    with styled(style):
        figure, panels = _new_figure(len(words.titles), look.size or style.get("figure.figsize"))
        figure.style, handles = style, dict[str, Artist]()
        for number, (panel, title) in enumerate(zip(panels, words.titles, strict=True), 1):
            rows = points[points["panel"] == number]
            if len(rows):
                handles |= _draw_panel(panel, rows, _pens(lines), clip=bool(look.xlim or look.ylim))
            panel.set_title(textwrap.fill(title, 42), parse_math=any(each in title for each in _maths(words)))
            _mark_divergence(panel, rows)
        _set_axes(panels, points, x, look, axis_labels)
        key = [(handles[line], name) for line, name in names.items()]
        fit_margins(figure, key, words.footer.split(SEPARATOR), look)
    return figure


def _maths(words: Words) -> list[str]:
    return [label for label in words.labels.values() if "$" in label]


def _positions(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Anything but numbers stands at equal steps, in the sweep's order."""
    if pd.api.types.is_any_real_numeric_dtype(values) and values.notna().all():
        return values
    return values.map(lambda value: "unset" if pd.isna(value) else as_text(value))


def _line_names(lines: pd.DataFrame, labels: dict[str, str]) -> dict[str, str]:
    """Curve by curve, as the legend lists them."""
    one_curve = lines["curve"].nunique() == 1
    return {
        line: series if series and one_curve else ", ".join(filter(None, [word_for(curve, labels), series]))
        for _, own in lines.groupby("curve", sort=False)
        for line, series, curve in own.itertuples()
    }


def _axis_labels(points: pd.DataFrame, x: str | None, look: Look, labels: dict[str, str]) -> tuple[str, str]:
    curves, radii = points["curve"].unique(), points["radius"].unique()
    loss = word_for(curves[0], labels) if len(curves) == 1 else "0-1 loss"
    if x and len(radii) == 1:
        loss += f" at R = {radii[0]:.4g}"
    along = word_for(x, labels) if x else "Attack radius R (L2)"
    return along if look.xlabel is None else look.xlabel, loss if look.ylabel is None else look.ylabel


def _pens(lines: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Colour tells the series apart and dashes the curves, unless there is only one series."""
    series, curves = list(lines["series"].unique()), list(lines["curve"].unique())
    colours = sns.color_palette()
    if len(series) > len(colours):
        colours = sns.color_palette("viridis", len(series))
    # With no bound to draw, the dashes go to the empirical curve, as in the paper's Figure 3.
    dashes: dict[str, Any] = {name: CURVES[name].dashes for name in curves}
    dashes |= {} if "bound" in curves else {"empirical": "--"}
    pens: dict[str, dict[str, Any]] = {"palette": {}, "dashes": {}, "markers": {}}
    for line, name, curve in lines.itertuples():
        index = series.index(name) if len(series) > 1 else curves.index(curve)
        pattern = dashes[curve] if len(series) > 1 and len(curves) > 1 else "-"
        has_own_colour = len(series) == 1 and colours[0] == mpl.colors.to_rgb(CURVES["bound"].colour)
        pens["palette"][line] = CURVES[curve].colour if has_own_colour else colours[index % len(colours)]
        pens["dashes"][line] = DASHES[pattern] if isinstance(pattern, str) else pattern[1]
        pens["markers"][line] = MARKERS[index % len(MARKERS)]
    return pens


def _new_figure(count: int, size: Sequence[float | None] | None) -> tuple[Drawing, list[Axes]]:
    """Without margins for legend and footer. Panels that would be too narrow wrap into rows."""
    width, height = size or (None, None)
    columns = min(count, max(1, int((width - Y_AXIS) // NARROWEST_PANEL)) if width else 4)
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    width = width or Y_AXIS + PANEL_WIDTH * columns
    figure = Drawing((width, height or rows * min(PANEL_HEIGHT, 0.5 + 0.5 * width)), layout="constrained")
    panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def _draw_panel(panel: Axes, rows: pd.DataFrame, pens: dict[str, Any], clip: bool) -> dict[str, Artist]:
    """Returns seaborn's sample of each line, for the legend."""
    shared = {"x": "x", "hue": "line", "palette": pens["palette"], "ax": panel}
    reach = rows.groupby(["line", "x"], sort=False).agg({"low": "min", "high": "max"}).reset_index()
    banded = reach[reach["line"].isin(reach.loc[reach["low"] < reach["high"], "line"])]
    every = 1 + (rows["x"].nunique() - 1) // MOST_MARKERS
    marks = {"markevery": every, "markeredgewidth": 0, "clip_on": clip, "zorder": 3}
    sns.lineplot(rows, y="value", style="line", errorbar=None, **pens | shared | marks)
    samples, lines = panel.get_legend_handles_labels()
    drawn = list(panel.lines)
    if len(banded):
        ends = banded.melt(["line", "x"], ["low", "high"])
        sns.lineplot(ends, y="value", errorbar=("pi", 100), err_kws={"linewidth": 0}, legend=False, **shared)
    # Only the bands of that second call are wanted.
    for extra in [line for line in panel.lines if line not in drawn or line in samples]:
        extra.remove()
    if panel.legend_:
        panel.legend_.remove()
    return dict(zip(lines, samples, strict=True))


def _set_axes(
    panels: list[Axes], points: pd.DataFrame, x: str | None, look: Look, labels: tuple[str, str]
) -> None:
    positions = points["x"].unique()
    is_number = pd.api.types.is_numeric_dtype(points["x"])
    for panel in panels:
        panel.set_xlabel(labels[0], parse_math=True)
        panel.set_ylabel(labels[1], parse_math=True)
        if is_number and look.xscale == "log":
            if least := positions[positions > 0].min(initial=math.inf) if 0 in positions else None:
                panel.set_xscale("symlog", linthresh=min(least, 1), linscale=0.5)  # So that 0 has a place.
            else:
                panel.set_xscale("log")
        elif is_number:
            panel.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
        if x and is_number and len(positions) <= (MOST_TICKS if look.xscale == "log" else 3):
            panel.set_xticks(positions, [f"{each:g}" for each in positions])
            panel.minorticks_off()
        panel.margins(x=0.05 if x else 0)
        panel.autoscale_view()
        if look.xlim:
            panel.set_xlim(*look.xlim)
    # Along a setting the differences are small, so the axis follows the values.
    low, high = panels[0].get_ylim() if x else (0, 1)
    panels[0].set_ylim(max(0, low), min(1, high))
    if look.ylim:
        panels[0].set_ylim(*look.ylim)


def _mark_divergence(panel: Axes, rows: pd.DataFrame) -> None:
    if len(broken := rows[rows["diverged"].astype(bool)]):
        names = dict.fromkeys(broken["series"].where(broken["series"] != "", broken["run"]))
        note = textwrap.fill(f"Training diverged: {'; '.join(names)}", 44)
        panel.text(0.03, 0.96, note, transform=panel.transAxes, va="top", fontsize="small", color=RED)
