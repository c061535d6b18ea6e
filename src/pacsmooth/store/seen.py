"""The training records of stored weights: how a prior's stage makes them, and how a file leads to its own."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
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
from pacsmooth.store.formats import RECORD
from pacsmooth.store.outputs import EXPORTS, MODEL, RUNS, STORE
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store
from pacsmooth.store.training_record import Images, TrainingRecord

# A prior's stage holds its own record, and that of any posterior over it, which has also seen all of S.
SEEN, SEEN_BY_POSTERIOR = "seen.safetensors", "seen_by_posterior.safetensors"
METADATA_KEY = "pacsmooth_seen"
_NONE = np.zeros(0, np.int64)


def inheritance(store: Store, prior: Stage[PriorSettings], data: Dataset) -> Arrays:
    """What the record of the prior's starting weights recognises in its data, if they have a record."""
    earlier = starting_record(prior)
    return earlier.recognise(_images(store, prior, data)) if earlier else {}


def starting_record(prior: Stage[PriorSettings]) -> TrainingRecord | None:
    start, path = prior.settings.start, prior.context.get("start")
    return find_record(start.content, Path(path) if path else None) if start else None


def new_records(
    store: Store, prior: Stage[PriorSettings], data: Dataset, split: Arrays
) -> dict[str, TrainingRecord]:
    """The two records of a prior with this split, by file name. They extend that of its starting weights."""
    images, earlier = _images(store, prior, data), starting_record(prior) or TrainingRecord()
    divided = divided_by_group(len(data.train), len(data.test), prior.settings.split, images.groups)
    share = _NONE if prior.is_a(GivenPriorSettings) else split["share"]
    # A share that the user names, or an empty one, tells nothing about the groups of the other images.
    is_split_here = len(share) and not prior.settings.split.unseen
    records = {
        SEEN: _record(images, split, share, divided if is_split_here else _NONE, split.get("by_image")),
        SEEN_BY_POSTERIOR: _record(images, split, np.union1d(share, split["sample"]), divided, None),
    }
    return {name: record.after(earlier) for name, record in records.items()}


def find_record(content: str, path: Path | None) -> TrainingRecord | None:
    """The record of the file with this hash: from the stage that made the file, or else from the file."""
    for store, stage in _stages_that_made(content, path):
        with suppress(InputError):
            has_seen_s = any(each.is_a(PosteriorSettings) for each in stage.with_ancestors())
            return _stored_record(store, stage.prior, SEEN_BY_POSTERIOR if has_seen_s else SEEN)
    if path and (carried := read_metadata(path).get(METADATA_KEY)):
        try:
            return TrainingRecord.from_text(carried)
        except (SafetensorError, TypeError, ValueError):
            raise InputError(
                f"{path} is damaged: its record of training cannot be read. Copy it again."
            ) from None
    return None


def is_ours(path: Path) -> bool:
    """Whether a file says that pacsmooth wrote it."""
    if path.suffix.lower() != ".onnx":
        return bool(read_metadata(path))
    from pacsmooth.nets.onnx.files import read_onnx
    from pacsmooth.nets.onnx.voting_graph import is_wrapped

    return is_wrapped(read_onnx(path))


def _record(
    images: Images, split: Arrays, trained: np.ndarray, divided: np.ndarray, by_image: np.ndarray | None
) -> TrainingRecord:
    """The record of weights that train on some examples, after a split by group has `divided` some.

    `by_image` is the sample by image that was kept from this training, if one was.
    """
    ids, everyone = images.groups.ids, np.arange(len(images.groups.ids))
    is_seen = np.isin(everyone, np.union1d(trained, split.get("seen", _NONE)))
    in_seen_group = np.isin(ids, ids[np.union1d(trained, split.get("inherited", _NONE))])
    biased = split.get("biased", _NONE)
    if by_image is None:
        by_image = sample_by_image_after_training(ids, np.setdiff1d(divided, biased), is_seen)
    biased = np.union1d(biased, np.setdiff1d(np.union1d(divided, trained), by_image))
    is_certified = np.isin(everyone, np.union1d(split["sample"], split.get("by_image", _NONE)))
    return TrainingRecord(
        images.identities["digests"],
        is_seen,
        in_seen_group,
        np.isin(everyone, biased),
        split.get("tries", 0) + is_certified.astype(np.int64),
        np.setdiff1d(images.identities["ids"][in_seen_group], [0]),
    )


def _stages_that_made(content: str, path: Path | None) -> Iterator[tuple[Store, AnyStage]]:
    """Search the study's store, the folders around the file, and the results in the working folder."""
    around = path.absolute().parents[:3] if path else ()
    for folder in (STORE, *around, *RUNS.glob("*/"), *EXPORTS.glob("*/"), *Path().glob("*/")):
        for kind in ("prior", "random_prior", "posterior", "network"):
            for file in folder.glob(f"{kind}/*/{RECORD}"):
                with suppress(InputError, OSError, KeyError):
                    record = read_json(file)
                    if content in map(record["files"].get, (artifacts.WEIGHTS, artifacts.POSTERIOR, MODEL)):
                        yield (store := Store(folder)), store.stage(record["stage"])


def _stored_record(store: Store, prior: Stage[PriorSettings], name: str) -> TrainingRecord:
    """One of a prior's records. For an earlier release's prior, it follows from the split and the data."""
    home = next((each for each in (store, Store(STORE)) if each.is_intact(prior.data)), None)
    images = _images(home, prior, artifacts.dataset(home, prior)) if home else None
    if name in store.record(prior)["files"]:
        return TrainingRecord.from_arrays(read_arrays(store.file(prior, name)), images)
    if name == SEEN and prior.is_a(GivenPriorSettings):
        return starting_record(prior) or TrainingRecord()
    if not (home and images):
        raise InputError(f"The data of {prior.id} are gone.")
    split = artifacts.split(store, prior) | inheritance(home, prior, images.data)
    return replace(new_records(home, prior, images.data, split)[name], images=images)


def _images(store: Store, stage: AnyStage, data: Dataset) -> Images:
    """A stage's data, with what identifies their images. Named sets and older data have no ids."""
    groups = samples.data_groups(store, stage) or Groups.singletons(len(data.labels))
    if stage.data.settings.by_evidence:
        return Images(data, read_arrays(store.file(stage.data, IDENTITIES_FILE)), groups)
    digests = np.array([image_digest(image) for part in (data.train, data.test) for image in part.images])
    no_ids = np.zeros((len(digests), 0), np.int64)
    # Older data do not say whether their test part was held back, but its number of groups does.
    count, tested = len(np.unique(groups.ids)), len(np.unique(groups.ids[len(data.train) :]))
    held_back = tested == min(round(count * stage.data.settings.test_share), count - 1)
    identities = {"digests": digests, "keys": no_ids, "ids": no_ids}
    return Images(data, identities, replace(groups, held_back=held_back))
