"""Make the hold-out certificate of a trained model, on data that it has never seen."""

import logging
import shutil
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from pacsmooth.certifying.arguments import checked_arguments
from pacsmooth.certifying.certificate import Certificate
from pacsmooth.cli.out import check_writable, spare, unfinished_of
from pacsmooth.data.catalog import CATALOG
from pacsmooth.runs.folder import evidence_of, write_folder
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.choices import model_form
from pacsmooth.stats.intervals import round_up
from pacsmooth.store.outputs import CERTIFICATE, REPORT
from pacsmooth.store.store import Store

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".pdf", ".png")
TOO_HIGH_STATUS = 3


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the model").add_argument
    add(
        "--model",
        required=True,
        help="module:factory, an .onnx or .pt2 file, or a timm or Hugging Face model",
    )
    add("--weights", metavar="FILE", help="for a factory: safetensors, or a torch checkpoint")
    add("--weights-key", metavar="KEY", help="which of a checkpoint's weights, such as state_dict_ema")
    add("--mean", nargs="+", metavar="M", help="the normalisation that it expects: numbers, or imagenet")
    add("--std", nargs="+", metavar="S", help="likewise")
    add("--classes", nargs="+", metavar="NAME", help="its classes in order, a file of them, or imagefolder")
    add = parser.add_argument_group("the data").add_argument
    add("--data", required=True, help=f"a folder, archive, .npz, IDX file or table, or {', '.join(CATALOG)}")
    add("--data-dir", metavar="DIR", help="where a named data set is sought (default: data)")
    add("--resize", type=int, nargs="+", metavar="SIDE", help="stretch every image to H W, or to one side")
    add("--channels", type=int, metavar="N", help="1 or 3, to force grey or colour")
    add = parser.add_argument_group("the claim").add_argument
    add(
        "--sigma",
        type=float,
        nargs="+",
        required=True,
        help="the noise, for pixels in [0, 1]; of several, the best",
    )
    add("--radii", nargs="+", metavar="R", help="such as 0.5 or 8/255 (default: 0 to 2σ, in steps of σ/4)")
    add("--norm", choices=["l2", "linf"], help="of the radii (default: l2)")
    add("--votes", type=int, metavar="N", help="certify the classifier that takes N votes (default: endless)")
    add("--confidence", type=float, default=0.97, help="for each radius alone (default: %(default)s)")
    add("--per-class", action="store_true", help="add trials so that rare classes get a useful bound too")
    add = parser.add_argument_group("the work").add_argument
    add("--trials", type=int, help="examples to certify (default: 1,000, or all if there are fewer)")
    add("--minutes", type=float, help="in place of --trials: choose them to take about this long")
    add("--passes", metavar="N", help="in place of --trials: choose them to take about N forward passes")
    add("--spared", type=int, default=0, metavar="N", help="leave out the N examples that chose σ")
    add("--seed", type=int, default=0, help="seeds the examples and the noise (default: %(default)s)")
    add("--dry-run", action="store_true", help="check all, search σ and state the cost, but certify nothing")
    add("--max-bound", type=float, metavar="B", help=f"exit with {TOO_HIGH_STATUS} if a bound is above B")
    add("--out", type=Path, default="results/holdout", help="a folder or a .json file (default: %(default)s)")


def run(arguments: Namespace) -> None:
    arguments.out = arguments.out.expanduser()
    out: Path = arguments.out if arguments.out.suffix == ".json" else arguments.out / CERTIFICATE
    report = out.with_name(REPORT) if out.name == CERTIFICATE else out.with_suffix(".html")
    outputs = [out, report, *map(out.with_suffix, SUFFIXES)]
    for path in outputs:
        check_writable(path)
    settings = _settings(arguments)
    spare(outputs, [arguments.model, arguments.weights, arguments.data, *(arguments.classes or [])[:1]])

    from pacsmooth.jobs.job import build_stages
    from pacsmooth.runs.standalone import Standalone, state_cost

    is_official = arguments.data in CATALOG and (arguments.data_dir or not Path(arguments.data).exists())
    title = CATALOG[arguments.data].title if is_official else arguments.data
    job = Standalone(
        _source(arguments), settings, (arguments.data_dir or "data") if is_official else None, title
    )
    unfinished = unfinished_of(out)
    # Until the trials start there is nothing to resume, and a refusal should leave nothing behind.
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        store = Store(unfinished if unfinished.is_dir() and not arguments.dry_run else Path(scratch, "store"))
        planned = job.prepare(store, arguments.sigma)
        log.info(f"Certifying on {job.title}.")
        state_cost(store, planned)
        if arguments.dry_run:
            return
        if store.root != unfinished:
            out.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(store.root, unfinished)
    build_stages(store := Store(unfinished), planned.ancestors)
    certificate = write_folder(store, planned, evidence_of(out), out)
    _write_beside(certificate, out, report)
    shutil.rmtree(unfinished)
    print(certificate)
    log.info(f"Wrote {out} and {report.name}, with {', '.join(SUFFIXES)} files beside them.")
    _check_limit(certificate, arguments.max_bound)


def _settings(arguments: Namespace) -> Json:
    """As in a run of the config."""
    is_factory = model_form(arguments.model) in ("built-in", "factory")
    if is_factory and not arguments.weights:
        raise InputError(f"--model {arguments.model} needs its trained weights. Add --weights FILE.")
    if arguments.weights and not is_factory:
        raise InputError(
            f"--weights goes with --model module:factory, such as my_net:build, not with {arguments.model}."
        )
    if len(arguments.sigma) > 1 and not arguments.radii:
        raise InputError("To choose among several values of --sigma, give the --radii that matter to you.")
    if arguments.norm == "linf" and not arguments.radii:
        raise InputError("--norm linf needs --radii, such as 0 1/255 2/255.")
    if arguments.max_bound is not None and not 0 <= arguments.max_bound <= 1:
        raise InputError("--max-bound takes a risk from 0 to 1, such as 0.2.")
    names = ("trials", "minutes", "passes", "seed", "confidence", "votes", "norm", "mean", "std", "per_class")
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    given["radii"] = arguments.radii or [float(f"{arguments.sigma[0] * step / 4:.12g}") for step in range(9)]
    asked, *_ = [checked_arguments(given | {"sigma": sigma}) for sigma in arguments.sigma]
    certify = asked.model_dump(
        include={"trials", "minutes", "passes", "norm", "per_class"}, exclude_none=True
    )
    certify |= {"radii": sorted(set(asked.radii)), "classifier_votes": asked.votes}
    half = round(1 - asked.confidence, 15) / 2
    settings = {
        "model": arguments.model,
        "checkpoint": arguments.weights,
        "checkpoint_key": arguments.weights_key,
    }
    settings |= asked.model_dump(include={"sigma", "seed", "mean", "std"})
    settings["spared_examples"] = arguments.spared
    return settings | {"certify": certify, "bound": {"delta": half, "delta_sampling": half}}


def _source(arguments: Namespace) -> Json:
    classes = arguments.classes
    if classes and len(classes) == 1 and Path(classes[0]).is_file():
        lines = Path(classes[0]).read_text(encoding="utf-8-sig", errors="replace").splitlines()
        classes = [line.strip() for line in lines if line.strip()]
    resize = arguments.resize[0] if arguments.resize and len(arguments.resize) == 1 else arguments.resize
    return {"path": arguments.data, "resize": resize, "channels": arguments.channels, "classes": classes}


def _write_beside(certificate: Certificate, out: Path, report: Path) -> None:
    from pacsmooth.reports.certificate import write_curves, write_report

    write_curves(certificate, *map(out.with_suffix, SUFFIXES))
    write_report(certificate, report)


def _check_limit(certificate: Certificate, limit: float | None) -> None:
    for radius, bound in zip(certificate.radii, certificate.bound, strict=True):
        if limit is not None and bound > limit:
            log.error(
                f"The bound at radius {radius:g} is {round_up(bound, 4):.4f}, above --max-bound {limit:g}."
            )
            sys.exit(TOO_HIGH_STATUS)
