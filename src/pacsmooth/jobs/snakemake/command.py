"""The program behind `pacsmooth run`: Snakemake with a short progress display.

It runs the working folder's Snakefile, or the packaged workflow if there is none.
"""

import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from snakemake import cli
from snakemake.api import resolve_snakefile
from snakemake.exceptions import print_exception

from pacsmooth.bundle import BUNDLE
from pacsmooth.jobs.snakemake.configs import parse_config_entries, withhold_config_files
from pacsmooth.jobs.snakemake.display import progress_display
from pacsmooth.planning.invocations import check_not_empty
from pacsmooth.runtime.console import exiting_on_errors

_SNAKEFILE = BUNDLE / "Snakefile"


def main() -> None:
    """Run Snakemake with the command line's arguments, and exit with 0 if it succeeds and with 1 otherwise.

    This follows Snakemake's own `main`, but checks the config first, and shows our progress display.
    """
    try:
        parser, arguments = cli.parse_args(sys.argv[1:])
        arguments.snakefile = arguments.snakefile or resolve_snakefile(None, allow_missing=True) or _SNAKEFILE
        if Path(arguments.snakefile).resolve() == _SNAKEFILE.resolve():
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
    files = list(map(Path, arguments.configfile or ()))
    check_not_empty(files)
    withhold_config_files(files)
    arguments.configfile = []


def _wants_snakemakes_output(arguments: Namespace) -> bool:
    """Return whether a flag, such as `--dry-run`, asks for Snakemake's own output in place of our display."""
    flags = ("dryrun", "touch", "printshellcmds", "verbose", "debug", "debug_dag", "logger")
    return arguments.quiet is not None or any(getattr(arguments, flag) for flag in flags)


if __name__ == "__main__":
    main()
