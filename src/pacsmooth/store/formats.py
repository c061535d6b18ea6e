"""The versions of a stored stage, and all that reads one of an earlier release. None is ever rewritten."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from pacsmooth.fingerprints.user_code import UserCode
from pacsmooth.nets.loading.forms import form_named
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, check_format, read_json
from pacsmooth.store.stage import AnyStage

# Format 1 knew nothing of code, and a record followed only its parents' files.
FORMAT = 2
SETTINGS, RECORD = "settings.json", "record.json"
# Data without these were converted with no search for groups, and enlarged before the noise.
_LATER_DATA_KEYS = ("group", "own_pixels", "unseen")


def read_settings(path: Path) -> Json:
    return {"code": {}} | _read(path, "revision", "settings", "parents", "context")


def read_record(path: Path) -> Json:
    return _read(path, "digest")


def inputs_of(stage: AnyStage, record: Json) -> tuple[tuple[AnyStage, ...], Json]:
    """The stages whose files a record follows, and the hashes that it has for them."""
    if record["format"] == 1:
        return stage.parents, record["parents"]
    return stage.ancestors, record["ancestors"]


def as_stored(prior: AnyStage, store: Path, content_of_source: Callable[[str, str], str]) -> AnyStage:
    """The prior under the id that a release stored it with, if one did. So an upgrade trains nothing."""
    candidates = _under_each_release(prior, content_of_source)
    return next((each for each in candidates if (store / each.id / RECORD).exists()), prior)


def _under_each_release(prior: AnyStage, content_of_source: Callable[[str, str], str]) -> Iterator[AnyStage]:
    yield prior
    data, model = prior.data, prior.settings.model
    settings = {key: value for key, value in data.stored.items() if key not in _LATER_DATA_KEYS}
    if data.settings.content:
        settings["content"] = content_of_source(data.context["path"], "none")
    prior = replace(prior, parents=(replace(data, stored=settings),))
    yield prior
    if form_named(model).runs_users_code:  # Format 1 named such a model by its bytes.
        code = {label: digest for label, digest in prior.code.items() if label != f"model {model}"}
        yield replace(prior, stored=prior.stored | {"source": UserCode(model, Path()).byte_hash}, code=code)


def _read(path: Path, *keys: str) -> Json:
    record = read_json(path)
    check_format(path, record.get("format"), FORMAT)
    for key in keys:
        if key not in record:
            raise InputError(f"{path} is damaged: it has no '{key}'.")
    return record
