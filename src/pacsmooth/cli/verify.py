"""Check a run's certificate without trusting it. Exits with 1, and names the fault, if anything is wrong."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pacsmooth.certifying.certificate import HOLD_OUT, PAC_BAYES, SINGLE_DRAW
from pacsmooth.runs.folder import open_run
from pacsmooth.runs.images import certified_images
from pacsmooth.runs.trust import edited_classifier
from pacsmooth.runs.verify import check_bounds, check_file, check_hashes, check_split
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.choices import MODELS
from pacsmooth.settings.stages import ExportSettings, RunSettings, TrialSettings
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

RECOMPUTED = {
    PAC_BAYES: "the KL follows from the weights, and every bound from the raw counts",
    SINGLE_DRAW: "every bound follows from the raw counts and the seed's draw, taken to be the file's",
    HOLD_OUT: "every bound follows from the raw counts",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run_dir", type=Path, help="the folder of a run or an export, such as results/runs/mnist"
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
    try:
        store, stage, certificate = open_run(arguments.run_dir)
        print("ok:", check_hashes(store, stage))
        if stage.has(ExportSettings):
            print("ok:", check_file(store, stage))
        print("ok:", check_split(store, stage))
        recomputed = check_bounds(store, stage, certificate, arguments.trust)
        print("ok: no shard or trial is missing or repeated")
        print(f"ok: {RECOMPUTED[recomputed.kind]}")
    except (KeyError, IndexError, TypeError, AttributeError, StopIteration) as error:
        raise InputError(f"A record in {arguments.run_dir} is malformed ({error!r}).") from None
    if arguments.replay:
        print("ok:", _replay(store, stage, arguments.replay, arguments.data, arguments.trust))
    elif caveat := edited_classifier(stage) or _untraced(store, stage):
        print("Warning:", caveat)
    print(
        f"Verified{'' if arguments.replay else ', taking the raw counts as given (--replay reruns trials)'}."
    )
    print(recomputed.meaning(), *recomputed.notes, sep="\n")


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
