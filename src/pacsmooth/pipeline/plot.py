"""A figure as PDF and PNG, with its numbers as CSV."""

import pandas as pd
from matplotlib.figure import Figure

from pacsmooth.files import write_bytes
from pacsmooth.pipeline import outputs
from pacsmooth.pipeline.curves import figure_table, footer
from pacsmooth.pipeline.stage import Stage
from pacsmooth.pipeline.store import Store
from pacsmooth.plotting import draw_curves, save_figure
from pacsmooth.tables import to_csv


def draw_figure(store: Store, stage: Stage) -> tuple[Figure, pd.DataFrame]:
    table, titles = figure_table(store, stage), [panel["title"] for panel in stage.settings["panels"]]
    return draw_curves(table, titles, footer(store, stage)), table


def write_figure(store: Store, stage: Stage) -> None:
    pdf, png, csv = outputs.paths(stage)
    figure, table = draw_figure(store, stage)
    save_figure(figure, pdf, png)
    write_bytes(csv, to_csv(table).encode())
