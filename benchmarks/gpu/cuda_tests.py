"""Those tests of the suite that skip without a GPU."""

import os
import sys
from dataclasses import dataclass

import pytest

from benchmarks.gpu import CHECKOUT
from benchmarks.gpu.findings import Findings
from benchmarks.gpu.report import TESTS
from benchmarks.gpu.sizes import Size

REASON = "needs a GPU"


def run_tests(findings: Findings, size: Size) -> None:
    """On the CPU they are only collected. Other files are not even that, since they need more libraries."""
    files = [path for path in sorted(CHECKOUT.glob("tests/*/test_*.py")) if "needs_cuda" in path.read_text()]
    if not files:
        sys.exit("No test is marked needs_cuda.")
    del os.environ["PACSMOOTH_DEVICE"]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["--quiet", "--tb=short", "-p", "no:cacheprovider", "--basetemp", "tests"]
    sys.exit(int(pytest.main([*options, *map(str, files)], plugins=[GpuTests(findings, size)])))


@dataclass(eq=False)
class GpuTests:
    """A plugin that picks the tests, and records each as it ends."""

    findings: Findings
    size: Size

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [
            item for item in items if any(mark.kwargs.get("reason") == REASON for mark in item.iter_markers())
        ]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.passed and report.when != "call":
            return
        name = report.nodeid.rpartition("::")[2]
        self.findings.add(TESTS, {"test": name, "outcome": report.outcome, "seconds": report.duration})
        if report.failed or (report.skipped and self.size.device == "cuda"):
            self.findings.fail(f"{name} {report.outcome}.", report.longreprtext)
