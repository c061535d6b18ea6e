"""Attack one shard of examples with PGD."""

from pacsmooth.pipeline.attack import attack_examples
from pacsmooth.pipeline.script import build_stage

if __name__ == "__main__":
    build_stage("attack", attack_examples)
