"""Split the training set, and learn the prior's mean from its share."""

from pacsmooth.planning.job import build_stage
from pacsmooth.training.stages import make_prior

if __name__ == "__main__":
    build_stage("prior", make_prior)
