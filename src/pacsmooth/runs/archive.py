"""Packing a study into one file for a referee, without the images, and checking an unpacked archive."""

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
from pacsmooth.planning.invocations import Invocation, write_invocations
from pacsmooth.planning.state import CurrentResults
from pacsmooth.runs.folder import copy_stages, link_or_copy
from pacsmooth.runs.trust import code_folders
from pacsmooth.runs.verify import describe_mismatch
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, check_format, create_new_file, hash_file, read_json, write_json
from pacsmooth.runtime.provenance import commits, versions
from pacsmooth.settings.choices import WORKING_FOLDER
from pacsmooth.settings.stages import (
    AttackSettings,
    DisplaySettings,
    FigureSettings,
    ReportSettings,
    RunFileSettings,
    RunSettings,
)
from pacsmooth.steps.bound import compute_certificate, joint_bounds
from pacsmooth.store import artifacts, outputs
from pacsmooth.store.kinds import KINDS
from pacsmooth.store.run import Run, certification_of, curve_stages_of, runs_of
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store
from pacsmooth.store.studies import CALLS

log = logging.getLogger(__name__)

FORMAT = 1
MANIFEST, SUFFIX = "archive.json", ".tar.gz"
# A function that writes a run's certificate to a file, with the report and the stages beside it.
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
    """Pack the working folder's config, code and results into the new .tar.gz `out`, and return its manifest.

    No images go in. `write_run(store, run, file)` writes a run's certificate to `file`, with its report and
    its stored steps beside it.
    """
    current = CurrentResults()
    named_outputs = _current_outputs(current)
    stages = list({stage.id: stage for output in named_outputs for stage in output.with_ancestors()}.values())
    # The temporary folder is on the store's file system, so that the store's files can be linked into it.
    with TemporaryDirectory(prefix=".archive-", dir=current.store.root) as folder:
        top = Path(folder)
        copy_stages(current.store, stages, top / outputs.STORE)
        _add_outputs(current.store, named_outputs, top, write_run)
        _add_user_files(current, named_outputs, stages, top)
        (top / "README.md").write_text(README)
        (top / "requirements.txt").write_text(_installed_requirements())
        paths = sorted(filter(Path.is_file, top.rglob("*")))
        files = {path.relative_to(top).as_posix(): hash_file(path) for path in paths}
        manifest = {"format": FORMAT, "versions": versions(), "commits": commits()}
        manifest |= {"outputs": [stage.id for stage in named_outputs], "files": files}
        write_json(top / MANIFEST, manifest)
        with (
            create_new_file(out) as file,
            tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as archive,
        ):
            archive.add(top, out.name.removesuffix(SUFFIX), filter=_without_owner)
    return manifest


def checked_manifest(folder: Path) -> Json:
    """Return an unpacked archive's manifest. Raise InputError if a listed file is missing or edited."""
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


def check_all_listed(folder: Path, named_outputs: list[AnyStage]) -> None:
    """Raise InputError if an unpacked archive holds or relies on a result that its manifest does not list.

    `named_outputs` are the listed runs, figures, tables and reports. Only listed results get verified.
    """
    if (folder / outputs.CERTIFICATE).exists() or not any(stage.is_a(RunSettings) for stage in named_outputs):
        raise InputError(f"{folder / MANIFEST} is not that of an archive of runs. Remove it.")
    for display in (stage for stage in named_outputs if stage.is_a(DisplaySettings)):
        _check_shows_own_runs(display)
    listed = {folder / path for stage in named_outputs for path in outputs.paths(stage)}
    patterns = (pattern.format(name="*") for own in outputs.PATTERNS.values() for pattern in own)
    if unlisted := {path for pattern in patterns for path in folder.glob(pattern)} - listed:
        raise InputError(
            f"{min(unlisted)} is not listed in {MANIFEST}, so nothing vouches for it. Remove it."
        )
    needed = {run.stage.id for stage in named_outputs for run in runs_of(stage)}
    if unchecked := needed - {stage.id for stage in named_outputs}:
        raise InputError(f"{MANIFEST} does not list {min(unchecked)}, on which one of its outputs rests.")


def check_joint_bounds(
    store: Store, run: Run, named_outputs: list[AnyStage], run_folder: Path, trust: Collection[str]
) -> None:
    """Raise InputError unless the joint bounds that an archive shows for a run follow from its vote counts.

    A joint bound gets only a part of the failure probability δ, so that it holds together with those of other
    runs or radii. They are sought in the figures and tables among `named_outputs`, the archive's results. A
    user's own code is sought starting from `run_folder`, and `trust` lists the `module:name`s that the user
    allows to run.
    """
    displays = [stage for stage in named_outputs if stage.is_a(DisplaySettings)]
    shown = (joint_bounds(each.settings, runs_of(each)).get(run.stage.id) for each in displays)
    for bound in {bound.id: bound for bound in shown if bound}.values():
        joint, stored = certification_of(bound), Certificate.read(path := store.file(bound, artifacts.BOUNDS))
        recomputed = compute_certificate(
            store, joint, code_folders(Store(run_folder), run, trust), stored.wording
        )
        if describe_mismatch(stored, recomputed, stored, joint.rules):
            raise InputError(f"The bounds in {path} do not follow from the counts of {run.labels.run}.")


def _check_shows_own_runs(display: Stage[DisplaySettings]) -> None:
    """Raise InputError unless each curve of a figure or a table comes from the run that labels it."""
    stages = curve_stages_of(display)
    for repeat in display.settings.repeats:
        for stage in map(stages.get, repeat.stages):
            if stage is None or not (stage.is_a(AttackSettings) or outputs.name_of(stage) == repeat.run):
                raise InputError(f"{display.id} shows as {repeat.run} what is not that run of the archive.")


def _current_outputs(current: CurrentResults) -> list[AnyStage]:
    """Return the working folder's up-to-date runs, figures, tables and reports, and warn of outdated ones.

    Raise InputError if no run has finished.
    """
    named_outputs: list[AnyStage] = [
        run.stage for name in current.run_folder_names if (run := current.run(name))
    ]
    if not named_outputs:
        raise InputError(
            "No run of this config has finished, so there is nothing to archive. Run the workflow."
        )
    runs = {run.id for run in named_outputs}
    outdated = [f"run {name}" for name in current.outdated_runs()]
    for receipt in outputs.read_receipts(current.store):
        # A run's folder has its weights and its trials already.
        is_of_run = receipt.kind == RunSettings.kind or issubclass(
            KINDS[receipt.kind].settings, RunFileSettings
        )
        if not is_of_run and any(map(Path.exists, receipt.files)):
            stage = current.output(receipt.kind, receipt.name)
            if stage and {run.stage.id for run in runs_of(stage)} <= runs:
                named_outputs.append(stage)
            else:
                outdated.append(f"{receipt.kind} {receipt.name}")
    if outdated:
        log.warning(f"Warning: left out as out of date: {', '.join(outdated)}. The workflow makes them anew.")
    return named_outputs


def _add_outputs(store: Store, named_outputs: list[AnyStage], top: Path, write_run: WriteRun) -> None:
    """Put the files of these runs, figures, tables and reports into `top`, the folder that will be packed.

    `write_run(store, run, file)` writes a run's certificate to `file`, and the rest of its folder beside it.
    """
    for stage in named_outputs:
        if stage.is_a(RunSettings):
            write_run(store, Run.of(stage), top / outputs.paths(stage)[0])
        for path in outputs.paths(stage):
            if not (top / path).exists():
                link_or_copy(path, top / path)


def _add_user_files(
    current: CurrentResults, named_outputs: list[AnyStage], stages: list[AnyStage], top: Path
) -> None:
    """Copy the user's configs, code, notebooks, plot styles and published numbers into the archive's `top`.

    `named_outputs` are the archived runs, figures and tables, and `stages` all the steps behind them. The
    record of the configs that the workflow was run with goes too. Files from outside the working folder go
    into outside/.
    """

    def add(path: Path) -> str:
        """Copy one file into the archive, and return its path there."""
        absolute, study = Path.cwd() / path.expanduser(), Path.cwd()
        if absolute.is_relative_to(study) and ".." not in absolute.parts:
            place = absolute.relative_to(study)
        else:
            place = Path("outside", hash_file(absolute)[:8], absolute.name)
        (top / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(absolute, top / place)
        return place.as_posix()

    calls = [
        Invocation([add(Path(file)) for file in call.files], call.values) for call, _ in current.plans_in_use
    ]
    write_invocations(calls, top / CALLS)
    styles = [stage.settings.look.style for stage in named_outputs if stage.is_a(FigureSettings)]
    published = [stage.settings.published_file for stage in named_outputs if stage.is_a(DisplaySettings)]
    notebooks = [stage.settings.path for stage in named_outputs if stage.is_a(ReportSettings)]
    for path in {*_user_code_files(stages), *map(Path, filter(None, [*styles, *published, *notebooks]))}:
        add(path)


def _user_code_files(stages: list[AnyStage]) -> Iterator[Path]:
    """Yield the user's Python files that these stages reach, such as those of a model or a loss."""
    references = {part.reference for stage in stages for part in parts_of_stage(stage)}
    references |= {stage.settings.model for stage in stages if stage.stored.get("source")}
    for reference in filter(None, references):
        yield from UserCode(reference, WORKING_FOLDER).own_files()


def _installed_requirements() -> str:
    """Return the text of a requirements.txt that pins every installed package."""
    found = set()
    for each in metadata.distributions():
        with suppress(KeyError):
            found.add(f"{each.name}=={each.version}\n")
    return "".join(sorted(found, key=str.casefold))


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Return a tar entry with no owner and with uniform permissions, to keep a blind review blind."""
    return member.replace(
        deep=False, uid=0, gid=0, uname="", gname="", mode=0o755 if member.isdir() else 0o644
    )
