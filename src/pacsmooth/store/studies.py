"""What ties a store to the studies that use it. A study is a working folder, with its config."""

from contextlib import suppress
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import check_format, hash_json, read_json, write_json
from pacsmooth.store.outputs import STORE

FORMAT = 1
CONFIG, USERS = Path("config.yaml"), "studies"


def sign_in() -> None:
    """Record in the store that the study in the working folder uses it."""
    folder = str(Path.cwd())
    if not (path := STORE / USERS / f"{hash_json(folder)[:12]}.json").exists():
        write_json(path, {"format": FORMAT, "folder": folder})


def sharers() -> list[Path]:
    """The other studies that may use this one's store."""
    here, store = Path.cwd(), STORE.resolve()
    found = _users(store)
    if not store.is_relative_to(here):
        # A study that cannot be seen from here may be on another machine.
        found += [folder for folder in _signed_in(store) if not folder.exists()]
        found += [folder for folder in store.parents[1:2] if (folder / CONFIG).exists()]
    return sorted({folder for folder in found if folder.resolve() != here})


def find_study(start: Path) -> Path:
    """The study at or above a folder, also from inside a results/ that is a link to elsewhere."""
    if not (start := start.expanduser().absolute()).exists():
        raise InputError(f"There is no folder {start}. Name a study's folder, the one that holds results/.")
    for folder in (start, *start.parents):
        if (folder / STORE).is_dir() or (folder / CONFIG).is_file():
            return folder
        if not (folder.parent / CONFIG).exists() and len(users := _users(folder / STORE.name)) == 1:
            return users[0]
    raise InputError(f"{start} is not in a study. Name a folder that holds {CONFIG} and results/.")


def _users(store: Path) -> list[Path]:
    return [folder for folder in _signed_in(store) if (folder / STORE).resolve() == store.resolve()]


def _signed_in(store: Path) -> list[Path]:
    found = []
    for path in sorted((store / USERS).glob("[!.]*.json")):
        with suppress(FileNotFoundError):
            record = read_json(path)
            check_format(path, record.get("format"), FORMAT)
            found.append(Path(record["folder"]))
    return found
