"""Execute the notebook of a run, a figure or the paper, and render it as one HTML page."""

from pacsmooth.planning.job import publish_output
from pacsmooth.reports.execute import write_report

if __name__ == "__main__":
    publish_output("report", write_report)
