"""Which studies use a store, so that cleaning one study never deletes what another needs.

A study is a working folder with its config. Each study that uses a store leaves a *registration* in it.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pacsmooth.runtime.errors import InputError, MissingFile
from pacsmooth.runtime.files import check_format, hash_json, read_json, write_json
from pacsmooth.store.outputs import STORE

# Format 1 did not say whether a study holds the store or links to it.
_FORMAT = 2
CONFIG, _REGISTRATIONS = Path("config.yaml"), "studies"
CALLS = Path("results/calls.json")


@dataclass(frozen=True)
class _Registration:
    """A registration is the file in a store which says that some study has used the store."""

    path: Path
    format: int
    # This is where the study was at the time, and the stamp of its link to the store if it had one.
    folder: Path
    link: str | None


def register_study() -> None:
    """Leave a file in results/store which says that the working folder uses it, replacing its earlier ones.

    Several folders may share a store, and this keeps one from cleaning away what another needs.
    """
    study = {"folder": str(Path.cwd()), "link": _link_stamp()}
    path = STORE / _REGISTRATIONS / f"{hash_json(study)[:12]}.json"
    if not path.exists():
        earlier = _own_registrations(_registrations(STORE))
        write_json(path, {"format": _FORMAT, **study})
        for record in earlier:
            record.path.unlink(missing_ok=True)


def check_store_is_unshared() -> None:
    """Raise InputError if another project folder may use the working folder's results/store.

    A folder that once used it and is no longer in its place still counts, since it may have moved.
    """
    for holder in STORE.resolve().parents[1:2]:  # This is the folder above the real results/, if any.
        if holder != Path.cwd() and (holder / CONFIG).exists():
            raise InputError(
                f"{holder} may use this store too, since it holds it, so nothing is cleaned. To clean here, "
                f"replace the link {_store_link()} with a copy of what it leads to, and remove "
                f"{STORE / _REGISTRATIONS} from that copy."
            )
    records = _registrations(STORE)
    own = _own_registrations(records)
    others = [record for record in records if record not in own]
    if others:
        raise InputError(
            f"{' and '.join(str(each.folder) for each in others)} may use this store too, there or after a "
            "move, so nothing is cleaned. If no study but this one needs it any more, remove "
            f"{' and '.join(str(each.path) for each in others)}."
        )


def find_study(start: Path) -> Path:
    """Return the nearest folder at or above `start` with a config.yaml or results/store, or raise InputError.

    From inside a results/ folder that lies elsewhere, return the project folder that links to it, if just one
    does.
    """
    start = start.expanduser().absolute()
    if not start.exists():
        raise InputError(f"There is no folder {start}. Name a study's folder, the one that holds results/.")
    for folder in (start, *start.parents):
        if (folder / STORE).is_dir() or (folder / CONFIG).is_file():
            return folder
        if not (folder.parent / CONFIG).exists() and len(users := _current_users(folder / STORE.name)) == 1:
            return users.pop()
    raise InputError(f"{start} is not in a study. Name a folder that holds {CONFIG} and results/.")


def _own_registrations(records: list[_Registration]) -> list[_Registration]:
    """Return those records of a store's users that the working folder left, here or before it moved."""
    here, link = Path.cwd(), _link_stamp()

    def is_own(record: _Registration) -> bool:
        """Return whether the working folder left this record of using the store, here or before it moved."""
        if record.link:
            return record.link == link
        if record.folder.resolve() == here:
            return True
        if link or _uses_store(record.folder, STORE):
            return False
        # The store has come along with the folder that holds it. In format 1, only a sole record is surely
        # the holder's, and only if the workflow has run here.
        return record.format > 1 or (len(records) == 1 and CALLS.exists())

    return list(filter(is_own, records))


def _store_link() -> Path | None:
    """Return whichever of results/ and results/store is a symbolic link, or None if neither is."""
    return next((path for path in (STORE.parent, STORE) if path.is_symlink()), None)


def _link_stamp() -> str | None:
    """Return the inode and change time of this study's link to its store, or None if it has no link.

    The stamp tells the link from any other: renaming the study keeps it, and no copy has it.
    """
    link = _store_link()
    return f"{link.lstat().st_ino}-{link.lstat().st_ctime_ns}" if link else None


def _uses_store(folder: Path, store: Path) -> bool:
    """Return whether results/store of the study in `folder` is this very store."""
    try:
        return store.samefile(folder / STORE)
    except OSError:
        return False


def _current_users(store: Path) -> set[Path]:
    """Return the folders of the registered studies whose results/store still is this store."""
    return {record.folder for record in _registrations(store) if _uses_store(record.folder, store)}


def _registrations(store: Path) -> list[_Registration]:
    """Read the records in `store`, one for each project folder that has used it."""
    found = []
    for path in sorted((store / _REGISTRATIONS).glob("[!.]*.json")):
        with suppress(MissingFile):  # Its study has just replaced it.
            record = read_json(path)
            check_format(path, record.get("format"), _FORMAT)
            found.append(_Registration(path, record["format"], Path(record["folder"]), record.get("link")))
    return found
