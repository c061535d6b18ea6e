"""A command's certificate as a try: entered in the ledger before any vote, and charged for its place."""

from collections.abc import Mapping

import numpy as np

from pacsmooth.data.dataset import NOTES_FILE
from pacsmooth.data.groups.groups import GROUPS_FILE, IDENTITIES_FILE
from pacsmooth.jobs.job import build_stages
from pacsmooth.planning.stager import Stager
from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.settings.stages import (
    DataSettings,
    PilotSettings,
    SampleSettings,
)
from pacsmooth.store import artifacts, samples
from pacsmooth.store.ledger import Ledger
from pacsmooth.store.marks import Marks
from pacsmooth.store.run import Run
from pacsmooth.store.seen import SEEN, SEEN_BY_POSTERIOR
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

_NOT_VOTED_WITH = (
    artifacts.SPLIT,
    artifacts.HISTORY,
    NOTES_FILE,
    GROUPS_FILE,
    IDENTITIES_FILE,
    SEEN,
    SEEN_BY_POSTERIOR,
)


def spare(store: Store, sample: Stage[SampleSettings], examples: np.ndarray, ledger: Ledger) -> None:
    """Keep examples that chose σ out of all later certificates."""
    marks = _marks(store, sample, _one_of_each_copy(store, sample, examples))
    ledger.spare(marks, _keys(store, sample, examples))


def spared_examples(store: Store, sample: Stage[SampleSettings], ledger: Ledger) -> tuple[int, ...]:
    """The examples of S that chose σ in some command."""
    if not ledger.has_spared:
        return ()
    split = artifacts.split(store, sample) | samples.membership(store, sample)
    examples = _one_of_each_copy(
        store, sample, np.union1d(split["sample"], split.get("by_image", split["sample"]))
    )
    is_spared = ledger.is_spared(_marks(store, sample, examples), _keys(store, sample, examples))
    return tuple(examples[is_spared].tolist())


def build_as_try(
    store: Store,
    run: Run,
    sample: Stage[SampleSettings],
    ledger: Ledger,
    other_tries: int = 0,
    open_premises: Mapping[str, str] | None = None,
) -> Run:
    """Build a run whose weights and sample are built. Returns it with the bound that pays for its try.

    `other_tries` were made outside the ledger. The bound inherits the standings in `open_premises`.
    """
    drawn = samples.read_sample(store, sample)
    name = _name_of_try(store, run, drawn.examples)
    entry = ledger.enter_try(name, _marks(store, sample, _one_of_each_copy(store, sample, drawn.members)))
    for pilot in run.pilots:
        _build_pilot(store, pilot, ledger, name, entry)

    settings = run.bound.settings.model_copy(
        update={"try_number": entry["number"] + other_tries, "open_premises": dict(open_premises or {})}
    )
    paid = run.with_bound(Stager().stage(run.bound.prefix, settings, *run.all_trials, *run.attacks))
    build_stages(store, [each for each in paid.steps if not each.is_a(DataSettings)])
    return paid


def _one_of_each_copy(store: Store, sample: Stage[SampleSettings], examples: np.ndarray) -> np.ndarray:
    """A match must stand out from the next best, which a second copy would prevent."""
    copies = samples.membership(store, sample)["copies"][examples]
    return np.sort(examples[np.unique(copies, return_index=True)[1]])


def _keys(store: Store, stage: AnyStage, examples: np.ndarray) -> list[str]:
    """A hash of each example's source and its name there. Shrinking changes its marks, but not that."""
    source, groups = stage.data.settings, samples.data_groups(store, stage)
    names = [groups.names[each] if groups else each for each in examples.tolist()]
    return [hash_json([source.official or source.content, name])[:16] for name in names]


def _marks(store: Store, stage: AnyStage, examples: np.ndarray) -> Marks:
    return Marks.of(artifacts.examples(artifacts.dataset(store, stage), examples).images)


def _name_of_try(store: Store, run: Run, examples: np.ndarray) -> str:
    """A hash of all that decides the votes, whatever files and flags it came from."""
    weights = [run.data, run.prior, *filter(None, [run.posterior])]
    files = [
        {name: digest for name, digest in store.record(each)["files"].items() if name not in _NOT_VOTED_WITH}
        for each in weights
    ]
    model = run.prior.settings.model_dump(mode="json", exclude={"split": True, "start": {"content"}})
    design = [[each.stream.path, each.stored, each.code] for each in run.all_trials]
    design += [[each.stored] for each in run.pilots]
    return hash_json([files, model, run.prior.code, run.weights.code, design, examples.tolist()])[:32]


def _build_pilot(store: Store, pilot: Stage[PilotSettings], ledger: Ledger, name: str, entry: Json) -> None:
    """A try keeps its first pilot's choice. By the clock, a repeat would get other trials for nothing."""
    if "chosen" not in entry:
        build_stages(store, [pilot])
        entry = {"chosen": ledger.settle_budget(name, artifacts.read_pilot(store, pilot))}
    if not (store.is_intact(pilot) and artifacts.read_pilot(store, pilot) == entry["chosen"]):
        store.write_settings(pilot)
        store.ask_to_redo(pilot, True)
        store.build(pilot, lambda *_: artifacts.write_pilot(store, pilot, entry["chosen"]))
