"""Turn raw counts and the KL into bounds."""

from pacsmooth.pipeline.bound import write_bounds
from pacsmooth.pipeline.script import build_stage

if __name__ == "__main__":
    build_stage("bound", write_bounds)
