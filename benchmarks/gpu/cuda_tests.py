"""The part of `make gpu` that runs the suite's tests that skip without a GPU."""

import os
import sys
from dataclasses import dataclass

import pytest

from benchmarks.gpu import CHECKOUT
from benchmarks.gpu.report import TESTS, Findings
from benchmarks.gpu.sizes import Size

SKIP_REASON = "needs a GPU"


def run_cuda_tests(findings: Findings, size: Size) -> None:
    """Run the tests that are marked `needs_cuda`, record each outcome, and exit with pytest's status.

    On the CPU these tests skip. Files without such a test are not collected, since they need more libraries.
    """
    files = [path for path in sorted(CHECKOUT.glob("tests/*/test_*.py")) if "needs_cuda" in path.read_text()]
    if not files:
        sys.exit("No test is marked needs_cuda.")
    del os.environ["PACSMOOTH_DEVICE"]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["--quiet", "--tb=short", "-p", "no:cacheprovider", "--basetemp", "tests"]
    sys.exit(int(pytest.main([*options, *map(str, files)], plugins=[_CudaTestPlugin(findings, size)])))


@dataclass(eq=False)
class _CudaTestPlugin:
    """A pytest plugin that selects the tests that need a GPU, and records each test's outcome as it ends."""

    findings: Findings
    size: Size

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Keep only the collected tests that are marked to skip without a GPU."""
        items[:] = [
            item
            for item in items
            if any(mark.kwargs.get("reason") == SKIP_REASON for mark in item.iter_markers())
        ]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Record a test's outcome. A test that fails, or that skips on a GPU, is a failure of the part."""
        if report.passed and report.when != "call":
            return
        name = report.nodeid.rpartition("::")[2]
        self.findings.add(TESTS, {"test": name, "outcome": report.outcome, "seconds": report.duration})
        if report.failed or (report.skipped and self.size.device == "cuda"):
            self.findings.add_failure(f"{name} {report.outcome}.", report.longreprtext)
