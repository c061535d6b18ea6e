"""Draw a DataFrame of points as panels of curves, fit for a paper."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes

from pacsmooth.figures.labels import label_for
from pacsmooth.figures.legends import MARKERS, LineId, Pen, add_legend_and_footer, legend_entries, pens_for
from pacsmooth.figures.style import STYLE, Drawing, style_for, typeset_formulas, using_style, wrap_text
from pacsmooth.settings.curves import CURVES, RED
from pacsmooth.settings.displays import Appearance
from pacsmooth.settings.fields import format_setting

# These are in inches: a panel's usual size, its least width, and the room for the y axis.
_PANEL_WIDTH, _PANEL_HEIGHT, _NARROWEST_PANEL, _Y_AXIS_WIDTH = 2.7, 2.5, 1.7, 0.6
_MOST_MARKERS, _MOST_TICKS = 6, 7
# In a panel with more runs, the markers shrink from run to run between these multiples of their usual size.
_MOST_RUNS_WITH_EQUAL_MARKERS, _LARGEST_MARKER, _SMALLEST_MARKER = 3, 1.6, 0.7
# A figure with more lines draws them finer, by this factor.
_MOST_THICK_LINES, _FINER = 5, 0.85
# The bands of more runs would hide each other's lines.
_MOST_RUNS_WITH_BANDS = 2
# The y axis runs from 0 to 1 if the curves span this much of that, and otherwise it follows them.
_SPAN_FOR_FULL_AXIS = 0.75


@dataclass(frozen=True)
class FigureText:
    """The text of a figure: its panels' titles, its footer, the user's labels and the winners' letters."""

    titles: Sequence[str] = ("",)
    footer: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    # These parts of the titles, the footer and the labels are maths.
    formulas: tuple[str, ...] = ()
    winner_letters: dict[str, str] = field(default_factory=dict)
    # A caption takes what a short footer has no room for. Without one, the footer is drawn whole.
    has_caption: bool = False


def draw_curves(
    points: pd.DataFrame,
    text: FigureText,
    x: str | None = None,
    look: Appearance | None = None,
    sheet: str = "",
    as_steps: bool = False,
) -> Drawing:
    """Return a figure with a panel for each of `text.titles` and a line for each (series, curve) in `points`.

    `points` has a row for each point under each seed, with columns such as `panel` (from 1), `value`, `low`
    and `high`. `x` names the column on the x axis, which is the radius by default. `sheet` is the content of
    a matplotlib style file. Seeds are drawn as their mean, and any band runs from the lowest `low` to the
    highest `high`. With `as_steps` a proven bound is drawn as steps, since between two radii only that of the
    larger one holds. Otherwise lines join the points.
    """
    look, formulas = look or Appearance(), text.formulas
    positions = _x_positions(points[x or "radius"])
    axis_labels = _axis_labels(points, x, look, text.labels)
    names = [*points["series"].unique(), *(label_for(each, text.labels) for each in points["curve"].unique())]
    all_text = [*text.titles, text.footer, *names, *axis_labels, *map(str, positions.unique())]
    style = style_for(look, sheet, "".join(all_text))
    with using_style(style):
        figure, panels = _new_figure(len(text.titles), look.size or style.get("figure.figsize"))
        figure.style, pens = style, pens_for(points)
        points = points.assign(x=positions, mark=points.get("winner", pd.Series()).map(text.winner_letters))
        has_limits = bool(look.xlim) or isinstance(look.ylim, tuple)
        if not has_bands(points, look):
            points = points.assign(low=math.nan, high=math.nan)
        for number, (panel, title) in enumerate(zip(panels, text.titles, strict=True), 1):
            rows = points[points["panel"] == number]
            _draw_panel(panel, rows, pens, has_steps=as_steps, clip=has_limits)
            typeset_formulas(panel.set_title(wrap_text(title, 42, formulas)), formulas)
            typeset_formulas(panel.set_xlabel(axis_labels[0]), formulas)
            typeset_formulas(panel.set_ylabel(axis_labels[1]), formulas)
            _mark_divergence(panel, rows, formulas)
            _set_x_axis(panel, positions, x, look)
        _set_y_axis(panels, points, x, look)
        entries = legend_entries(pens, text.labels)
        repeats_axis = len(entries) == 1 and entries[0][1] in axis_labels[1]
        add_legend_and_footer(
            figure, [] if repeats_axis else entries, text.footer, text.has_caption, look, formulas
        )
    return figure


def has_bands(points: pd.DataFrame, look: Appearance) -> bool:
    """Return whether the lines get bands: as `look` says, or else if they are differences or few."""
    if look.bands is not None:
        return look.bands
    runs = points[points["curve"].isin(CURVES)].groupby("panel")["series"].nunique()
    return "baseline" in points or bool((runs <= _MOST_RUNS_WITH_BANDS).all())


def _x_positions(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Return the values as they are if all are numbers, and otherwise as text.

    Matplotlib sets text at equal steps, in the sweep's order.
    """
    if pd.api.types.is_any_real_numeric_dtype(values) and values.notna().all():
        return values
    return values.map(lambda value: "unset" if pd.isna(value) else format_setting(value))


def _axis_labels(
    points: pd.DataFrame, x: str | None, look: Appearance, labels: dict[str, str]
) -> tuple[str, str]:
    """Return the labels of the (x, y) axes: those in `look`, or else ones that follow from the points.

    `x` names the setting on the x axis, or is None for the radius. `labels` maps names to printed names.
    """
    curves = [each for each in points["curve"].unique() if each in CURVES]
    radii = points["radius"].dropna().unique()
    y_label = label_for(curves[0], labels) if len(curves) == 1 else "0-1 loss"
    if "baseline" in points:
        y_label = f"Δ {y_label}"
    if x and len(radii) == 1:
        y_label += f" at R = {radii[0]:.4g}"
    x_label = label_for(x, labels) if x else "Attack radius R (L2)"
    return x_label if look.xlabel is None else look.xlabel, y_label if look.ylabel is None else look.ylabel


def _new_figure(count: int, size: Sequence[float | None] | None) -> tuple[Drawing, list[Axes]]:
    """Return a new figure and its `count` empty panels, as yet without room for a legend or a footer.

    `size` is (width, height) in inches, and either may be None. Panels wrap into rows if too narrow.
    """
    width, height = size or (None, None)
    columns = min(count, max(1, int((width - _Y_AXIS_WIDTH) // _NARROWEST_PANEL)) if width else 4)
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    width = width or _Y_AXIS_WIDTH + _PANEL_WIDTH * columns
    figure = Drawing((width, height or rows * min(_PANEL_HEIGHT, 0.6 + 0.55 * width)), layout="constrained")
    body = figure.add_subfigure(figure.add_gridspec()[0])
    panels = list(body.subplots(rows, columns, sharey=True, squeeze=False, gridspec_kw={"wspace": 0.05}).flat)
    for unused in panels[count:]:
        unused.remove()
    return figure, panels[:count]


def _draw_panel(
    panel: Axes, rows: pd.DataFrame, pens: dict[LineId, Pen], has_steps: bool, clip: bool
) -> None:
    """Draw a line for each (series, curve) in `rows`: the mean over seeds, in a band from `low` to `high`.

    `pens` has each line's style. With `has_steps` a proven bound is drawn as steps, and with `clip` lines are
    cut off at the panel's edges. Letters in the column `mark` are written beside a bound's points.
    """
    panel.xaxis.update_units(rows["x"].to_numpy())  # type: ignore[no-untyped-call]
    rows = rows.assign(x=panel.convert_xunits(rows["x"].to_numpy()))  # type: ignore[no-untyped-call]
    every = 1 + (rows["x"].nunique() - 1) // _MOST_MARKERS
    scale = _FINER if len(pens) > _MOST_THICK_LINES else 1
    sizes = {"lw": _scaled_size("lines.linewidth", scale), "ms": _scaled_size("lines.markersize", scale)}
    for (series, curve), pen in pens.items():
        own = rows[(rows["series"] == series) & (rows["curve"] == curve)]
        if own.empty:
            continue
        line = own.groupby("x").agg({"value": "mean", "low": "min", "high": "max", "mark": "first"})
        is_proven = curve in CURVES and CURVES[curve].is_proven
        step: Any = "pre" if has_steps and is_proven else None
        options: Any = {"clip_on": clip, "zorder": 3}
        turn, run_count = MARKERS.find(pen.marker), rows["series"].nunique()
        if run_count > _MOST_RUNS_WITH_EQUAL_MARKERS:  # A smaller marker lets the one below it show.
            shrinkage = (_LARGEST_MARKER - _SMALLEST_MARKER) * turn / max(run_count - 1, turn)
            options["ms"] = sizes["ms"] * (_LARGEST_MARKER - shrinkage)
        # A bound holds at its points, so each is marked. Estimates lie on top, with their markers in turn.
        if curve in CURVES and not is_proven:
            options |= {"zorder": 4, "markevery": (turn % every, every)}
        panel.plot(line["value"], drawstyle="steps-pre" if step else "default", **vars(pen) | sizes | options)
        if (line["low"] < line["high"]).any():
            band = {"color": pen.color, "alpha": 0.2 * scale**2, "linewidth": 0}
            panel.fill_between(line.index, line["low"], line["high"], step=step, **band)
        if is_proven:
            _mark_winners(panel, line, pen, is_loss=CURVES[curve].quantity == "loss")


def _mark_winners(panel: Axes, line: pd.DataFrame, pen: Pen, is_loss: bool) -> None:
    """Write beside each point of a line the letter in its column `mark`, which names the best run there.

    The letter goes below a curve of losses and above any other, where the line leaves room.
    """
    offset, edge = ((2, -2), "top") if is_loss else ((2, 2), "bottom")
    options: Any = {"textcoords": "offset points", "va": edge, "color": pen.color, "size": "small"}
    for position, value, mark in line[["value", "mark"]].dropna().itertuples():
        panel.annotate(mark, (position, value), offset, **options)


def _set_x_axis(panel: Axes, positions: "pd.Series[Any]", x: str | None, look: Appearance) -> None:
    """Set the scale, the ticks and the limits of a panel's x axis.

    `positions` are all the points' x values. `x` names the setting on the axis, or is None for the radius.
    """
    places, is_number = positions.unique(), pd.api.types.is_numeric_dtype(positions)
    if is_number and look.xscale == "log":
        if 0 in places:  # A plain logarithmic axis has no place for 0.
            linear_up_to = places[places > 0].astype(float).min(initial=1)
            panel.set_xscale("symlog", linthresh=linear_up_to, linscale=0.5)
        else:
            panel.set_xscale("log")
    elif is_number:
        panel.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
    if x and is_number and len(places) <= (_MOST_TICKS if look.xscale == "log" else 3):
        panel.set_xticks(places, [f"{each:g}" for each in places])
        panel.minorticks_off()
    panel.margins(x=0.05 if x else 0)
    panel.autoscale_view()
    if look.xlim:
        panel.set_xlim(*look.xlim)


def _set_y_axis(panels: list[Axes], points: pd.DataFrame, x: str | None, look: Appearance) -> None:
    """Set the ticks and the limits of the panels' shared y axis, and draw a line at 0 under differences.

    `x` names the setting on the x axis, or is None for the radius. The axis follows the values. By default it
    runs from 0 to 1 where curves against the radius fill most of that.
    """
    panels[0].locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
    if "baseline" in points:
        for panel in panels:
            panel.axhline(0, color="0.4", linewidth=0.6)
    else:
        fills_axis = points["value"].max() - points["value"].min() >= _SPAN_FOR_FULL_AXIS
        low, high = (0, 1) if fills_axis and not x and look.ylim != "auto" else panels[0].get_ylim()
        panels[0].set_ylim(max(0, low), high if points["radius"].isna().all() else min(1, high))
    if isinstance(look.ylim, tuple):
        panels[0].set_ylim(*look.ylim)


def _mark_divergence(panel: Axes, rows: pd.DataFrame, formulas: tuple[str, ...]) -> None:
    """Write a red note in the panel that names the lines whose training diverged, if any did."""
    diverged = rows[rows["diverged"].astype(bool)]
    if len(diverged):
        names = dict.fromkeys(diverged["series"].where(diverged["series"] != "", diverged["run"]))
        note = wrap_text(f"Training diverged: {'; '.join(names)}", 44, formulas)
        label = panel.text(0.03, 0.96, note, transform=panel.transAxes, va="top", size="small", color=RED)
        typeset_formulas(label, formulas)


def _scaled_size(setting: Literal["lines.linewidth", "lines.markersize"], scale: float) -> float:
    """Return the current line width or marker size times `scale`, or unscaled if a user's style set it."""
    size: float = mpl.rcParams[setting]
    return scale * size if size == STYLE[setting] else size
