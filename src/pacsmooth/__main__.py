"""`python -m pacsmooth` runs the `pacsmooth` command."""

from pacsmooth.cli import main

main()
