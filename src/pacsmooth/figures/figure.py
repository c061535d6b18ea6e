"""A figure of the config: its drawing, its numbers and its caption."""

import pandas as pd

from pacsmooth.figures.curves import display_points, footer, has_seeds, with_footer, word_for
from pacsmooth.figures.drawing import Words, draw_curves
from pacsmooth.figures.style import Drawing
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.fields import as_text
from pacsmooth.settings.stages import Axes, FigureSettings
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def draw_figure(store: Store, figure: Stage[FigureSettings]) -> tuple[Drawing, pd.DataFrame]:
    settings, points = figure.settings, display_points(store, figure)
    words = Words(
        titles=panel_titles(settings, points),
        footer=_footer(store, figure) if settings.look.footer == "figure" else "",
        labels=settings.labels,
    )
    return draw_curves(points, words, settings.x, settings.look, settings.style_sheet), points


def caption_of(store: Store, figure: Stage[FigureSettings]) -> str:
    caption = " ".join(figure.settings.caption.split())
    return (
        with_footer(caption, _footer(store, figure)) if figure.settings.look.footer == "caption" else caption
    )


def panel_titles(figure: FigureSettings, points: pd.DataFrame) -> list[str]:
    def title(number: int, panel: Axes) -> str:
        if (key := panel.split_by) is None:
            return panel.title
        radii = points.loc[points["panel"] == number, "radius"]
        value = f"{radii.max():.4g}" if key == "radius" else as_text(panel.series[0].swept[key])
        return ", ".join(filter(None, [panel.title, f"{word_for(key, figure.labels)} = {value}"]))

    return [title(number, panel) for number, panel in enumerate(figure.panels, 1)]


def _footer(store: Store, figure: Stage[FigureSettings]) -> str:
    curves = {line.curve for panel in figure.settings.panels for line in panel.series}
    bands = {
        "95% sampling intervals of the estimates": any(CURVES[c].samples or c == "pgd" for c in curves),
        "the range over seeds, around their mean": has_seeds(figure.settings),
    }
    return footer(store, figure, bands=", and ".join(text for text in bands if bands[text]))
