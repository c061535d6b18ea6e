"""What the workflow's scripts share: their arguments, their log, and the check of their own code."""

import argparse
import gc
import logging
import os
import runpy
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from pacsmooth.bundle import BUNDLE
from pacsmooth.fingerprints.user_code import files_as_first_read, library_file
from pacsmooth.jobs.bad_card import is_gpu_fault, report_bad_card
from pacsmooth.planning.code import Code, load_fingerprints, parts_of_stage, revision
from pacsmooth.planning.cost.rates import Measured
from pacsmooth.planning.cost.work import runs_on_gpu
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.console import exiting_on_errors, start_logging
from pacsmooth.runtime.errors import InputError, no_retry_marker, retry_may_cure
from pacsmooth.runtime.files import Json, read_json
from pacsmooth.store.kinds import KINDS
from pacsmooth.store.outputs import STORE, Write, publish
from pacsmooth.store.stage import AnyStage, S, Stage
from pacsmooth.store.store import Store, Work

log = logging.getLogger("pacsmooth")


def build_stage(model: type[S], work: Work[S]) -> None:
    with _job(model.kind) as (store, stage):
        build_as_planned(store, stage, work)


def publish_output(model: type[S], write: Write[S]) -> None:
    with _job(model.kind) as (store, stage):
        publish(store, stage, write)


def build_as_planned(store: Store, stage: Stage[S], work: Work[S]) -> None:
    """The code may have been edited while the job was queued. It must not then pass for the planned code."""
    with files_as_first_read():
        parts = parts_of_stage(stage)
        # From here on, an edit cannot reach this process.
        for module in {module for part in parts for module, _ in part.roots if library_file(module)}:
            import_module(module)
        code = Code()
        changed = [part.label for part in parts if not code.made(stage, part)]
        if stage.kind_info.builds_network and not code.has_network_of(stage):
            changed = [f"model {stage.prior.settings.model}"]
        if changed or stage.revision != revision(stage.kind):
            raise InputError(
                f"The code of {', '.join(changed) or 'pacsmooth'} has changed since {stage.id} was planned. "
                "Undo the edit, or run the workflow again to plan for the new code."
            )
        store.build(stage, _on_a_fitting_device(work), code.of(stage))


def build_stages(store: Store, stages: Iterable[AnyStage]) -> None:
    """In this process, parents first. Those that are there already are kept."""
    for stage in stages:
        store.write_settings(stage)
        if not store.is_intact(stage):
            build_as_planned(store, stage, step_of(stage))


def step_of(stage: AnyStage) -> Any:
    """The function in the workflow's script for such a stage."""
    return _step(stage.kind_info.script)


@cache
def _step(script: str) -> Any:
    return runpy.run_path(str(BUNDLE / "workflow" / "scripts" / f"{script}.py"))[script]


def run_preflight(measure: Callable[[Store, list[AnyStage], bool], dict[str, float]]) -> None:
    # It brings the estimates, and with them every reader of data, which other jobs do without.
    from pacsmooth.jobs.preflight.request import PASSED

    with _script("request", "what to try, as the workflow wrote it") as path:
        store, request = Store(STORE), read_json(path)
        seconds = measure(store, list(map(store.stage, request["stages"])), request["on_cluster"])
        Measured(request["environment"]).add(seconds)
        PASSED.touch()
        log.info("The preflight has passed.")


def _on_a_fitting_device(work: Work[S]) -> Work[S]:
    def checked(store: Store, stage: Stage[S], checkpoint: Checkpoint) -> Json:
        if runs_on_gpu(stage):
            # These import torch, which the light steps do without.
            from pacsmooth.jobs.device import refuse_unusable_gpu
            from pacsmooth.nets.cuda import was_given_gpu

            if was_given_gpu():
                refuse_unusable_gpu(store, stage)
        return work(store, stage, checkpoint)

    return checked


@contextmanager
def _job(kind: str) -> Iterator[tuple[Store, AnyStage]]:
    with _script("stage", f"the stage's folder, results/store/{kind}/…") as folder:
        given = KINDS.get(folder.parent.name)
        if not given or given.script != KINDS[kind].script:
            raise InputError(f"{folder} is not a {kind} stage. Give a folder in results/store/{kind}.")
        load_fingerprints()
        store = Store(folder.parent.parent)
        yield store, store.stage(f"{folder.parent.name}/{folder.name}")


@contextmanager
def _script(argument: str, meaning: str) -> Iterator[Path]:
    gc.freeze()  # The script's imports last, so no collection need walk them, even at exit.
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("path", metavar=argument, type=Path, help=meaning)
    parser.add_argument("--log", type=Path, help="a file for the full log")
    arguments = parser.parse_args()
    start_logging(arguments.log)
    with exiting_on_errors():
        try:
            log.debug(f"Starting {arguments.path}")
            yield Path(os.path.relpath(arguments.path))
            log.debug("Finished")
        except Exception as error:
            if is_gpu_fault(error):
                report_bad_card()
            elif arguments.log and not retry_may_cure(error):
                with suppress(OSError):
                    no_retry_marker(arguments.log).touch()
            raise
