"""Each trial's outcome, kept in a certificate so that two runs can be compared trial by trial."""

from base64 import b64decode, b64encode

import numpy as np

from pacsmooth.certifying.certificate import Outcomes
from pacsmooth.certifying.played import Played
from pacsmooth.runtime.files import hash_json

# These many show well enough how closely two runs agree, and take under 1 kB for each radius.
MOST_KEPT = 4096
# Runs whose first trials have the same examples, among the same labels, are taken to be paired.
FIRST_COMPARED = 16


def outcomes_of(played: Played) -> Outcomes:
    rows = played.rows[np.argsort(played.rows[:, 0])[:MOST_KEPT]]
    certifier, labels = played.certifier, [] if played.labels is None else played.labels.tolist()
    lost = certifier.lost(rows[:, 0], rows[:, 2:])
    # Hold-out examples follow from the split, whatever the stream.
    stream = None if certifier.task.holdout else certifier.task.stream.path
    return Outcomes(
        pairing=hash_json([stream, certifier.task.n, labels, rows[:FIRST_COMPARED, 1].tolist()])[:16],
        lost=[
            b64encode(np.packbits(lost[:count, at]).tobytes()).decode()
            for at, count in enumerate(certifier.trials)
        ],
    )


def losses_at(outcomes: Outcomes, index: int, trials: int) -> np.ndarray:
    """For the first of the `trials` that count for one radius, whether each was a loss."""
    bits = np.unpackbits(np.frombuffer(b64decode(outcomes.lost[index]), np.uint8))
    return bits[: min(trials, MOST_KEPT)].astype(bool)
