"""Draw the mean of a random prior, which leaves the whole training set for S."""

from pacsmooth.planning.job import build_stage
from pacsmooth.training.stages import make_prior

if __name__ == "__main__":
    build_stage("random_prior", make_prior)
