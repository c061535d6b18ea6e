"""Check and time pacsmooth on this machine's GPU, and write one file. Exits with 1 if anything fails."""

import argparse
import signal
import sys
from pathlib import Path

from benchmarks.gpu.runner import Part, run_parts
from benchmarks.gpu.sizes import DATA_SETS, SIZES

# The parts' seconds add up to nine minutes. The parts whose time is hardest to foresee come late, so that
# they get the time that the others leave.
PARTS = (
    Part("machine", "benchmarks.gpu.device:describe_machine", 40, is_prerequisite=True),
    Part("agreement", "benchmarks.gpu.device:compare_with_cpu", 45),
    *(Part(f"timing {data}", "benchmarks.gpu.timing:time_network", 110, (data,)) for data in DATA_SETS),
    Part("forecast", "benchmarks.gpu.timing:forecast_figures", 25),
    *(Part(f"pipeline {data}", "benchmarks.gpu.pipeline:check_pipeline", 65, (data,)) for data in DATA_SETS),
    Part("CUDA tests", "benchmarks.gpu.cuda_tests:run_cuda_tests", 80),
)


def main() -> None:
    """Run all the parts of `make gpu`, write the report, and exit with 0 only if every part passed."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("results/gpu.md"), help="the file (%(default)s)")
    parser.add_argument("--size", choices=SIZES, default="full", help="tiny runs on the CPU (%(default)s)")
    arguments = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        passed = run_parts(PARTS, arguments.size, arguments.report.expanduser())
    except OSError as error:
        sys.exit(f"Error: {error}. Give another path, as in make gpu REPORT=~/gpu.md, or free some space.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
