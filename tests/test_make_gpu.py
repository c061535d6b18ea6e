"""Tests of `make gpu`, on the CPU at its tiny size, and with planted faults."""

import os
import re
import sys
import tomllib
from importlib import import_module, metadata

import pytest
import torch
from filelock import FileLock
from forks.environment import ON_LINUX
from studies import execute

from pacsmooth.bundle import BUNDLE
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.nets.architectures import architecture
from pacsmooth.planning.study import PAPER_FIGURES

PLANTED_PARTS = """
import os, signal, time
from filelock import FileLock

def raises(findings, size):
    findings.add("Machine", {"what": "found before the error"})
    raise ValueError("a planted error")

def goes_on(findings, size):
    with findings.catching_errors("Dividing"):
        1 / 0
    findings.add("Machine", {"what": "found after the error"})

def crashes(findings, size):
    os.kill(os.getpid(), signal.SIGKILL)

def hangs(findings, size, lock):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.fork()
    with FileLock(lock):
        time.sleep(600)

def interrupts(findings, size):
    os.kill(os.getppid(), signal.SIGINT)
    time.sleep(600)

def dawdles(findings, size):
    time.sleep(1.5)

def passes(findings, size):
    findings.add("Machine", {"what": "found by the last part"})
"""


@pytest.fixture
def gpu(monkeypatch):
    """Return a function that imports a module of benchmarks/gpu by name. That package is not installed."""
    monkeypatch.syspath_prepend(BUNDLE)
    return lambda module: import_module(f"benchmarks.gpu.{module}")


@pytest.fixture
def make_gpu(tmp_path):
    """Return a function that runs `make gpu`, and returns the finished process and the report's text."""

    def run(*variables, without=(), **environment):
        """Run `make gpu` with these variables of make. The modules in `without` cannot be imported."""
        hiding = f"import sys; sys.modules.update(dict.fromkeys({sorted(without)}))"
        (tmp_path / "sitecustomize.py").write_text(hiding)
        report = tmp_path / "a folder" / "gpu.md"
        command = ["make", "gpu", f"PYTHON={sys.executable}", f"REPORT={report}", *variables]
        done = execute(command, BUNDLE, os.environ | environment | {"PYTHONPATH": str(tmp_path)}, check=False)
        return done, report.read_text()

    return run


def table(report, title):
    """Return the rows of the report's table under this heading, as dicts from column titles to text."""
    section = report.partition(f"# {title}\n")[2].partition("\n## ")[0]
    header, _, *rows = (line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("|"))
    return [dict(zip(header, row, strict=True)) for row in rows]


def outcomes(report):
    """Map the name of each part in the report to its outcome, such as "passed"."""
    return {row["part"]: row["outcome"] for row in table(report, "make gpu")}


def modules_of_other_libraries(needed):
    """Return the top-level modules of the libraries that the project declares and `needed` does not name."""
    project = tomllib.loads((BUNDLE / "pyproject.toml").read_text())["project"]
    extras = [each for extra in project["optional-dependencies"].values() for each in extra]
    declared = {re.split(r"[^\w-]", each)[0] for each in [*project["dependencies"], *extras, "hypothesis"]}
    others, owners = declared - set(needed), metadata.packages_distributions()
    return {
        module for module in owners if others & {name.lower().replace("_", "-") for name in owners[module]}
    }


def test_the_tiny_run_passes_with_only_the_listed_libraries(make_gpu, gpu, needs):
    needs(ON_LINUX, "needs Linux, since the pipeline forks after torch has loaded")
    hidden = modules_of_other_libraries(gpu("runner").NEEDED_LIBRARIES)
    assert {"snakemake", "matplotlib", "papermill", "onnx", "onnxruntime", "torchvision"} <= hidden
    done, report = make_gpu("SIZE=tiny", without=hidden)
    assert done.returncode == 0, report
    assert set(outcomes(report).values()) == {"passed"}
    assert "None of its figures says anything about a GPU" in report

    figures = table(report, "The nine figures")
    assert [row["figure"] for row in figures] == [*PAPER_FIGURES, "all"]
    assert all("–" not in row.values() for row in figures)
    assert len({(r["network"], r["certifier"], r["precision"]) for r in table(report, "Certifying")}) == 12
    assert [row["verify --replay"] for row in table(report, "Pipeline")] == ["passed"] * 6
    assert {row["outcome"] for row in table(report, "CUDA tests")} == {"skipped"}


def test_without_a_gpu_it_says_so_and_runs_nothing_else(make_gpu):
    done, report = make_gpu(CUDA_VISIBLE_DEVICES="")
    assert done.returncode
    assert "There is no usable GPU" in done.stdout
    assert "SIZE=tiny" in report
    assert list(outcomes(report).values()) == ["failed"] + ["not run"] * 8


def test_missing_and_old_libraries_are_listed_before_anything_runs(make_gpu, tmp_path):
    (tmp_path / "filelock-3.20.0.dist-info").mkdir()
    (tmp_path / "filelock-3.20.0.dist-info/METADATA").write_text("Name: filelock\nVersion: 3.20.0\n")
    done, report = make_gpu(without=["pydantic"])
    assert done.returncode
    assert re.search(r"pip install 'filelock>=[\d.]+' 'pydantic>=[\d.]+'\n", done.stdout)
    assert set(outcomes(report).values()) == {"not run"}


def test_the_limits_leave_a_margin_under_ten_minutes(gpu):
    assert sum(part.seconds or 0 for part in gpu("__main__").PARTS) + gpu("runner").SECONDS_TO_DIE < 550


@pytest.fixture
def run_planted(gpu, tmp_path, monkeypatch):
    """Return a function that runs some of PLANTED_PARTS, and returns whether all passed and the report."""
    (tmp_path / "planted.py").write_text(PLANTED_PARTS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    runner = gpu("runner")

    def run(*parts):
        """Run parts that are given as (function's name, seconds[, arguments]). Return (passed, report)."""
        planted = [runner.Part(name, f"planted:{name}", *others) for name, *others in parts]
        return runner.run_parts(planted, "tiny", tmp_path / "gpu.md"), (tmp_path / "gpu.md").read_text()

    return run


def test_parts_that_fail_or_hang_are_named_and_do_not_stop_the_rest(run_planted, tmp_path):
    lock = str(tmp_path / "lock")
    passed, report = run_planted(
        ("hangs", 3, (lock,)), *((name, 60) for name in ("raises", "goes_on", "crashes", "passes"))
    )
    assert not passed
    assert list(outcomes(report).values()) == ["timed out", "failed", "failed", "failed", "passed"]
    assert "ValueError: a planted error" in report
    assert "ZeroDivisionError" in report
    assert len(table(report, "Machine")) == 3
    FileLock(lock).acquire(timeout=30)  # The process that the hanging part started is gone too.


def test_no_deadline_counts_the_warm_up(run_planted):
    passed, report = run_planted(("dawdles", None), ("passes", 1.4))
    assert passed, report


def test_a_part_runs_alone_with_what_it_needs_and_the_time_of_the_others(gpu):
    main = gpu("__main__")
    for name, others in {"pipeline cifar10": [], "forecast": ["timing mnist", "timing cifar10"]}.items():
        parts = main.parts_named(name)
        assert [part.name for part in parts] == ["warm-up", "machine", *others, name]
        assert sum(part.seconds or 0 for part in parts) == pytest.approx(540)
    assert main.parts_named("") == list(main.PARTS)
    with pytest.raises(SystemExit, match=r"no part 'timming'\. Choose from: warm-up"):
        main.parts_named("timming")


def test_an_interrupted_command_leaves_its_report(run_planted):
    passed, report = run_planted(("passes", 60), ("interrupts", 60))
    assert not passed
    assert outcomes(report) == {"passes": "passed", "interrupts": "not run"}
    assert "It was interrupted" in report


def test_the_comparison_catches_votes_under_the_wrong_noise(gpu, monkeypatch):
    device, stand_ins = gpu("device"), gpu("stand_ins")
    monkeypatch.setattr(
        device, Voter.__name__, lambda model, image, sigma, *rest: Voter(model, image, sigma / 2, *rest)
    )
    network = stand_ins.untrained_network(gpu("sizes").TINY, "mnist")
    image, _ = stand_ins.stand_in_images("mnist", 1)
    gaps = device.gaps_from_cpu(network, image, gpu("sizes").FULL.compared_votes, torch.device("cpu"))
    assert {each.quantity for each in gaps if each.gap > each.limit} == {"votes"}


@pytest.mark.parametrize("data", ["mnist", "cifar10"])
def test_the_full_size_plans_the_papers_networks_and_its_baseline_is_as_large(gpu, data):
    full, stand_ins = gpu("sizes").FULL, gpu("stand_ins")
    run = stand_ins.paper_plan(full, data, {"brief": {}}, full.pipeline_overrides).run("brief")
    assert (run.prior.settings.model, "stand-in" in run.settings.data) == (f"{data}_paper", True)
    shape = CATALOG[data].shape
    plain = gpu("timing").plain_network(architecture(f"{data}_paper", shape), shape, 10)
    ours = stand_ins.untrained_network(full, data)
    assert [weight.shape for weight in plain.parameters()] == [weight.shape for weight in ours.parameters()]
    assert plain(torch.rand(1, *shape)).shape == (1, 10)


def test_a_rate_leaves_out_the_warm_up_and_keeps_to_its_time(gpu, monkeypatch):
    timing, spent = gpu("timing"), []
    monkeypatch.setattr(timing, "perf_counter", lambda: sum(spent))

    def work(count):
        """Pretend to do 50,000 passes a second, after a first call of 30 s. Return the passes."""
        spent.append(count / 1000 if spent else 30)
        return 50 * count

    assert timing.passes_per_second(work, seconds=1) == pytest.approx(50_000)
    assert 1 <= sum(spent[1:]) < 3


def test_the_forecast_divides_the_planners_passes_by_the_rates_that_there_are(gpu, tmp_path):
    findings = gpu("report").Findings(tmp_path / "findings")
    same = {"network": "cifar10_paper", "precision": "default", "passes a second": 1e5}
    for work in ("prior, with", "prior, without", "posterior, with", "posterior, without"):
        findings.add("Training", same | {"work": f"{work} attack"})
    for certifier in ("algorithm1", "sequential"):
        findings.add(
            "Certifying", same | {"certifier": certifier, "precision": "tf32", "votes a second": 1e5}
        )
    gpu("timing").forecast_figures(findings, gpu("sizes").FULL)
    fig1, fig2, *_ = findings.rows("The nine figures")
    assert fig2["algorithm1, tf32"] == pytest.approx(fig2["passes"] / 1e5 / 3600)
    assert fig2["training and PGD"] < fig2["sequential, tf32"] < fig2["algorithm1, tf32"]
    assert fig2["algorithm1, float32"] is fig1["algorithm1, tf32"] is None
