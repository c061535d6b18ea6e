"""The charts of a run's report."""

from collections.abc import Iterable, Mapping, Sequence

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.ticker import MaxNLocator

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.figures.curves import curve_points
from pacsmooth.figures.drawing import FigureText, draw_curves
from pacsmooth.figures.labels import FOOTER_SEPARATOR
from pacsmooth.figures.style import STYLE, Drawing
from pacsmooth.settings.curves import BLUE, ORANGE, SKY

_METRIC_TITLES = {"loss": "Loss", "error": "Error on noisy inputs", "objective": "Objective", "kl": "KL"}


def risk_points(certificate: Certificate, curves: Iterable[str]) -> pd.DataFrame:
    """Return a DataFrame with a row for each point of the named `curves` that the certificate has.

    `curves` are names such as "bound". The columns are `curve`, `radius`, `value`, and `low` and `high`,
    which are an estimate's 95% interval.
    """
    record = certificate.to_json()
    return pd.DataFrame({"curve": name, **point} for name in curves for point in curve_points(record, name))


def draw_risk(certificate: Certificate, curves: Iterable[str], footer: str) -> Drawing:
    """Return a figure of the certificate's named `curves` against the radius, with `footer` below it."""
    points = risk_points(certificate, curves).assign(panel=1, series="", diverged=False)
    if (points["low"] < points["high"]).any():
        footer += f"{FOOTER_SEPARATOR}bands: 95% sampling intervals"
    return draw_curves(points, FigureText(footer=footer), as_steps=True)


def draw_history(history: pd.DataFrame, metrics: Sequence[str]) -> Drawing:
    """Return a figure with a panel for each metric of a training history, against the epoch."""
    with mpl.rc_context(STYLE):
        figure = Drawing((1.85 * len(metrics), 1.9), layout="constrained")
        for panel, metric in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
            sns.lineplot(history, x="epoch", y=metric, color=BLUE, marker="o", markeredgewidth=0, ax=panel)
            # The axis starts at 0, so that noise in a flat curve does not look like a trend.
            panel.set(
                title=_METRIC_TITLES[metric],
                xlabel="Epoch",
                ylabel="",
                ylim=(0, 1.1 * history[metric].max() or 1),
            )
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return figure


def draw_bound_parts(radii: Sequence[float], parts: Mapping[str, Sequence[float]]) -> Drawing:
    """Return a stacked bar chart of three terms that add up to a bound, with a bar for each radius.

    `parts` maps each term's label to its value at each radius. The first is at the bottom.
    """
    width = 0.7 * min(np.diff(radii), default=0.1)
    with mpl.rc_context(STYLE):
        figure = Drawing((5.2, 2.7), layout="constrained")
        panel, bottom = figure.subplots(), np.zeros(len(radii))
        for (name, values), colour in zip(parts.items(), (ORANGE, SKY, BLUE), strict=True):
            panel.bar(radii, values, width, bottom=bottom, label=name, color=colour, zorder=3)
            bottom = bottom + values
        panel.set(xlabel="Attack radius R (L2)", ylabel="0-1 loss", ylim=(0, min(1, 1.05 * bottom.max())))
        panel.set_xticks(radii[:: 1 + len(radii) // 9])
        panel.legend(loc="center left", bbox_to_anchor=(1.03, 0.5), reverse=True)
    return figure
