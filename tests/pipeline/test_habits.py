"""The workflow does what users of Snakemake expect of any workflow."""

import base64
import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise

import pytest
from conftest import skip_unless
from forks.environment import FRESH
from studies import certificate, execute, lean_study, snakemake, write_bars

from pacsmooth.bundle import BUNDLE
from pacsmooth.cli import main

RUN = "results/runs/mnist/certificate.json"

CHAIN = ["data", "prior", "posterior", "trials", "bound"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = lean_study(tmp_path_factory.mktemp("finished"))
    snakemake(folder, "-c2")
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "study")


def recomputed(folder, *arguments):
    """Run the workflow, and return the kinds of stage whose records were written again."""

    def times():
        return {
            path.parts[-3]: path.stat().st_mtime_ns for path in folder.glob("results/store/*/*/record.json")
        }

    before = times()
    snakemake(folder, "-c2", *arguments)
    return [kind for kind in CHAIN if times()[kind] != before.get(kind)]


@pytest.mark.parametrize(("flags", "kinds"), [(["--no-hooks", "-R", "certify"], CHAIN[3:]), (["-F"], CHAIN)])
def test_forcing_really_recomputes(folder, flags, kinds):
    before = certificate(folder, "mnist")
    assert recomputed(folder, *flags, "--", RUN) == kinds
    assert certificate(folder, "mnist")["provenance"]["hashes"] == before["provenance"]["hashes"]
    assert "Nothing to be done" in snakemake(folder, "-c2", RUN).stdout


def test_one_ordinary_run_mends_whatever_is_deleted_or_damaged(folder):
    before = certificate(folder, "mnist")["provenance"]["hashes"]
    next(folder.glob("results/store/data/*/train-images.npy")).unlink()
    (next(folder.glob("results/store/data/*")) / ".partial-download").mkdir()
    counts = next(folder.glob("results/store/trials/*/counts.csv"))
    times = counts.stat()
    counts.write_text(counts.read_text().replace("trial", "trail"))
    os.utime(counts, ns=(times.st_atime_ns, times.st_mtime_ns))
    # The stages that come out the same leave their children as they are.
    assert recomputed(folder) == ["data", "trials"]
    assert certificate(folder, "mnist")["provenance"]["hashes"] == before
    main(["verify", str(folder / RUN)])


@pytest.mark.parametrize(
    "pattern",
    [
        *(f"results/store/posterior/*/{name}" for name in ("posterior.safetensors", "record.json")),
        "results/store/bound/*/bounds.json",
        "results/runs/mnist/prior/*/weights.safetensors",
    ],
)
def test_the_plan_notices_damage(folder, pattern, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    (path,) = folder.glob(pattern)
    path.write_bytes(path.read_bytes()[:-3])
    main(["plan"])
    assert capsys.readouterr().out.splitlines()[1].startswith("run/" if "runs" in pattern else path.parts[-3])


def test_a_bound_follows_its_grandparents_even_if_the_counts_stay(tmp_path):
    """Another processor trains another prior. On an easy task every vote is still right."""
    folder = lean_study(tmp_path, sigma=0.05, certify={"radii": [0]})
    write_bars(folder / "bars.npz")
    snakemake(folder, "-c2", RUN)
    before = certificate(folder, "mnist")
    (weights,) = folder.glob("results/store/prior/*/weights.safetensors")
    first = weights.read_bytes()
    shutil.rmtree(weights.parent)
    snakemake(folder, "-c2", RUN, env={"ATEN_CPU_CAPABILITY": "default", FRESH: "train_prior"})
    skip_unless(weights.read_bytes() != first, "needs a processor with vector instructions")
    after = certificate(folder, "mnist")
    main(["verify", str(folder / RUN)])
    assert (after["counts"], after["kl"] != before["kl"]) == (before["counts"], True)


def test_a_job_that_snakemake_reruns_by_itself_hides_none_below_it(folder):
    """As after Snakemake was killed: it takes the download to be incomplete, though that finished."""
    (done,) = folder.glob("results/store/data/*/done")
    name = base64.urlsafe_b64encode(done.relative_to(folder).as_posix().encode()).decode()
    (folder / ".snakemake/incomplete" / name).write_text("{}")
    output = snakemake(folder, "-n", "--rerun-incomplete", "--config", "bound={delta: 0.02}").stdout
    assert {"download", "bound", "plot"} <= set(re.findall(r"rule (\w+):", output))


def test_the_rule_graph_is_the_method_and_the_docs_show_it(finished):
    graph = snakemake(finished, "--rulegraph").stdout
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(\d+) -> (\d+)", graph)}
    chain = [
        "download",
        "train_prior",
        "train_posterior",
        "certify",
        "bound",
        "export_run",
        "plot",
        "default",
    ]
    assert edges == set(pairwise(chain))
    picture = (BUNDLE / "docs/images/rules.svg").read_text()
    assert all(f">{name}<" in picture for name in chain[:-1])


def test_heavy_rules_leave_benchmarks(finished):
    tables = {path.parent.name: path.read_text() for path in finished.glob("results/benchmarks/*/*.tsv")}
    assert set(tables) == {"train_prior", "train_posterior", "certify"}
    assert all("max_rss" in table for table in tables.values())


def test_a_dry_run_works_in_a_read_only_folder(folder):
    """Permissions do not stop root, so the folder is mounted read-only."""
    private = ["unshare", "--map-root-user", "--mount"]
    possible = (
        shutil.which("unshare") and not subprocess.run([*private, "true"], capture_output=True).returncode
    )
    skip_unless(possible, "needs unshare")
    (folder / "bars.npz").rename(folder.parent / "bars.npz")

    def read_only(*arguments):
        script = 'mount --bind -o ro "$PWD" "$PWD" && cd "$PWD" && ! touch x 2>/dev/null && "$@"'
        command = [
            sys.executable,
            "-m",
            "pacsmooth",
            "run",
            *arguments,
            "--config",
            "sources={mnist: ../bars.npz}",
        ]
        fresh = os.environ | {FRESH: "."}  # A fork would not see the mount.
        return execute(
            [*private, "sh", "-c", script, "-", *command, "bound={delta: 0.02}"], folder, fresh, False
        )

    dry, real = read_only("-n"), read_only("-c1")
    assert dry.returncode == 0, dry.stdout
    assert set(re.findall(r"rule (\w+):", dry.stdout)) == {"bound", "export_run", "plot", "default"}
    assert (real.returncode, "read-only" in real.stdout.lower(), "Traceback" in real.stdout) == (
        1,
        True,
        False,
    )
