"""List the stages and outputs that the config no longer reaches, and with --delete remove them."""

import shutil
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from pacsmooth.planning import calls
from pacsmooth.planning.current import Current
from pacsmooth.planning.presets import keep_recipe
from pacsmooth.planning.usage import Leftovers, as_size, disk_bytes, files_of_stage, leftovers
from pacsmooth.runtime.errors import InputError
from pacsmooth.store.locks import if_free
from pacsmooth.store.store import LOCK, RECORD, Store
from pacsmooth.store.studies import USERS, sharers

WORKFLOW_LOCKS = Path(".snakemake/locks")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--delete", action="store_true", help="remove what it lists; this cannot be undone")
    parser.add_argument(
        "--forget", action="store_true", help="also let go of what only an earlier --config reaches"
    )


def run(arguments: Namespace) -> None:
    made = calls.calls()
    current = Current([call for call in made if call in (made[0], calls.PLAIN)] if arguments.forget else made)
    store = current.store
    if others := sharers():
        raise InputError(
            f"{others[0]} may use this store too, so nothing is cleaned. If it no longer does, remove its "
            f"link to the store, and its file in {store.root / USERS}."
        )
    left = leftovers(current)
    print(f"Keeping all that is reached by: {'; '.join(str(call) for call, _ in current.plans)}.")
    if not (left.receipts or left.stages):
        print("Nothing else is stored.")
        return
    files = [path for receipt in left.receipts for path in receipt.unchanged_files(store)]
    for receipt in left.receipts:
        print(f"{'':>10}  {receipt.kind} {receipt.name}")
    for stage in left.stages:
        files += (own := list(files_of_stage(store, stage)))
        print(f"{as_size(disk_bytes(own)):>10}  {store.root / stage}")
    size = as_size(disk_bytes(files, only_freed=True))
    if not arguments.delete:
        print(f"Adding --delete would remove these, and free {size}.")
        return
    _check_may_delete(current)
    keep_recipe()
    _remove(store, left)
    if arguments.forget:
        calls.write_calls(current.calls)
    print(f"Removed these, which freed {size}.")


def _check_may_delete(current: Current) -> None:
    if any(WORKFLOW_LOCKS.glob("*")):
        raise InputError(
            "A workflow is running here, and may still need these. Wait for it. If it was killed, run "
            "`pacsmooth run --unlock` first."
        )
    if not calls.CALLS.exists():
        raise InputError(
            "There is no record of the --config that these were made with. Run the workflow once with each "
            "that you want to keep."
        )
    for call in current.calls:
        if call not in [readable for readable, _ in current.plans]:
            raise InputError(f"{call} cannot be read, and may need these. Mend it, or add --forget.")


def _remove(store: Store, left: Leftovers) -> None:
    for receipt in left.receipts:
        with if_free(receipt.lock) as free:
            if free:
                receipt.remove(store)
    for stage in left.stages:
        folder = store.root / stage
        with if_free(folder / LOCK) as free:
            if not free:
                print(f"Kept {folder}: a job holds its lock.")
                continue
            # The record goes first, so that a stage that is half removed never passes for whole.
            for path in [folder / RECORD, *files_of_stage(store, stage)]:
                if path.name != LOCK:
                    path.unlink(missing_ok=True)
            for inner in filter(Path.is_dir, folder.iterdir()):
                shutil.rmtree(inner)
        with suppress(OSError):
            folder.rmdir()
