"""Fingerprint the code behind each stage, in parts: its step, and each function or class that it chooses.

known_code.json lists the fingerprints that give each kind's current revision. A listed fingerprint stays out
of a stage's id, so an upgrade keeps old stages. Any other goes in, so an edit gets stages of its own.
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
from pacsmooth.nets.loading.forms import STORED_MODEL_NAMES, form_of_stored_name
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

KNOWN_CODE_FILE = Path(__file__).with_name("known_code.json")
# Computing a fingerprint takes tenths of a second. So a workflow leaves the library's fingerprints here for
# its jobs and for its next run, under a hash of every byte of the library. `verify` never reads this file.
FINGERPRINT_CACHE_FILE = CACHE_FOLDER / "fingerprints.json"
# These modules plan, check, refuse or keep books. They cannot change a result, so no fingerprint covers them.
INERT_MODULES = (
    *("bundle", "fingerprints", "planning", "jobs", "certifying.voting.engine_choice"),
    *("nets.cuda", "nets.probes", "nets.loading.hub_config"),
    *(f"data.{name}" for name in ("official.catalog", "official.download", "fingerprint", "limits")),
    *(f"runtime.{name}" for name in ("checkpoint", "console", "errors", "provenance")),
    *(f"settings.{name}" for name in ("choices", "config", "fields", "layers", "stored", "validation")),
    *(f"store.{name}" for name in ("formats", "kinds", "locks", "store")),
)
# A script of the workflow is fingerprinted as if it were this module.
_SCRIPT_MODULE = "pacsmooth.script"
_CONVNET = ("pacsmooth.nets.convnet", "ConvNet")
_READERS = {
    "official": ("pacsmooth.data.official.fetching", "fetch"),
    "source": ("pacsmooth.data.convert", "_convert_source"),
}
_COST_METHODS = (*ESTIMATING_METHODS, "flops")
_METHODS_UNUSED_IN_TRIALS = (*_COST_METHODS, *METHODS_AFTER_VOTING)

_cached_fingerprints: dict[str, str] = {}


@dataclass(frozen=True)
class Part:
    """A part of a stage's code is all that its root definitions can reach. It has one fingerprint."""

    label: str
    roots: tuple[Definition, ...]
    # These methods count in the fingerprint only if the reached code mentions them.
    optional_methods: tuple[str, ...] = _COST_METHODS
    # A part that is the user's own code has its `module:name` here.
    reference: str | None = None
    # A part that is a step has the name of its script here.
    script: str | None = None


VOTING = Part(
    "voting", (("pacsmooth.certifying.voting.voter", "Voter"), ("pacsmooth.steps.networks", "read_model"))
)


class Code:
    """The code that is on disk: the library, and the user's files in `folder`. It computes fingerprints."""

    def __init__(self, folder: Path = WORKING_FOLDER) -> None:
        """Prepare to hash the source code of the library, and of the user's own modules in `folder`."""
        self.folder = folder
        self.fingerprint = cache(self._fingerprint)

    def fingerprints_of(self, stage: AnyStage) -> dict[str, str]:
        """Return the present source hash of each part of the stage's code, by a label such as "loss X"."""
        return {part.label: self.fingerprint(part) for part in parts_of_stage(stage)}

    def unlisted_fingerprints(
        self, settings: stages.StageSettings, parents: Sequence[AnyStage]
    ) -> dict[str, str]:
        """Return, by label, the source hashes of those parts of a stage's code that known_code.json lacks.

        The stage has these `settings` and `parents`, and that file lists the hashes of released code. The
        others come from edited or user's code, and go into the stage's id.
        """
        found = ((part.label, self.fingerprint(part)) for part in _parts(settings, parents))
        return {label: digest for label, digest in found if _unless_listed(label, digest)}

    def is_as_planned(self, stage: AnyStage, part: Part) -> bool:
        """Return whether this part of the stage's code has the source hash that it had at planning.

        The hashes that known_code.json lists for a part all count as equal, since they give equal results.
        """
        planned = _unless_listed(part.label, stage.code.get(part.label))
        return planned == _unless_listed(part.label, self.fingerprint(part))

    def has_network_of(self, stage: AnyStage) -> bool:
        """Return whether the source code of the stage's network is as it was for the stage's prior."""
        settings = stage.prior.settings
        if settings.source:
            return UserCode(settings.model, self.folder).byte_hash == settings.source
        return self.is_as_planned(stage.prior, model_part(settings.model))

    @cached_property
    def _library(self) -> "_LibrarySnapshot":
        """The library's source files, as they were when this object first needed them."""
        return _LibrarySnapshot()

    def _fingerprint(self, part: Part) -> str:
        """Return a hash of the source of this part of the code, from the cache unless it is a user's code."""
        if part.reference:
            return self._compute_fingerprint(part)
        key = hash_json([self._library.digest, repr(part)])
        if key not in _cached_fingerprints:
            _cached_fingerprints[key] = self._compute_fingerprint(part)
        return _cached_fingerprints[key]

    def _compute_fingerprint(self, part: Part) -> str:
        """Return a hash of the syntax of the definitions `part.roots`, and of all the code that they use.

        Modules that cannot change a result are left out.
        """
        files, roots = {}, part.roots
        if part.reference:
            users = UserCode(part.reference, self.folder)
            files = users.files | users.files_for_hidden_imports
            roots += tuple((name, "*") for name in users.files_for_hidden_imports)
        if part.script:
            files = {_SCRIPT_MODULE: self._library.scripts[part.script]}
        followed = {name: file for name, file in self._library.modules.items() if not _is_inert(name)}
        # Each alternative that the settings choose between is a part of its own.
        skip = () if part.reference else (_CONVNET, *_READERS.values())
        return fingerprint(roots, (followed | files).get, skip=skip, optional_methods=part.optional_methods)


def load_fingerprints() -> None:
    """Fill this process's cache of the library's fingerprints from disk. A damaged file is ignored."""
    with suppress(InputError, OSError):
        _cached_fingerprints.update(read_json(FINGERPRINT_CACHE_FILE))


def save_fingerprints() -> None:
    """Write this process's cache of the library's fingerprints to disk, if the folder can be written to."""
    with suppress(OSError):
        write_json(FINGERPRINT_CACHE_FILE, _cached_fingerprints)


@cache
def known_code() -> Json:
    """Return known_code.json: each kind of stage's revision number, and each code part's released hashes.

    These are under the keys `revisions` and `fingerprints`.
    """
    return read_json(KNOWN_CODE_FILE)


def revision(kind: str) -> int:
    """Return a kind of stage's revision number, which maintainers raise when the kind's results change.

    It is always 1 for a final output, such as a figure: those are cheap, so any change to their code makes
    them again.
    """
    return int(known_code()["revisions"].get(KINDS[kind].revised_with or kind, 1))


def parts_of_stage(stage: AnyStage) -> list[Part]:
    """Return the separately hashed parts of a stage's code: its script, its model, its loss and so on."""
    return list(_parts(stage.settings, stage.parents))


def step_part(kind: str, *roots: Definition) -> Part:
    """Return the `Part`, a unit of code to hash, for the script that runs this kind of stage.

    `roots` are further definitions to include, each as (module, name).
    """
    row = KINDS[kind]
    optional_methods = _METHODS_UNUSED_IN_TRIALS if "trials" in row.roles else _COST_METHODS
    return Part(f"step {row.script}", ((_SCRIPT_MODULE, "*"), *roots), optional_methods, script=row.script)


def model_part(name: str) -> Part:
    """Return the `Part`, a unit of code to hash, that builds the named model, or loads a trained one."""
    form = form_of_stored_name(name)
    if form.brings_weights:
        return Part(f"model {name}", (("pacsmooth.steps.networks", "read_prior"),))
    return _choice_part("model", MODELS, name, *([] if form.runs_users_code else [_CONVNET]))


def loss_part(name: str) -> Part:
    """Return the `Part`, a unit of code to hash, for the named training loss and its settings class."""
    return _choice_part("loss", LOSSES, name, ("pacsmooth.settings.sections", "Train"))


def objective_part(name: str) -> Part:
    """Return the `Part`, a unit of code to hash, for the named objective of the posterior's training."""
    return _choice_part("objective", OBJECTIVES, name)


def inequality_part(name: str) -> Part:
    """Return the `Part`, a unit of code to hash, for the named PAC-Bayes inequality."""
    return _choice_part("inequality", INEQUALITIES, name)


def trials_part(method: str) -> Part:
    """Return the `Part`, a unit of code to hash, with which a certification method runs Monte Carlo trials.

    The method's code that turns counts into bounds is left out.
    """
    return _choice_part("trials", CERTIFIERS, method, optional_methods=_METHODS_UNUSED_IN_TRIALS)


def bounds_part(method: str) -> Part:
    """Return the `Part`, a unit of code to hash, with which a certification method turns counts into bounds.

    The method's code that runs the Monte Carlo trials is left out.
    """
    return _choice_part("bounds", CERTIFIERS, method, optional_methods=(*_COST_METHODS, "run", "replay"))


@dataclass(frozen=True)
class Chooser:
    """A chooser says which code fills one role of a stage, such as its loss or its model."""

    # This gives the names that a stage's settings and parents choose for the role.
    chosen_names: Callable[[Any, Sequence[AnyStage]], Iterable[str]]
    part_for: Callable[[str], Part]
    built_in_names: Iterable[str]
    # Stored weights are loaded into the parts of such a role, so those parts must never change their meaning.
    is_permanent: bool = False


CHOOSERS: dict[Role, Chooser] = {
    "reader": Chooser(
        lambda settings, _: ["official" if settings.official else "source"],
        lambda name: Part(f"reader {name}", (_READERS[name],)),
        _READERS,
    ),
    "model": Chooser(
        lambda settings, _: [] if settings.source else [settings.model],
        model_part,
        STORED_MODEL_NAMES,
        is_permanent=True,
    ),
    "loss": Chooser(lambda settings, _: [settings.train.loss], loss_part, LOSSES),
    "objective": Chooser(lambda settings, _: [settings.descent.objective], objective_part, OBJECTIVES),
    "voting": Chooser(lambda *_: [""], lambda _: VOTING, [""], is_permanent=True),
    "trials": Chooser(lambda settings, _: [settings.method], trials_part, CERTIFIERS),
    "bounds": Chooser(
        lambda _, parents: sorted({p.settings.method for p in parents if p.is_a(stages.TrialSettings)}),
        bounds_part,
        CERTIFIERS,
    ),
    "inequality": Chooser(lambda settings, _: [settings.inequality], inequality_part, INEQUALITIES),
}


class _LibrarySnapshot:
    """The source files of the library's modules and of the workflow's scripts, with one hash of them all.

    All files are read at once, so no edit can come between that hash and the files' fingerprints.
    """

    def __init__(self) -> None:
        """Read the source files of all the library's modules and workflow scripts, and hash them together."""
        self.modules = {}
        for path in PACKAGE.rglob("[!.]*.py"):
            packages = path.parts[len(PACKAGE.parts) : -1]
            module = ".".join([LIBRARY, *packages, path.stem]).removesuffix(".__init__")
            self.modules[module] = SourceFile(path, path.read_bytes())
        scripts = (BUNDLE / "workflow" / "scripts").glob("[!.]*.py")
        self.scripts = {path.stem: SourceFile(path, path.read_bytes()) for path in scripts}
        files = self.modules | self.scripts
        self.digest = hash_json({name: hashlib.sha256(files[name].content).hexdigest() for name in files})


def _parts(settings: stages.StageSettings, parents: Sequence[AnyStage]) -> Iterator[Part]:
    """Yield the separately hashed parts of the code of a stage with these settings and parents.

    Its script comes first, and then the model, loss and so on that its settings choose.
    """
    if isinstance(settings, stages.ReportSettings):  # A report's notebook imports its subject's module.
        modules = [] if settings.path else [(f"pacsmooth.reports.{settings.subject}", "*")]
        yield step_part(settings.kind, *modules)
        return
    yield step_part(settings.kind)
    for role in KINDS[settings.kind].roles:
        yield from map(CHOOSERS[role].part_for, CHOOSERS[role].chosen_names(settings, parents))


def _choice_part(
    role: str,
    choices: Choices,
    name: str,
    *roots: Definition,
    optional_methods: tuple[str, ...] = _COST_METHODS,
) -> Part:
    """Return the `Part`, a unit of code to hash, for `name`: one of `choices`, or a user's `module:name`.

    `role`, such as "loss", starts its label. `roots` are further (module, name) definitions to include. The
    `optional_methods` count in the hash only if the included code mentions them.
    """
    root = split_reference(choices.built_in.get(name, name))
    return Part(
        f"{role} {name}", (root, *roots), optional_methods, reference=None if name in choices else name
    )


def _unless_listed(label: str, digest: str | None) -> str | None:
    """Return the fingerprint `digest`, or None if it is empty or known_code.json lists it for this label."""
    return None if not digest or digest in known_code()["fingerprints"].get(label, ()) else digest


@cache
def _is_inert(module: str) -> bool:
    """Return whether the module cannot change a result, and so is left out of every fingerprint."""
    return any(f"{module}.".startswith(f"pacsmooth.{each}.") for each in INERT_MODULES)
