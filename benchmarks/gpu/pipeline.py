"""The part of `make gpu` that builds brief runs, kills and resumes two jobs, and verifies the runs."""

import itertools
import multiprocessing
import os
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from benchmarks.gpu.device import take_peak_gpu_memory
from benchmarks.gpu.report import MEMORY, PIPELINE, Findings
from benchmarks.gpu.sizes import Json, Size
from benchmarks.gpu.stand_ins import paper_plan, posterior_of
from pacsmooth.cli import verify
from pacsmooth.jobs.job import build_stages, step_function_of
from pacsmooth.nets.devices import choose_device, device_name
from pacsmooth.runs.folder import read_run_certificate
from pacsmooth.runtime.checkpoint import INTERVAL_VARIABLE
from pacsmooth.runtime.console import STOPPED_STATUS, Progress, exiting_on_errors, start_logging
from pacsmooth.store import outputs
from pacsmooth.store.run import Run
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import CHECKPOINT, Store

# Each run has a certifier and a precision. The runs share one prior and one posterior.
RUNS = (("algorithm1", "tf32"), ("sequential", "float32"), ("sequential", "bfloat16"))
ONE_SHARD = {"certify": {"shards": 1, "test_trials": 0, "holdout_trials": 0}}
LOG = Path("jobs.log")


def check_pipeline(findings: Findings, size: Size, data: str) -> None:
    """Train and certify briefly on generated images, check that killed jobs resume, and verify the results.

    `data` names the data set whose shape the images have, `size` sets the amounts of work, and the outcomes
    go into `findings`. The posterior's training gets SIGTERM, and the trials get SIGKILL. A forked process
    cannot use a GPU that its parent has used, so this process leaves the GPU alone until its jobs are over.
    """
    run_settings = {
        f"{method}-{precision}": {"certify": {"method": method, "precision": precision}}
        for method, precision in RUNS
    }
    plan = paper_plan(size, data, run_settings, size.pipeline_overrides, ONE_SHARD)
    runs = [Run.of(plan.run(name)) for name in run_settings]
    start_logging(LOG)

    # A job saves its work when it is told to stop. After SIGKILL it has only its last checkpoint.
    kills = [
        (posterior_of(runs[0]), signal.SIGTERM, STOPPED_STATUS),
        (runs[0].trials[0], signal.SIGKILL, -signal.SIGKILL),
    ]
    for stage, number, expected_status in kills:
        if (status := _run_in_fork(_build_until_signal, stage, number)) != expected_status:
            sys.exit(f"The job for {stage.id} should have died of {number.name}, but ended with {status}.")
    if status := _run_in_fork(_build_runs, findings, runs):
        sys.exit(f"The jobs after the kills ended with status {status}.")
    for stage, number, _ in kills:
        if f"Resuming from {outputs.STORE / stage.id / CHECKPOINT}" not in LOG.read_text():
            findings.add_failure(f"After {number.name}, {stage.id} started again and did not resume.")

    for run in runs:
        with findings.catching_errors(f"Verifying {run.labels.run}"):
            findings.add(PIPELINE, _verify_run(run, size.replayed_trials))


def _run_in_fork(job: Callable[..., None], *arguments: object) -> int | None:
    """Call `job` in a forked process, and return its exit status, which is -N if signal N killed it."""
    process = multiprocessing.get_context("fork").Process(target=exiting_on_errors()(job), args=arguments)
    process.start()
    process.join()
    return process.exitcode


def _build_until_signal(stage: AnyStage, number: signal.Signals) -> None:
    """Run the pipeline steps that `stage` needs, start `stage`, and send this process the signal in mid-work.

    The signal comes after the second training step or batch of certified examples, however fast the device
    is.
    """
    store, steps = Store(outputs.STORE), itertools.count(1)
    build_stages(store, stage.with_ancestors()[:-1])
    if number == signal.SIGKILL:
        os.environ[INTERVAL_VARIABLE] = "0"

    def signal_at_second_step(*_: object) -> None:
        """Stand in for `Progress.advance`, and send this process the signal at the second call."""
        if next(steps) == 2:
            os.kill(os.getpid(), number)

    with patch.object(Progress, "advance", signal_at_second_step):
        build_stages(store, [stage])


def _build_runs(findings: Findings, runs: list[Run]) -> None:
    """Finish each run and write its result folder, and add any errors and the GPU memory to `findings`."""
    store = Store(outputs.STORE)
    for run in runs:
        with findings.catching_errors(f"Building {run.labels.run}"):
            build_stages(store, run.steps)
            store.write_settings(run.stage)
            outputs.publish(store, run.stage, step_function_of(run.stage))
    findings.add(MEMORY, {"part": findings.part, **take_peak_gpu_memory(choose_device())})


def _verify_run(run: Run, replayed_trials: int) -> Json:
    """Run `pacsmooth verify --replay` on a finished run, and return the run's row for the report.

    `replayed_trials` of the run's tests of single examples are repeated and compared with the stored ones.
    Raises an error if a step diverged or ran on another device, or if the run does not verify.
    """
    store, trials = Store(outputs.STORE), run.trials[0]
    for stage in (run.prior, posterior_of(run), trials):
        if store.record(stage).get("diverged"):
            raise ArithmeticError(f"{stage.id} diverged.")
        if store.record(stage)["device"] != device_name(choose_device()):
            raise RuntimeError(f"{stage.id} ran on {store.record(stage)['device']}.")

    parser = ArgumentParser()
    verify.add_arguments(parser)
    verify.run(parser.parse_args([str(outputs.paths(run.stage)[0].parent), "--replay", str(replayed_trials)]))
    certificate = read_run_certificate(store, run)
    return {
        "network": run.prior.settings.model,
        "certifier": certificate.certifier,
        "precision": certificate.precision,
        "votes": certificate.forward_passes,
        "loss at radius 0": certificate.empirical[0],
        "its bound": certificate.bound[0],
        "verify --replay": "passed",
    }
