"""Drawing curves, fit for a paper."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes

from pacsmooth.figures.curves import word_for
from pacsmooth.figures.legends import Name, Pen, fit_margins, key_for, pens_for
from pacsmooth.figures.style import STYLE, Drawing, letter, style_for, styled, wrapped
from pacsmooth.settings.curves import CURVES, RED
from pacsmooth.settings.displays import Appearance
from pacsmooth.settings.fields import format_setting

# In inches: a panel, the least width of one, and the room for the y axis.
PANEL_WIDTH, PANEL_HEIGHT, NARROWEST_PANEL, Y_AXIS = 2.7, 2.5, 1.7, 0.6
MOST_MARKERS, MOST_TICKS = 9, 7
# A panel with more lines draws them finer, by this factor.
MOST_THICK_LINES, FINER = 6, 0.7


@dataclass(frozen=True)
class Words:
    titles: Sequence[str] = ("",)
    footer: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    # The parts of all these that are maths, and the letter of each winner.
    formulas: tuple[str, ...] = ()
    marks: dict[str, str] = field(default_factory=dict)


def draw_curves(
    points: pd.DataFrame, words: Words, x: str | None = None, look: Appearance | None = None, sheet: str = ""
) -> Drawing:
    """A panel for each title, from rows like those of `display_points`. `x` is a column, or the radius.

    Rows that differ only in their seed are drawn as their mean, in a band from the lowest to the highest.
    Against the radius a proof is drawn as steps, since between two radii only that of the larger one holds.
    """
    look, formulas = look or Appearance(), words.formulas
    positions, is_difference = _positions(points[x or "radius"]), "baseline" in points
    axis_labels = _axis_labels(points, x, look, words.labels)
    names = [
        *points["series"].unique(),
        *(word_for(curve, words.labels) for curve in points["curve"].unique()),
    ]
    text = [*words.titles, words.footer, *names, *axis_labels, *map(str, positions.unique())]
    style = style_for(look, sheet, "".join(text))
    with styled(style):
        figure, panels = _new_figure(len(words.titles), look.size or style.get("figure.figsize"))
        figure.style, pens = style, pens_for(points)
        points = points.assign(x=positions, mark=points.get("winner", pd.Series()).map(words.marks))
        for number, (panel, title) in enumerate(zip(panels, words.titles, strict=True), 1):
            rows = points[points["panel"] == number]
            _draw_panel(
                panel,
                rows,
                pens,
                not (x or is_difference),
                clip=bool(look.xlim) or isinstance(look.ylim, tuple),
            )
            letter(panel.set_title(wrapped(title, 42, formulas)), formulas)
            letter(panel.set_xlabel(axis_labels[0]), formulas)
            letter(panel.set_ylabel(axis_labels[1]), formulas)
            _mark_divergence(panel, rows, formulas)
            _set_x_axis(panel, positions, x, look)
        _set_y_axis(panels, points, x, look)
        key = key_for(pens, words.labels)
        repeats_axis = len(key) == 1 and key[0][1] in axis_labels[1]
        fit_margins(figure, [] if repeats_axis else key, words.footer, look, formulas)
    return figure


def _positions(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Anything but numbers stands at equal steps, in the sweep's order."""
    if pd.api.types.is_any_real_numeric_dtype(values) and values.notna().all():
        return values
    return values.map(lambda value: "unset" if pd.isna(value) else format_setting(value))


def _axis_labels(
    points: pd.DataFrame, x: str | None, look: Appearance, labels: dict[str, str]
) -> tuple[str, str]:
    curves, radii = (
        [each for each in points["curve"].unique() if each in CURVES],
        points["radius"].dropna().unique(),
    )
    height = word_for(curves[0], labels) if len(curves) == 1 else "0-1 loss"
    if "baseline" in points:
        height = f"Δ {height}"
    if x and len(radii) == 1:
        height += f" at R = {radii[0]:.4g}"
    along = word_for(x, labels) if x else "Attack radius R (L2)"
    return along if look.xlabel is None else look.xlabel, height if look.ylabel is None else look.ylabel


def _new_figure(count: int, size: Sequence[float | None] | None) -> tuple[Drawing, list[Axes]]:
    """Without margins for legend and footer. Panels that would be too narrow wrap into rows."""
    width, height = size or (None, None)
    columns = min(count, max(1, int((width - Y_AXIS) // NARROWEST_PANEL)) if width else 4)
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    width = width or Y_AXIS + PANEL_WIDTH * columns
    figure = Drawing((width, height or rows * min(PANEL_HEIGHT, 0.6 + 0.55 * width)), layout="constrained")
    body = figure.add_subfigure(figure.add_gridspec()[0])
    panels = list(body.subplots(rows, columns, sharey=True, squeeze=False, gridspec_kw={"wspace": 0.05}).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def _draw_panel(panel: Axes, rows: pd.DataFrame, pens: dict[Name, Pen], has_steps: bool, clip: bool) -> None:
    panel.xaxis.update_units(rows["x"].to_numpy())  # type: ignore[no-untyped-call]
    rows = rows.assign(x=panel.convert_xunits(rows["x"].to_numpy()))  # type: ignore[no-untyped-call]
    every = 1 + (rows["x"].nunique() - 1) // MOST_MARKERS
    scale = FINER if rows.groupby(["series", "curve"]).ngroups > MOST_THICK_LINES else 1
    sizes = {"lw": _scaled("lines.linewidth", scale), "ms": _scaled("lines.markersize", scale)}
    for (series, curve), pen in pens.items():
        own = rows[(rows["series"] == series) & (rows["curve"] == curve)]
        if own.empty:
            continue
        line = own.groupby("x").agg({"value": "mean", "low": "min", "high": "max", "mark": "first"})
        is_proven = curve in CURVES and CURVES[curve].is_proven
        step: Any = "pre" if has_steps and is_proven else None
        options: Any = {"markevery": every if curve in CURVES else 1, "clip_on": clip, "zorder": 3}
        panel.plot(line["value"], drawstyle="steps-pre" if step else "default", **vars(pen) | sizes | options)
        if (line["low"] < line["high"]).any():
            band = {"color": pen.color, "alpha": 0.2 * scale**2, "linewidth": 0}
            panel.fill_between(line.index, line["low"], line["high"], step=step, **band)
        if is_proven:
            _mark_winners(panel, line, pen, is_loss=CURVES[curve].quantity == "loss")


def _mark_winners(panel: Axes, line: pd.DataFrame, pen: Pen, is_loss: bool) -> None:
    """Each letter goes on the side of its point that the next step leaves free."""
    offset, edge = ((2, -2), "top") if is_loss else ((2, 2), "bottom")
    for position, value, mark in line[["value", "mark"]].dropna().itertuples():
        panel.annotate(
            mark,
            (position, value),
            offset,
            textcoords="offset points",
            va=edge,
            color=pen.color,
            size="small",
        )


def _set_x_axis(panel: Axes, positions: "pd.Series[Any]", x: str | None, look: Appearance) -> None:
    places, is_number = positions.unique(), pd.api.types.is_numeric_dtype(positions)
    if is_number and look.xscale == "log":
        if 0 in places:  # So that 0 has a place.
            panel.set_xscale(
                "symlog", linthresh=places[places > 0].astype(float).min(initial=1), linscale=0.5
            )
        else:
            panel.set_xscale("log")
    elif is_number:
        panel.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
    if x and is_number and len(places) <= (MOST_TICKS if look.xscale == "log" else 3):
        panel.set_xticks(places, [f"{each:g}" for each in places])
        panel.minorticks_off()
    panel.margins(x=0.05 if x else 0)
    panel.autoscale_view()
    if look.xlim:
        panel.set_xlim(*look.xlim)


def _set_y_axis(panels: list[Axes], points: pd.DataFrame, x: str | None, look: Appearance) -> None:
    """Along a setting the values differ little, so there the axis follows them."""
    panels[0].locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
    if "baseline" in points:
        for panel in panels:
            panel.axhline(0, color="0.4", linewidth=0.6)
    else:
        low, high = panels[0].get_ylim() if x or look.ylim == "auto" else (0, 1)
        panels[0].set_ylim(max(0, low), high if points["radius"].isna().all() else min(1, high))
    if isinstance(look.ylim, tuple):
        panels[0].set_ylim(*look.ylim)


def _mark_divergence(panel: Axes, rows: pd.DataFrame, formulas: tuple[str, ...]) -> None:
    broken = rows[rows["diverged"].astype(bool)]
    if len(broken):
        names = dict.fromkeys(broken["series"].where(broken["series"] != "", broken["run"]))
        note = wrapped(f"Training diverged: {'; '.join(names)}", 44, formulas)
        letter(
            panel.text(0.03, 0.96, note, transform=panel.transAxes, va="top", size="small", color=RED),
            formulas,
        )


def _scaled(setting: Literal["lines.linewidth", "lines.markersize"], scale: float) -> float:
    """Our own size times `scale`. One that a user's style file sets stays as it is."""
    size: float = mpl.rcParams[setting]
    return scale * size if size == STYLE[setting] else size
