"""Measure everything, and rewrite the measured part of docs/performance.md. Needs a quiet machine."""

import argparse
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks import copies, recipes, speed, tightness, votes, whole_job
from benchmarks.tightness import Model, Outcome
from benchmarks.trained import read_run
from pacsmooth.figures.style import PALETTE, STYLE
from pacsmooth.runtime.provenance import versions

DOCS = Path(__file__).parents[1] / "docs"
RUNS = ("mnist", "cifar10", "mnist_best", "cifar10_best")
SECTIONS = ("saving", "slack", "whole_job", "votes", "speed", "growth", "recipes", "copies")
TITLES = {"mnist": "MNIST vote log", "cifar10": "CIFAR-10 vote log"}
Row = tuple[str, ...]


def saving_rows(models: dict[str, Model]) -> Iterator[Row]:
    yield "Vote probabilities", "`algorithm1`, passes", "plain `sequential`", "tuned `sequential`"
    for name, model in models.items():
        passes = tightness.algorithm1(model).passes
        tuned, plain = (_saving(found, passes) for found in tightness.cheapest(model))
        yield name, f"{passes:.2g}", plain, tuned


def slack_rows(models: dict[str, Model]) -> Iterator[Row]:
    yield "Vote probabilities", "Passes allowed", "plain `sequential`", "tuned `sequential`"
    for name, model in models.items():
        budget, floor = tightness.algorithm1(model).passes / 1000, tightness.limit(model)
        tuned, plain = (
            f"**{tightness.slack(found, floor):.4f}** ({found.settings})"
            for found in tightness.tightest(model, budget)
        )
        yield name, f"{budget:.2g}", plain, tuned


def speed_rows() -> Iterator[Row]:
    yield "What", "Baseline", "pacsmooth", "Ratio"
    plain, ours = speed.apart(speed.plain_training), speed.apart(speed.our_training)
    what = "SmoothAdv posterior training, images a second"
    yield what, f"{plain:.1f} (plain loop)", f"{ours:.1f}", f"**{ours / plain:.2f}×**"


def growth_rows() -> Iterator[Row]:
    yield "From", "To", "Time", "Peak memory"
    more_data = f"600,000 images (+{540_000 * (28 * 28 + 8) / 1e6:.0f} MB)"
    cases = {
        ("200 trials, fixed `alpha` and `max_votes`", "2,000 trials"): (
            (200, 60_000, True),
            (2000, 60_000, True),
        ),
        ("200 trials, tuned design", "2,000 trials"): ((200, 60_000, False), (2000, 60_000, False)),
        ("60,000 images", more_data): ((200, 60_000, True), (200, 600_000, True)),
    }
    for names, sizes in cases.items():
        (seconds, memory), (more_seconds, more_memory) = (speed.apart(speed.certification, *s) for s in sizes)
        yield (
            *names,
            f"**{more_seconds / seconds:.1f}×**",
            f"{memory:.0f} MB, **{more_memory - memory:+.0f} MB**",
        )


def draw_cost_curves(models: dict[str, Model], path: Path) -> None:
    with mpl.rc_context(STYLE | {"text.parse_math": True}):
        figure = Figure((7.4, 3.1), layout="constrained")
        for axes, (name, model) in zip(figure.subplots(1, len(models)), models.items(), strict=True):
            paper = [tightness.algorithm1(model, draws) for draws in (10, 30, 100, 300, 1000, 3000)]
            ours = [
                tightness.tuned(model, trials, 20_000) for trials in (100, 300, 1000, 3000, 10_000, 30_000)
            ]
            for colour, at in zip(PALETTE, (0, 10, 15), strict=False):
                for outcomes, style in ((ours, "o-"), (paper, "s--")):
                    axes.plot(
                        [each.passes for each in outcomes],
                        [each.bound[at] for each in outcomes],
                        style,
                        color=colour,
                    )
                axes.axhline(tightness.limit(model)[at], color=colour, linestyle=":", linewidth=1)
                axes.plot([], [], color=colour, label=f"R = {tightness.RADII[at]:g}")
            axes.plot(
                [paper[3].passes] * 3,
                paper[3].bound[[0, 10, 15]],
                "k*",
                markersize=7,
                label="the paper's m = 300",
            )
            axes.set(title=name, xscale="log", xlabel="Forward passes", ylim=(0, 1))
        for label, style in {"sequential": "ko-", "algorithm1": "ks--", "limit": "k:"}.items():
            axes.plot([], [], style, label=label)
        figure.axes[0].set_ylabel("Expected bound at 97%")
        axes.legend(loc="center left", bbox_to_anchor=(1.03, 0.5))
        figure.savefig(path)


def _saving(found: Outcome | None, passes: float) -> str:
    return f"**{passes / found.passes:,.0f}×** fewer ({found.settings})" if found else "does not get there"


def _table(rows: Iterator[Row]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *body))


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    libraries = ", ".join(f"{name} {version}" for name, version in versions().items())
    processor = found[1] if found else platform.machine()
    return f"Measured on {speed.CORES} cores ({processor}), with {libraries}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--vote-logs", type=Path, default=Path("../shared/data/vote-logs"))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="MNIST and CIFAR-10")
    parser.add_argument("--runs", type=Path, default=Path("results/runs"), help=f"may hold {', '.join(RUNS)}")
    parser.add_argument("--only", nargs="+", choices=SECTIONS)
    arguments = parser.parse_args()
    logs = {
        TITLES[name]: Model(tightness.read_vote_log(path), n)
        for name, n in tightness.VOTE_LOGS.items()
        if (path := arguments.vote_logs / f"{name}.csv").exists()
    }
    others = {
        f"`{path.stem}`": Model(tightness.read_vote_log(path), 15_000 if "cifar" in path.stem else 30_000)
        for path in sorted(arguments.vote_logs.glob("others/*.csv"))
    }
    runs = {
        f"our run `{name}`": read_run(arguments.runs / name)
        for name in RUNS
        if (arguments.runs / name).is_dir()
    }
    tables = {"votes": votes.rows(), "speed": speed_rows(), "growth": growth_rows()}
    if len(logs) == len(TITLES):
        tables |= {"saving": saving_rows(logs | others), "slack": slack_rows(logs | runs)}
    else:
        print(f"{arguments.vote_logs} lacks mnist.csv or cifar10.csv, so their tables stay as they are.")
    if (arguments.data / "mnist").is_dir():
        tables["whole_job"] = whole_job.rows(arguments.data)
    else:
        print(f"{arguments.data} lacks the folder mnist, so the table of the whole job stays as it is.")
    if (arguments.data / recipes.CIFAR10).exists():
        tables["recipes"] = recipes.rows(arguments.data)
        tables["copies"] = copies.rows(arguments.data)
    else:
        print(
            f"{arguments.data} lacks {recipes.CIFAR10}, so the tables of recipes and copies stay as they are."
        )
    page = DOCS / "performance.md"
    for name in (name for name in tables if name in (arguments.only or tables)):
        timed = name in ("whole_job", "votes", "speed", "recipes", "copies")
        table = _table(tables[name]) + (f"\n\n{_machine()}" if timed else "")
        print(table, end="\n\n", flush=True)
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        text = page.read_text()
        page.write_text(f"{text.partition(start)[0]}{start}\n{table}\n{end}{text.partition(end)[2]}")
        if name == "saving":
            draw_cost_curves(logs, DOCS / "images" / "cost.png")


if __name__ == "__main__":
    main()
