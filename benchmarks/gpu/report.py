"""The findings as one Markdown page."""

from collections.abc import Sequence

from benchmarks.gpu.findings import FAILURES, Findings
from benchmarks.gpu.sizes import SIZES, Json

PARTS, MEMORY = "Parts", "Memory"
MACHINE, AGREEMENT, TESTS, PIPELINE = "Machine", "Agreement with the CPU", "CUDA tests", "Pipeline"
TRAINING, PLAIN, VOTING, FORECAST = "Training", "A plain CERTIFY loop", "Certifying", "The nine figures"
# How many times as fast as the plain loop the certifiers aim to be.
AIM = 2

CAPTIONS = {
    MACHINE: "",
    FORECAST: "Hours on this device: the planner's forward passes at the rates below. "
    "A certifier's columns include the training. Figures share runs, so `all` is less than their sum.",
    VOTING: f"The aim is {AIM} times the plain loop's best rate.",
    PLAIN: "One fixed network, under torch's default settings.",
    TRAINING: "Jobs train in the precision `default`. A pass is counted as `pacsmooth plan` counts it.",
    AGREEMENT: "Logits and gradients give a relative error, and votes the largest gap in standard errors.",
    PIPELINE: "Brief runs on generated stand-in images. Their bounds say nothing about any real data.",
    TESTS: "",
}


def report(findings: Findings, parts: Sequence[str], size: str) -> str:
    rows = {part: {"part": part, "outcome": "not run"} for part in parts}
    for row in findings.rows(PARTS) + findings.rows(MEMORY):
        rows[row["part"]] |= row
    failures = findings.rows(FAILURES)
    blocks = ["# make gpu", _verdict(list(rows.values()))]
    if SIZES[size].device == "cpu":
        blocks.append("This was the tiny run on the CPU. None of its figures says anything about a GPU.")
    blocks.append(_table(list(rows.values())))
    if failures:
        blocks += [f"## {FAILURES}", *map(_failure, failures)]
    for title, caption in CAPTIONS.items():
        if found := findings.rows(title):
            blocks += [f"## {title}", caption, _table(found)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _verdict(parts: list[Json]) -> str:
    others = [f"{part['part']} ({part['outcome']})" for part in parts if part["outcome"] != "passed"]
    return f"**Not passed:** {', '.join(others)}." if others else "**Every part passed.**"


def _failure(failure: Json) -> str:
    detail = f"\n\n````\n{failure['detail'].strip()}\n````" if failure["detail"] else ""
    return f"**{failure['part']}:** {failure['what']}{detail}"


def _table(rows: list[Json]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [
        columns,
        ["---"] * len(columns),
        *([_cell(row.get(column)) for column in columns] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"
    return "–" if value is None else str(value)
