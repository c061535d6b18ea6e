"""Train a classifier on labelled images, write it as model.onnx, and certify that file."""

import shutil
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from pacsmooth.cli.export import exclusive_export_folder, print_export
from pacsmooth.cli.options import (
    add_claim_flags,
    add_image_flags,
    add_max_bound_flag,
    add_model_flags,
    add_role_flags,
    checked_claim,
    enforce_max_bound,
    model_settings,
    source_settings,
)
from pacsmooth.nets.loading.forms import form_of_given_name
from pacsmooth.nets.loading.model_form import FileForm
from pacsmooth.reports.companions import write_certificate_files
from pacsmooth.runs.exporting import UNFINISHED
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.garbage import gc_frozen_after_imports
from pacsmooth.settings.config import Shared
from pacsmooth.store import outputs


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `pacsmooth train` to its parser."""
    add = parser.add_argument
    add(
        "data",
        metavar="DATA",
        help="a folder with a subfolder for each class, an archive, an .npz file or a table",
    )
    add(
        "--out", type=Path, required=True, metavar="DIR", help="a new folder for the file and its certificate"
    )
    add = parser.add_argument_group("the model").add_argument
    add(
        "--model",
        help="a timm or Hugging Face model, torchvision/NAME, or module:factory (default: a built-in one)",
    )
    add_model_flags(add)
    add(
        "--unseen",
        choices=["train", "val", "test"],
        help="for weights on disk: they saw none of the images, or not this part",
    )
    add = parser.add_argument_group("the data").add_argument
    add_image_flags(add)
    add_role_flags(add)
    add = parser.add_argument_group("the training").add_argument
    add("--epochs", type=int, metavar="N", help="default: more for fewer images")
    add("--balance", action="store_true", help="train on all classes equally often")
    add(
        "--flip",
        action=BooleanOptionalAction,
        help="mirror images in training (default: if the classes allow it)",
    )
    add = parser.add_argument_group("the claim").add_argument
    sigma = Shared.model_fields["sigma"].default
    add(
        "--sigma",
        type=float,
        nargs="+",
        default=[sigma],
        help=f"the noise, for pixels in [0, 1]; of several, the best (default: {sigma})",
    )
    add_claim_flags(add, default_radii="0, σ and 2σ")
    add(
        "--votes",
        type=int,
        default=15,
        metavar="N",
        help="noisy votes for each answer (default: %(default)s)",
    )
    add("--int8", action="store_true", help="quantise the network, and certify the quantised one")
    add = parser.add_argument_group("the work").add_argument
    add("--trials", type=int, help="examples to certify (default: all that training left out)")
    add("--seed", type=int, default=0, help="seeds the training and the noise (default: %(default)s)")
    add("--dry-run", action="store_true", help="check all and state the cost, but train nothing")
    add_max_bound_flag(add)


def run(arguments: Namespace) -> None:
    """Train, export and certify into the folder `--out`, or resume doing so, and enforce `--max-bound`."""
    out: Path = arguments.out.expanduser()
    settings, source = _run_settings(arguments), _without_unset(source_settings(arguments))
    if arguments.model and arguments.model.startswith("torchvision."):
        source.setdefault("channels", 3)
    _check_places(Path(arguments.data).expanduser(), out)
    with gc_frozen_after_imports():
        from pacsmooth.runs.training import TrainingJob

    with exclusive_export_folder(out):
        job = TrainingJob(source, settings)
        job.prepare(arguments.sigma)
        if arguments.dry_run:
            return
        if len(arguments.sigma) > 1:
            job.choose_sigma(arguments.sigma)
        export = job.train_and_export()
        # This marks the folder as ours until all its files are there.
        (out / UNFINISHED).mkdir(exist_ok=True)
        certificate = write_certificate_files(job.store, export, out / outputs.CERTIFICATE)
        shutil.rmtree(out / UNFINISHED)
    print_export(certificate, out)
    job.write_config()
    enforce_max_bound(certificate, arguments.max_bound)


def _run_settings(arguments: Namespace) -> Json:
    """Validate the flags of the model, the training and the claim, and return them as a run of a config."""
    form = form_of_given_name(arguments.model or "generic")
    if isinstance(form, FileForm):
        form.check_name(arguments.model)
        raise InputError(
            f"{arguments.model} cannot be trained. Give its factory with --weights, or certify it as it is "
            "with `pacsmooth certify`."
        )
    if arguments.epochs == 0:
        raise InputError("--epochs must be at least 1. To take a model as it is, use `pacsmooth certify`.")
    is_on_disk = arguments.weights or (form.brings_weights and Path(arguments.model).expanduser().exists())
    if is_on_disk and not arguments.unseen:
        raise InputError(
            "The certificate is false if the weights have seen the certified images. Say --unseen train if "
            "they saw none of these images, or --unseen test if they saw only the part train/."
        )
    asked, bound = checked_claim(arguments, ("trials",), radii_in_sigmas=(0, 1, 2))
    normalisation = asked.model_dump(mode="json", include={"mean", "std"})
    if (
        arguments.weights
        and (arguments.model or "").startswith("torchvision.")
        and not any(normalisation.values())
    ):
        normalisation = dict.fromkeys(normalisation, "imagenet")
    certify = asked.model_dump(
        mode="json", include={"radii", "norm", "trials", "per_class"}, exclude_defaults=True
    )
    settings = {
        **model_settings(arguments),
        **normalisation,
        "unseen": arguments.unseen or ("train" if form.brings_weights else None),
        "sigma": asked.sigma,
        "seed": asked.seed,
        "prior": {"epochs": arguments.epochs, "balance": arguments.balance or None, "flip": arguments.flip},
        # One shard serves, since its trials use all cores.
        "certify": certify | {"test_trials": 0, "shards": 1},
        "bound": bound,
        "export": {"votes": asked.votes, "attempts": asked.attempts, "int8": arguments.int8 or None},
    }
    return _without_unset(settings)


def _without_unset(settings: Json) -> Json:
    """Return nested settings as a config would have them: with lists, and without None or anything empty."""
    plain = {
        key: _without_unset(value)
        if isinstance(value, dict)
        else list(value)
        if isinstance(value, tuple)
        else value
        for key, value in settings.items()
    }
    return {key: value for key, value in plain.items() if value not in (None, [], {})}


def _check_places(data: Path, out: Path) -> None:
    """Raise InputError if the work would land among the images, or converted images in the shipped folder."""
    for place in (outputs.STORE, out):
        if place.resolve().is_relative_to(data.resolve()):
            raise InputError(
                f"{place} would lie among the images in {data}. Work in another folder, with an --out "
                "outside them."
            )
    if outputs.STORE.resolve().is_relative_to(out.resolve()):
        raise InputError(
            f"{out} would hold {outputs.STORE}, with copies of your images. Give --out a folder of its own."
        )
