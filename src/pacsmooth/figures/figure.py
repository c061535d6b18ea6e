"""A figure of the config: its drawing, its numbers and its caption."""

import pandas as pd

from pacsmooth.figures.curves import citation, described
from pacsmooth.figures.drawing import Words, draw_curves
from pacsmooth.figures.footer import footer, has_seeds, winners, with_footer
from pacsmooth.figures.points import display_points, winner_marks
from pacsmooth.figures.style import Drawing
from pacsmooth.planning.study import RUN
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.stages import Axes, FigureSettings
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def draw_figure(store: Store, figure: Stage[FigureSettings]) -> tuple[Drawing, pd.DataFrame]:
    settings, points = figure.settings, display_points(store, figure)
    words = Words(
        titles=panel_titles(settings, points),
        footer=_footer(store, figure, points) if settings.look.footer == "figure" else "",
        labels=settings.labels,
        formulas=tuple(settings.formulas),
        marks=winner_marks(settings, points),
    )
    return draw_curves(points, words, settings.x, settings.look, settings.style_sheet), points


def caption_of(store: Store, figure: Stage[FigureSettings], points: pd.DataFrame) -> str:
    settings = figure.settings
    caption = " ".join(settings.caption.split())
    if settings.published:
        sources = "; ".join(f"{row.name} {citation(row)}" for row in settings.published)
        caption = with_footer(caption, f"published estimates, which are no proofs: {sources}")
    return (
        with_footer(caption, _footer(store, figure, points)) if settings.look.footer == "caption" else caption
    )


def panel_titles(figure: FigureSettings, points: pd.DataFrame) -> list[str]:
    def title(number: int, panel: Axes) -> str:
        key = panel.split_by
        if key is None:
            return panel.title
        radii = points.loc[points["panel"] == number, "radius"]
        value = f"{radii.max():.4g}" if key == "radius" else panel.series[0].swept[key]
        return ", ".join(filter(None, [panel.title, described(None, {key: value}, figure.labels)]))

    return [title(number, panel) for number, panel in enumerate(figure.panels, 1)]


def _footer(store: Store, figure: Stage[FigureSettings], points: pd.DataFrame) -> str:
    settings = figure.settings
    if settings.baseline:
        differences = f"from {_baseline(settings)}, and no certificate"
        return footer(store, figure, confidence="", differences=differences, bands=_pairing(settings, points))
    bands = {
        "95% sampling intervals of the estimates": any(
            CURVES[c].samples or c == "pgd" for c in settings.curves
        ),
        "the range over seeds, around their mean": has_seeds(settings),
    }
    stated = ", and ".join(text for text in bands if bands[text])
    return footer(store, figure, best=winners(settings, points), bands=stated)


def _baseline(figure: FigureSettings) -> str:
    changes = dict(figure.baseline) if isinstance(figure.baseline, dict) else {RUN: figure.baseline}
    return described(changes.pop(RUN, None), changes, figure.labels)


def _pairing(figure: FigureSettings, points: pd.DataFrame) -> str:
    """A run that is its own baseline has no band, and so no say."""
    kinds = {frozenset([True]): "paired trials", frozenset([False]): "trials that are not paired"}
    trials = kinds.get(
        frozenset(points.get("paired", pd.Series()).dropna()), "trials of which only some are paired"
    )
    return f"approximate 95% intervals{' of the mean over seeds' if has_seeds(figure) else ''}, from {trials}"
