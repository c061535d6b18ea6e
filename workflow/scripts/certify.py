"""Count noisy votes for one shard of trials."""

from pacsmooth.pipeline.certify import count_votes
from pacsmooth.pipeline.script import build_stage

if __name__ == "__main__":
    build_stage("trials", count_votes)
