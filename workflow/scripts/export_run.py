"""Write a run's certificate, beside all that is needed to check and use it."""

from pacsmooth.planning.job import publish_output
from pacsmooth.runs.folder import export_run

if __name__ == "__main__":
    publish_output("run", export_run)
