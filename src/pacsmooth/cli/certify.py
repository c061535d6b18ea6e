"""Make the hold-out certificate of a trained model, on data that it has never seen."""

import logging
import os
import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.cli.options import (
    add_claim_flags,
    add_image_flags,
    add_max_bound_flag,
    add_model_flags,
    add_premise_flags,
    check_writable,
    checked_claim,
    enforce_max_bound,
    model_settings,
    source_settings,
    unseen_parts,
)
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.data.tables.table import ColumnRoles
from pacsmooth.nets.loading.forms import form_of_given_name
from pacsmooth.reports.companions import (
    CURVE_SUFFIXES,
    check_safe_to_overwrite,
    left_out_path,
    report_path,
    write_certificate_files,
)
from pacsmooth.runs.folder import evidence_folder
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.garbage import gc_frozen_after_imports
from pacsmooth.store.ledger import Ledger
from pacsmooth.store.locks import exclusive_use
from pacsmooth.store.outputs import CERTIFICATE
from pacsmooth.store.store import Store

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `pacsmooth certify` to its parser."""
    add = parser.add_argument_group("the model").add_argument
    add(
        "--model",
        required=True,
        help="module:factory, an .onnx or .pt2 file, a timm or Hugging Face model, or torchvision/NAME",
    )
    add_model_flags(add)
    add = parser.add_argument_group("the data").add_argument
    add("--data", required=True, help=f"a folder, archive, .npz, IDX file or table, or {', '.join(CATALOG)}")
    add("--data-dir", metavar="DIR", help="where a named data set is sought (default: data)")
    add_image_flags(add)
    add_premise_flags(add)
    add = parser.add_argument_group("the claim").add_argument
    add(
        "--sigma",
        type=float,
        nargs="+",
        required=True,
        help="the noise, for pixels in [0, 1]; of several, the best",
    )
    add_claim_flags(add, default_radii="0 to 2σ, in steps of σ/4")
    add("--votes", type=int, metavar="N", help="certify the classifier that takes N votes (default: endless)")
    add = parser.add_argument_group("the work").add_argument
    add("--trials", type=int, help="examples to certify (default: 1,000, or all if there are fewer)")
    add("--minutes", type=float, help="in place of --trials: choose them to take about this long")
    add("--passes", metavar="N", help="in place of --trials: choose them to take about N forward passes")
    add(
        "--spared",
        type=int,
        default=0,
        metavar="N",
        help="leave out the first N examples, as a search of σ does",
    )
    add("--seed", type=int, default=0, help="seeds the noise (default: %(default)s)")
    add("--dry-run", action="store_true", help="check all, search σ and state the cost, but certify nothing")
    add_max_bound_flag(add)
    add("--out", type=Path, default="results/holdout", help="a folder or a .json file (default: %(default)s)")


def run(arguments: Namespace) -> None:
    """Certify the model, write and print its certificate, and enforce `--max-bound`."""
    arguments.out = arguments.out.expanduser()
    out: Path = arguments.out if arguments.out.suffix == ".json" else arguments.out / CERTIFICATE
    companions = [report_path(out), left_out_path(out), *map(out.with_suffix, CURVE_SUFFIXES)]
    for path in (out, *companions):
        check_writable(path)
    settings = _run_settings(arguments)
    inputs = [arguments.model, arguments.weights, arguments.data, *(arguments.classes or [])[:1]]
    with nullcontext() if arguments.dry_run else exclusive_use(out):
        _check_replaceable(out, companions, inputs)
        certificate = _certify(arguments, settings, out)
    if certificate:
        print(certificate)
        log.info(
            f"Wrote {out} and {report_path(out).name}, with {', '.join(CURVE_SUFFIXES)} files beside them."
        )
        enforce_max_bound(certificate, arguments.max_bound)


def _certify(arguments: Namespace, settings: Json, out: Path) -> Certificate | None:
    """Certify the model, write the certificate to the file `out`, and return it, or None under `--dry-run`.

    `settings` are the validated flags of the model, the claim and the budget.
    """
    with gc_frozen_after_imports():
        from pacsmooth.runs.trained_model import TrainedModelPlanner, log_estimated_cost
        from pacsmooth.runs.tries import build_as_try

    is_official = arguments.data in CATALOG and (arguments.data_dir or not Path(arguments.data).exists())
    if is_official and (ColumnRoles.of(arguments) != ColumnRoles() or unseen_parts(arguments)):
        raise InputError(
            f"{arguments.data} is certified on its test part as it is. "
            "Leave out --unseen and the columns' roles."
        )
    title = CATALOG[arguments.data].title if is_official else arguments.data
    data_dir = (arguments.data_dir or "data") if is_official else None
    planner = TrainedModelPlanner(
        source_settings(arguments),
        settings,
        data_dir,
        title,
        unseen_parts(arguments),
        arguments.unseen is not None,
    )
    unfinished, ledger = _unfinished_folder(out), Ledger()
    # Until the trials start there is nothing to resume, and a refusal should leave nothing behind.
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        store = Store(unfinished if unfinished.is_dir() and not arguments.dry_run else Path(scratch, "store"))
        planned = planner.prepare(store, arguments.sigma, ledger)
        log.info(f"Certifying on {planner.title}.")
        log_estimated_cost(store, planned)
        if arguments.dry_run:
            return None
        if store.root != unfinished:
            try:
                shutil.move(store.root, unfinished)
            except BaseException:  # Between two disks the move is a copy, which can stop halfway.
                shutil.rmtree(unfinished, ignore_errors=True)
                raise
    store = Store(unfinished)
    assert planned.sample  # Hold-out trials always draw from a sample.
    built = build_as_try(store, planned, planned.sample, ledger)
    certificate = write_certificate_files(store, built, out, evidence_folder(out), curves=True)
    shutil.rmtree(unfinished)
    return certificate


def _run_settings(arguments: Namespace) -> Json:
    """Validate the flags of the model, the claim and the budget, and return them as a run's config entry."""
    is_factory = not form_of_given_name(arguments.model).brings_weights
    if is_factory and not arguments.weights:
        raise InputError(f"--model {arguments.model} needs its trained weights. Add --weights FILE.")
    if arguments.weights and not is_factory:
        raise InputError(
            f"--weights goes with --model module:factory, such as my_net:build, not with {arguments.model}."
        )
    asked, bound = checked_claim(arguments, ("trials", "minutes", "passes"), [step / 4 for step in range(9)])
    certify = asked.model_dump(
        include={"trials", "minutes", "passes", "norm", "per_class", "attempts"}, exclude_none=True
    )
    return {
        **model_settings(arguments),
        **asked.model_dump(include={"sigma", "seed", "mean", "std"}),
        "spared_examples": arguments.spared,
        "certify": certify | {"radii": list(asked.radii), "classifier_votes": asked.votes},
        "bound": bound,
    }


def _unfinished_folder(certificate: Path) -> Path:
    """Return the hidden store, beside a certificate's file, from which an interrupted command resumes."""
    return certificate.with_name(f".{certificate.stem}.unfinished")


def _check_replaceable(
    certificate: Path, companions: list[Path], inputs: Sequence[str | Path | None]
) -> None:
    """Raise InputError if the result would overwrite an input, or a file that `certify` did not write.

    `companions` are the files that go beside the certificate, such as its report.
    """
    given = [
        Path(each).expanduser().resolve() for each in inputs if each and Path(each).expanduser().exists()
    ]
    evidence = evidence_folder(certificate)
    for path in filter(Path.exists, [certificate, *companions, evidence, _unfinished_folder(certificate)]):
        if any(path.samefile(each) or each.is_relative_to(path.resolve()) for each in given):
            raise InputError(f"The result would overwrite {path}, which is an input. Choose another --out.")
    if os.path.lexists(certificate) and not _is_earlier_result(certificate):
        raise InputError(
            f"The result would overwrite {certificate}, which is not its own. Choose another --out."
        )
    check_safe_to_overwrite(companions, evidence)


def _is_earlier_result(path: Path) -> bool:
    """Return whether `path` is a certificate that `pacsmooth certify` wrote, beside its .evidence folder."""
    try:
        provenance = Certificate.read(path).provenance
    except InputError:
        return False
    return "stage" in provenance and evidence_folder(path).is_dir() and not path.is_symlink()
