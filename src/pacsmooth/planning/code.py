"""The code behind each stage, in parts: its step, and each function or class that its settings choose.

known_code.json lists the fingerprints that give each kind's current revision. Those stay out of a stage's
hash, so an upgrade keeps old stages. Any other goes in, so an edit gets stages of its own.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pacsmooth.bundle import BUNDLE, PACKAGE
from pacsmooth.certifying.protocol import ESTIMATING_METHODS, METHODS_AFTER_VOTING
from pacsmooth.fingerprints.digests import CACHE_FOLDER
from pacsmooth.fingerprints.syntax import LIBRARY, Definition, SourceFile, fingerprint
from pacsmooth.fingerprints.user_code import UserCode, split_reference
from pacsmooth.nets.loading.forms import OWN_NAMES, form_named
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json, write_json
from pacsmooth.settings import stages
from pacsmooth.settings.choices import (
    CERTIFIERS,
    INEQUALITIES,
    LOSSES,
    MODELS,
    OBJECTIVES,
    WORKING_FOLDER,
    Choices,
)
from pacsmooth.store.kinds import KINDS, Role
from pacsmooth.store.stage import AnyStage

# The library's files as they are on disk, and the fingerprints that were found in such files before.
#
# Finding one takes tenths of a second. So a workflow leaves them for its jobs and for its next run, under a
# hash of every byte of the library. `verify` never reads that file.

FINGERPRINTS = CACHE_FOLDER / "fingerprints.json"

_found: dict[str, str] = {}


class Library:
    """All is read at once, so no edit can come between the hash of the files and their fingerprints."""

    def __init__(self) -> None:
        self.modules = {}
        for path in PACKAGE.rglob("[!.]*.py"):
            inner = path.parts[len(PACKAGE.parts) : -1]
            module = ".".join([LIBRARY, *inner, path.stem]).removesuffix(".__init__")
            self.modules[module] = SourceFile(path, path.read_bytes())
        scripts = (BUNDLE / "workflow" / "scripts").glob("[!.]*.py")
        self.scripts = {path.stem: SourceFile(path, path.read_bytes()) for path in scripts}
        files = self.modules | self.scripts
        self._digest = hash_json({name: hashlib.sha256(files[name].content).hexdigest() for name in files})

    def remembered(self, part: str, find: Callable[[], str]) -> str:
        """The fingerprint that `find` gives for this part. It must follow from these files alone."""
        key = hash_json([self._digest, part])
        if key not in _found:
            _found[key] = find()
        return _found[key]


def load_fingerprints() -> None:
    with suppress(InputError, OSError):
        _found.update(read_json(FINGERPRINTS))


def save_fingerprints() -> None:
    with suppress(OSError):
        write_json(FINGERPRINTS, _found)


KNOWN = Path(__file__).with_name("known_code.json")
# Modules that plan, check, refuse or keep books. They cannot change a result, so they are not followed.
INERT = (
    *("bundle", "fingerprints", "planning", "jobs", "certifying.voting.engine_choice"),
    *("nets.cuda", "nets.probes", "nets.loading.hub_config"),
    *(f"data.{name}" for name in ("official.catalog", "official.download", "fingerprint", "limits")),
    *(f"runtime.{name}" for name in ("checkpoint", "console", "errors", "provenance")),
    *(f"settings.{name}" for name in ("choices", "config", "fields", "layers", "stored", "validation")),
    *(f"store.{name}" for name in ("formats", "kinds", "locks", "store")),
)
_SCRIPT = "pacsmooth.script"
_CONVNET = ("pacsmooth.nets.convnet", "ConvNet")
_READERS = {
    "official": ("pacsmooth.data.official.fetching", "fetch"),
    "source": ("pacsmooth.data.convert", "_convert_source"),
}
_COSTS = (*ESTIMATING_METHODS, "flops")


@dataclass(frozen=True)
class Part:
    label: str
    roots: tuple[Definition, ...]
    optional_methods: tuple[str, ...] = _COSTS
    # A user's `module:name`, or a script's name.
    reference: str | None = None
    script: str | None = None


VOTING = Part(
    "voting", (("pacsmooth.certifying.voting.voter", "Voter"), ("pacsmooth.steps.networks", "read_model"))
)


def step_part(kind: str, *roots: Definition) -> Part:
    row = KINDS[kind]
    optional_methods = (*_COSTS, *METHODS_AFTER_VOTING) if "trials" in row.roles else _COSTS
    return Part(f"step {row.script}", ((_SCRIPT, "*"), *roots), optional_methods, script=row.script)


def reader_part(form: str) -> Part:
    return Part(f"reader {form}", (_READERS[form],))


def model_part(name: str) -> Part:
    form = form_named(name)
    if form.brings_weights:
        return Part(f"model {name}", (("pacsmooth.steps.networks", "read_prior"),))
    return _chosen("model", MODELS, name, *([] if form.runs_users_code else [_CONVNET]))


def loss_part(name: str) -> Part:
    return _chosen("loss", LOSSES, name, ("pacsmooth.settings.sections", "Train"))


def objective_part(name: str) -> Part:
    return _chosen("objective", OBJECTIVES, name)


def inequality_part(name: str) -> Part:
    return _chosen("inequality", INEQUALITIES, name)


def trials_part(method: str) -> Part:
    return _chosen("trials", CERTIFIERS, method, optional_methods=(*_COSTS, *METHODS_AFTER_VOTING))


def bounds_part(method: str) -> Part:
    return _chosen("bounds", CERTIFIERS, method, optional_methods=(*_COSTS, "run", "replay"))


@dataclass(frozen=True)
class Chooser:
    """How a role is filled: the names that a stage's settings and parents choose, and the part of each."""

    chosen: Callable[[Any, Sequence[AnyStage]], Iterable[str]]
    part: Callable[[str], Part]
    built_in: Iterable[str]
    # Stored weights are loaded into such parts, so they must never change their meaning.
    is_lasting: bool = False


def _methods(parents: Sequence[AnyStage]) -> list[str]:
    return sorted({parent.settings.method for parent in parents if parent.is_a(stages.TrialSettings)})


CHOOSERS: dict[Role, Chooser] = {
    "reader": Chooser(lambda own, _: ["official" if own.official else "source"], reader_part, _READERS),
    "model": Chooser(
        lambda own, _: [] if own.source else [own.model], model_part, OWN_NAMES, is_lasting=True
    ),
    "loss": Chooser(lambda own, _: [own.train.loss], loss_part, LOSSES),
    "objective": Chooser(lambda own, _: [own.descent.objective], objective_part, OBJECTIVES),
    "voting": Chooser(lambda *_: [""], lambda _: VOTING, [""], is_lasting=True),
    "trials": Chooser(lambda own, _: [own.method], trials_part, CERTIFIERS),
    "bounds": Chooser(lambda _, parents: _methods(parents), bounds_part, CERTIFIERS),
    "inequality": Chooser(lambda own, _: [own.inequality], inequality_part, INEQUALITIES),
}


def parts_of(settings: stages.StageSettings, parents: Sequence[AnyStage]) -> Iterator[Part]:
    if isinstance(settings, stages.ReportSettings):  # Its notebook imports this.
        yield step_part(settings.kind, (f"pacsmooth.reports.{settings.subject}", "*"))
        return
    yield step_part(settings.kind)
    for role in KINDS[settings.kind].roles:
        yield from map(CHOOSERS[role].part, CHOOSERS[role].chosen(settings, parents))


def parts_of_stage(stage: AnyStage) -> list[Part]:
    """Return the parts of a planned stage's code."""
    return list(parts_of(stage.settings, stage.parents))


@cache
def known() -> Json:
    return read_json(KNOWN)


def revision(kind: str) -> int:
    """Named outputs have none: they are cheap, so any change to their code makes them again."""
    return int(known()["revisions"].get(KINDS[kind].revised_with or kind, 1))


class Code:
    """The library as it is on disk, and the user's files in `folder`."""

    def __init__(self, folder: Path = WORKING_FOLDER) -> None:
        self.folder = folder
        self.fingerprint = cache(self._fingerprint)

    def of(self, stage: AnyStage) -> dict[str, str]:
        return {part.label: self.fingerprint(part) for part in parts_of_stage(stage)}

    def unlisted(self, settings: stages.StageSettings, parents: Sequence[AnyStage]) -> dict[str, str]:
        found = ((part.label, self.fingerprint(part)) for part in parts_of(settings, parents))
        return {label: digest for label, digest in found if _unless_listed(label, digest)}

    def made(self, stage: AnyStage, part: Part) -> bool:
        """Whether this part is as it was when the stage was planned, or is known to do the same."""
        then = _unless_listed(part.label, stage.code.get(part.label))
        return then == _unless_listed(part.label, self.fingerprint(part))

    def has_network_of(self, stage: AnyStage) -> bool:
        """Whether the stage's weights would go into the network that they were trained in."""
        settings = stage.prior.settings
        if settings.source:
            return UserCode(settings.model, self.folder).byte_hash == settings.source
        return self.made(stage.prior, model_part(settings.model))

    @cached_property
    def _library(self) -> Library:
        return Library()

    def _fingerprint(self, part: Part) -> str:
        if part.reference:
            return self._walk(part)
        return self._library.remembered(repr(part), lambda: self._walk(part))

    def _walk(self, part: Part) -> str:
        files, roots = {}, part.roots
        if part.reference:
            own = UserCode(part.reference, self.folder)
            files = own.files | own.files_for_hidden_imports
            roots += tuple((name, "*") for name in own.files_for_hidden_imports)
        if part.script:
            files = {_SCRIPT: self._library.scripts[part.script]}
        followed = {name: file for name, file in self._library.modules.items() if not _is_inert(name)}
        # What the settings choose between is a part of its own.
        skip = () if part.reference else (_CONVNET, *_READERS.values())
        return fingerprint(roots, (followed | files).get, skip=skip, optional_methods=part.optional_methods)


def _chosen(
    role: str, choices: Choices, name: str, *roots: Definition, optional_methods: tuple[str, ...] = _COSTS
) -> Part:
    root = split_reference(choices.built_in.get(name, name))
    return Part(
        f"{role} {name}", (root, *roots), optional_methods, reference=None if name in choices else name
    )


def _unless_listed(label: str, digest: str | None) -> str | None:
    return None if not digest or digest in known()["fingerprints"].get(label, ()) else digest


@cache
def _is_inert(module: str) -> bool:
    return any(f"{module}.".startswith(f"pacsmooth.{each}.") for each in INERT)
