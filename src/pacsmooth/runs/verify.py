"""Checking a run's folder without trusting it. Each check raises InputError, naming what is wrong."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.data.groups.groups import Groups
from pacsmooth.data.split import split_by_group, split_for_both_readings
from pacsmooth.nets.loading.forms import OnnxFile
from pacsmooth.runs.folder import read_run_certificate, shareable_files, with_run_details
from pacsmooth.runs.older import as_released
from pacsmooth.runs.trust import code_folders
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_file
from pacsmooth.settings.stages import NetworkSettings
from pacsmooth.steps.bound import compute_certificate
from pacsmooth.store import artifacts, samples
from pacsmooth.store.formats import Rules
from pacsmooth.store.outputs import MODEL, SERVER
from pacsmooth.store.run import Run
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def check_hashes(store: Store, run: Run) -> str:
    """Raise InputError unless the run's stored files match their hashes. Return a line that says they do."""
    checked = sum(len(shareable_files(store, stage)) for stage in run.steps)
    return f"{checked} files match their hashes, and each stage was made from the ones before it"


def check_shipped_file(store: Store, network: Stage[NetworkSettings], folder: Path) -> str:
    """Raise InputError unless the model.onnx in `folder` is the file that the trials ran on.

    Its σ, votes and classes must be the certified ones too. Return a line that says what was found. The
    file beside the certificate is checked because that one gets deployed, wherever the stages lie.
    """
    from pacsmooth.nets.onnx.files import read_onnx
    from pacsmooth.nets.onnx.voting_graph import VotingSpec, strip_voting

    path = folder / MODEL
    if not path.is_file() or hash_file(path) != store.record(network)["files"][MODEL]:
        raise InputError(f"{path} is missing, or is not the file that was certified. Export it again.")
    data, settings = artifacts.read_description(store, network), network.settings
    block, _ = artifacts.block_and_shape_of(store, network.prior)
    certified = VotingSpec(settings.sigma, settings.votes, data.classes, data.preprocessing, block)
    if strip_voting(read_onnx(path, alone=True), path)[1] != certified:
        raise InputError(f"{path} holds another σ, votes or classes than were certified. Export it again.")
    return f"{MODEL} is the file that the trials ran on: {settings.votes:,} votes at σ={settings.sigma:g}"


def check_no_uncertified_file(run: Run, folder: Path) -> None:
    """Raise InputError if `folder` holds a model.onnx or serve.py that the run's certificate does not cover.

    This is for runs that `pacsmooth export` did not make. Such a run covers a model.onnx only if that was its
    input model, and never a serve.py beside it.
    """
    start, path = run.prior.settings.start, folder / MODEL
    if path.is_file() and not (start and OnnxFile().content_hash(path) == start.content):
        raise InputError(f"The certificate does not cover {path}. Move that away, or export the run.")
    if path.is_file() and (server := folder / SERVER).is_file():
        raise InputError(f"The certificate does not cover {server}. Move that away, or export the run.")


def check_split(store: Store, run: Run) -> str:
    """Raise InputError unless a run's stored split of the data follows from its settings.

    The split keeps the prior's training images apart from those of the bound. Return a line that describes
    it.
    """
    stored, data = samples.checked_split(store, run.prior), artifacts.read_description(store, run.data)
    split, sample = run.prior.settings.split, run.sample
    members = samples.read_membership(store, sample) if sample and run.data.settings.group else {}
    ids = members.get("ids_of_split", members.get("ids", np.arange(data.train + data.test)))
    if run.data.settings.by_evidence or {"inherited", "by_image"} & stored.keys():
        groups = Groups(ids, ids, held_back=bool(np.any(stored.get("held_back"))))
        expected = split_for_both_readings(data.train, data.test, split, groups, stored)
    else:
        expected = split_by_group(data.train, data.test, split, ids)
    if not all(np.array_equal(stored.get(part, ()), indices) for part, indices in expected.items()):
        path = store.folder(run.prior) / artifacts.SPLIT
        raise InputError(f"{path} is not the random split that the settings call for.")
    n = len(stored["sample"])
    if split.unseen:
        reserved = len(stored["spared"])
        return f"S is the part that was named as unseen, less {reserved:,} spared images ({n:,} are left)"
    share = len(stored["share"])
    return f"the prior's share ({share:,} images) and S ({n:,}) are disjoint, and drawn at random"


def check_bounds(store: Store, run: Run, claimed: Certificate, trust: Collection[str]) -> Certificate:
    """Raise InputError unless the `claimed` certificate follows from the run's stored weights and counts.

    It is recomputed as the release that made it did. Return the certificate that this release computes from
    the same files. `trust` lists the `module:name`s that the user allows to run.
    """
    code = code_folders(store, run, trust)
    recomputed = with_run_details(store, run, compute_certificate(store, run, code, claimed.wording))
    if difference := describe_mismatch(claimed, recomputed, read_run_certificate(store, run), run.rules):
        raise InputError(f"The certificate{difference}.")
    if run.rules.checks_premises:
        return recomputed
    return with_run_details(store, run, compute_certificate(store, run.under_todays_rules(), code))


def describe_mismatch(
    claimed: Certificate, recomputed: Certificate, stored: Certificate, rules: Rules
) -> str | None:
    """Return where a claimed certificate departs from the recomputed one, as the end of a sentence, or None.

    The sentence starts with "The certificate". `rules` are those of the release that made it, and `stored` is
    the copy that was kept with the raw counts, which supplies wording that cannot be recomputed.
    """
    # A wrong KL also makes the bounds wrong, so the KL is compared first.
    found, stated = {"kl": recomputed.kl} | recomputed.to_json(), claimed.to_json()
    return _first_difference(stated, as_released(found, stated, stored.to_json(), rules))


def _first_difference(claimed: Any, found: Any, name: str = "") -> str | None:
    """Return the end of a sentence on where two JSON values first differ, or None if they agree.

    Floats agree up to rounding. `name` is the path of these values within the certificate.
    """
    if isinstance(claimed, dict) and isinstance(found, dict):
        prefix = f"{name}." if name else ""
        if added := claimed.keys() - found.keys():
            return f" has '{prefix}{min(added)}', which does not follow from the stored files"
        pairs = [(claimed.get(key), found[key], prefix + key) for key in found]
    elif isinstance(claimed, list) and isinstance(found, list) and len(claimed) == len(found):
        pairs = [(a, b, f"{name}[{i}]") for i, (a, b) in enumerate(zip(claimed, found, strict=True))]
    else:
        both_floats = isinstance(claimed, float) and isinstance(found, float)
        if math.isclose(claimed, found, rel_tol=1e-9, abs_tol=1e-12) if both_floats else claimed == found:
            return None
        return f"'s {name} is {claimed!r:.200}, but the stored files give {found!r:.200}"
    return next(filter(None, (_first_difference(*pair) for pair in pairs)), None)
