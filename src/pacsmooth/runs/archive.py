"""A study in one file, for a referee: all that is needed to check it, and none of the images."""

import logging
import shutil
import tarfile
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.fingerprints.user_code import UserCode
from pacsmooth.planning.code import parts_of_stage
from pacsmooth.planning.invocations import CALLS, Invocation, write_calls
from pacsmooth.planning.state import Current
from pacsmooth.runs.folder import copy_stages, link
from pacsmooth.runs.trust import code_folders
from pacsmooth.runs.verify import departure
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, check_format, create_new_file, hash_file, read_json, write_json
from pacsmooth.runtime.provenance import commits, versions
from pacsmooth.settings.choices import WORKING_FOLDER
from pacsmooth.settings.stages import AttackSettings, DisplaySettings, FigureSettings, RunSettings
from pacsmooth.steps.bound import compute_certificate, joint_bounds
from pacsmooth.store import artifacts, outputs
from pacsmooth.store.run import Run, certification_of, runs_of
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

log = logging.getLogger(__name__)

FORMAT = 1
MANIFEST, SUFFIX = "archive.json", ".tar.gz"
# Writes a run's certificate to a file, with all that goes beside it.
WriteRun = Callable[[Store, Run, Path], object]
README = """# An archived pacsmooth study

To check it, install pacsmooth and run `pacsmooth verify` on this folder. That checks every file against
archive.json, recomputes each bound from its raw counts, and recomputes the numbers of each figure and table.

- results/runs/ holds each run's certificate, weights and counts. `pacsmooth show` prints one.
- figures/, results/tables/ and results/reports/ hold what was made from them.
- The config and the Python files are the authors' own. Read any code before you let it run.
- requirements.txt lists what was installed when this was packed. Each certificate names its own versions.

The images are not here. With them, `pacsmooth verify results/runs/NAME --replay --data PATH` reruns trials.
"""


def write_archive(out: Path, write_run: WriteRun) -> Json:
    """Pack the study in the working folder, and return the manifest."""
    current = Current()
    named = _named_outputs(current)
    # On the store's own file system, its files are linked and not copied.
    with TemporaryDirectory(prefix=".archive-", dir=current.store.root) as folder:
        top = Path(folder)
        _add_results(current, named, top, write_run)
        _add_sources(current, named, top)
        (top / "README.md").write_text(README)
        (top / "requirements.txt").write_text(_installed())
        files = {path.relative_to(top).as_posix(): hash_file(path) for path in _files(top)}
        manifest = {"format": FORMAT, "versions": versions(), "commits": commits()}
        manifest |= {"outputs": [stage.id for stage in named], "files": files}
        write_json(top / MANIFEST, manifest)
        with (
            create_new_file(out) as file,
            tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as archive,
        ):
            archive.add(top, out.name.removesuffix(SUFFIX), filter=_anonymous)
    return manifest


def check_files(folder: Path) -> Json:
    """Returns the manifest of an unpacked archive, once each file matches it."""
    manifest = read_json(path := folder / MANIFEST)
    check_format(path, manifest.get("format"), FORMAT)
    for name, digest in manifest["files"].items():
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise InputError(f"{path} lists {name}, which is outside the archive.")
        if not (folder / name).is_file() or hash_file(folder / name) != digest:
            raise InputError(
                f"{folder / name} is missing, or is not the file that was packed. Unpack it again."
            )
    return manifest


def check_listing(folder: Path, named: list[AnyStage]) -> None:
    """No result may lie in the archive, or behind one of its figures, without being checked."""
    if (folder / outputs.CERTIFICATE).exists() or not any(stage.is_a(RunSettings) for stage in named):
        raise InputError(f"{folder / MANIFEST} is not that of an archive of runs. Remove it.")
    for display in (stage for stage in named if stage.is_a(DisplaySettings)):
        _check_shows_own_runs(display)
    listed = {folder / path for stage in named for path in outputs.paths(stage)}
    patterns = (pattern.format(name="*") for own in outputs.PATTERNS.values() for pattern in own)
    if unlisted := {path for pattern in patterns for path in folder.glob(pattern)} - listed:
        raise InputError(
            f"{min(unlisted)} is not listed in {MANIFEST}, so nothing vouches for it. Remove it."
        )
    behind = {run.stage.id for stage in named for run in runs_of(stage)}
    if unchecked := behind - {stage.id for stage in named}:
        raise InputError(f"{MANIFEST} does not list {min(unchecked)}, on which one of its outputs rests.")


def check_joint_bounds(
    store: Store, run: Run, named: list[AnyStage], folder: Path, trust: Collection[str]
) -> None:
    """Check that the bounds which figures and tables show in place of a run's own follow from its counts.

    `named` are the archive's outputs. `folder` is the run's, from which a user's own code is looked for.
    """
    displays = [stage for stage in named if stage.is_a(DisplaySettings)]
    shown = (joint_bounds(each.settings, runs_of(each)).get(run.stage.id) for each in displays)
    for bound in {bound.id: bound for bound in shown if bound}.values():
        joint, stored = certification_of(bound), Certificate.read(path := store.file(bound, artifacts.BOUNDS))
        recomputed = compute_certificate(
            store, joint, code_folders(Store(folder), run, trust), stored.wording
        )
        if departure(stored, recomputed, stored, joint.rules):
            raise InputError(f"The bounds in {path} do not follow from the counts of {run.labels.run}.")


def _check_shows_own_runs(display: Stage[DisplaySettings]) -> None:
    """Raise InputError unless each curve of a figure or a table comes from the run that labels it."""
    ancestors = {stage.id: stage for stage in display.with_ancestors()}
    for repeat in display.settings.repeats:
        for stage in map(ancestors.get, repeat.stages):
            if stage is None or not (stage.is_a(AttackSettings) or outputs.name_of(stage) == repeat.run):
                raise InputError(f"{display.id} shows as {repeat.run} what is not that run of the archive.")


def _named_outputs(current: Current) -> list[AnyStage]:
    named: list[AnyStage] = [run.stage for name in current.folders if (run := current.run(name))]
    if not named:
        raise InputError(
            "No run of this config has finished, so there is nothing to archive. Run the workflow."
        )
    runs = {run.id for run in named}
    outdated = [f"run {name}" for name in current.outdated_runs()]
    for receipt in outputs.receipts(current.store):
        if receipt.kind != RunSettings.kind and any(map(Path.exists, receipt.files)):
            stage = current.output(receipt.kind, receipt.name)
            if stage and {run.stage.id for run in runs_of(stage)} <= runs:
                named.append(stage)
            else:
                outdated.append(f"{receipt.kind} {receipt.name}")
    if outdated:
        log.warning(f"Warning: left out as out of date: {', '.join(outdated)}. The workflow makes them anew.")
    return named


def _add_results(current: Current, named: list[AnyStage], top: Path, write_run: WriteRun) -> None:
    stages = {stage.id: stage for each in named for stage in each.with_ancestors()}
    copy_stages(current.store, list(stages.values()), top / outputs.STORE)
    for stage in named:
        if stage.is_a(RunSettings):
            write_run(current.store, Run.of(stage), top / outputs.paths(stage)[0])
        for path in outputs.paths(stage):
            if not (top / path).exists():
                link(path, top / path)


def _add_sources(current: Current, named: list[AnyStage], top: Path) -> None:
    """Files from outside the study go into outside/."""

    def add(path: Path) -> str:
        whole, here = Path.cwd() / path.expanduser(), Path.cwd()
        inside = whole.is_relative_to(here) and ".." not in whole.parts
        place = whole.relative_to(here) if inside else Path("outside", hash_file(whole)[:8], whole.name)
        (top / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(whole, top / place)
        return place.as_posix()

    made = [
        Invocation([add(Path(file)) for file in call.files], call.values) for call, _ in current.plans_in_use
    ]
    write_calls(made, top / CALLS)
    for path in {*_own_code(named), *_display_files(named)}:
        add(path)


def _own_code(named: list[AnyStage]) -> Iterator[Path]:
    stages = {stage.id: stage for each in named for stage in each.with_ancestors()}.values()
    references = {part.reference for stage in stages for part in parts_of_stage(stage)}
    references |= {stage.settings.model for stage in stages if stage.stored.get("source")}
    for reference in filter(None, references):
        yield from UserCode(reference, WORKING_FOLDER).own_files()


def _display_files(named: list[AnyStage]) -> list[Path]:
    styles = [stage.settings.look.style for stage in named if stage.is_a(FigureSettings)]
    published = [stage.settings.published_file for stage in named if stage.is_a(DisplaySettings)]
    return [Path(path) for path in (*styles, *published) if path]


def _installed() -> str:
    found = set()
    for each in metadata.distributions():
        with suppress(KeyError):
            found.add(f"{each.name}=={each.version}\n")
    return "".join(sorted(found, key=str.casefold))


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """A referee may have to be blind to the authors' names."""
    return member.replace(
        deep=False, uid=0, gid=0, uname="", gname="", mode=0o755 if member.isdir() else 0o644
    )
