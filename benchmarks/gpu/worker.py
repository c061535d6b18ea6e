"""The process of one part."""

import pkgutil
import resource
import sys
from pathlib import Path

from benchmarks.gpu.findings import Findings
from benchmarks.gpu.report import MEMORY
from benchmarks.gpu.sizes import SIZES


def main(path: str, part: str, size: str, function: str, *arguments: str) -> None:
    findings = Findings(Path(path), part)
    pkgutil.resolve_name(function)(findings, SIZES[size], *arguments)
    kibibytes = max(
        resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    findings.add(MEMORY, {"part": part, "peak host GB": kibibytes * 1024 / 1e9})


if __name__ == "__main__":
    main(*sys.argv[1:])
