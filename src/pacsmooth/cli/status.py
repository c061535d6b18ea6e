"""Show each run's state, time and disk, and what is running now."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress

from pacsmooth.planning.state import (
    CurrentResults,
    disk_bytes,
    files_in,
    find_leftovers,
    format_size,
    running_stage_ids,
    stored_stage_ids,
)
from pacsmooth.runtime.console import format_columns, format_duration
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import read_json
from pacsmooth.store import outputs
from pacsmooth.store.formats import RECORD_FILE
from pacsmooth.store.run import Run
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import CHECKPOINT, Store


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flag of `pacsmooth status` to its parser."""
    parser.add_argument("--all", action="store_true", help="also list the runs that have not been asked for")


def run(arguments: Namespace) -> None:
    """Print a table of the study's runs, the store's total time and disk, and the running jobs."""
    current = CurrentResults()
    store, (call, plan) = current.store, current.plans[0]
    busy_ids = running_stage_ids(store)
    runs = {}
    for name in plan.study.runs:
        with suppress(InputError):  # A run cannot be planned while its data are missing, for example.
            asked = (each for each in plan.versions_of_run(name) if store.folder(each).exists())
            runs[name] = Run.of(next(asked, plan.run(name)))
    runs |= {name: run for name in current.run_folder_names if (run := current.run(name))}
    wanted, rows, waiting = set(plan.study.wanted_runs()), [], 0
    for name, each_run in runs.items():
        if name not in current.run_folder_names and not store.folder(each_run.stage).exists():
            waiting += name in wanted
            if not (arguments.all and name in wanted):
                continue
        stages = [each for each in each_run.steps if each.id != each_run.data.id]
        done = f"{sum(map(store.is_recorded, stages))} of {len(stages)}"
        state = _state_of_run(current, name, stages, busy_ids)
        rows.append([name, state, done, *_time_and_disk(store, [each.id for each in stages])])
    for name in current.outdated_runs():
        if name not in runs:
            folder = Store(outputs.RUNS / name)
            rows.append([name, "not in the config", "", *_time_and_disk(folder, stored_stage_ids(folder))])
    print(f"Under {call}:")
    print(format_columns([["run", "state", "stages", "time", "disk"], *rows], left=(0, 1)))
    if waiting and not arguments.all:
        print(f"{waiting} more runs have not been asked for.")
    time, disk = _time_and_disk(store, stored_stage_ids(store))
    print(f"\nIn all, with the data and with shared stages counted once: {time} of jobs, and {disk}.")
    try:
        if unreached := find_leftovers(current).stages:
            _, unreached_disk = _time_and_disk(store, unreached)
            print(f"Of that, {unreached_disk} is no longer reached. `pacsmooth clean` lists it.")
    except InputError as error:
        print(f"Part of the config cannot be planned: {error}")
    print(*(f"Running: {stage}" for stage in busy_ids) if busy_ids else ["No job is running."], sep="\n")


def _state_of_run(current: CurrentResults, name: str, stages: list[AnyStage], busy_ids: list[str]) -> str:
    """Return "running", "finished", "out of date", "unfinished" or "not started" for the run `name`.

    `stages` are the run's steps, and `busy_ids` the ids of all steps that a job is working on now.
    """
    store = current.store
    if any(stage.id in busy_ids for stage in stages):
        return "running"
    if name in current.run_folder_names:
        return "finished" if current.run(name) else "out of date"
    begun = any(store.is_recorded(stage) or (store.folder(stage) / CHECKPOINT).exists() for stage in stages)
    return "unfinished" if begun else "not started"


def _time_and_disk(store: Store, stage_ids: list[str]) -> list[str]:
    """Return two formatted cells: the time that these stages' finished jobs took, and their size on disk."""
    seconds = 0
    for stage in stage_ids:
        with suppress(InputError):
            seconds += read_json(store.root / stage / RECORD_FILE).get("seconds", 0)
    files = [path for stage in stage_ids for path in files_in(store.root / stage)]
    return [format_duration(seconds), format_size(disk_bytes(files))]
