"""The program behind `pacsmooth run`: Snakemake on the packaged workflow, with a short progress display."""

import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from snakemake import cli
from snakemake.exceptions import print_exception

from pacsmooth.bundle import BUNDLE
from pacsmooth.jobs.snakemake.configs import WITHHELD_CONFIG_FILES, parse_config_entries
from pacsmooth.jobs.snakemake.display import progress_display
from pacsmooth.runtime.console import exiting_on_errors
from pacsmooth.settings.layers import read_yaml

_SNAKEFILE = BUNDLE / "Snakefile"


def main() -> None:
    """Run Snakemake with the command line's arguments, and exit with 0 if it succeeds and with 1 otherwise.

    This follows Snakemake's own `main`, but checks the config first, and shows our progress display.
    """
    try:
        parser, arguments = cli.parse_args(["--snakefile", str(_SNAKEFILE), *sys.argv[1:]])
        if Path(arguments.snakefile) == _SNAKEFILE:
            with exiting_on_errors():
                _check_and_withhold_config(arguments)
        with nullcontext() if _wants_snakemakes_output(arguments) else progress_display():
            succeeded = cli.args_to_api(arguments, parser)
    except Exception as error:
        print_exception(error)
        succeeded = False
    sys.exit(0 if succeeded else 1)


def _check_and_withhold_config(arguments: Namespace) -> None:
    """Check that `--config` and each `--configfile` parse, and take those files out of Snakemake's arguments.

    Snakemake reads only UTF-8, so the files are put on a list from which our workflow reads them itself.
    """
    parse_config_entries(arguments.config or ())
    for file in map(Path, arguments.configfile or ()):
        read_yaml(file)
        WITHHELD_CONFIG_FILES.append(file.absolute())
    arguments.configfile = []


def _wants_snakemakes_output(arguments: Namespace) -> bool:
    """Return whether a flag, such as `--dry-run`, asks for Snakemake's own output in place of our display."""
    flags = ("dryrun", "touch", "printshellcmds", "verbose", "debug", "debug_dag", "logger")
    return arguments.quiet is not None or any(getattr(arguments, flag) for flag in flags)


if __name__ == "__main__":
    main()
