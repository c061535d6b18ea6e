"""Drawing risk curves, fit for a paper."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from pacsmooth.runtime.files import atomic
from pacsmooth.settings.curves import BLUE, CURVES, GREEN, ORANGE, PURPLE, RED, SKY

PALETTE = (BLUE, ORANGE, GREEN, PURPLE, RED, SKY, "#000000")
MARKERS = "os^Dv<>"
STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "0.9",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.4,
    "lines.markersize": 3,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    # Names are text, whatever dollar signs they hold.
    "text.parse_math": False,
    "text.usetex": False,
}


def draw_curves(table: pd.DataFrame, titles: Sequence[str], footer: str) -> Figure:
    """A panel for each title, from rows of panel (from 1), series, curve, diverged, radius and value.

    Rows that differ only in `value` are repeats: their mean is drawn, and their range is shaded.
    """
    series, curves = list(table["series"].unique()), list(table["curve"].unique())
    # With no bound to draw, the dashes go to the empirical curve, as in the paper's Figure 3.
    dashes: dict[str, Any] = {name: CURVES[name].dashes for name in curves}
    dashes |= {} if "bound" in curves else {"empirical": "--"}

    def look(name: str, curve: str) -> dict[str, Any]:
        if len(series) == 1:
            return {"color": CURVES[curve].colour, "marker": MARKERS[curves.index(curve)]}
        index = series.index(name)
        crowded = len(series) > len(PALETTE)
        colour = mpl.colormaps["viridis"](index / len(series)) if crowded else PALETTE[index]
        return {"color": colour, "linestyle": dashes[curve], "marker": MARKERS[index % len(MARKERS)]}

    if len(series) == 1:
        key = {CURVES[curve].label: look(series[0], curve) for curve in curves}
    else:
        key = {name: look(name, curves[0]) | {"linestyle": "-"} for name in series}
        key |= {CURVES[curve].label: {"color": "0.2", "linestyle": dashes[curve]} for curve in curves}
    with mpl.rc_context(STYLE):
        width = 2.0 + 2.7 * len(titles) + (0.5 if len(titles) == 1 else 0)
        figure = Figure((width, max(2.9, 0.18 * len(key) + 0.8)), layout=ConstrainedLayoutEngine(wspace=0.05))
        axes = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
        for number, (panel, title) in enumerate(zip(axes, titles, strict=True), 1):
            rows = table[table["panel"] == number]
            for (name, curve), points in rows.groupby(["series", "curve"], sort=False):
                _draw_line(panel, points, look(str(name), str(curve)))
            panel.set(title=textwrap.fill(title, 42), xlabel="Attack radius R (L2)", ylim=(0, 1))
            panel.margins(x=0)
            panel.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
            _mark_divergence(panel, rows)
        axes[0].set_ylabel("0-1 loss")
        handles = [Line2D([], [], **style) for style in key.values()]
        axes[-1].legend(handles, list(key), loc="center left", bbox_to_anchor=(1.03, 0.5), handlelength=2.4)
        figure.supxlabel(_wrap_footer(footer, int(width * 19)), fontsize=6.5, color="0.3")
    return figure


def save_figure(figure: Figure, *paths: Path) -> None:
    with mpl.rc_context(STYLE):
        for path in paths:
            with atomic(path) as scratch:
                # Without a date, equal figures are equal files.
                figure.savefig(scratch, metadata={"CreationDate": None} if path.suffix == ".pdf" else None)


def _draw_line(panel: Axes, points: pd.DataFrame, style: dict[str, Any]) -> None:
    values = points.groupby("radius")["value"].agg(["mean", "min", "max"])
    panel.plot(values.index, values["mean"], clip_on=False, zorder=3, markevery=2, **style)
    if np.any(values["min"] < values["max"]):
        panel.fill_between(values.index, values["min"], values["max"], color=style["color"], alpha=0.2, lw=0)


def _mark_divergence(panel: Axes, rows: pd.DataFrame) -> None:
    if len(broken := rows[rows["diverged"].astype(bool)]):
        names = dict.fromkeys(broken["series"].where(broken["series"] != "", broken["run"]))
        note = textwrap.fill(f"Training diverged: {'; '.join(names)}", 44)
        panel.text(0.03, 0.96, note, transform=panel.transAxes, va="top", fontsize=7, color=RED)


def _wrap_footer(footer: str, width: int) -> str:
    """Break lines between the footer's parts where possible."""
    lines = [""]
    for part in footer.split("  ·  "):
        if lines[-1] and len(lines[-1]) + len(part) + 5 > width:
            lines.append("")
        lines[-1] += ("  ·  " if lines[-1] else "") + textwrap.fill(part, width)
    return "\n".join(lines)
