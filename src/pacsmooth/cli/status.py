"""Show each run's state, time and disk, and what is running now."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress

from pacsmooth.planning.state import Current, as_size, disk_bytes, files_in, leftovers, running, stored_ids
from pacsmooth.runtime.console import format_columns, format_duration
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import read_json
from pacsmooth.store import outputs
from pacsmooth.store.formats import RECORD
from pacsmooth.store.run import Run
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import CHECKPOINT, Store


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="also list the runs that have not been asked for")


def run(arguments: Namespace) -> None:
    current = Current()
    store, (call, plan) = current.store, current.plans[0]
    busy = running(store)
    runs = {}
    for name in plan.study.runs:
        with suppress(InputError):  # Such as one whose data are not here yet.
            runs[name] = Run.of(plan.run(name))
    runs |= {name: run for name in current.folders if (run := current.run(name))}
    wanted, rows, waiting = set(plan.study.wanted_runs()), [], 0
    for name, each_run in runs.items():
        if name not in current.folders and not store.folder(each_run.stage).exists():
            waiting += name in wanted
            if not (arguments.all and name in wanted):
                continue
        own = [each for each in each_run.steps if each.id != each_run.data.id]
        done = f"{sum(map(store.is_recorded, own))} of {len(own)}"
        rows.append([name, _state(current, name, own, busy), done, *_cost(store, [each.id for each in own])])
    for name in current.outdated_runs():
        if name not in runs:
            rows.append([name, "not in the config", "", *_cost_of_folder(name)])
    print(f"Under {call}:")
    print(format_columns([["run", "state", "stages", "time", "disk"], *rows], left=(0, 1)))
    if waiting and not arguments.all:
        print(f"{waiting} more runs have not been asked for.")
    time, disk = _cost(store, stored_ids(store))
    print(f"\nIn all, with the data and with shared stages counted once: {time} of jobs, and {disk}.")
    try:
        if unreached := leftovers(current).stages:
            print(f"Of that, {_cost(store, unreached)[1]} is no longer reached. `pacsmooth clean` lists it.")
    except InputError as error:
        print(f"Part of the config cannot be planned: {error}")
    print(*(f"Running: {stage}" for stage in busy) if busy else ["No job is running."], sep="\n")


def _state(current: Current, name: str, own: list[AnyStage], busy: list[str]) -> str:
    store = current.store
    if any(stage.id in busy for stage in own):
        return "running"
    if name in current.folders and current.run(name):
        return "finished"
    if name in current.folders:
        return "out of date"
    begun = any(store.is_recorded(stage) or (store.folder(stage) / CHECKPOINT).exists() for stage in own)
    return "unfinished" if begun else "not started"


def _cost_of_folder(name: str) -> list[str]:
    own = Store(outputs.RUNS / name)
    return _cost(own, stored_ids(own))


def _cost(store: Store, stages: list[str]) -> list[str]:
    """The time of the jobs that have finished, and the disk."""
    seconds = 0
    for stage in stages:
        with suppress(InputError):
            seconds += read_json(store.root / stage / RECORD).get("seconds", 0)
    files = [path for stage in stages for path in files_in(store.root / stage)]
    return [format_duration(seconds), as_size(disk_bytes(files))]
