"""Count noisy votes for one shard of trials."""

from pacsmooth.planning.job import build_stage
from pacsmooth.runs.certify import count_votes

if __name__ == "__main__":
    build_stage("trials", count_votes)
