"""A figure as PDF and PNG, with its numbers as CSV."""

import pandas as pd
from matplotlib.figure import Figure

from pacsmooth.figures.curves import figure_table, footer
from pacsmooth.figures.drawing import draw_curves, save_figure
from pacsmooth.runtime.files import write_bytes
from pacsmooth.runtime.tables import to_csv
from pacsmooth.store import outputs
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def draw_figure(store: Store, stage: Stage) -> tuple[Figure, pd.DataFrame]:
    table, titles = figure_table(store, stage), [panel["title"] for panel in stage.settings["panels"]]
    return draw_curves(table, titles, footer(store, stage)), table


def write_figure(store: Store, stage: Stage) -> None:
    pdf, png, csv = outputs.paths(stage)
    figure, table = draw_figure(store, stage)
    save_figure(figure, pdf, png)
    write_bytes(csv, to_csv(table).encode())
