"""Write a table as LaTeX and Markdown, with its numbers as CSV."""

from pacsmooth.figures.latex import latex_file_text
from pacsmooth.figures.markup import latex_table, markdown_table
from pacsmooth.figures.points import display_points
from pacsmooth.figures.tables import text_table
from pacsmooth.jobs.job import publish_output
from pacsmooth.runtime.files import to_csv, write_bytes
from pacsmooth.settings.stages import TableSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def write_table(store: Store, stage: Stage[TableSettings]) -> None:
    """Write a table of results as LaTeX and as Markdown, and its numbers as CSV."""
    tex, markdown, csv = outputs.paths(stage)
    points = display_points(store, stage)
    cells = text_table(store, stage, points)
    write_bytes(tex, latex_file_text(latex_table(cells, stage.settings), str(tex)).encode())
    write_bytes(markdown, markdown_table(cells, stage.settings).encode())
    write_bytes(csv, to_csv(points).encode())


if __name__ == "__main__":
    publish_output(TableSettings, write_table)
