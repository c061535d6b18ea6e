"""The code behind each stage, in parts: its step, and each function or class that its settings choose.

known_code.json lists the fingerprints that give each kind's current revision. Those stay out of a stage's
hash, so an upgrade keeps old stages. Any other goes in, so an edit gets stages of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pacsmooth.bundle import BUNDLE
from pacsmooth.certifying.protocol import AFTER_VOTING, ESTIMATES
from pacsmooth.runtime.files import Json, read_json
from pacsmooth.runtime.syntax import Definition, File, fingerprint
from pacsmooth.runtime.user_code import UserCode, library_file, split_reference
from pacsmooth.settings import stages
from pacsmooth.settings.choices import CERTIFIERS, HERE, LOSSES, MODELS, OBJECTIVES, Choices, runs_users_code
from pacsmooth.store.stage import AnyStage

KNOWN = Path(__file__).with_name("known_code.json")
SCRIPTS = {
    "data": "download",
    "prior": "train_prior",
    "random_prior": "draw_prior",
    "given_prior": "take_prior",
    "posterior": "train_posterior",
    "pilot": "pilot",
    "trials": "certify",
    "network": "convert",
    "onnx_trials": "certify",
    "attack": "attack",
    "bound": "bound",
    "run": "export_run",
    "export": "export",
    "figure": "plot",
    "table": "write_table",
    "results": "collect_runs",
    "report": "report",
}
# Modules that plan, check, refuse or keep books. They cannot change a result, so they are not followed.
INERT = (
    *(
        "bundle",
        "planning",
        "jobs",
        "certifying.engine_choice",
        "nets.cuda",
        "nets.probes",
        "data.catalog",
        "data.download",
        "data.fingerprint",
        "data.limits",
    ),
    *(f"runtime.{name}" for name in ("console", "errors", "progress", "provenance", "syntax", "user_code")),
    *(
        f"settings.{name}"
        for name in ("choices", "config", "fields", "layers", "stored", "validation", "yaml_files")
    ),
    *(f"store.{name}" for name in ("checkpoint", "digests", "locks", "store")),
)

_SCRIPT = "pacsmooth.script"
_CONVNET = ("pacsmooth.nets.convnet", "ConvNet")
_READERS = {"official": ("pacsmooth.data.official", "fetch"), "source": ("pacsmooth.data.convert", "convert")}
_COSTS = (*ESTIMATES, "flops")


@dataclass(frozen=True)
class Part:
    label: str
    roots: tuple[Definition, ...]
    spare: tuple[str, ...] = _COSTS
    # A user's `module:name`, or a script's name.
    reference: str | None = None
    script: str | None = None


VOTING = Part("voting", (("pacsmooth.certifying.voting", "Voter"), ("pacsmooth.nets.stored", "read_model")))


def step_part(kind: str, *roots: Definition) -> Part:
    spare = (*_COSTS, *AFTER_VOTING) if SCRIPTS[kind] == "certify" else _COSTS
    return Part(f"step {SCRIPTS[kind]}", ((_SCRIPT, "*"), *roots), spare, script=SCRIPTS[kind])


def reader_part(form: str) -> Part:
    return Part(f"reader {form}", (_READERS[form],))


def model_part(name: str) -> Part:
    if name not in MODELS and not runs_users_code(name):
        return Part(f"model {name}", (("pacsmooth.nets.stored", "read_prior"),))
    return _chosen("model", MODELS, name, *([_CONVNET] if name in MODELS else []))


def loss_part(name: str) -> Part:
    return _chosen("loss", LOSSES, name, ("pacsmooth.settings.sections", "Train"))


def objective_part(name: str) -> Part:
    return _chosen("objective", OBJECTIVES, name)


def trials_part(method: str) -> Part:
    return _chosen("trials", CERTIFIERS, method, spare=(*_COSTS, *AFTER_VOTING))


def bounds_part(method: str) -> Part:
    return _chosen("bounds", CERTIFIERS, method, spare=(*_COSTS, "run", "replay"))


def parts_of(settings: stages.StageSettings, parents: Sequence[AnyStage]) -> Iterator[Part]:
    if isinstance(settings, stages.ReportSettings):  # Its notebook imports this.
        yield step_part(settings.kind, (f"pacsmooth.reports.{settings.subject}", "*"))
        return
    yield step_part(settings.kind)
    if isinstance(settings, stages.DataSettings):
        yield reader_part("official" if settings.official else "source")
    if isinstance(settings, stages.PriorSettings) and settings.source is None:
        yield model_part(settings.model)
    if isinstance(settings, stages.LearnedPriorSettings | stages.PosteriorSettings):
        yield loss_part(settings.train.loss)
    if isinstance(settings, stages.PosteriorSettings):
        yield objective_part(settings.descent.objective)
    if isinstance(settings, stages.TrialSettings):
        yield from (VOTING, trials_part(settings.method))
    if isinstance(settings, stages.BoundSettings):
        methods = {parent.settings.method for parent in parents if parent.has(stages.TrialSettings)}
        yield from map(bounds_part, sorted(methods))


@cache
def known() -> Json:
    return read_json(KNOWN)


def revision(kind: str) -> int:
    """Named outputs have none: they are cheap, so any change to their code makes them again."""
    return int(known()["revisions"].get("trials" if kind == "onnx_trials" else kind, 1))


class Code:
    """The library as it is on disk, and the user's files in `folder`."""

    def __init__(self, folder: Path = HERE) -> None:
        self.folder = folder
        self.fingerprint = cache(self._fingerprint)
        self._library = cache(lambda module: None if _is_inert(module) else library_file(module))

    def of(self, stage: AnyStage) -> dict[str, str]:
        return {part.label: self.fingerprint(part) for part in parts_of(stage.settings, stage.parents)}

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

    def _fingerprint(self, part: Part) -> str:
        files, roots = {}, part.roots
        if part.reference:
            own = UserCode(part.reference, self.folder)
            files = own.files | own.files_within_reach
            roots += tuple((name, "*") for name in own.files_within_reach)
        if part.script:
            path = BUNDLE / "workflow" / "scripts" / f"{part.script}.py"
            files = {_SCRIPT: File(path, path.read_bytes())}
        # What the settings choose between is a part of its own.
        skip = () if part.reference else (_CONVNET, *_READERS.values())
        found = fingerprint(
            roots, lambda module: files.get(module) or self._library(module), skip=skip, spare=part.spare
        )
        return str(found)


def _chosen(
    role: str, choices: Choices, name: str, *roots: Definition, spare: tuple[str, ...] = _COSTS
) -> Part:
    root = split_reference(choices.built_in.get(name, name))
    return Part(f"{role} {name}", (root, *roots), spare, reference=None if name in choices else name)


def _unless_listed(label: str, digest: str | None) -> str | None:
    return None if not digest or digest in known()["fingerprints"].get(label, ()) else digest


def _is_inert(module: str) -> bool:
    return any(f"{module}.".startswith(f"pacsmooth.{each}.") for each in INERT)
