"""Write a run's certificate, beside all that is needed to check and use it."""

from pacsmooth.pipeline.export import export_run
from pacsmooth.pipeline.script import publish_output

if __name__ == "__main__":
    publish_output("run", export_run)
