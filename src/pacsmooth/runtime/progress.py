"""Progress lines with an ETA, which read as well in a log file as on a terminal."""

import logging
import time

log = logging.getLogger(__name__)

FIRST_LINE_SECONDS = 10
LINE_SECONDS = 60


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            amount = seconds / size
            return f"{amount:,.{int(amount < 10)}f} {unit}"
    return f"{seconds:.0f} s"


class Progress:
    def __init__(self, label: str, total: int, done: int = 0) -> None:
        self.label, self.total, self.done = label, total, done
        self._done_at_start = done
        self._start = time.monotonic()
        self._next_line = self._start + FIRST_LINE_SECONDS

    def advance(self, n: int = 1) -> None:
        self.done += n
        now = time.monotonic()
        if now < self._next_line or self.done == self._done_at_start:
            return
        self._next_line = now + LINE_SECONDS
        left = (now - self._start) * (self.total - self.done) / (self.done - self._done_at_start)
        share = self.done / self.total
        log.info(f"{self.label}: {self.done:,} of {self.total:,} ({share:.0%}), ETA {duration(left)}")
