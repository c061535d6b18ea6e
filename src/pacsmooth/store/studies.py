"""What ties a store to the studies that use it. A study is a working folder, with its config."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pacsmooth.runtime.errors import InputError, MissingFile
from pacsmooth.runtime.files import check_format, hash_json, read_json, write_json
from pacsmooth.store.outputs import STORE

# Format 1 did not say whether a study holds the store or links to it.
FORMAT = 2
CONFIG, USERS = Path("config.yaml"), "studies"
CALLS = Path("results/calls.json")


@dataclass(frozen=True)
class _Record:
    """A study that has used the store, where it then was, and the stamp of its link if it had one."""

    path: Path
    format: int
    folder: Path
    link: str | None


def sign_in() -> None:
    """Record in the store that the study in the working folder uses it, in place of its earlier records."""
    study = {"folder": str(Path.cwd()), "link": _link_stamp()}
    path = STORE / USERS / f"{hash_json(study)[:12]}.json"
    if not path.exists():
        earlier = _own(_records(STORE))
        write_json(path, {"format": FORMAT, **study})
        for record in earlier:
            record.path.unlink(missing_ok=True)


def check_unshared() -> None:
    """Refuse if another study may use this one's store. One that is not where it was may have moved."""
    for holder in STORE.resolve().parents[1:2]:
        if holder != Path.cwd() and (holder / CONFIG).exists():
            raise InputError(
                f"{holder} may use this store too, since it holds it, so nothing is cleaned. To clean here, "
                f"replace the link {_link()} with a copy of what it leads to, and remove {STORE / USERS} "
                "from that copy."
            )
    records = _records(STORE)
    own = _own(records)
    others = [record for record in records if record not in own]
    if others:
        raise InputError(
            f"{' and '.join(str(each.folder) for each in others)} may use this store too, there or after a "
            "move, so nothing is cleaned. If no study but this one needs it any more, remove "
            f"{' and '.join(str(each.path) for each in others)}."
        )


def find_study(start: Path) -> Path:
    """The study at or above a folder, also from inside a results/ that is a link to elsewhere."""
    start = start.expanduser().absolute()
    if not start.exists():
        raise InputError(f"There is no folder {start}. Name a study's folder, the one that holds results/.")
    for folder in (start, *start.parents):
        if (folder / STORE).is_dir() or (folder / CONFIG).is_file():
            return folder
        if not (folder.parent / CONFIG).exists() and len(users := _users(folder / STORE.name)) == 1:
            return users.pop()
    raise InputError(f"{start} is not in a study. Name a folder that holds {CONFIG} and results/.")


def _own(records: list[_Record]) -> list[_Record]:
    """Those that the study in the working folder has left, under this name or an earlier one."""
    here, link = Path.cwd(), _link_stamp()

    def is_own(record: _Record) -> bool:
        if record.link:
            return record.link == link
        if record.folder.resolve() == here:
            return True
        if link or _uses(record.folder, STORE):
            return False
        # The store has come along with the folder that holds it. In format 1, only a sole record is surely
        # the holder's, and only if the workflow has run here.
        return record.format > 1 or (len(records) == 1 and CALLS.exists())

    return list(filter(is_own, records))


def _link() -> Path | None:
    return next((path for path in (STORE.parent, STORE) if path.is_symlink()), None)


def _link_stamp() -> str | None:
    """What tells this study's link from any other. Renaming the study keeps it, and no copy has it."""
    link = _link()
    return f"{link.lstat().st_ino}-{link.lstat().st_ctime_ns}" if link else None


def _uses(folder: Path, store: Path) -> bool:
    try:
        return store.samefile(folder / STORE)
    except OSError:
        return False


def _users(store: Path) -> set[Path]:
    return {record.folder for record in _records(store) if _uses(record.folder, store)}


def _records(store: Path) -> list[_Record]:
    found = []
    for path in sorted((store / USERS).glob("[!.]*.json")):
        with suppress(MissingFile):  # Its study has just replaced it.
            record = read_json(path)
            check_format(path, record.get("format"), FORMAT)
            found.append(_Record(path, record["format"], Path(record["folder"]), record.get("link")))
    return found
