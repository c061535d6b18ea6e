"""Trials that have been played: a certifier, and the raw counts of all its trials."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pacsmooth.certifying.protocol import Certifier
from pacsmooth.runtime.errors import InputError


@dataclass(frozen=True)
class Played:
    method: str
    certifier: Certifier[Any]
    # Each is a trial's number, its example, and the certifier's columns.
    rows: np.ndarray
    # Of all the examples that the trials draw from. Format 1 stored none.
    labels: np.ndarray | None
    # For each radius, the trials that count for it and did not pass it.
    losses: list[int]

    @classmethod
    def of(cls, method: str, certifier: Certifier[Any], rows: np.ndarray, labels: np.ndarray | None) -> Self:
        # Only losses are counted, so a trial that is absent would count as a pass.
        if not np.array_equal(np.sort(rows[:, 0]), np.arange(certifier.total)):
            raise InputError("A trial is missing or repeated.")
        return cls(method, certifier, rows, labels, list(map(int, certifier.losses(rows[:, 0], rows[:, 2:]))))

    @property
    def forward_passes(self) -> int:
        return self.certifier.forward_passes(self.rows[:, 2:])

    @property
    def class_count(self) -> int:
        return 0 if self.labels is None else len(np.unique(self.labels))
