"""Check and time pacsmooth on this machine's GPU, and write one file. Exits with 1 if anything fails."""

import argparse
import signal
import sys
from pathlib import Path

from benchmarks.gpu.runner import Part, run
from benchmarks.gpu.sizes import DATA, SIZES

# Their seconds add up to nine minutes. Those whose time is hardest to foresee come late, to get what is left.
PARTS = (
    Part("machine", "benchmarks.gpu.machine:describe", 40, is_needed=True),
    Part("agreement", "benchmarks.gpu.agreement:compare", 45),
    *(Part(f"timing {data}", "benchmarks.gpu.timing:measure", 110, (data,)) for data in DATA),
    Part("forecast", "benchmarks.gpu.forecast:forecast", 25),
    *(Part(f"pipeline {data}", "benchmarks.gpu.pipeline:rehearse", 65, (data,)) for data in DATA),
    Part("CUDA tests", "benchmarks.gpu.cuda_tests:run_tests", 80),
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("results/gpu.md"), help="the file (%(default)s)")
    parser.add_argument("--size", choices=SIZES, default="full", help="tiny runs on the CPU (%(default)s)")
    arguments = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        passed = run(PARTS, arguments.size, arguments.report.expanduser())
    except OSError as error:
        sys.exit(f"Error: {error}. Give another path, as in make gpu REPORT=~/gpu.md, or free some space.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
