"""Find or download a data set, or convert your own, and store it as uint8 arrays."""

from pacsmooth.planning.job import build_stage
from pacsmooth.runs.download import prepare_data

if __name__ == "__main__":
    build_stage("data", prepare_data)
