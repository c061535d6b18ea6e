"""Make the hold-out certificate of a trained model, on data that it has never seen."""

import logging
import tempfile
import warnings
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pacsmooth.certifying.certificate import Certificate, percent
from pacsmooth.data import limits
from pacsmooth.data.catalog import CATALOG
from pacsmooth.data.convert import convert
from pacsmooth.data.dataset import Dataset, Examples, Preprocessing
from pacsmooth.data.official import fetch
from pacsmooth.data.split import FEWEST_EXAMPLES
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_file, write_bytes
from pacsmooth.settings.choices import MODELS
from pacsmooth.settings.config import Source
from pacsmooth.settings.validation import validate
from pacsmooth.store.outputs import CERTIFICATE

if TYPE_CHECKING:
    from torch import nn

log = logging.getLogger(__name__)

SUFFIXES = (".json", ".csv", ".pdf", ".png")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help="module:factory, an .onnx file, or a .pt2 file from torch.export")
    add("--weights", type=Path, metavar="FILE", help="for a factory: safetensors, or a torch state dict")
    add("--data", required=True, help=f"a folder, archive, .npz, IDX or CSV file, or {', '.join(CATALOG)}")
    add("--data-dir", type=Path, metavar="DIR", help="where a named data set is sought (default: data)")
    add("--resize", type=int, nargs=2, metavar=("H", "W"), help="stretch every image to this size")
    add("--channels", type=int, metavar="N", help="1 or 3, to force grey or colour")
    add("--sigma", type=float, required=True, help="the smoothing noise, with pixels in [0, 1]")
    add("--radii", type=float, nargs="+", metavar="R", help="L2 radii (default: 0 to 2σ, in steps of σ/4)")
    add("--trials", type=int, help="examples to certify (default: 1,000, or all if there are fewer)")
    add("--minutes", type=float, help="in place of --trials: choose them to take about this long")
    add("--passes", metavar="N", help="in place of --trials: choose them to take about N forward passes")
    add("--votes", type=int, metavar="N", help="certify the classifier that takes N votes (default: endless)")
    add("--confidence", type=float, default=0.97, help="for each radius alone (default: %(default)s)")
    add("--seed", type=int, default=0, help="seeds the examples and the noise (default: %(default)s)")
    add("--out", type=Path, default="results/holdout", help="a folder or a .json file (default: %(default)s)")


def run(arguments: Namespace) -> None:
    out: Path = arguments.out if arguments.out.suffix == ".json" else arguments.out / CERTIFICATE
    for suffix in SUFFIXES:
        check_writable(out.with_suffix(suffix))
    model_file = _model_file(arguments)
    _spare_inputs(out, [model_file, Path(arguments.data)])
    radii = arguments.radii or [float(f"{arguments.sigma * step / 4:.12g}") for step in range(9)]
    names = ("sigma", "trials", "minutes", "passes", "seed", "confidence", "votes")
    options = {name: getattr(arguments, name) for name in names}

    from pacsmooth.certifying.api import certify, checked_arguments

    checked_arguments(options | {"radii": radii})
    exported, caveats = (None, []) if arguments.weights else _read_model(model_file, arguments)
    with tempfile.TemporaryDirectory(prefix="pacsmooth-") as scratch:
        data, examples, title = _read_data(arguments, Path(scratch))
        order = ", ".join(f"{index} {name}" for index, name in enumerate(data.classes))
        notes = [
            f"Certified on {title}.",
            f"The model's logits are taken to be, in order: {order}.",
            *caveats,
        ]
        log.info("\n".join(notes))
        network = exported or _network(arguments, data)
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: log.warning(f"Warning: {message}")
            certificate = certify(network, examples.images, examples.labels, radii=radii, **options)
    details = {"model": arguments.model, "data": title, "classes": list(data.classes)}
    details |= {"preprocessing": data.preprocessing.to_json(), **certificate.details}
    details["provenance"]["hashes"]["file"] = hash_file(model_file)
    if arguments.weights and arguments.model not in MODELS:
        details["provenance"]["hashes"]["source"] = MODELS.code(arguments.model).byte_hash
    certificate = replace(certificate, notes=notes + certificate.notes, details=details)
    print(certificate)
    _write(certificate, out, model_file.name)
    log.info(f"Wrote {out}, with {', '.join(SUFFIXES[1:])} files beside it.")


def check_writable(path: Path) -> None:
    """Find out before the work, and leave nothing behind."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Choose another --out.")
    try:
        tempfile.TemporaryFile(dir=next(each for each in path.absolute().parents if each.exists())).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None


def _spare_inputs(out: Path, inputs: list[Path]) -> None:
    for written in (out.with_suffix(suffix) for suffix in SUFFIXES):
        if written.exists() and any(each.exists() and written.samefile(each) for each in inputs):
            raise InputError(
                f"The result would overwrite {written}, which is an input. Choose another --out."
            )
    with suppress(InputError):
        is_stored = out.name == CERTIFICATE and "stage" in Certificate.read(out).details.get("provenance", {})
        if not is_stored:
            return
    if out.exists() and out.name == CERTIFICATE:
        raise InputError(f"{out} belongs to a run or an export, or is no certificate. Choose another --out.")


def _model_file(arguments: Namespace) -> Path:
    """The file that holds the weights."""
    model = arguments.model
    is_factory = model in MODELS or (":" in model and not Path(model).is_file())
    if is_factory and not arguments.weights:
        raise InputError(f"--model {model} needs its trained weights. Add --weights FILE.")
    if arguments.weights and not is_factory:
        raise InputError(
            f"--weights goes with --model module:factory, such as my_net:build, not with {model}."
        )
    if not (file := Path(arguments.weights or model)).is_file():
        raise InputError(
            f"There is no file {file}. Give --model FILE.onnx or FILE.pt2, or a factory and --weights FILE."
        )
    return file


def _read_model(file: Path, arguments: Namespace) -> tuple["nn.Module", list[str]]:
    """The network in a file, and any notes on it."""
    if file.suffix.lower() != ".onnx":
        from pacsmooth.nets.exported import read_exported

        return read_exported(file), []
    from pacsmooth.nets.onnx_files import read_onnx
    from pacsmooth.nets.onnx_network import OnnxNetwork
    from pacsmooth.nets.voting_graph import is_wrapped, unwrap

    model, notes = read_onnx(file), []
    if is_wrapped(model):
        model, own = unwrap(model, file)
        if (own.sigma, own.votes) != (arguments.sigma, arguments.votes):
            notes.append(
                f"This covers the network inside {file.name}, but not the file as it runs. For that, give "
                f"--sigma {own.sigma:g} --votes {own.votes}."
            )
    return OnnxNetwork(model, str(file)), notes


def _read_data(arguments: Namespace, scratch: Path) -> tuple[Dataset, Examples, str]:
    """The data, the part of them to certify on, and what to call that part."""
    from pacsmooth.runs.classifier import conform

    source = validate(
        Source, {"path": arguments.data, "resize": arguments.resize, "channels": arguments.channels}
    )
    if source.path in CATALOG and (arguments.data_dir or not Path(source.path).exists()):
        data, name = (
            fetch(source.path, arguments.data_dir or Path("data"), scratch),
            CATALOG[source.path].title,
        )
        channels, size = data.preprocessing.channels, source.resize or data.preprocessing.shape[1:]
        limits.check_pixels("--resize", *size)
        wanted = Preprocessing(source.channels or channels, *size, resize=bool(source.resize))
        test = Examples(conform(data.test.images, wanted), data.test.labels)
        data = replace(data, test=test, preprocessing=wanted)
    else:
        data = convert(source.path, scratch, resize=source.resize, channels=source.channels, test_share=0)
        name = source.path
    examples = data.test or data.train
    part = "the test part" if data.test else "all"
    if len(examples) < FEWEST_EXAMPLES:
        raise InputError(
            f"Too few examples for a useful bound: {part} of {name} has {len(examples)}, and at least "
            f"{FEWEST_EXAMPLES} are needed (a thousand for a tight bound). Add data."
        )
    return data, examples, f"{part} of {name} ({len(examples):,} images)"


def _network(arguments: Namespace, data: Dataset) -> "nn.Module":
    from pacsmooth.nets.devices import global_randomness
    from pacsmooth.nets.factory import make_network
    from pacsmooth.nets.weights import load_weights
    from pacsmooth.runtime.streams import Stream

    with global_randomness(Stream(("initial weights",))):
        network = make_network(arguments.model, data.preprocessing.shape, len(data.classes), 0, Path())
    load_weights(network, arguments.weights)
    return network


def _write(certificate: Certificate, out: Path, model: str) -> None:
    import pandas as pd

    from pacsmooth.figures.drawing import draw_curves, save_figure
    from pacsmooth.runtime.tables import to_csv

    certificate.save(out)
    curves = {"bound": certificate.bound, "empirical": certificate.empirical}
    table = pd.DataFrame({"radius": certificate.radii, **curves})
    write_bytes(out.with_suffix(".csv"), to_csv(table).encode())
    points = table.melt("radius", var_name="curve").assign(panel=1, series="", diverged=False)
    votes = f"  ·  votes: {certificate.votes:,}" if certificate.votes else ""
    footer = (
        f"data: {certificate.details['data']}  ·  σ: {certificate.sigma:g}{votes}  ·  confidence: "
        f"{percent(certificate.confidence)} for each radius alone  ·  holds only for unseen data"
    )
    figure = draw_curves(points, [f"Hold-out certificate of {model}"], footer)
    save_figure(figure, out.with_suffix(".pdf"), out.with_suffix(".png"))
