"""Attack one shard of examples with PGD."""

from pacsmooth.planning.job import build_stage
from pacsmooth.runs.attack import attack_examples

if __name__ == "__main__":
    build_stage("attack", attack_examples)
