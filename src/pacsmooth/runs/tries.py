"""Using the ledger: counting a command's certificate as a try, and reserving the examples that chose σ."""

from collections.abc import Mapping

import numpy as np

from pacsmooth.data.dataset import NOTES_FILE
from pacsmooth.data.groups.groups import GROUPS_FILE, IDENTITIES_FILE
from pacsmooth.data.images.chunks import select_examples
from pacsmooth.jobs.job import build_stages
from pacsmooth.planning.stager import Stager
from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.settings.stages import DataSettings, PilotSettings, SampleSettings
from pacsmooth.store import artifacts, samples
from pacsmooth.store.ledger import Ledger
from pacsmooth.store.run import Run
from pacsmooth.store.seen import POSTERIOR_RECORD_FILE, PRIOR_RECORD_FILE
from pacsmooth.store.signatures import Signatures
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

# These stored files do not affect the votes, and so stay out of a try's name.
_NOT_VOTED_WITH = (
    artifacts.SPLIT,
    artifacts.HISTORY,
    NOTES_FILE,
    GROUPS_FILE,
    IDENTITIES_FILE,
    PRIOR_RECORD_FILE,
    POSTERIOR_RECORD_FILE,
)
# A prior got these settings after the first ledgers were written. They enter a try's name only if they are
# on.
_LATER_SETTINGS = (
    "model_settings",
    "input_size",
    "drop_stage",
    "precision",
    "balance",
    "epochs_for",
    "muon_keeps_scale",
)


def build_as_try(
    store: Store,
    run: Run,
    sample: Stage[SampleSettings],
    ledger: Ledger,
    other_tries: int = 0,
    open_premises: Mapping[str, str] | None = None,
) -> Run:
    """Certify a planned run, and return it with a bound that is corrected for repeated tries on its images.

    `ledger` counts the certificates made on these images, and this one is entered before any vote.
    `other_tries` more were made outside it. The run's weights, and `sample`, the step that picks its
    examples, must be stored already. `open_premises` gives the status of each unestablished assumption that
    the certificate inherits, by its identifier.
    """
    drawn = samples.read_sample(store, sample)
    name = _try_name(store, run, drawn.examples)
    entry = ledger.enter_try(name, _image_marks(store, sample, _without_copies(store, sample, drawn.members)))
    for pilot in run.pilots:
        _build_pilot(store, pilot, ledger, name, entry)

    settings = run.bound.settings.model_copy(
        update={"try_number": entry["number"] + other_tries, "open_premises": dict(open_premises or {})}
    )
    charged = run.with_bound(Stager().stage(run.bound.prefix, settings, *run.all_trials, *run.attacks))
    build_stages(store, [each for each in charged.steps if not each.is_a(DataSettings)])
    return charged


def reserve_examples(
    store: Store, sample: Stage[SampleSettings], examples: np.ndarray, ledger: Ledger
) -> None:
    """Record in `ledger` that these examples chose the noise σ, so that later certificates leave them out.

    `examples` are indices into the data set of the step `sample`.
    """
    marks = _image_marks(store, sample, _without_copies(store, sample, examples))
    ledger.reserve(marks, _example_keys(store, sample, examples))


def reserved_examples(store: Store, sample: Stage[SampleSettings], ledger: Ledger) -> tuple[int, ...]:
    """Return the data set indices of those examples to certify on that once helped to choose the noise σ.

    `sample` is the step that picks the examples. `ledger` remembers the images that certificates must leave
    out.
    """
    if not ledger.has_reserved:
        return ()
    split = artifacts.read_split(store, sample) | samples.read_membership(store, sample)
    examples = _without_copies(
        store, sample, np.union1d(split["sample"], split.get("by_image", split["sample"]))
    )
    is_reserved = ledger.is_reserved(
        _image_marks(store, sample, examples), _example_keys(store, sample, examples)
    )
    return tuple(examples[is_reserved].tolist())


def _without_copies(store: Store, sample: Stage[SampleSettings], examples: np.ndarray) -> np.ndarray:
    """Return these examples' indices, sorted, with only one image of each set of copies.

    The ledger accepts a match only if it stands out from the next best, which a second copy would prevent.
    """
    copies = samples.read_membership(store, sample)["copies"][examples]
    return np.sort(examples[np.unique(copies, return_index=True)[1]])


def _example_keys(store: Store, stage: AnyStage, examples: np.ndarray) -> list[str]:
    """Return for each index into the stage's data set a hash of the data's origin and the example's name.

    Resizing the images does not change it.
    """
    source, groups = stage.data.settings, samples.read_data_groups(store, stage)
    names = [groups.names[each] if groups else each for each in examples.tolist()]
    return [hash_json([source.official or source.content, name])[:16] for name in names]


def _image_marks(store: Store, stage: AnyStage, examples: np.ndarray) -> Signatures:
    """Return exact and approximate signatures of the images at these indices of the stage's data set.

    By these, later commands recognise images that were used before.
    """
    return Signatures.of(select_examples(artifacts.open_dataset(store, stage), examples).images)


def _try_name(store: Store, run: Run, examples: np.ndarray) -> str:
    """Return a hash that tells a new try at certifying from a repeat: of all that decides the run's votes.

    `examples` are the indices that it is certified on. No path or flag counts.
    """
    weights = [run.data, run.prior, *filter(None, [run.posterior])]
    files = [
        {name: digest for name, digest in store.record(each)["files"].items() if name not in _NOT_VOTED_WITH}
        for each in weights
    ]
    left_out: Json = {"split": True, "start": {"content"}, "may_lack_weights": True}
    model = _without_unused_later_settings(run.prior.settings.model_dump(mode="json", exclude=left_out))
    design = [[each.stream.path, each.stored, each.code] for each in run.all_trials]
    design += [[each.stored] for each in run.pilots]
    return hash_json([files, model, run.prior.code, run.weights.code, design, examples.tolist()])[:32]


def _without_unused_later_settings(settings: Json) -> Json:
    """Return nested settings less those of `_LATER_SETTINGS` that are off, so that earlier names stay."""
    return {
        key: _without_unused_later_settings(value) if key in ("train", "descent") else value
        for key, value in settings.items()
        if value or key not in _LATER_SETTINGS
    }


def _build_pilot(store: Store, pilot: Stage[PilotSettings], ledger: Ledger, name: str, entry: Json) -> None:
    """Run `pilot`, the step that chooses the number of trials to fit a budget, or restore its first choice.

    A pilot goes by the clock, so a repeat could otherwise get other trials without counting as a new try at
    certifying. `ledger` keeps the first choice under `name`, and `entry` is what it holds there so far.
    """
    if "chosen" not in entry:
        build_stages(store, [pilot])
        entry = {"chosen": ledger.keep_first_choice(name, artifacts.read_pilot(store, pilot))}
    if not (store.is_intact(pilot) and artifacts.read_pilot(store, pilot) == entry["chosen"]):
        store.write_settings(pilot)
        store.mark_for_redoing(pilot, True)
        store.build(pilot, lambda *_: artifacts.write_pilot(store, pilot, entry["chosen"]))
