"""Train the posterior on S with the PAC-Bayes-quadratic objective."""

from pacsmooth.planning.job import build_stage
from pacsmooth.training.stages import make_posterior

if __name__ == "__main__":
    build_stage("posterior", make_posterior)
