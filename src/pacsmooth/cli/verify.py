"""Check a certificate or an archive without trusting it. Exits with 1 and names any fault."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from pacsmooth.certifying.certificate import HOLD_OUT, PAC_BAYES, SINGLE_DRAW, Certificate
from pacsmooth.certifying.records import ESTABLISHED
from pacsmooth.cli.options import (
    add_max_bound_flag,
    add_premise_flags,
    check_max_bound,
    enforce_max_bound,
    unseen_parts,
)
from pacsmooth.data.tables.table import ColumnRoles
from pacsmooth.reports.companions import check_companions
from pacsmooth.runs.archive import MANIFEST, SUFFIX, check_all_listed, check_joint_bounds, checked_manifest
from pacsmooth.runs.folder import certificate_file, open_run, read_run_certificate
from pacsmooth.runs.images import Access, certified_images
from pacsmooth.runs.older import cache_warning, recheck_certificate, with_older_premises
from pacsmooth.runs.trust import why_classifier_differs
from pacsmooth.runs.verify import (
    check_bounds,
    check_hashes,
    check_no_uncertified_file,
    check_shipped_file,
    check_split,
)
from pacsmooth.runtime.errors import InputError, locating_errors
from pacsmooth.settings.choices import CERTIFIERS
from pacsmooth.settings.stages import DisplaySettings, ResultsSettings, RunSettings
from pacsmooth.store import outputs
from pacsmooth.store.formats import TODAYS_RULES
from pacsmooth.store.run import Run
from pacsmooth.store.store import Store

# What was recomputed, for each kind of certificate.
RECOMPUTED = {
    PAC_BAYES: "the KL follows from the weights, and every bound from the raw counts",
    SINGLE_DRAW: "every bound follows from the raw counts and the seed's draw, taken to be the file's",
    HOLD_OUT: "every bound follows from the raw counts",
}
WITHOUT_REPLAY = "Verified, taking the raw counts as given (--replay reruns trials)."


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `pacsmooth verify` to its parser."""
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
        help="let the run call this inequality, or this installed model or certifier",
    )
    add_max_bound_flag(parser.add_argument)
    add_premise_flags(
        parser.add_argument_group("for the gate, on a result that an earlier release stored").add_argument
    )


def run(arguments: Namespace) -> None:
    """Verify a run, an export or an unpacked archive, print what was checked, and enforce `--max-bound`."""
    if arguments.replay < 0:
        raise InputError("--replay takes a number of trials, such as 20.")
    folder: Path = arguments.run_dir
    if folder.name.endswith(SUFFIX) and folder.is_file():
        raise InputError(f"Unpack it first, with `tar xf {folder}`, and give the folder.")
    try:
        if (folder / MANIFEST).exists():
            _verify_archive(folder, arguments)
        else:
            certificate, verdict = _verify_run(folder, arguments, lambda line: print("ok:", line))
            print(verdict, certificate.meaning(), *_caveats(certificate), sep="\n")
            enforce_max_bound(certificate, arguments.max_bound)
    except (KeyError, IndexError, TypeError, AttributeError, StopIteration) as error:
        raise InputError(f"A record in {folder} is malformed ({error!r}).") from None


def _verify_run(
    folder: Path, arguments: Namespace, on_pass: Callable[[str], object]
) -> tuple[Certificate, str]:
    """Check the certificate in `folder`, and return it as this release computes it, with a closing sentence.

    `on_pass` gets a line for each check that passes. The first check that fails raises InputError.
    """
    store, run, certificate = open_run(folder)
    check_max_bound(arguments.max_bound, certificate.radii)
    file = certificate_file(folder)
    on_pass(check_hashes(store, run))
    if run.shipped_file:
        on_pass(check_shipped_file(store, run.shipped_file, file.parent))
    elif file.name == outputs.CERTIFICATE:
        check_no_uncertified_file(run, file.parent)
    on_pass(check_split(store, run))
    recomputed = check_bounds(store, run, certificate, arguments.trust)
    on_pass("no shard or trial is missing or repeated")
    on_pass(RECOMPUTED[recomputed.kind])
    if companions := check_companions(store, run, certificate, file):
        on_pass(f"what lies beside the certificate agrees with it: {', '.join(companions)}")
    if recomputed.withheld and (arguments.max_bound or run.rules.checks_premises):
        raise InputError(f"The bound of {folder} is withheld. {recomputed.withheld}")
    if run.rules != TODAYS_RULES:
        recomputed = _under_todays_rules(store, run, recomputed, arguments)
        on_pass("an earlier release made this, so from here on its counts are read under today's rules")
    if arguments.replay:
        return recomputed, _replay(store, run, arguments, on_pass)
    if caveat := why_classifier_differs(run) or cache_warning(store, run):
        print("Warning:", caveat)
    return recomputed, WITHOUT_REPLAY


def _under_todays_rules(
    store: Store, run: Run, certificate: Certificate, arguments: Namespace
) -> Certificate:
    """Return an earlier release's certificate, with the assumptions marked which that release did not check.

    Under `--max-bound`, those that can be checked on the images are checked first, which may change the
    bounds.
    """
    if arguments.max_bound:
        access = Access(arguments.data, arguments.trust, ColumnRoles.of(arguments), unseen_parts(arguments))
        with locating_errors(f"the result {run.labels.run}"):
            certificate = recheck_certificate(store, run, certificate, access)
    return with_older_premises(certificate, run, bool(arguments.max_bound))


def _verify_archive(folder: Path, arguments: Namespace) -> None:
    """Verify an unpacked archive's files, runs, figures and tables, and print a line for each."""
    from pacsmooth.figures.tables import check_stored_csv

    if arguments.replay:
        raise InputError(
            f"--replay takes one run at a time, such as {folder / outputs.RUNS}/NAME, with --data."
        )
    manifest, store = checked_manifest(folder), Store(folder / outputs.STORE)
    print(f"ok: {len(manifest['files']):,} files are those that were packed")
    named_outputs = list(map(store.stage, manifest["outputs"]))
    check_all_listed(folder, named_outputs)
    for stage in named_outputs:
        if stage.is_a(RunSettings):
            run, run_folder = Run.of(stage), folder / outputs.paths(stage)[0].parent
            _check_certifier_trusted(run, arguments.trust)
            recomputed, _ = _verify_run(run_folder, arguments, lambda line: None)
            # Figures are recomputed from the archive's store, so that must hold this very certificate.
            if open_run(run_folder)[2].to_json() != read_run_certificate(store, run).to_json():
                raise InputError(f"{run_folder} is not the run that {store.root} holds.")
            check_joint_bounds(store, run, named_outputs, run_folder, arguments.trust)
            print(f"ok: {stage.kind} {outputs.name_of(stage)}: {RECOMPUTED[recomputed.kind]}")
            print(*(f"    {line}\n" for line in _caveats(recomputed)), sep="", end="")
            enforce_max_bound(recomputed, arguments.max_bound)
        elif stage.is_a((DisplaySettings, ResultsSettings)):
            check_stored_csv(folder, store, stage)
            print(f"ok: {stage.kind} {outputs.name_of(stage)}: its CSV file follows from the runs")
    print(WITHOUT_REPLAY)


def _check_certifier_trusted(run: Run, trust: list[str]) -> None:
    """Raise InputError unless a run's certifying method is built in, or its `module:name` is in `trust`.

    An archive brings its own code, and so must not decide that this code runs.
    """
    if (method := run.trial_settings.method) not in (*CERTIFIERS, *trust):
        raise InputError(
            f"The run {run.labels.run} has its authors' own certifier. Read its code, and then let it run "
            f"with --trust {method}."
        )


def _caveats(certificate: Certificate) -> list[str]:
    """Return a certificate's notes, and a line for each premise that was not established."""
    open_premises = [each for each in certificate.premises if each.standing != ESTABLISHED]
    return [
        *certificate.notes,
        *(f"{each.standing.capitalize()}: {each.name}. {each.detail}" for each in open_premises),
    ]


def _replay(store: Store, run: Run, arguments: Namespace, on_pass: Callable[[str], object]) -> str:
    """Redo the noisy votes of `--replay` random trials of a run, and return the "Verified" sentence.

    Raise InputError unless they give the stored counts. `on_pass` gets a line if they do. Jobs that this
    machine cannot reproduce are printed.
    """
    from pacsmooth.runs.replay import replay_trials

    with certified_images(store, run, arguments.data, arguments.label) as images:
        replayed, left_out = replay_trials(store, run, images, arguments.replay, arguments.trust)
    on_pass(f"{replayed:,} trials, picked at random and run again, gave their stored counts")
    for shards in left_out:
        print(f"Not replayed: {shards}.")
    if left_out:
        return "Verified, taking as given the raw counts of the shards that this machine cannot replay."
    return "Verified."
