"""One network through its planned stages, with two kills on the way, and then `pacsmooth verify --replay`."""

import itertools
import multiprocessing
import os
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from benchmarks.gpu.findings import Findings
from benchmarks.gpu.machine import peak_memory
from benchmarks.gpu.report import MEMORY, PIPELINE
from benchmarks.gpu.sizes import Json, Size
from benchmarks.gpu.stand_ins import paper_plan
from pacsmooth.cli import verify
from pacsmooth.jobs.job import build_stages, step_of
from pacsmooth.nets.devices import choose_device, device_name
from pacsmooth.runs.folder import run_certificate
from pacsmooth.runtime.checkpoint import INTERVAL_VARIABLE
from pacsmooth.runtime.console import STOPPED_STATUS, Progress, short_errors, start_logging
from pacsmooth.settings.stages import TrialSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import CHECKPOINT, Store

# They share one prior and one posterior.
RUNS = (("algorithm1", "tf32"), ("sequential", "float32"), ("sequential", "bfloat16"))
ONE_SHARD = {"certify": {"shards": 1, "test_trials": 0, "holdout_trials": 0}}
LOG = Path("jobs.log")


def rehearse(findings: Findings, size: Size, data: str) -> None:
    """A forked process cannot use a GPU that its parent has, so this one waits until its jobs are over."""
    own = {f"{method}-{each}": {"certify": {"method": method, "precision": each}} for method, each in RUNS}
    plan = paper_plan(size, data, own, size.brief, ONE_SHARD)
    runs = list(map(plan.run, own))
    start_logging(LOG)

    # A job saves its work when it is told to stop. After SIGKILL it has only its last checkpoint.
    kills = [
        (runs[0].posterior, signal.SIGTERM, STOPPED_STATUS),
        (runs[0].find(TrialSettings), signal.SIGKILL, -signal.SIGKILL),
    ]
    for stage, number, expected in kills:
        if (status := _apart(_build_until, stage, number)) != expected:
            sys.exit(f"The job for {stage.id} should have died of {number.name}, but ended with {status}.")
    if status := _apart(_finish, findings, runs):
        sys.exit(f"The jobs after the kills ended with status {status}.")
    for stage, number, _ in kills:
        if f"Resuming from {outputs.STORE / stage.id / CHECKPOINT}" not in LOG.read_text():
            findings.fail(f"After {number.name}, {stage.id} started again and did not resume.")

    for run in runs:
        with findings.attempt(f"Verifying {outputs.name_of(run)}"):
            findings.add(PIPELINE, _verified(run, size.replayed))


def _apart(job: Callable[..., None], *arguments: object) -> int | None:
    """The exit status of a job in a process of its own."""
    process = multiprocessing.get_context("fork").Process(target=short_errors()(job), args=arguments)
    process.start()
    process.join()
    return process.exitcode


def _build_until(stage: AnyStage, number: signal.Signals) -> None:
    """The signal comes after the stage's second step or group of trials, however fast the device is."""
    store, steps = Store(outputs.STORE), itertools.count(1)
    build_stages(store, stage.ancestors)
    if number == signal.SIGKILL:
        os.environ[INTERVAL_VARIABLE] = "0"

    def advance(*_: object) -> None:
        if next(steps) == 2:
            os.kill(os.getpid(), number)

    with patch.object(Progress, "advance", advance):
        build_stages(store, [stage])


def _finish(findings: Findings, runs: list[AnyStage]) -> None:
    store = Store(outputs.STORE)
    for run in runs:
        with findings.attempt(f"Building {outputs.name_of(run)}"):
            build_stages(store, run.ancestors)
            store.write_settings(run)
            outputs.publish(store, run, step_of(run))
    findings.add(MEMORY, {"part": findings.part, **peak_memory(choose_device())})


def _verified(run: AnyStage, replayed: int) -> Json:
    """The run's row. It raises unless the run stayed finite and on the device, and its trials replay."""
    store, trials = Store(outputs.STORE), run.find(TrialSettings)
    for stage in (run.prior, run.posterior, trials):
        if store.record(stage).get("diverged"):
            raise ArithmeticError(f"{stage.id} diverged.")
        if store.record(stage)["device"] != device_name(choose_device()):
            raise RuntimeError(f"{stage.id} ran on {store.record(stage)['device']}.")

    parser = ArgumentParser()
    verify.add_arguments(parser)
    verify.run(parser.parse_args([str(outputs.paths(run)[0].parent), "--replay", str(replayed)]))
    certificate = run_certificate(store, run)
    return {
        "network": run.prior.settings.model,
        "certifier": certificate.certifier,
        "precision": certificate.precision,
        "votes": certificate.forward_passes,
        "loss at radius 0": certificate.empirical[0],
        "its bound": certificate.bound[0],
        "verify --replay": "passed",
    }
