"""Draw the mean of a random prior, which leaves the whole training set for S."""

from pacsmooth.pipeline.script import build_stage
from pacsmooth.pipeline.train import make_prior

if __name__ == "__main__":
    build_stage("random_prior", make_prior)
