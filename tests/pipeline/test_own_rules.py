"""A user's rules and notebooks beside ours: with the workflow included, or imported as a module."""

import json
import os
import re
import shlex
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from PIL import Image
from safetensors.numpy import load_file
from studies import bars, build, certificate, execute, save_config, write_bars

import pacsmooth
from pacsmooth.bundle import BUNDLE
from pacsmooth.jobs.snakemake.bridge import ROLES
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.layers import merge_settings
from pacsmooth.store import outputs

CERTIFICATE = "results/runs/own/certificate.json"
CONFIG = {
    "sources": {"own": "data.npz"},
    "runs": {"own": {"model": "generic", "recipe": "plain", "sigma": 0.1}},
    "prior": {"epochs": 1},
    "certify": {"radii": [0, 0.1], "trials": 20, "test_trials": 0, "max_votes": 32},
    "figures": {"curve": {"runs": ["own"]}},
}
INCLUDE = f'include: "{BUNDLE}/workflow/Snakefile"\n'
MODULE = f"""configfile: "config.yaml"
module pac:
    snakefile: "{BUNDLE}/workflow/Snakefile"
    config: config
use rule * from pac as pac_*
"""
OUR_RULES = r"download|\w+_prior|sample|certify|bound|export_run|plot"


def study(rules="", head=INCLUDE, **changes):
    """Write the working folder's config and Snakefile."""
    save_config(Path(), merge_settings(CONFIG, changes))
    Path("Snakefile").write_text(head + rules)


def rule(output, command="touch {output}", needs=CERTIFICATE, value="0", start="rule mine"):
    action = f"run:\n        {command}" if "(" in command else f'shell: "{command}"'
    return (
        f'{start}:\n    input: "{needs}"\n    output: "{output}"\n    params: value={value}\n    {action}\n'
    )


def program(*words, check=True):
    return execute([sys.executable, "-m", *words], Path(), os.environ, check).stdout


def snakemake(*arguments, check=True):
    return program("snakemake", "-c1", *arguments, check=check)


def rules_run(*arguments):
    """Run Snakemake, and return the rules of its jobs in order, without any module's prefix."""
    return re.findall(r"^(?:local)?(?:rule|checkpoint) (?:pac_)?(\w+):", snakemake(*arguments), re.M)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("finished")):
        write_bars("data.npz", 60)
        study()
        snakemake("figures/curve.pdf")
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "study"))


@pytest.mark.parametrize("head", [INCLUDE, MODULE], ids=["include", "module"])
def test_a_changed_rule_runs_again_and_none_of_ours_does(head):
    """Our jobs' commands have changed too, since the study has moved."""
    study(rule("mine.txt", "echo {params.value} > {output}", value="1"), head)
    assert rules_run("mine.txt") == ["mine"]
    study(rule("mine.txt", "echo {params.value} > {output}", value="2"), head)
    assert rules_run("-n", "--rerun-triggers", "mtime", "code", "--", "mine.txt") == []
    assert rules_run("mine.txt") == ["mine"]
    assert Path("mine.txt").read_text() == "2\n"
    for edited in (
        rule("mine.txt", value="2"),
        rule("mine.txt", "echo {params.value} > {output}", "data.npz", "2"),
    ):
        study(edited, head)
        assert rules_run("-n", "mine.txt") == ["mine"]


def test_snakemakes_records_of_our_jobs_rerun_nothing():
    for path in Path(".snakemake/metadata").iterdir():
        older = {"code": "other", "params": ["'other'"], "input": ["other"], "software_stack_hash": "other"}
        path.write_text(json.dumps(json.loads(path.read_text()) | older))
    assert rules_run("-n", "figures/curve.pdf") == []


@pytest.mark.parametrize("head", [INCLUDE, MODULE], ids=["include", "module"])
def test_a_users_files_may_lie_among_ours(head):
    paths = ["figures/mine.pdf", "results/tables/mine.tex", "results/reports/mine.html", "figures/a/b.svg"]
    Path("figures/by_hand.png").touch()
    rules = [rule(path, start=f"rule mine{number}") for number, path in enumerate(paths[:3])]
    study("".join([*rules, rule("figures/{name}.svg", needs="figures/by_hand.png")]), head)
    with Path("Snakefile").open("a") as file:
        file.write(rule("figures/{run}.png", needs="results/trials/{run}.csv", start="rule by_run"))
    snakemake(*paths, "figures/curve.png")
    assert all(Path(path).exists() for path in paths)
    assert "There is no figure 'curv'. Did you mean 'curve'?" in snakemake("figures/curv.pdf", check=False)


def test_a_rule_never_takes_a_figure_that_the_config_has_dropped():
    Path("Snakefile").write_text(INCLUDE + rule("mine.txt", needs="figures/curve.csv"))
    save_config(Path(), CONFIG | {"figures": {}})
    assert "There is no figure 'curve'" in snakemake("mine.txt", check=False)


@pytest.mark.parametrize(
    ("head", "start"), [(INCLUDE, "rule mine"), (MODULE, "checkpoint mine")], ids=["rule", "checkpoint"]
)
def test_a_rule_makes_the_data(head, start):
    study(
        rule("made.npz", "cp {input} {output}", "data.npz", start=start), head, sources={"own": "./made.npz"}
    )
    dry = snakemake("-n", "figures/curve.pdf")
    assert ("rest on made.npz cannot be listed yet" in dry, Path("made.npz").exists()) == (True, False)
    # The content is that of the stored stages. Only the data's title has changed.
    assert rules_run("figures/curve.pdf") == ["mine", "export_run", "plot"]
    Path("made.npz").unlink()
    assert rules_run(CERTIFICATE) == ["mine"]
    write_bars("data.npz", 80)
    assert rules_run(CERTIFICATE) == [
        "mine",
        "download",
        "train_prior",
        "sample",
        "certify",
        "bound",
        "export_run",
    ]
    assert certificate(Path(), "own")["n"] == 24


def test_the_same_data_again_rerun_no_rule_below_and_until_finds_the_later_jobs():
    below = rule("mine.txt", needs="results/trials/own.csv", start="rule below")
    for value, expected in (("1", ["mine", "list_trials", "below"]), ("2", ["mine"])):
        study(rule("made.npz", "cp {input} {output}", "data.npz", value) + below, sources={"own": "made.npz"})
        assert rules_run("mine.txt") == expected
    write_bars("data.npz", 80)
    assert rules_run("--until", "download", "--", "mine.txt") == ["mine", "download"]
    Path("data.npz").unlink()
    Path("made.npz").unlink()
    assert "made.npz is missing, and its rule cannot run" in snakemake("mine.txt", check=False)


def test_a_rule_that_makes_a_part_of_a_source_must_be_named():
    pixels, labels = bars(60)
    for number, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(f"photos/{label}/{number}.png")
    Image.fromarray(255 - pixels[0, 0]).save("new.png")
    rules, weights = (
        rule("photos/0/{name}.png", "cp {input} {output}", "new.png"),
        "results/weights/own/prior.safetensors",
    )
    study(rules, sources={"own": {"path": "photos", "needs": "photos/0/a.png"}})
    assert rules_run(weights) == ["mine", "download", "train_prior", "copy_prior"]
    output = snakemake(weights, "photos/0/b.png", check=False)
    assert re.search(rf"Error: {weights} is out of date already.* `needs`", output)


def test_made_data_that_cannot_be_planned_fail_only_their_own_job():
    rules = rule("made.csv", "echo file,label > {output}; echo none.png,a >> {output}", "data.npz")
    study(rules + rule("later.txt", needs="made.csv", start="rule later"), sources={"own": "made.csv"})
    output = snakemake("-k", CERTIFICATE, "later.txt", check=False)
    assert re.search(r"Error: .*none\.png(?s:.*)Error in rule export_run", output)
    assert (Path("later.txt").exists(), Path(CERTIFICATE).exists()) == (True, False)


def test_the_including_snakefile_keeps_its_names_and_may_change_the_config_afterwards():
    Path("more.yaml").write_text("bound: {delta: 0.02}")
    names = "SOURCES = PATTERNS = ALL_RUNS = work = 1\n"
    study('configfile: "more.yaml"\nassert SOURCES == PATTERNS == ALL_RUNS == work == 1\n', names + INCLUDE)
    assert rules_run("-n", CERTIFICATE) == ["bound", "export_run"]


def test_a_rule_makes_a_checkpoint_from_another_runs_weights():
    """Nothing shows that the checkpoint is out of date until the first run, which waits too, is planned."""
    rules = rule("folder", "mkdir {output}; cp {input} {output}", "data.npz").replace(
        '"folder"', 'directory("folder")'
    )
    rules += rule(
        "tuned.safetensors", "cp {input} {output}", "results/weights/own/prior.safetensors", start="rule tune"
    )
    second = {"data": "own", "checkpoint": "tuned.safetensors", "unseen": "test", "prior": {"epochs": 0}}
    for seed in (0, 1):
        study(rules, sources={"own": "folder/data.npz"}, runs={"own": {"seed": seed}, "second": second})
        ran = rules_run("results/weights/second/prior.safetensors")
        assert ran == [
            "train_prior" if seed else "mine",
            "copy_prior",
            "tune",
            *["download"][seed:],
            "take_prior",
            "copy_prior",
        ]
        first, taken = (weights_in(f"results/weights/{name}/prior.safetensors") for name in ("own", "second"))
        assert first == taken


def weights_in(path):
    return {name: array.tolist() for name, array in load_file(path).items()}


def test_the_cost_of_made_data_is_guarded_beside_the_users_own_hooks(monkeypatch):
    monkeypatch.setenv("PACSMOOTH_DEVICE", "cpu")
    rules, hook = rule("made.npz", "cp {input} {output}", "data.npz"), 'onstart:\n    print("mine starts")\n'
    study(rules, hook + INCLUDE, sources={"own": "made.npz"}, prior={"epochs": 10**9})
    output = snakemake(CERTIFICATE, check=False)
    assert ("mine starts" in output, "allow_slow" in output, "Traceback" in output) == (True, True, False)
    assert not re.search(rf"rule ({OUR_RULES}):", output)


def test_a_rule_reads_its_own_config_keys_also_in_a_process_of_its_own():
    """`run` is executed by a second Snakemake, as on a cluster. No key under `user` means anything to us."""
    user = {"limit": 3, "certify": {"method": "no:Such"}, "model": None}
    study(rule("mine.txt", 'Path(output[0]).write_text(str(config["user"]["limit"]))'), user=user)
    assert "[1/1] mine" in program("pacsmooth", "run", "-c1", "mine.txt")
    assert Path("mine.txt").read_text() == "3"
    with pytest.raises(InputError, match="under `user`"):
        Study({"limit": 3})


def test_the_rules_name_every_parent_once():
    rules = "".join(path.read_text() for path in BUNDLE.glob("workflow/rules/*.smk"))
    roles = re.findall(r'bridge\.input\("(\w+)", "(\w+)"\)', rules)
    runs = {
        "bayes": {"base": "own", "posterior": {"epochs": 1}, "attack": {"smoothed": True}},
        "budget": {"base": "bayes", "start_from": "own", "certify": {"passes": 1000}},
        "given": {"base": "bayes", "start_from": "own", "prior": {"epochs": 0}},
        "random": {"base": "own", "prior": {"kind": "random"}},
    }
    shown = {"runs": list(runs), "curves": ["bound", "pgd"]}
    best = {"runs": list(runs), "best_of": "run", "curves": ["bound"]}
    displays = {"figures": {"fig1": shown, "best": best}, "tables": {"pgd": shown, "best": best}}
    plan = Plan(Study(merge_settings(CONFIG, {"runs": runs, **displays})))
    named = [
        (kind, name) for kind in outputs.PATTERNS for name in plan.study.output_names(kind) if name != "own"
    ]
    stages = [stage for each in named for stage in plan.named(*each).with_ancestors()]
    assert {stage.kind for stage in stages} == {"data", *(kind for kind, _ in roles)}
    for stage in stages:
        for parent in stage.parents:
            assert sum(kind == stage.kind and parent.is_a(ROLES[role]) for kind, role in roles) == 1, stage.id


def test_the_named_trials_are_those_of_the_certificate():
    assert rules_run("results/trials/own.csv") == ["list_trials"]
    pd.testing.assert_frame_equal(
        pd.read_csv("results/trials/own.csv"), pacsmooth.load("results/runs/own").trials
    )
    trials = pd.read_csv("results/trials/own.csv")
    assert trials.label.tolist() == bars(60)[1][trials.example].tolist()
    assert "has no posterior" in snakemake("results/weights/own/posterior.safetensors", check=False)


@pytest.mark.parametrize(
    ("notebook", "name", "shown"), [("figure", "curve", "curve"), ("paper", None, "Verdicts on")]
)
def test_papermill_runs_a_notebook_by_name(notebook, name, shown):
    program(
        "papermill",
        BUNDLE / f"notebooks/{notebook}.ipynb",
        "out.ipynb",
        *(["-p", notebook, name] if name else []),
    )
    assert any(shown in str(cell.get("outputs")) for cell in nbformat.read("out.ipynb", 4).cells)


def write_notebook(*cells, encoding="utf-8", **metadata):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=metadata)
    Path("mine.ipynb").write_text(nbformat.writes(notebook), encoding)


def test_a_users_notebook_is_a_report_that_follows_its_cells_its_files_and_its_runs(command):
    entry = {"notebook": "mine.ipynb", "run": "own", "files": "helper.py", "parameters": {"times": 2}}
    study(reports={"mine": entry})
    Path("helper.py").write_text("WORD = 'é'")
    code = "import helper; print(run, times * helper.WORD)"
    write_notebook(code, encoding="utf-8-sig", kernelspec={"name": "elsewhere", "display_name": "Elsewhere"})
    assert rules_run("results/reports/mine.html") == ["write_report"]
    assert "own éé" in Path("results/reports/mine.html").read_text()

    def is_due():
        return "report/mine" in command("plan")

    write_notebook(code)
    assert not is_due()
    command("archive")
    command(
        "verify", shutil.unpack_archive("archive.tar.gz", "unpacked", filter="data") or "unpacked/archive"
    )
    assert Path("unpacked/archive/mine.ipynb").exists()
    for edit, undo in [
        (lambda: write_notebook(code, "1"), lambda: write_notebook(code)),
        (lambda: Path("helper.py").write_text(""), lambda: Path("helper.py").write_text("WORD = 'é'")),
        (
            lambda: study(reports={"mine": entry}, bound={"delta": 0.02}),
            lambda: study(reports={"mine": entry}),
        ),
    ]:
        edit()
        assert is_due()
        undo()
    write_notebook("ratio = 1 / 0")
    with pytest.raises(InputError, match=r"mine.ipynb failed with ZeroDivisionError.* starts: ratio = 1 / 0"):
        build(Path.cwd(), "mine", "report")
    Path("mine.ipynb").write_text("print(1)")
    assert "In report 'mine': mine.ipynb is not a Jupyter notebook" in command("plan", fails=True)


def test_an_ablation_on_the_command_line_says_what_it_replaced_and_how_to_keep_both():
    ablation = ["--config", "bound={delta: 0.02}", "--", CERTIFICATE]
    assert "would replace results/runs/own: bound.delta from 0.01 to 0.02" in snakemake("-n", *ablation)
    overruled = snakemake("-n", "--config", "sigma=0.5", "--", CERTIFICATE)
    assert re.search(r"sigma changes nothing.* --config 'runs={own: {sigma: 0.5}}'", overruled)
    output = snakemake(*ablation)
    assert "replaced results/runs/own: bound.delta from 0.01 to 0.02" in output
    advice = shlex.split(re.search(r"To keep both, .* as in (.*)", output)[1])
    assert sorted(rules_run(*advice, CERTIFICATE)) == ["export_run", "export_run"]
    assert [certificate(Path(), name)["settings"]["bound"]["delta"] for name in ("own", "own_variant")] == [
        0.01,
        0.02,
    ]


@pytest.mark.parametrize("text", ["", "# runs:\n"])
def test_an_empty_config_is_no_order_for_the_whole_paper(text, command):
    Path("Snakefile").unlink()
    Path("config.yaml").write_text(text)
    assert "config.yaml is empty" in program("pacsmooth", "run", "-n", check=False)
    assert "config.yaml is empty" in command("plan", fails=True)
