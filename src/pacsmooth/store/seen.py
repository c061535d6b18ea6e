"""Making a prior's training records, and finding the record of the weights that it starts from."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from pacsmooth.data.dataset import Dataset
from pacsmooth.data.groups.groups import IDENTITIES_FILE, Groups
from pacsmooth.data.images.chunks import image_digest
from pacsmooth.data.split import divided_by_group, sample_by_image_after_training
from pacsmooth.runtime.arrays import Arrays, read_arrays, read_metadata
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import read_json
from pacsmooth.settings.stages import GivenPriorSettings, PosteriorSettings, PriorSettings
from pacsmooth.store import artifacts, samples
from pacsmooth.store.formats import RECORD_FILE
from pacsmooth.store.outputs import EXPORTS, MODEL, RUNS, STORE
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store
from pacsmooth.store.training_record import IdentifiedData, TrainingRecord

# A prior's stage holds its own training record, and that of any posterior over it, which has also seen S.
PRIOR_RECORD_FILE, POSTERIOR_RECORD_FILE = "seen.safetensors", "seen_by_posterior.safetensors"
# A file of weights carries a part of its training record under this key.
METADATA_KEY = "pacsmooth_seen"
_NO_EXAMPLES = np.zeros(0, np.int64)


def seen_by_starting_weights(store: Store, prior: Stage[PriorSettings], data: Dataset) -> Arrays:
    """Return which examples of `data` trained the weights that a prior starts from, or {} if that is unknown.

    "seen" lists the indices that did, "inherited" those whose group of related images did, and "biased" those
    that a bound which counts single images must omit. "tries" counts each example's earlier certificates.
    """
    # A record has the pixels of only its own data, which are needed to recognise resized copies.
    records = [record for each in (prior, *prior.earlier_priors) if (record := starting_record(store, each))]
    if not records:
        return {}
    identified = _identified(store, prior, data)
    found = [record.recognise(identified) for record in records]
    return {
        key: reduce(np.maximum if key == "tries" else np.union1d, [each[key] for each in found])
        for key in found[0]
    }


def starting_record(store: Store, prior: Stage[PriorSettings]) -> TrainingRecord | None:
    """Return the hashes of the images that trained the weights which a prior starts from, or None if unknown.

    They come from the stage that made the file of weights, or else from that file's metadata.
    """
    if prior.starting_prior:
        return _stored_record(store, prior.starting_prior, PRIOR_RECORD_FILE)
    if not (prior.settings.start and prior.settings.start.content):
        return None
    path = Path(prior.context["start"]) if prior.context.get("start") else None
    for holder, maker in _stages_that_made(prior.settings.start.content, path):
        with suppress(InputError):
            has_seen_s = any(each.is_a(PosteriorSettings) for each in maker.with_ancestors())
            return _stored_record(
                holder, maker.prior, POSTERIOR_RECORD_FILE if has_seen_s else PRIOR_RECORD_FILE
            )
    if path and (carried := read_metadata(path).get(METADATA_KEY)):
        try:
            return TrainingRecord.from_text(carried)
        except (SafetensorError, TypeError, ValueError):
            raise InputError(
                f"{path} is damaged: its record of training cannot be read. Copy it again."
            ) from None
    return None


def new_training_records(
    store: Store, prior: Stage[PriorSettings], data: Dataset, split: Arrays
) -> dict[str, TrainingRecord]:
    """Return, by file name, two records of which images trained the weights: the prior's and any posterior's.

    `split` has the indices that train the prior ("share"), and the further ones that train a posterior
    ("sample"). Both records include what any pretrained starting weights saw. Nothing is written.
    """
    identified, earlier = _identified(store, prior, data), starting_record(store, prior) or TrainingRecord()
    divided = divided_by_group(len(data.train), len(data.test), prior.settings.split, identified.groups)
    share = _NO_EXAMPLES if prior.is_a(GivenPriorSettings) else split["share"]
    # A share that the user names, or an empty one, tells nothing about the groups of the other images.
    divided_for_prior = divided if len(share) and not prior.settings.split.unseen else _NO_EXAMPLES
    of_prior = _record_of_training(identified, split, share, divided_for_prior, split.get("by_image"))
    of_posterior = _record_of_training(identified, split, np.union1d(share, split["sample"]), divided, None)
    return {
        PRIOR_RECORD_FILE: of_prior.extended_by(earlier),
        POSTERIOR_RECORD_FILE: of_posterior.extended_by(earlier),
    }


def is_written_by_pacsmooth(path: Path) -> bool:
    """Return whether a file of weights or an ONNX file shows that pacsmooth wrote it."""
    if path.suffix.lower() != ".onnx":
        return bool(read_metadata(path))
    from pacsmooth.nets.onnx.files import read_onnx
    from pacsmooth.nets.onnx.voting_graph import has_voting

    return has_voting(read_onnx(path))


def _record_of_training(
    data: IdentifiedData, split: Arrays, trained: np.ndarray, divided: np.ndarray, by_image: np.ndarray | None
) -> TrainingRecord:
    """Return the record of which images and groups weights have seen after training on the indices `trained`.

    `split` also says what the starting weights saw. `divided` lists the examples that were split with related
    images kept together. They are marked as biased for a later bound that counts single images, unless they
    are in `by_image`: the examples kept from this training for such a bound. If that is None, it is drawn
    now.
    """
    ids, examples = data.groups.ids, np.arange(len(data.groups.ids))
    is_seen = np.isin(examples, np.union1d(trained, split.get("seen", _NO_EXAMPLES)))
    in_seen_group = np.isin(ids, ids[np.union1d(trained, split.get("inherited", _NO_EXAMPLES))])
    biased = split.get("biased", _NO_EXAMPLES)
    if by_image is None:
        by_image = sample_by_image_after_training(ids, np.setdiff1d(divided, biased), is_seen)
    biased = np.union1d(biased, np.setdiff1d(np.union1d(divided, trained), by_image))
    is_certified = np.isin(examples, np.union1d(split["sample"], split.get("by_image", _NO_EXAMPLES)))
    return TrainingRecord(
        digests=data.identities["digests"],
        is_seen=is_seen,
        in_seen_group=in_seen_group,
        is_biased=np.isin(examples, biased),
        tries=split.get("tries", 0) + is_certified.astype(np.int64),
        seen_ids=np.setdiff1d(data.identities["ids"][in_seen_group], [0]),
    )


def _stages_that_made(digest: str, path: Path | None) -> Iterator[tuple[Store, AnyStage]]:
    """Yield (store, stage) for each stage that recorded a file of weights or an ONNX file with this hash.

    The search covers the study's store, the three folders above `path`, the study's runs and exports, and
    each folder directly in the working folder.
    """
    around = path.absolute().parents[:3] if path else ()
    for folder in (STORE, *around, *RUNS.glob("*/"), *EXPORTS.glob("*/"), *Path().glob("*/")):
        for kind in ("prior", "random_prior", "posterior", "network"):
            for file in folder.glob(f"{kind}/*/{RECORD_FILE}"):
                with suppress(InputError, OSError, KeyError):
                    record = read_json(file)
                    if digest in map(record["files"].get, (artifacts.WEIGHTS, artifacts.POSTERIOR, MODEL)):
                        yield (store := Store(folder)), store.stage(record["stage"])


def _stored_record(store: Store, prior: Stage[PriorSettings], name: str) -> TrainingRecord:
    """Read from the prior's file `name` the record of which images trained it, or a posterior over it.

    The prior's data are attached if they remain. A prior of an earlier release stored no record, so one is
    rebuilt from its split and its data. That raises InputError if the data are gone.
    """
    data_store = next((each for each in (store, Store(STORE)) if each.is_intact(prior.data)), None)
    source = _identified(data_store, prior, artifacts.open_dataset(data_store, prior)) if data_store else None
    if name in store.record(prior)["files"]:
        return TrainingRecord.from_arrays(read_arrays(store.file(prior, name)), source)
    if name == PRIOR_RECORD_FILE and prior.is_a(GivenPriorSettings):
        return starting_record(store, prior) or TrainingRecord()
    if not (data_store and source):
        raise InputError(f"The data of {prior.id} are gone.")
    split = artifacts.read_split(store, prior) | seen_by_starting_weights(data_store, prior, source.dataset)
    return replace(new_training_records(data_store, prior, source.dataset, split)[name], source=source)


def _identified(store: Store, stage: AnyStage, data: Dataset) -> IdentifiedData:
    """Return a stage's `data` with their groups of related images and the hashes that identify each image.

    Built-in data sets and older data stored no hashes, so their pixels are hashed here, and they have no ids
    such as a patient's.
    """
    groups = samples.read_data_groups(store, stage) or Groups.singletons(len(data.labels))
    if stage.data.settings.by_evidence:
        return IdentifiedData(data, read_arrays(store.file(stage.data, IDENTITIES_FILE)), groups)
    digests = np.array([image_digest(image) for part in (data.train, data.test) for image in part.images])
    no_ids = np.zeros((len(digests), 0), np.int64)
    # Older data do not say whether their test part was held back, but its number of groups does.
    count, in_test = len(np.unique(groups.ids)), len(np.unique(groups.ids[len(data.train) :]))
    held_back = in_test == min(round(count * stage.data.settings.test_share), count - 1)
    identities = {"digests": digests, "keys": no_ids, "ids": no_ids}
    return IdentifiedData(data, identities, replace(groups, held_back=held_back))
