"""The findings of `make gpu`: the file that collects them, and the Markdown report that is made from it."""

import json
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu.sizes import SIZES, Json

# These are the names of the tables. A table with a caption becomes a section of that name.
PARTS, MEMORY, FAILURES = "Parts", "Memory", "Failures"
MACHINE, AGREEMENT, TESTS, PIPELINE = "Machine", "Agreement with the CPU", "CUDA tests", "Pipeline"
TRAINING, PLAIN, VOTING, FORECAST = "Training", "A plain CERTIFY loop", "Certifying", "The nine figures"
# The certifiers aim to be this many times as fast as the plain loop.
TARGET_SPEEDUP = 2

_CAPTIONS = {
    MACHINE: "",
    FORECAST: "Hours on this device: the planner's forward passes at the rates below. "
    "A certifier's columns include the training. Figures share runs, so `all` is less than their sum.",
    VOTING: f"The aim is {TARGET_SPEEDUP} times the plain loop's best rate.",
    PLAIN: "One fixed network, under torch's default settings.",
    TRAINING: "`default` is an unset `train.precision`. A pass is counted as `pacsmooth plan` counts it.",
    AGREEMENT: "Logits and gradients give a relative error, and votes the largest gap in standard errors.",
    PIPELINE: "Brief runs on generated stand-in images. Their bounds say nothing about any real data.",
    TESTS: "",
}


@dataclass(frozen=True)
class Findings:
    """A JSON-lines file of the rows of the report's tables, as the part named `part` writes to it.

    Each row goes to disk at once, so a part that is killed loses nothing.
    """

    path: Path
    part: str = ""

    def add(self, table: str, row: Json) -> None:
        """Append a row, which maps column titles to values, to the named table."""
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps([table, row]) + "\n")

    def add_failure(self, message: str, detail: str = "") -> None:
        """Record a failure of this part, without raising. `detail` is a traceback or the end of a log."""
        self.add(FAILURES, {"part": self.part, "message": message, "detail": detail})

    @contextmanager
    def catching_errors(self, activity: str) -> Iterator[None]:
        """Record an exception in the block as a failure of `activity`, and go on after the block."""
        try:
            yield
        except Exception:
            self.add_failure(f"{activity} raised an error.", traceback.format_exc(limit=-8))

    def rows(self, table: str) -> list[Json]:
        """Return the rows that all the parts have added to the named table so far."""
        lines = self.path.read_text(encoding="utf-8").splitlines() if self.path.exists() else []
        return [row for name, row in map(json.loads, lines) if name == table]


def markdown_report(findings: Findings, part_names: Sequence[str], size_name: str) -> str:
    """Return the report as Markdown: a verdict, each part's outcome, the failures, and the tables found."""
    parts = {name: {"part": name, "outcome": "not run"} for name in part_names}
    for row in findings.rows(PARTS) + findings.rows(MEMORY):
        parts[row["part"]] |= row
    not_passed = [f"{name} ({row['outcome']})" for name, row in parts.items() if row["outcome"] != "passed"]
    verdict = f"**Not passed:** {', '.join(not_passed)}." if not_passed else "**Every part passed.**"
    blocks = ["# make gpu", verdict]
    if SIZES[size_name].device == "cpu":
        blocks.append("This was the tiny run on the CPU. None of its figures says anything about a GPU.")
    blocks.append(_markdown_table(list(parts.values())))
    if failures := findings.rows(FAILURES):
        blocks += [f"## {FAILURES}", *map(_format_failure, failures)]
    for title, caption in _CAPTIONS.items():
        if rows := findings.rows(title):
            blocks += [f"## {title}", caption, _markdown_table(rows)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _format_failure(failure: Json) -> str:
    """Format a failure as Markdown: its part and its message, and any detail in a code block."""
    detail = f"\n\n````\n{failure['detail'].strip()}\n````" if failure["detail"] else ""
    return f"**{failure['part']}:** {failure['message']}{detail}"


def _markdown_table(rows: list[Json]) -> str:
    """Format the rows as a Markdown table that has a column for each key in any row."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    body = [[_format_cell(row.get(column)) for column in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in [columns, ["---"] * len(columns), *body])


def _format_cell(value: object) -> str:
    """Format a cell: numbers from 100 to 1e9 whole, other numbers to three digits, and None as a dash."""
    if isinstance(value, int | float):
        return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"
    return "–" if value is None else str(value)
