"""List the stages and outputs that the config no longer reaches, and with --delete remove them."""

import shutil
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from pacsmooth.planning import invocations
from pacsmooth.planning.state import (
    CurrentResults,
    Leftovers,
    disk_bytes,
    files_of_stage,
    find_leftovers,
    format_size,
)
from pacsmooth.runtime.console import format_columns
from pacsmooth.runtime.errors import InputError
from pacsmooth.store.formats import RECORD_FILE
from pacsmooth.store.locks import lease_if_free
from pacsmooth.store.store import LOCK, Store
from pacsmooth.store.studies import CALLS, CONFIG, check_store_is_unshared

WORKFLOW_LOCKS = Path(".snakemake/locks")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `pacsmooth clean` to its parser."""
    parser.add_argument("--delete", action="store_true", help="remove what it lists; this cannot be undone")
    parser.add_argument(
        "--forget", action="store_true", help="also let go of what only an earlier --config reaches"
    )


def run(arguments: Namespace) -> None:
    """List the stored results that no config needs any more, with sizes, and remove them under `--delete`."""
    calls = invocations.known_invocations()
    check_store_is_unshared()
    if arguments.delete:
        _check_configs_exist(calls)
    current = CurrentResults(
        [call for call in calls if call in (calls[0], invocations.CONFIG_YAML_ALONE)]
        if arguments.forget
        else calls
    )
    store = current.store
    unreached = find_leftovers(current)
    print(f"Keeping all that is reached by: {'; '.join(str(call) for call, _ in current.plans)}.")
    if not (unreached.receipts or unreached.stages):
        print("Nothing else is stored.")
        return
    files = [path for receipt in unreached.receipts for path in receipt.unchanged_files(store)]
    rows = [("", f"{receipt.kind} {receipt.name}") for receipt in unreached.receipts]
    for stage in unreached.stages:
        stage_files = list(files_of_stage(store, stage))
        files += stage_files
        rows.append((format_size(disk_bytes(stage_files)), str(store.root / stage)))
    print(format_columns(rows, left=(1,)))
    size = format_size(disk_bytes(files, only_freed=True))
    if not arguments.delete:
        print(f"Adding --delete would remove these, and free {size}.")
        return
    _check_may_delete(current)
    _remove_unreached(store, unreached)
    if arguments.forget:
        invocations.forget_all_but(current.invocations)
    print(f"Removed these, which freed {size}.")


def _check_configs_exist(calls: list[invocations.Invocation]) -> None:
    """Raise InputError if config.yaml, or a config file of the workflow's latest invocation, is missing.

    `calls` are the recorded invocations, latest first. Not even `--forget` deletes what those files need.
    """
    if str(CONFIG) in invocations.config_files_of(calls) and not CONFIG.exists():
        raise InputError(
            f"{CONFIG} is missing, so nothing is removed. Restore it. If it is meant so, make one that holds "
            "`runs: {}` and `sources: {}`."
        )
    for file in invocations.config_files_of(calls[:1]):
        if not Path(file).exists():
            raise InputError(
                f"{file} cannot be read, so nothing is removed. Restore it, or run the workflow without it "
                "and then add --forget."
            )


def _check_may_delete(current: CurrentResults) -> None:
    """Raise InputError if a workflow is running, or if a config is unrecorded, unreadable or damaged."""
    if any(WORKFLOW_LOCKS.glob("*")):
        raise InputError(
            "A workflow is running here, and may still need these. Wait for it. If it was killed, run "
            "`pacsmooth run --unlock` first."
        )
    if not CALLS.exists():
        raise InputError(
            "There is no record of the --config that these were made with. Run the workflow once with each "
            "that you want to keep."
        )
    readable = [call for call, _ in current.plans]
    for call in current.invocations:
        if call not in readable:
            cure = "Mend it" if call == invocations.CONFIG_YAML_ALONE else "Mend it, or add --forget"
            raise InputError(f"{call} cannot be read, and may need these. {cure}.")
    invocations.check_undamaged(current.invocations)


def _remove_unreached(store: Store, unreached: Leftovers) -> None:
    """Delete `unreached`, the results and stored steps that no config needs, except any that a job locks."""
    for receipt in unreached.receipts:
        with lease_if_free(receipt.lock) as free:
            if free:
                receipt.remove(store)
    for stage in unreached.stages:
        folder = store.root / stage
        with lease_if_free(folder / LOCK) as free:
            if not free:
                print(f"Kept {folder}: a job holds its lock.")
                continue
            # The record goes first, so that a stage that is half removed never passes for whole.
            for path in [folder / RECORD_FILE, *files_of_stage(store, stage)]:
                if path.name != LOCK:
                    path.unlink(missing_ok=True)
            for inner in filter(Path.is_dir, folder.iterdir()):
                shutil.rmtree(inner)
        with suppress(OSError):
            folder.rmdir()
