"""Checking a run's folder without trusting it. Each check raises InputError, naming what is wrong."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.data.dataset import DESCRIPTION
from pacsmooth.data.split import split_of
from pacsmooth.runs.bound import compute_certificate
from pacsmooth.runs.folder import labelled
from pacsmooth.runs.trust import certifier_folder
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_file
from pacsmooth.settings.stages import (
    BoundSettings,
    DataSettings,
    ExportSettings,
    RunSettings,
)
from pacsmooth.store import artifacts
from pacsmooth.store.outputs import MODEL
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

# The first certificates had none of these.
_ADDED_LATER = ("classes", "dimension", "norm")


def check_hashes(store: Store, run: Stage[RunSettings]) -> str:
    checked = 0
    for stage in run.ancestors:
        checked += len([store.file(stage, DESCRIPTION)] if stage.has(DataSettings) else store.files(stage))
    return f"{checked} files match their hashes, and each stage was made from the ones before it"


def check_file(store: Store, export: Stage[RunSettings]) -> str:
    """The file at the top of an export's folder is the one that gets deployed."""
    from pacsmooth.nets.onnx_files import read_onnx
    from pacsmooth.nets.voting_graph import Voting, unwrap

    network, path = export.weights, store.root / MODEL
    if not path.is_file() or hash_file(path) != store.record(network)["files"][MODEL]:
        raise InputError(f"{path} is missing, or is not the file that was certified. Export it again.")
    data, settings = artifacts.description(store, export), network.settings
    if unwrap(read_onnx(path, alone=True), path)[1] != Voting(
        settings.sigma, settings.votes, data.classes, data.preprocessing
    ):
        raise InputError(f"{path} holds another σ, votes or classes than were certified. Export it again.")
    return f"{MODEL} is the file that the trials ran on: {settings.votes:,} votes at σ={settings.sigma:g}"


def check_split(store: Store, run: Stage[RunSettings]) -> str:
    n, stored = artifacts.sample_size(store, run), artifacts.split(store, run)
    data, split = artifacts.description(store, run), run.prior.settings.split
    expected = split_of(data.train, data.test, split)
    if not all(np.array_equal(stored[part], indices) for part, indices in expected.items()):
        path = store.folder(run.prior) / artifacts.SPLIT
        raise InputError(f"{path} is not the random split that the settings call for.")
    if split.unseen:
        return (
            f"S is the part that was named as unseen, less {split.spared:,} spared examples ({n:,} are left)"
        )
    share = len(stored["share"])
    return f"the prior's share ({share:,} examples) and S ({n:,}) are disjoint, and drawn at random"


def check_bounds(
    store: Store, run: Stage[RunSettings], claimed: Certificate, trust: Collection[str]
) -> Certificate:
    """Returns the certificate as recomputed, with any caveat that the claimed one has lost."""
    found = labelled(
        store, run, compute_certificate(store, run.find(BoundSettings), certifier_folder(store, run, trust))
    )
    if run.has(ExportSettings) != ("file" in found.details):
        raise InputError(f"{run.id} does not stem from a bound of its own kind.")
    if added := claimed.to_json().keys() - found.to_json().keys():
        raise InputError(f"The certificate has '{min(added)}', which does not follow from the stored files.")
    # A wrong KL also makes the bounds wrong, so it is named first.
    older = {
        key: found.details[key] for key in _ADDED_LATER if claimed.details.keys().isdisjoint(_ADDED_LATER)
    }
    if difference := _difference(older | claimed.to_json(), {"kl": found.kl} | found.to_json(), ""):
        raise InputError(f"The certificate's {difference}.")
    return found


def _difference(claimed: Any, found: Any, name: str) -> str | None:
    """Where a claim departs from what was recomputed. Wording may change between versions."""
    if isinstance(claimed, dict) and isinstance(found, dict):
        pairs = [
            (claimed.get(key), found[key], f"{name}.{key}".lstrip(".")) for key in found if key != "notes"
        ]
    elif isinstance(claimed, list) and isinstance(found, list) and len(claimed) == len(found):
        pairs = [(a, b, f"{name}[{i}]") for i, (a, b) in enumerate(zip(claimed, found, strict=True))]
    else:
        both_floats = isinstance(claimed, float) and isinstance(found, float)
        if math.isclose(claimed, found, rel_tol=1e-9, abs_tol=1e-12) if both_floats else claimed == found:
            return None
        return f"{name} is {claimed!r:.200}, but the stored files give {found!r:.200}"
    return next(filter(None, (_difference(*pair) for pair in pairs)), None)
