"""Draw a figure as PDF and PNG, with its numbers as CSV and its caption."""

from pacsmooth.figures.figure import draw_figure, figure_caption
from pacsmooth.figures.latex import latex_file_text, raw_latex_parts, to_latex
from pacsmooth.figures.style import save_figure
from pacsmooth.jobs.job import publish_output
from pacsmooth.runtime.files import to_csv, write_bytes
from pacsmooth.settings.stages import FigureSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def plot(store: Store, stage: Stage[FigureSettings]) -> None:
    """Write a figure as PDF and PNG, its numbers as CSV, and its caption as text and as LaTeX."""
    pdf, png, csv, text, tex = outputs.paths(stage)
    figure, table = draw_figure(store, stage)
    save_figure(figure, pdf, png)
    write_bytes(csv, to_csv(table).encode())
    caption = figure_caption(store, stage, figure, table)
    write_bytes(text, f"{caption}\n".encode())
    command = rf"\caption{{{to_latex(caption, raw_latex_parts(stage.settings))}}}"
    write_bytes(tex, latex_file_text([command], str(tex)).encode())


if __name__ == "__main__":
    publish_output(FigureSettings, plot)
