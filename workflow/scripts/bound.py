"""Turn raw counts and the KL into bounds."""

from pacsmooth.planning.job import build_stage
from pacsmooth.runs.bound import write_bounds

if __name__ == "__main__":
    build_stage("bound", write_bounds)
