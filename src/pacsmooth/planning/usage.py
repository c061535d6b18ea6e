"""What a study's files take, which are being worked on, and which its config no longer reaches."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pacsmooth.planning.current import Current
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import KINDS
from pacsmooth.store import outputs
from pacsmooth.store.locks import looks_held
from pacsmooth.store.stage import is_stage_id
from pacsmooth.store.store import LOCK, Store

JOB_RECORDS = (Path("results/logs"), Path("results/benchmarks"))


@dataclass(frozen=True)
class Leftovers:
    """Named outputs, and the ids of stages."""

    receipts: list[outputs.Receipt]
    stages: list[str]


def stored_ids(store: Store) -> list[str]:
    """Less any that a link has put elsewhere, where others may use them."""
    folders = (folder for kind in KINDS for folder in sorted(store.root.glob(f"{kind}/*/")))
    own = (each for each in folders if not (each.is_symlink() or each.parent.is_symlink()))
    return [name for each in own if is_stage_id(name := f"{each.parent.name}/{each.name}")]


def running(store: Store) -> list[str]:
    return [stage for stage in stored_ids(store) if looks_held(store.root / stage / LOCK)]


def leftovers(current: Current) -> Leftovers:
    store, plans = current.store, [plan for _, plan in current.plans]
    reached = {stage.id for plan in plans for target in current.targets(plan) for stage in target.line()}
    for stage in running(store):
        reached |= {stage, *_line(store, stage)}
    left = []
    for receipt in outputs.receipts(store):
        line = _line(store, receipt.stage)
        computed = {stage for stage in line if stage.partition("/")[0] not in outputs.PATTERNS}
        if computed <= reached and any(plan.study.has_output(receipt.kind, receipt.name) for plan in plans):
            reached |= line
        else:
            left.append(receipt)
    return Leftovers(left, [stage for stage in stored_ids(store) if stage not in reached])


def files_of_stage(store: Store, stage: str) -> Iterator[Path]:
    yield from files_in(store.root / stage)
    for folder in JOB_RECORDS:
        if stage.partition("/")[0] not in outputs.PATTERNS:
            yield from folder.glob(f"*/{Path(stage).name}.*")


def files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if not path.is_dir()]


def disk_bytes(files: Iterable[Path], *, only_freed: bool = False) -> int:
    """Hard links count once. With `only_freed`, a file counts only if all its links are among these."""
    found = dict[tuple[int, int], tuple[int, int]]()
    for path in set(files):
        with suppress(FileNotFoundError):
            stat = path.lstat()
            _, others = found.get((stat.st_dev, stat.st_ino), (0, stat.st_nlink))
            found[stat.st_dev, stat.st_ino] = stat.st_size, others - 1
    return sum(size for size, others in found.values() if not (only_freed and others))


def as_size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def _line(store: Store, stage: str) -> set[str]:
    try:
        return {each.id for each in store.stage(stage).line()}
    except InputError:
        return set()
