"""What `pacsmooth run` becomes: Snakemake on the packaged workflow, with a short display of its progress."""

import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from snakemake import cli
from snakemake.exceptions import print_exception

from pacsmooth.bundle import BUNDLE
from pacsmooth.jobs.snakemake.configs import WITHHELD_FILES, config_values
from pacsmooth.jobs.snakemake.display import quiet_output
from pacsmooth.runtime.console import short_errors
from pacsmooth.settings.layers import read_yaml

SNAKEFILE = BUNDLE / "Snakefile"


def main() -> None:
    """Snakemake's own `main`, with a step between reading the arguments and acting on them."""
    try:
        parser, arguments = cli.parse_args(["--snakefile", str(SNAKEFILE), *sys.argv[1:]])
        if Path(arguments.snakefile) == SNAKEFILE:
            with short_errors():
                _take_config(arguments)
        with nullcontext() if _wants_snakemakes_output(arguments) else quiet_output():
            succeeded = cli.args_to_api(arguments, parser)
    except Exception as error:
        print_exception(error)
        succeeded = False
    sys.exit(0 if succeeded else 1)


def _take_config(arguments: Namespace) -> None:
    config_values(arguments.config or ())
    for file in map(Path, arguments.configfile or ()):
        read_yaml(file)
        WITHHELD_FILES.append(file.absolute())
    arguments.configfile = []


def _wants_snakemakes_output(arguments: Namespace) -> bool:
    flags = ("dryrun", "touch", "printshellcmds", "verbose", "debug", "debug_dag", "logger")
    return arguments.quiet is not None or any(getattr(arguments, flag) for flag in flags)


if __name__ == "__main__":
    main()
