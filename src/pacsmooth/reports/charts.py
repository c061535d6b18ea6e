"""The charts of a run's report."""

from collections.abc import Mapping, Sequence

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pacsmooth.figures.drawing import STYLE, draw_curves
from pacsmooth.settings.curves import BLUE, ORANGE, SKY

METRICS = {"loss": "Loss", "error": "Error on noisy inputs", "objective": "Objective", "kl": "KL"}


def draw_risk(radii: Sequence[float], curves: Mapping[str, Sequence[float]], footer: str) -> Figure:
    """`curves` takes the names of `CURVES`."""
    rows = [(name, *point) for name, values in curves.items() for point in zip(radii, values, strict=True)]
    table = pd.DataFrame(rows, columns=["curve", "radius", "value"])
    return draw_curves(table.assign(panel=1, series="", diverged=False), [""], footer)


def draw_history(history: pd.DataFrame, metrics: Sequence[str]) -> Figure:
    with mpl.rc_context(STYLE):
        figure = Figure((1.85 * len(metrics), 1.9), layout="constrained")
        for panel, metric in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
            panel.plot(history["epoch"], history[metric], color=BLUE, marker="o")
            # From 0, so that noise in a flat curve does not look like a trend.
            panel.set(title=METRICS[metric], xlabel="Epoch", ylim=(0, 1.1 * history[metric].max() or 1))
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return figure


def draw_split(radii: Sequence[float], parts: Mapping[str, Sequence[float]]) -> Figure:
    """The parts of the bound, stacked from the first upward."""
    width = 0.7 * min(np.diff(radii), default=0.1)
    with mpl.rc_context(STYLE):
        figure = Figure((5.2, 2.7), layout="constrained")
        panel, bottom = figure.subplots(), np.zeros(len(radii))
        for (name, values), colour in zip(parts.items(), (ORANGE, SKY, BLUE), strict=True):
            panel.bar(radii, values, width, bottom=bottom, label=name, color=colour, zorder=3)
            bottom = bottom + values
        panel.set(xlabel="Attack radius R (L2)", ylabel="0-1 loss", ylim=(0, min(1, 1.05 * bottom.max())))
        panel.set_xticks(radii[:: 1 + len(radii) // 9])
        panel.legend(loc="center left", bbox_to_anchor=(1.03, 0.5), reverse=True)
    return figure
