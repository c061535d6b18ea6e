"""Write one network of a run as model.onnx, with a certificate whose trials ran on that file."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pacsmooth.cli.out import check_writable
from pacsmooth.reports.certificate import write_report
from pacsmooth.runs.export import export_run
from pacsmooth.runs.folder import open_run
from pacsmooth.settings.sections import Export
from pacsmooth.settings.validation import validate
from pacsmooth.store import outputs

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run_dir", type=Path, help="a run's folder, such as results/runs/mnist")
    add("--out", type=Path, metavar="DIR", help="a new folder (default: results/exports/RUN)")
    add("--votes", type=int, metavar="N", help="noisy votes for each answer (default: the run's, or 15)")
    add("--network", choices=["prior", "draw"], help="default: the prior's mean if learned, else one draw")
    add("--int8", action="store_true", help="quantise the network, and certify the quantised one")
    add("--trials", type=int, help="default: the run's")
    add("--data", help="away from the results folder: the run's data_dir, or its source's path")
    add("--trust", metavar="MODULE:FACTORY", help="let the run call this installed factory")


def run(arguments: Namespace) -> None:
    given = {key: value for key in Export.model_fields if (value := getattr(arguments, key)) is not None}
    options, name = validate(Export, given), open_run(arguments.run_dir)[1].settings.run
    out: Path = arguments.out or outputs.EXPORTS / Path(name).name
    check_writable(out / outputs.CERTIFICATE)
    trust = [arguments.trust] if arguments.trust else []
    certificate = export_run(arguments.run_dir, out, options, arguments.data, trust)
    write_report(certificate, out / outputs.REPORT)
    print(certificate)
    log.info(f"Wrote {out / outputs.MODEL}, with its {outputs.CERTIFICATE} and {outputs.REPORT}.")
