"""What the parts find. Each row goes to disk at once, so a part that is killed loses nothing."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu.sizes import Json

FAILURES = "Failures"


@dataclass(frozen=True)
class Findings:
    path: Path
    part: str = ""

    def add(self, table: str, row: Json) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps([table, row]) + "\n")

    def fail(self, what: str, detail: str = "") -> None:
        self.add(FAILURES, {"part": self.part, "what": what, "detail": detail})

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Record an error in this block, and go on with the part."""
        try:
            yield
        except Exception:
            self.fail(f"{what} raised an error.", traceback.format_exc(limit=-8))

    def rows(self, table: str) -> list[Json]:
        lines = self.path.read_text(encoding="utf-8").splitlines() if self.path.exists() else []
        return [row for name, row in map(json.loads, lines) if name == table]
