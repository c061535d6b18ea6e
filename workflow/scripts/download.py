"""Find or download a data set, or convert your own, and store it as uint8 arrays."""

from pacsmooth.pipeline.download import prepare_data
from pacsmooth.pipeline.script import build_stage

if __name__ == "__main__":
    build_stage("data", prepare_data)
