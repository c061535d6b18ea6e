"""Measure everything, and rewrite the measured part of docs/performance.md. Needs a quiet machine."""

import argparse
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks import copies, recipes, speed, tightness, votes, whole_job
from benchmarks.tightness import SimulatedPosterior
from pacsmooth.figures.style import PALETTE, STYLE
from pacsmooth.runtime.provenance import versions

DOCS = Path(__file__).parents[1] / "docs"
RUNS = ("mnist", "cifar10", "mnist_best", "cifar10_best")
TABLES = ("saving", "slack", "whole_job", "votes", "shrinking", "speed", "growth", "recipes", "copies")
# Each of these tables is followed by a line that names the machine.
TIMED_TABLES = ("whole_job", "votes", "shrinking", "speed", "recipes", "copies")
VOTE_LOG_TITLES = {"mnist": "MNIST vote log", "cifar10": "CIFAR-10 vote log"}
# The figure shows the radii 0, 1 and 1.5, which have these positions in `tightness.RADII`.
PLOTTED_RADII = [0, 10, 15]


def main() -> None:
    """Measure each chosen table whose data are at hand, print it, and write it into docs/performance.md."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--vote-logs", type=Path, default=Path("../shared/data/vote-logs"))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="MNIST and CIFAR-10")
    parser.add_argument("--runs", type=Path, default=Path("results/runs"), help=f"may hold {', '.join(RUNS)}")
    parser.add_argument("--only", nargs="+", choices=TABLES)
    arguments = parser.parse_args()
    main_logs = {
        VOTE_LOG_TITLES[name]: SimulatedPosterior(tightness.read_vote_log(path), n)
        for name, n in tightness.PAPER_SAMPLE_SIZES.items()
        if (path := arguments.vote_logs / f"{name}.csv").exists()
    }
    other_logs = {
        f"`{path.stem}`": SimulatedPosterior(
            tightness.read_vote_log(path), 15_000 if "cifar" in path.stem else 30_000
        )
        for path in sorted(arguments.vote_logs.glob("others/*.csv"))
    }
    runs = {
        f"our run `{name}`": tightness.read_run(arguments.runs / name)
        for name in RUNS
        if (arguments.runs / name).is_dir()
    }

    # The tables are generators, so nothing is measured until a table's rows are read.
    tables = {"votes": votes.rows(), "speed": speed.training_rows(), "growth": speed.growth_rows()}
    tables["shrinking"] = votes.shrinking_rows()
    if len(main_logs) == len(VOTE_LOG_TITLES):
        tables["saving"] = tightness.saving_rows(main_logs | other_logs)
        tables["slack"] = tightness.slack_rows(main_logs | runs)
    else:
        print(f"{arguments.vote_logs} lacks mnist.csv or cifar10.csv, so their tables stay as they are.")
    if (arguments.data / "mnist").is_dir():
        tables["whole_job"] = whole_job.rows(arguments.data)
    else:
        print(f"{arguments.data} lacks the folder mnist, so the table of the whole job stays as it is.")
    if (arguments.data / recipes.CIFAR10_ARCHIVE).exists():
        tables["recipes"] = recipes.rows(arguments.data)
        tables["copies"] = copies.rows(arguments.data)
    else:
        print(
            f"{arguments.data} lacks {recipes.CIFAR10_ARCHIVE}, "
            "so the tables of recipes and copies stay as they are."
        )

    for name, rows in tables.items():
        if arguments.only and name not in arguments.only:
            continue
        table = _markdown_table(rows) + (f"\n\n{_describe_machine()}" if name in TIMED_TABLES else "")
        print(table, end="\n\n", flush=True)
        _replace_table(DOCS / "performance.md", name, table)
        if name == "saving":
            _draw_cost_curves(main_logs, DOCS / "images" / "cost.png")


def _markdown_table(rows: Iterator[tuple[str, ...]]) -> str:
    """Format rows of cells as a Markdown table whose header is the first row."""
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *body))


def _describe_machine() -> str:
    """Return a sentence that names the cores used, the processor and the versions of the libraries."""
    cpuinfo = Path("/proc/cpuinfo")
    model_name = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    libraries = ", ".join(f"{name} {version}" for name, version in versions().items())
    processor = model_name[1] if model_name else platform.machine()
    return f"Measured on {speed.CORES} cores ({processor}), with {libraries}."


def _replace_table(page: Path, name: str, table: str) -> None:
    """Rewrite a Markdown file with `table` between its comments `<!-- name -->` and `<!-- /name -->`."""
    start, end, text = f"<!-- {name} -->", f"<!-- /{name} -->", page.read_text()
    page.write_text(f"{text.partition(start)[0]}{start}\n{table}\n{end}{text.partition(end)[2]}")


def _draw_cost_curves(models: dict[str, SimulatedPosterior], path: Path) -> None:
    """Save a figure of both certifiers' expected bound against forward passes, in a panel for each model."""
    with mpl.rc_context(STYLE | {"text.parse_math": True}):
        figure = Figure((7.4, 3.1), layout="constrained")
        for axes, (name, model) in zip(figure.subplots(1, len(models)), models.items(), strict=True):
            by_draws = {
                draws: tightness.algorithm1_outcome(model, draws) for draws in (10, 30, 100, 300, 1000, 3000)
            }
            by_trials = {
                trials: tightness.simulate_tuned(model, trials, 20_000)
                for trials in (100, 300, 1000, 3000, 10_000, 30_000)
            }
            for colour, index in zip(PALETTE, PLOTTED_RADII, strict=False):
                for outcomes, style in ((by_trials.values(), "o-"), (by_draws.values(), "s--")):
                    passes = [each.passes for each in outcomes]
                    axes.plot(passes, [each.bound[index] for each in outcomes], style, color=colour)
                axes.axhline(
                    tightness.exact_loss_bound(model)[index], color=colour, linestyle=":", linewidth=1
                )
                axes.plot([], [], color=colour, label=f"R = {tightness.RADII[index]:g}")
            paper = by_draws[tightness.PAPER_DRAWS]
            bounds = paper.bound[PLOTTED_RADII]
            axes.plot([paper.passes] * len(bounds), bounds, "k*", markersize=7, label="the paper's m = 300")
            axes.set(title=name, xscale="log", xlabel="Forward passes", ylim=(0, 1))
        for label, style in {"sequential": "ko-", "algorithm1": "ks--", "limit": "k:"}.items():
            axes.plot([], [], style, label=label)
        figure.axes[0].set_ylabel("Expected bound at 97%")
        axes.legend(loc="center left", bbox_to_anchor=(1.03, 0.5))
        figure.savefig(path)


if __name__ == "__main__":
    main()
