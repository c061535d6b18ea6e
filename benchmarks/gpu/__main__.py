"""Check and time pacsmooth on this machine's GPU, and write one file. Exits with 1 if anything fails."""

import argparse
import signal
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.gpu.runner import Part, run_parts
from benchmarks.gpu.sizes import DATA_SETS, SIZES

# The parts' seconds add up to nine minutes. The parts whose time is hardest to foresee come late, so that
# they get the time that the others leave.
PARTS = (
    Part("warm-up", "benchmarks.gpu.device:warm_up", None, is_prerequisite=True),
    Part("machine", "benchmarks.gpu.device:describe_machine", 20, is_prerequisite=True),
    Part("agreement", "benchmarks.gpu.device:compare_with_cpu", 45),
    *(Part(f"timing {data}", "benchmarks.gpu.timing:time_network", 110, (data,)) for data in DATA_SETS),
    Part("forecast", "benchmarks.gpu.timing:forecast_figures", 25, needs="timing"),
    Part("pipeline mnist", "benchmarks.gpu.pipeline:check_pipeline", 60, ("mnist",)),
    Part("pipeline cifar10", "benchmarks.gpu.pipeline:check_pipeline", 90, ("cifar10",)),
    Part("CUDA tests", "benchmarks.gpu.cuda_tests:run_cuda_tests", 80),
)


def parts_named(name: str) -> list[Part]:
    """Return the parts whose names start with `name`, after those that they need. Exit if there is none.

    They get the seconds of the parts that are left out, too.
    """
    named = [part for part in PARTS if part.name.casefold().startswith(name.casefold())]
    if not named:
        sys.exit(f"Error: there is no part '{name}'. Choose from: {', '.join(part.name for part in PARTS)}.")
    needed = tuple(part.needs for part in named if part.needs)
    kept = [part for part in PARTS if part in named or part.is_prerequisite or part.name.startswith(needed)]
    timed = [part for part in kept if part.seconds]
    spare = sum(part.seconds or 0 for part in PARTS if part not in kept) / max(1, len(timed))
    return [replace(part, seconds=part.seconds + spare) if part.seconds else part for part in kept]


def main() -> None:
    """Run the parts of `make gpu`, write the report, and exit with 0 only if every part passed."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("results/gpu.md"), help="the file (%(default)s)")
    parser.add_argument("--size", choices=SIZES, default="full", help="tiny runs on the CPU (%(default)s)")
    parser.add_argument("--part", default="", help="run only the parts whose names start with this")
    arguments = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        passed = run_parts(parts_named(arguments.part), arguments.size, arguments.report.expanduser())
    except OSError as error:
        sys.exit(f"Error: {error}. Give another path, as in make gpu REPORT=~/gpu.md, or free some space.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
