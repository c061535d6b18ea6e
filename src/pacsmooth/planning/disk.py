"""Which stages lie in a store, which are being worked on, and what their files take."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pacsmooth.store import outputs
from pacsmooth.store.kinds import KINDS
from pacsmooth.store.locks import looks_held
from pacsmooth.store.stage import is_stage_id
from pacsmooth.store.store import LOCK, Store

JOB_RECORDS = (Path("results/logs"), Path("results/benchmarks"))


def stored_ids(store: Store) -> list[str]:
    """The ids of the store's stages, less any that a link has put where others may use them."""
    folders = (folder for kind in KINDS for folder in sorted(store.root.glob(f"{kind}/*/")))
    own = (each for each in folders if not (each.is_symlink() or each.parent.is_symlink()))
    return [name for each in own if is_stage_id(name := f"{each.parent.name}/{each.name}")]


def running(store: Store) -> list[str]:
    return [stage for stage in stored_ids(store) if looks_held(store.root / stage / LOCK)]


def files_of_stage(store: Store, stage: str) -> Iterator[Path]:
    yield from files_in(store.root / stage)
    for folder in JOB_RECORDS:
        if stage.partition("/")[0] not in outputs.PATTERNS:
            yield from folder.glob(f"*/{Path(stage).name}.*")


def files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if not path.is_dir()]


def disk_bytes(files: Iterable[Path], *, only_freed: bool = False) -> int:
    """The files' size, with hard links once. `only_freed` leaves out those with a link elsewhere."""
    found = dict[tuple[int, int], tuple[int, int]]()
    for path in set(files):
        with suppress(FileNotFoundError):
            stat = path.lstat()
            _, others = found.get((stat.st_dev, stat.st_ino), (0, stat.st_nlink))
            found[stat.st_dev, stat.st_ino] = stat.st_size, others - 1
    return sum(size for size, others in found.values() if not (only_freed and others))


def as_size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
