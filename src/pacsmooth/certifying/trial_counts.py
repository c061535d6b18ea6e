"""How many trials a certificate gets, where the user names neither a number nor a budget."""

import numpy as np

DEFAULT_TRIALS = 1000
# Under `per_class`, each class gets at least this many, or one for each of its examples.
FEWEST_FOR_A_CLASS = 200


def at_most(trials: int, n: float, is_holdout: bool) -> int:
    """So many trials, or the `n` examples of a hold-out certificate if those are fewer: each serves one."""
    return int(min(trials, n)) if is_holdout else trials


def trials_for_classes(trials: int, labels: np.ndarray) -> int:
    return max(trials, FEWEST_FOR_A_CLASS * len(np.unique(labels)))


def spared_for_pilot(groups: int) -> int:
    """How many of a hold-out certificate's groups a budget's pilot takes."""
    return min(100, groups // 10)
