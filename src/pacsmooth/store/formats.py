"""The versions of a stored stage, and how the stages of earlier releases are read. None is ever rewritten.

Other modules never ask for a version. They ask a run's `Rules` what was established when it was made.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path

from pacsmooth.certifying.wording import code_of
from pacsmooth.fingerprints.user_code import UserCode
from pacsmooth.nets.loading.forms import form_of_stored_name
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, check_format, read_json
from pacsmooth.settings.stages import BoundSettings
from pacsmooth.store.stage import AnyStage, Stage

# Format 1 knew nothing of code, and a record followed only its parents' files.
FORMAT = 2
SETTINGS_FILE, RECORD_FILE = "settings.json", "record.json"
# These are the keys that each earlier release's data lacked, from the latest release to the first.
_LATER_DATA_KEYS = (("by_evidence", "ignore"), ("by_evidence", "ignore", "group", "own_pixels", "unseen"))


@dataclass(frozen=True)
class Rules:
    """What the release that stored a bound did to make it true. The defaults are today's rules."""

    # All radii, classes and columns shared the deltas. Otherwise at most the radii of one column did.
    shares_deltas: bool = True
    # Related images were grouped, tries were counted, and a contradicted bound was withheld.
    checks_premises: bool = True
    # Groups were sought by evidence, a bound by image was made, and what the weights had seen was left out.
    bounds_by_image: bool = True
    # The report and the tables beside the certificate can be made again, byte for byte.
    repeats_outputs: bool = True


TODAYS_RULES = Rules()


def rules_of(bound: Stage[BoundSettings]) -> Rules:
    """Return flags for the safeguards that the release which stored this bound applied, by its revision.

    One such safeguard is that related images were grouped.
    """
    if bound.revision < 3:
        return Rules(shares_deltas=False, checks_premises=False, bounds_by_image=False, repeats_outputs=False)
    return Rules(bounds_by_image=False) if bound.revision == 3 else TODAYS_RULES


def open_premises_of(bound: Stage[BoundSettings]) -> dict[str, str]:
    """Return the status, such as "not checked", of each unproven assumption that a bound inherits from a run.

    The keys are the assumptions' short codes. Format 3 stored their names, which are translated here.
    """
    return {code_of(key) or key: standing for key, standing in bound.settings.open_premises.items()}


def checked_for_caches(record: Json) -> bool:
    """Return whether the job with this record.json checked that its network caches nothing across draws.

    Those are draws of the weights. Every job checked this whose record has a format above 1.
    """
    return bool(record["format"] > 1)


def read_settings(path: Path) -> Json:
    """Read and check a stage's settings.json. A missing "code" (hashes of source code) becomes {}."""
    return {"code": {}} | _read_checked(path, "revision", "settings", "parents", "context")


def read_record(path: Path) -> Json:
    """Read a stage's record.json. Raise InputError if its format is unknown or it has no digest."""
    return _read_checked(path, "digest")


def recorded_inputs(stage: AnyStage, record: Json) -> tuple[tuple[AnyStage, ...], Json]:
    """Return (the stages whose files a stage's record depends on, the hashes that it has for them by id).

    Those stages are all the ancestors, or only the parents in a record of format 1.
    """
    if record["format"] == 1:
        return stage.parents, record["parents"]
    return stage.ancestors, record["ancestors"]


def prior_as_stored(prior: AnyStage, store: Path, contents: Sequence[str]) -> AnyStage:
    """Return the prior's stage as this or an earlier release saved it in `store`, or unchanged if none did.

    Releases give the same prior different ids, so this saves training it again after an upgrade. `contents`
    are the hashes that the releases may have computed for the data's source files.
    """
    if prior.starting_prior:
        return prior
    # Weights that were taken without leave to lack any are the same weights.
    strict = replace(prior, stored={k: v for k, v in prior.stored.items() if k != "may_lack_weights"})
    candidates = chain([prior], _prior_under_each_release(strict, store, contents))
    return next((each for each in candidates if (store / each.id / RECORD_FILE).exists()), prior)


def noted_label_column(record: Json) -> str | None:
    """Return the column of labels that the notes in a data stage's record name, or None."""
    match = re.search(r"The labels are in '(.+?)'\.", " ".join(record.get("notes", ())))
    return match and match[1]


def _prior_under_each_release(prior: AnyStage, store: Path, contents: Sequence[str]) -> Iterator[AnyStage]:
    """Yield the planned prior, and then each variant of it that an earlier release may have stored."""
    yield prior
    model, start = prior.settings.model, prior.settings.start
    if start and start.config and "input" in start.config:  # No release gave a timm model its config's shape.
        config = {key: value for key, value in start.config.items() if key != "input"}
        prior = replace(prior, stored=prior.stored | {"start": prior.stored["start"] | {"config": config}})
    for data in _data_under_each_release(prior.data, store, contents):
        yield (older := replace(prior, parents=(data,)))
        # Format 1 named a user's model by its bytes.
        if form_of_stored_name(model).runs_users_code and (store / data.id).exists():
            code = {label: digest for label, digest in prior.code.items() if label != f"model {model}"}
            by_bytes = prior.stored | {"source": UserCode(model, Path()).byte_hash}
            yield replace(older, stored=by_bytes, code=code)


def _data_under_each_release(data: AnyStage, store: Path, contents: Sequence[str]) -> Iterator[AnyStage]:
    """Yield each variant of a planned data stage that an earlier release may have stored.

    No release had the setting `label`, so a declared one must be the column that the release chose.
    """
    for lacking, content in product(_LATER_DATA_KEYS, contents or [""]):
        settings = {key: value for key, value in data.stored.items() if key not in (*lacking, "label")}
        older = replace(data, stored=settings | ({"content": content} if content else {}))
        record = store / older.id / RECORD_FILE
        chosen = record.exists() and (noted_label_column(read_json(record)) or "label")
        if data.settings.label in (None, chosen):
            yield older


def _read_checked(path: Path, *keys: str) -> Json:
    """Read a stage's JSON file. Raise InputError if its format is unknown or it lacks one of `keys`."""
    record = read_json(path)
    check_format(path, record.get("format"), FORMAT)
    for key in keys:
        if key not in record:
            raise InputError(f"{path} is damaged: it has no '{key}'.")
    return record
