"""Run each part of `make gpu` in a process of its own, against a deadline.

This module needs only the standard library, so it can say which libraries are missing. Run as a program, it
is the process of one part.
"""

import os
import pkgutil
import re
import resource
import shlex
import signal
import subprocess
import sys
import time
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from benchmarks.gpu import CHECKOUT
from benchmarks.gpu.report import FAILURES, MEMORY, PARTS, Findings, markdown_report
from benchmarks.gpu.sizes import SIZES

PASSED, FAILED, TIMED_OUT = "passed", "failed", "timed out"
REPORTED_LOG_LINES = 60
# The wait for a killed part is short, since a process that hangs in the GPU's driver may outlast SIGKILL.
SECONDS_TO_DIE = 2
# This maps the name under which each library is installed to the name under which it is imported.
NEEDED_LIBRARIES = {
    "charset-normalizer": "charset_normalizer",
    "filelock": "filelock",
    "numpy": "numpy",
    "pandas": "pandas",
    "pillow": "PIL",
    "pydantic": "pydantic",
    "pytest": "pytest",
    "pyyaml": "yaml",
    "safetensors": "safetensors",
    "scipy": "scipy",
    "torch": "torch",
}


@dataclass(frozen=True)
class Part:
    """One check or timing of `make gpu`: a function to call in a process of its own, and its time limit."""

    name: str
    # The function is written as `module:function`. It is called with the Findings, the Size and `arguments`.
    function: str
    # A part without seconds has no deadline, and its time counts against no other part's.
    seconds: float | None
    arguments: tuple[str, ...] = ()
    # If a prerequisite fails, the later parts are not run.
    is_prerequisite: bool = False
    # The part reads the findings of the parts whose names start with this.
    needs: str = ""


def run_parts(parts: Sequence[Part], size_name: str, report_path: Path) -> bool:
    """Run each check or timing of `make gpu` in turn, write a Markdown report, and return whether all passed.

    `size_name` is a key of SIZES, which sets the device and the amounts of work. Failures are also printed.
    No part runs if a library is missing. The report is also written before each part, so even a command that
    is killed leaves one.
    """
    report_path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="pacsmooth-gpu-", ignore_cleanup_errors=True) as scratch:
        findings = Findings(Path(scratch, "findings.jsonl"), "make gpu")

        def write_report() -> None:
            """Write the Markdown report of the findings so far to `report_path`."""
            report = markdown_report(findings, [part.name for part in parts], size_name)
            report_path.write_text(report, encoding="utf-8")

        if missing := _unmet_requirements():
            command = shlex.join([sys.executable, "-m", "pip", "install", *missing])
            findings.add_failure(f"Libraries are missing or too old. Install them: {command}")
        deadline: float | None = None
        try:
            for part in () if missing else parts:
                write_report()
                # A part gets the time that the earlier parts left, and can take none from the later ones.
                deadline = None if part.seconds is None else (deadline or time.monotonic()) + part.seconds
                outcome = _run_part(part, size_name, Findings(findings.path, part.name), deadline)
                if part.is_prerequisite and outcome == FAILED:
                    break
        except KeyboardInterrupt:
            findings.add_failure("It was interrupted.")
        write_report()
        failures = findings.rows(FAILURES)
    for failure in failures:
        print(f"Failed: {failure['part']}: {failure['message']}", file=sys.stderr)
    print(f"The report is in {report_path}.")
    return not failures


def _run_part(part: Part, size_name: str, findings: Findings, deadline: float | None) -> str:
    """Run one check or timing in a new process and folder, and return "passed", "failed" or "timed out".

    The outcome is also added to `findings`. `size_name` is a key of SIZES, which sets the device and the
    amounts of work. `deadline` is the `time.monotonic()` at which the process is killed, if any.
    """
    start, folder = time.monotonic(), Path(mkdtemp(dir=findings.path.parent))
    log = folder / "log"
    arguments = [str(findings.path), part.name, size_name, part.function, *part.arguments]
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", "benchmarks.gpu.runner", *arguments],
            cwd=folder,
            env=_part_environment(size_name),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    status = _wait_and_kill_group(process, deadline)
    seconds = time.monotonic() - start
    if status != 0:
        findings.add_failure(
            f"It was killed after {seconds:.0f} s." if status is None else f"It ended with status {status}.",
            "\n".join(log.read_text(errors="replace").splitlines()[-REPORTED_LOG_LINES:]),
        )
    has_failed = any(failure["part"] == part.name for failure in findings.rows(FAILURES))
    outcome = TIMED_OUT if status is None else FAILED if has_failed else PASSED
    findings.add(PARTS, {"part": part.name, "outcome": outcome, "seconds": seconds})
    print(f"{part.name}: {outcome}, {seconds:.0f} s", flush=True)
    return outcome


def _wait_and_kill_group(process: subprocess.Popen[bytes], deadline: float | None) -> int | None:
    """Wait for a process, and return its exit status, or None if it still runs at the deadline.

    Either way its process group is then killed, so nothing that the process started goes on holding the GPU.
    """
    try:
        return process.wait(deadline and deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(SECONDS_TO_DIE)


def _part_environment(size_name: str) -> dict[str, str]:
    """Return the environment in which a process runs this checkout's code on `SIZES[size_name].device`."""
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = [CHECKOUT / "src", CHECKOUT, *(Path(folder).absolute() for folder in inherited)]
    changes = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "PACSMOOTH_DEVICE": SIZES[size_name].device}
    if SIZES[size_name].device == "cpu":
        changes |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    return {**os.environ, **changes}


def _unmet_requirements() -> list[str]:
    """Return pip's requirement for each needed library that is missing or too old, without importing any."""
    declared = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    requirements = {re.split(r"[^\w-]", each)[0]: each for each in declared}
    needed = {name: requirements.get(name, name) for name in NEEDED_LIBRARIES}
    return [requirement for name, requirement in needed.items() if not _is_satisfied(name, requirement)]


def _is_satisfied(library: str, requirement: str) -> bool:
    """Return whether a library is installed and importable, and as new as the requirement's `>=` asks."""
    try:
        installed = _version_numbers(metadata.version(library))
    except metadata.PackageNotFoundError:
        return False
    oldest_allowed = _version_numbers(requirement.partition(">=")[2])
    return bool(find_spec(NEEDED_LIBRARIES[library])) and installed >= oldest_allowed


def _version_numbers(version: str) -> list[int]:
    """Return up to three leading numbers of a version, such as [2, 14, 1] for "2.14.1+cu126"."""
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _call_part(findings_path: str, part_name: str, size_name: str, function: str, *arguments: str) -> None:
    """Call `function`, given as `module:function`, with (Findings, `SIZES[size_name]`, *arguments).

    This is the entry point of a check's own process. Its results, and then its peak host memory, are appended
    to the file `findings_path` under `part_name`.
    """
    findings = Findings(Path(findings_path), part_name)
    pkgutil.resolve_name(function)(findings, SIZES[size_name], *arguments)
    kibibytes = max(
        resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    findings.add(MEMORY, {"part": part_name, "peak host GB": kibibytes * 1024 / 1e9})


if __name__ == "__main__":
    _call_part(*sys.argv[1:])
