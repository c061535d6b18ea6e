"""Running each part in a process of its own, against a deadline. It needs only the standard library."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from benchmarks.gpu import CHECKOUT
from benchmarks.gpu.findings import FAILURES, Findings
from benchmarks.gpu.libraries import to_install
from benchmarks.gpu.report import PARTS, report
from benchmarks.gpu.sizes import SIZES

PASSED, FAILED, TIMED_OUT = "passed", "failed", "timed out"
LOG_LINES = 60
# A process that hangs inside the GPU's driver may outlast SIGKILL.
SECONDS_TO_DIE = 2


@dataclass(frozen=True)
class Part:
    name: str
    # As `module:function`. It is called with the findings, the size and the arguments.
    function: str
    seconds: float
    arguments: tuple[str, ...] = ()
    # Whether the others are pointless if it fails.
    is_needed: bool = False


def run(parts: Sequence[Part], size: str, path: Path) -> bool:
    """Whether all passed. The report is written before each part, so even a killed command leaves one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="pacsmooth-gpu-", ignore_cleanup_errors=True) as scratch:
        findings = Findings(Path(scratch, "findings.jsonl"), "make gpu")

        def write() -> None:
            path.write_text(report(findings, [part.name for part in parts], size), encoding="utf-8")

        if missing := to_install():
            command = shlex.join([sys.executable, "-m", "pip", "install", *missing])
            findings.fail(f"Libraries are missing or too old. Install them: {command}")
        deadline = time.monotonic()
        try:
            for part in () if missing else parts:
                write()
                # A part gets what the earlier ones left, and can take nothing from the later ones.
                deadline += part.seconds
                outcome = _run_part(part, size, Findings(findings.path, part.name), deadline)
                if part.is_needed and outcome == FAILED:
                    break
        except KeyboardInterrupt:
            findings.fail("It was interrupted.")
        write()
        failures = findings.rows(FAILURES)
    for failure in failures:
        print(f"Failed: {failure['part']}: {failure['what']}", file=sys.stderr)
    print(f"The report is in {path}.")
    return not failures


def _run_part(part: Part, size: str, findings: Findings, deadline: float) -> str:
    start, folder = time.monotonic(), Path(mkdtemp(dir=findings.path.parent))
    log = folder / "log"
    arguments = [str(findings.path), part.name, size, part.function, *part.arguments]
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", "benchmarks.gpu.worker", *arguments],
            cwd=folder,
            env=_environment(size),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    status = _wait(process, deadline)
    seconds = time.monotonic() - start
    if status != 0:
        what = (
            f"It was killed after {seconds:.0f} s." if status is None else f"It ended with status {status}."
        )
        findings.fail(what, "\n".join(log.read_text(errors="replace").splitlines()[-LOG_LINES:]))
    has_failed = any(failure["part"] == part.name for failure in findings.rows(FAILURES))
    outcome = TIMED_OUT if status is None else FAILED if has_failed else PASSED
    findings.add(PARTS, {"part": part.name, "outcome": outcome, "seconds": seconds})
    print(f"{part.name}: {outcome}, {seconds:.0f} s", flush=True)
    return outcome


def _wait(process: subprocess.Popen[bytes], deadline: float) -> int | None:
    """Its exit status, or None at the deadline. Nothing that it started goes on holding the card."""
    try:
        return process.wait(deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(SECONDS_TO_DIE)


def _environment(size: str) -> dict[str, str]:
    """The checkout's own code, on this device and no other."""
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = [CHECKOUT / "src", CHECKOUT, *(Path(folder).absolute() for folder in given)]
    own = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "PACSMOOTH_DEVICE": SIZES[size].device}
    if SIZES[size].device == "cpu":
        own |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    return {**os.environ, **own}
