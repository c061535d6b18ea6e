"""Saving unfinished work every few minutes and when the job is told to stop."""

import hashlib
import logging
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pacsmooth.runtime.arrays import Arrays, read_arrays, write_arrays
from pacsmooth.runtime.errors import InputError, Stopped, is_out_of_memory

log = logging.getLogger(__name__)

INTERVAL_VARIABLE = "PACSMOOTH_CHECKPOINT_SECONDS"


class Checkpoint:
    """A checkpoint keeps a long loop's unfinished work in a file, so that a stopped job can resume.

    The loop calls `load` once, and then `save` whenever a save is due. Without a path, nothing is kept.
    """

    def __init__(self, path: Path | None = None, inputs: str = "") -> None:
        """Set up a checkpoint at `path`, without reading it yet.

        `inputs` identifies what the work starts from. A checkpoint that stems from other inputs is ignored.
        """
        self.path, self._inputs = path, inputs
        self._interval = float(os.environ.get(INTERVAL_VARIABLE, 120))
        self._saved_at = time.monotonic()
        self._stopping = False
        # This lists every device that has done a part of the work, since a retry may land on another.
        self.devices: list[str] = []
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        """Return the seconds spent on the work so far, including those of earlier attempts."""
        return time.monotonic() - self._started

    @contextmanager
    def stopping_on_signals(self) -> Iterator[None]:
        """Within the block, make SIGTERM and SIGINT ask for a save, after which `save` raises Stopped."""

        def request_stop(*_: object) -> None:
            """Note that a signal has asked the job to stop at its next save."""
            self._stopping = True

        previous = {number: signal.signal(number, request_stop) for number in (signal.SIGTERM, signal.SIGINT)}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def is_due(self) -> bool:
        """Return whether to save now: the interval between saves has passed, or the job must stop."""
        return self._stopping or time.monotonic() - self._saved_at >= self._interval

    def save(self, state: Arrays) -> None:
        """Write `state` to the checkpoint's file, if it has one. Then raise Stopped if the job must stop."""
        if self.path:
            devices = np.frombuffer("\n".join(self.devices).encode(), np.uint8)
            state = {**state, "seconds": np.array(self.seconds), "devices": devices}
            write_arrays(self.path, {**state, "digest": self._digest(state)})
        self._saved_at = time.monotonic()
        if self._stopping:
            raise Stopped

    def load(self) -> Arrays | None:
        """Return the saved state, and add the saved running time and device names to this object's.

        Return None if there is no file. A file that is damaged, or was saved for other `inputs`, gives None
        and a warning.
        """
        if not self.path or not self.path.exists():
            return None
        try:
            state = read_arrays(self.path)
            if not np.array_equal(state.pop("digest", np.zeros(0)), self._digest(state)):
                raise InputError(f"{self.path} is damaged, or stems from other inputs.")
        except InputError as error:
            if is_out_of_memory(error):
                raise
            log.warning(f"{error} This stage starts again.")
            return None
        self._started -= float(state.pop("seconds"))
        self.devices = list(
            dict.fromkeys(state.pop("devices").tobytes().decode().splitlines() + self.devices)
        )
        log.info(f"Resuming from {self.path}")
        return state

    def _digest(self, state: Arrays) -> np.ndarray:
        """Return the SHA-256 hash of the work's inputs and of `state`, as an array of bytes."""
        digest = hashlib.sha256(self._inputs.encode())
        for name, array in sorted(state.items()):
            digest.update(f"{name} {array.dtype} {array.shape}".encode())
            digest.update(array.tobytes())
        return np.frombuffer(digest.digest(), np.uint8)
