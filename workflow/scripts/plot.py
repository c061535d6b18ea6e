"""Draw a figure as PDF and PNG, with its numbers as CSV."""

from pacsmooth.figures.plot import write_figure
from pacsmooth.planning.job import publish_output

if __name__ == "__main__":
    publish_output("figure", write_figure)
