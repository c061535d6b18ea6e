"""A figure of the config: its drawing, its numbers and its caption."""

from functools import reduce

import pandas as pd

from pacsmooth.figures.drawing import FigureText, draw_curves, has_bands
from pacsmooth.figures.footer import append_footer, describe_winners, footer_text, has_several_seeds
from pacsmooth.figures.labels import citation, describe_run, label_for
from pacsmooth.figures.points import display_points, winner_letters
from pacsmooth.figures.style import Drawing
from pacsmooth.planning.study import RUN_KEY
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.stages import Axes, FigureSettings
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def draw_figure(store: Store, figure: Stage[FigureSettings]) -> tuple[Drawing, pd.DataFrame]:
    """Return a figure's drawing, and the DataFrame of the points that it shows."""
    settings, points = figure.settings, display_points(store, figure)
    text = FigureText(
        titles=panel_titles(settings, points),
        footer=_figure_footer(store, figure, points) if settings.look.footer == "figure" else "",
        labels=settings.labels,
        formulas=tuple(settings.formulas),
        winner_letters=winner_letters(settings, points),
        has_caption=True,
    )
    return draw_curves(points, text, settings.x, settings.look, settings.style_sheet), points


def figure_caption(
    store: Store, figure: Stage[FigureSettings], drawing: Drawing, points: pd.DataFrame
) -> str:
    """Return a figure's caption, with its published sources, and all of the footer that `drawing` lacks."""
    settings = figure.settings
    caption = " ".join(settings.caption.split())
    if settings.shows_a_bound and not (settings.x or settings.baseline):
        caption = f"{caption} A bound holds at its marked radii, which the lines only join.".lstrip()
    if settings.published:
        sources = "; ".join(f"{row.name} {citation(row)}" for row in settings.published)
        caption = append_footer(caption, f"published estimates, which are no proofs: {sources}")
    if settings.look.footer == "caption":
        return append_footer(caption, _figure_footer(store, figure, points))
    return reduce(append_footer, drawing.footer_overflow, caption)


def panel_titles(figure: FigureSettings, points: pd.DataFrame) -> list[str]:
    """Return each panel's title, with the value of the setting, radius or curve that splits the panels."""

    def title(number: int, panel: Axes) -> str:
        """Return a panel's title, with any value that it is split by. `number` finds its rows in `points`."""
        key = panel.split_by
        if key is None:
            return panel.title
        if key == "curve":
            return ", ".join(filter(None, [panel.title, label_for(panel.series[0].curve, figure.labels)]))
        radii = points.loc[points["panel"] == number, "radius"]
        value = f"{radii.max():.4g}" if key == "radius" else panel.series[0].swept[key]
        return ", ".join(filter(None, [panel.title, describe_run(None, {key: value}, figure.labels)]))

    return [title(number, panel) for number, panel in enumerate(figure.panels, 1)]


def _figure_footer(store: Store, figure: Stage[FigureSettings], points: pd.DataFrame) -> str:
    """Return the small print under a figure: its runs' data and confidence, and what its shaded bands mean.

    It also names any run that was subtracted as a baseline, or the runs that were picked as the best.
    """
    settings = figure.settings
    is_banded = has_bands(points, settings.look)
    if settings.baseline:
        differences = f"from {_describe_baseline(settings)}, and no certificate"
        intervals = _describe_intervals(settings, points) if is_banded else ""
        return footer_text(store, figure, confidence="", differences=differences, bands=intervals)
    bands = []
    if is_banded and any(CURVES[curve].samples or curve == "pgd" for curve in settings.curves):
        bands.append("95% sampling intervals")
    lines = ""
    if has_several_seeds(settings) and is_banded:
        bands.append("the range over seeds, around their mean")
    elif has_several_seeds(settings):
        lines = "means over seeds"
    best = describe_winners(settings, points)
    return footer_text(store, figure, best=best, lines=lines, bands=", and ".join(bands))


def _describe_baseline(figure: FigureSettings) -> str:
    """Return the text that names a figure's baseline, by its run or its settings."""
    changes = dict(figure.baseline) if isinstance(figure.baseline, dict) else {RUN_KEY: figure.baseline}
    return describe_run(changes.pop(RUN_KEY, None), changes, figure.labels)


def _describe_intervals(figure: FigureSettings, points: pd.DataFrame) -> str:
    """Return footer text on the 95% bands of a figure that shows runs minus a baseline run.

    It says whether the runs were paired with the baseline: tested on the same examples and random numbers. A
    run that is its own baseline has no band, and so does not count.
    """
    paired = set(points.get("paired", pd.Series()).dropna())
    if len(paired) == 1:
        trials = "paired trials" if True in paired else "trials that are not paired"
    else:
        trials = "trials of which only some are paired"
    over_seeds = " of the mean over seeds" if has_several_seeds(figure) else ""
    return f"approximate 95% intervals{over_seeds}, from {trials}"
