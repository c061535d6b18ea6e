"""Check a certificate or an archive without trusting it. Exits with 1 and names any fault."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from pacsmooth.certifying.certificate import HOLD_OUT, PAC_BAYES, SINGLE_DRAW, Certificate
from pacsmooth.runs.archive import MANIFEST, SUFFIX, check_files, check_listing
from pacsmooth.runs.folder import open_run, run_certificate
from pacsmooth.runs.images import certified_images
from pacsmooth.runs.trust import edited_classifier
from pacsmooth.runs.verify import check_bounds, check_file, check_hashes, check_split
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.choices import CERTIFIERS, MODELS
from pacsmooth.settings.stages import (
    DisplaySettings,
    ExportSettings,
    ResultsSettings,
    RunSettings,
    TrialSettings,
)
from pacsmooth.store import outputs
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

RECOMPUTED = {
    PAC_BAYES: "the KL follows from the weights, and every bound from the raw counts",
    SINGLE_DRAW: "every bound follows from the raw counts and the seed's draw, taken to be the file's",
    HOLD_OUT: "every bound follows from the raw counts",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run_dir",
        type=Path,
        help="the folder of a run, such as results/runs/mnist, or of an export or archive",
    )
    parser.add_argument(
        "--replay", type=int, nargs="?", const=20, default=0, metavar="N", help="also rerun N trials (20)"
    )
    parser.add_argument(
        "--data", help="for --replay away from the results folder: the run's data_dir, or its source's path"
    )
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="let the run call this installed model or certifier",
    )


def run(arguments: Namespace) -> None:
    if arguments.replay < 0:
        raise InputError("--replay takes a number of trials, such as 20.")
    folder: Path = arguments.run_dir
    if folder.name.endswith(SUFFIX) and folder.is_file():
        raise InputError(f"Unpack it first, with `tar xf {folder}`, and give the folder.")
    try:
        if (folder / MANIFEST).exists():
            _verify_archive(folder, arguments)
        else:
            recomputed = _verify_run(folder, arguments, lambda line: print("ok:", line))
            print(_verdict(arguments), recomputed.meaning(), *recomputed.notes, sep="\n")
    except (KeyError, IndexError, TypeError, AttributeError, StopIteration) as error:
        raise InputError(f"A record in {folder} is malformed ({error!r}).") from None


def _verify_run(folder: Path, arguments: Namespace, passed: Callable[[str], object]) -> Certificate:
    store, stage, certificate = open_run(folder)
    passed(check_hashes(store, stage))
    if stage.has(ExportSettings):
        passed(check_file(store, stage))
    passed(check_split(store, stage))
    recomputed = check_bounds(store, stage, certificate, arguments.trust)
    passed("no shard or trial is missing or repeated")
    passed(RECOMPUTED[recomputed.kind])
    if arguments.replay:
        passed(_replay(store, stage, arguments.replay, arguments.data, arguments.trust))
    elif caveat := edited_classifier(stage) or _untraced(store, stage):
        print("Warning:", caveat)
    return recomputed


def _verify_archive(folder: Path, arguments: Namespace) -> None:
    from pacsmooth.figures.checks import check_numbers

    if arguments.replay:
        raise InputError(
            f"--replay takes one run at a time, such as {folder / outputs.RUNS}/NAME, with --data."
        )
    manifest, store = check_files(folder), Store(folder / outputs.STORE)
    print(f"ok: {len(manifest['files']):,} files are those that were packed")
    named = list(map(store.stage, manifest["outputs"]))
    check_listing(folder, named)
    for stage in named:
        if stage.has(RunSettings):
            own = folder / outputs.paths(stage)[0].parent
            _check_own_certifier(stage, arguments.trust)
            recomputed = _verify_run(own, arguments, lambda line: None)
            # Figures are recomputed from the archive's store, so that must hold this very certificate.
            if open_run(own)[2].to_json() != run_certificate(store, stage).to_json():
                raise InputError(f"{own} is not the run that {store.root} holds.")
            print(f"ok: {stage.kind} {outputs.name_of(stage)}: {RECOMPUTED[recomputed.kind]}")
            print(*(f"    Note: {note}\n" for note in recomputed.notes), sep="", end="")
        elif stage.has((DisplaySettings, ResultsSettings)):
            check_numbers(folder, store, stage)
            print(f"ok: {stage.kind} {outputs.name_of(stage)}: its CSV file follows from the runs")
    print(_verdict(arguments))


def _check_own_certifier(run: Stage[RunSettings], trust: list[str]) -> None:
    """An archive brings its own code, and so must not decide that it runs."""
    if (method := run.find(TrialSettings).settings.method) not in (*CERTIFIERS, *trust):
        raise InputError(
            f"The run {run.settings.run} has its authors' own certifier. Read its code, and then let it run "
            f"with --trust {method}."
        )


def _verdict(arguments: Namespace) -> str:
    return (
        f"Verified{'' if arguments.replay else ', taking the raw counts as given (--replay reruns trials)'}."
    )


def _untraced(store: Store, run: Stage[RunSettings]) -> str | None:
    if run.prior.settings.model in MODELS or store.record(run.find(TrialSettings))["format"] > 1:
        return None
    return (
        "These trials were stored in format 1, when a network that caches values computed from its weights "
        "could get a false bound. Check with --replay that this one does not."
    )


def _replay(store: Store, run: Stage[RunSettings], count: int, data: str | None, trust: list[str]) -> str:
    from pacsmooth.runs.replay import replay

    with certified_images(store, run, data) as images:
        return replay(store, run, images, count, trust)
