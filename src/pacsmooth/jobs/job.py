"""Run a script of the workflow as a job: read its arguments, start its log, and check its code and GPU."""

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
from pacsmooth.planning.cost.rates import MeasuredRates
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
    """Act as a script's main: compute and store the stage whose folder is on the command line.

    `model` is the class of that stage's settings. `work(store, stage, checkpoint)` writes the stage's files,
    and returns facts to record about them.
    """
    with _stage_from_command_line(model.kind) as (store, stage):
        build_as_planned(store, stage, work)


def publish_output(model: type[S], write: Write[S]) -> None:
    """Act as a script's main: call `write(store, stage)` to write a final output, such as a figure.

    The stage's folder is on the command line, and `model` is the class of its settings. The written files are
    then recorded as up to date.
    """
    with _stage_from_command_line(model.kind) as (store, stage):
        publish(store, stage, write)


def build_as_planned(store: Store, stage: Stage[S], work: Work[S]) -> None:
    """Compute and store a stage by calling `work`. Raise InputError if its code changed after planning.

    The code may have been edited while the job was queued, and must not then pass for the planned code.
    """
    with files_as_first_read():
        parts = parts_of_stage(stage)
        # From here on, an edit cannot reach this process.
        for module in {module for part in parts for module, _ in part.roots if library_file(module)}:
            import_module(module)
        code = Code()
        changed = [part.label for part in parts if not code.is_as_planned(stage, part)]
        if stage.kind_info.builds_network and not code.has_network_of(stage):
            changed = [f"model {stage.prior.settings.model}"]
        if changed or stage.revision != revision(stage.kind):
            raise InputError(
                f"The code of {', '.join(changed) or 'pacsmooth'} has changed since {stage.id} was planned. "
                "Undo the edit, or run the workflow again to plan for the new code."
            )
        store.build(stage, _with_gpu_check(work), code.fingerprints_of(stage))


def build_stages(store: Store, stages: Iterable[AnyStage]) -> None:
    """Compute and store the stages in this process, in order, and skip any that are stored and intact."""
    for stage in stages:
        store.write_settings(stage)
        if not store.is_intact(stage):
            build_as_planned(store, stage, step_function_of(stage))


def step_function_of(stage: AnyStage) -> Any:
    """Return the function that does the stage's work, from the workflow's script for its kind."""
    return _script_function(stage.kind_info.script)


@cache
def _script_function(script: str) -> Any:
    """Load workflow/scripts/<script>.py, and return its function of the same name."""
    return runpy.run_path(str(BUNDLE / "workflow" / "scripts" / f"{script}.py"))[script]


def run_preflight(measure: Callable[[Store, list[AnyStage], bool], dict[str, float]]) -> None:
    """Act as the main of the preflight, a short job that checks and times a device before the long jobs.

    The command line names a JSON file of stages to try. `measure(store, stages, on_cluster)` returns their
    seconds per forward pass, by `rate_key`. Those are stored, and a marker file then says that it passed.
    """
    # This import brings the estimates, and with them every reader of data, which other jobs do without.
    from pacsmooth.jobs.preflight.request import PASSED_MARKER

    with _running_as_script("request", "what to try, as the workflow wrote it") as path:
        store, request = Store(STORE), read_json(path)
        seconds = measure(store, list(map(store.stage, request["stages"])), request["on_cluster"])
        MeasuredRates(request["environment"]).add(seconds)
        PASSED_MARKER.touch()
        log.info("The preflight has passed.")


def _with_gpu_check(work: Work[S]) -> Work[S]:
    """Return `work`, wrapped so that it first checks that any GPU given to the job can be used."""

    def check_gpu_and_work(store: Store, stage: Stage[S], checkpoint: Checkpoint) -> Json:
        """Call `work` and return its result, but first raise InputError if the job needs a broken GPU."""
        if runs_on_gpu(stage):
            # These import torch, which the light steps do without.
            from pacsmooth.jobs.device import refuse_unusable_gpu
            from pacsmooth.nets.cuda import was_given_gpu

            if was_given_gpu():
                refuse_unusable_gpu(store, stage)
        return work(store, stage, checkpoint)

    return check_gpu_and_work


@contextmanager
def _stage_from_command_line(kind: str) -> Iterator[tuple[Store, AnyStage]]:
    """Run the block as a job, and yield (store, stage) for the stage's folder on the command line.

    Raise InputError unless that stage is built by the same script as a stage of this `kind`.
    """
    with _running_as_script("stage", f"the stage's folder, results/store/{kind}/…") as folder:
        given = KINDS.get(folder.parent.name)
        if not given or given.script != KINDS[kind].script:
            raise InputError(f"{folder} is not a {kind} stage. Give a folder in results/store/{kind}.")
        load_fingerprints()
        store = Store(folder.parent.parent)
        yield store, store.stage(f"{folder.parent.name}/{folder.name}")


@contextmanager
def _running_as_script(metavar: str, meaning: str) -> Iterator[Path]:
    """Parse the script's command line, start its log, and yield its one path argument.

    `metavar` and `meaning` are that argument's name and help text. An error in the block ends the process. It
    is first reported if it shows a failed GPU, or marked by a file beside the log if no retry can help.
    """
    gc.freeze()  # What the script imported stays alive, so no collection need walk it, even at exit.
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("path", metavar=metavar, type=Path, help=meaning)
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
