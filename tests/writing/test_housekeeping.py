"""`pacsmooth clean` and `pacsmooth status`: what a study still needs."""

import json
import re
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import yaml
from studies import build, copy_with_links, plan_of, save_config, still_to_run

from pacsmooth.planning.invocations import CONFIG_YAML_ALONE, Invocation, record_invocation
from pacsmooth.runtime.files import hash_json, write_json
from pacsmooth.store.locks import holding_lease
from pacsmooth.store.studies import register_study

DROPPED = "own-sigma-0.25-bound_delta-0.01-seed-0"
ONE_SIGMA = {"grid": {"sweep": {"sigma": [0.5]}}}


def files(folder):
    """Return the set of all files under a study's results/ and figures/."""
    return {path for part in ("results", "figures") for path in (folder / part).rglob("*") if path.is_file()}


def test_clean_lists_and_only_then_removes_with_all_hard_links(sweep, configure, command):
    assert "Nothing else" in command("clean", "--delete")
    prior = sweep / "results/store" / plan_of(sweep).run(DROPPED).prior.id
    (notes := sweep / "results/runs" / DROPPED / "notes/plots/a.txt").parent.mkdir(parents=True)
    notes.write_text("mine")
    build(sweep, DROPPED)
    (mine := sweep / "mine").hardlink_to(prior / "weights.safetensors")
    configure(figures=ONE_SIGMA)
    before = files(sweep)
    assert prior.name in command("clean")
    assert files(sweep) == before
    command("clean", "--delete")
    assert mine.stat().st_nlink == 1
    assert not prior.exists()
    assert [path for path in files(sweep) if "sigma-0.25" in str(path)] == [notes]
    assert [stage.kind for stage in still_to_run(sweep, "grid")] == ["figure"]
    assert "Nothing else" in command("clean")


def test_clean_keeps_a_locked_stage_and_what_it_reads(sweep, configure, command):
    trials = plan_of(sweep).run(DROPPED).parents[0].parents[0]
    configure(figures=ONE_SIGMA)
    with holding_lease(sweep / "results/store" / trials.id / ".lease"):
        assert f"Running: {trials.id}" in command("status")
        command("clean", "--delete")
    assert all(
        (sweep / "results/store" / stage.id / "record.json").exists() for stage in trials.with_ancestors()
    )
    assert not (sweep / "results/runs" / DROPPED).exists()


def test_clean_keeps_what_was_made_under_config_flags(sweep, configure, command):
    configure(figures=ONE_SIGMA)
    record_invocation(Invocation(["config.yaml"], {"figures": {"grid": {"sweep": {"sigma": [0.25, 0.5]}}}}))
    record_invocation(Invocation(["config.yaml"], {"seed": 7}))
    assert "Nothing else" in command("clean", "--delete")
    command("clean", "--forget", "--delete")
    assert not (sweep / "results/runs" / DROPPED).exists()


def test_clean_removes_nothing_that_an_unknown_config_may_need(sweep, configure, command):
    configure(figures=ONE_SIGMA)
    (sweep / "results/calls.json").unlink()
    assert "no record of the --config" in command("clean", "--delete", fails=True)
    record_invocation(Invocation(["config.yaml", "moved.yaml"], {}))
    assert "moved.yaml cannot be read" in command("clean", "--delete", fails=True)
    assert (sweep / "results/runs" / DROPPED / "certificate.json").exists()


def test_a_manifest_does_not_excuse_a_run_from_its_checks(sweep, command):
    (folder := sweep / "results/runs" / DROPPED).joinpath("archive.json").write_text(
        json.dumps({"format": 1, "files": {}, "outputs": []})
    )
    assert "not that of an archive" in command("verify", folder, fails=True)


@pytest.mark.parametrize("linked", ["results", "results/store"])
def test_clean_refuses_a_shared_store_from_both_sides(sweep, configure, command, tmp_path, linked):
    configure(figures=ONE_SIGMA)
    (other := tmp_path / "other").joinpath(linked).parent.mkdir(parents=True)
    (other / linked).symlink_to(sweep / linked)
    for name in ("config.yaml", "bars.npz"):
        shutil.copy(sweep / name, other)
    before = files(sweep)
    with chdir(other):
        assert "may use this store too" in command("clean", "--delete", fails=True)
        register_study()
    assert str(other) in command("clean", "--delete", fails=True)
    assert before <= files(sweep)


def count_priors():
    return len(list(Path("results/store/prior").glob("*/weights.safetensors")))


def append(path, text):
    path.write_text(path.read_text() + text)


def cut_before(path, text):
    """Cut a file short at the first occurrence of `text`, as a failed save might."""
    path.write_text(path.read_text().partition(text)[0])


def refusal(command, *flags):
    """Assert that `clean --delete` fails and removes nothing, and return what it printed."""
    before = files(Path.cwd())
    said = command("clean", "--delete", *flags, fails=True)
    assert files(Path.cwd()) == before
    return said


@pytest.mark.parametrize("has_run_since", [False, True])
@pytest.mark.parametrize("has_text", [False, True])
@pytest.mark.parametrize(
    "left", ["", "# My study\n", "preset: demo\n", "preset: demo\nsources:\n  bars: bars.npz\nruns:\n"]
)
def test_clean_keeps_training_when_the_config_falls_back_to_the_shipped_runs(
    sweep, command, left, has_text, has_run_since
):
    if has_text:
        record_invocation(CONFIG_YAML_ALONE)
    (sweep / "config.yaml").write_text(left)
    if has_run_since:
        record_invocation(CONFIG_YAML_ALONE)
    assert "`runs: {}`" in refusal(command, "--forget")


@pytest.mark.parametrize("is_missing", [False, True])
def test_clean_removes_all_once_the_config_says_that_it_has_no_runs(sweep, command, is_missing):
    record_invocation(Invocation(["config.yaml"], {"seed": 0}))
    (sweep / "config.yaml").write_text("")
    if is_missing:
        (sweep / "config.yaml").unlink()
        record_invocation(Invocation([], {}))
    cure = re.findall(r"`(.*?)`", refusal(command, "--forget"))
    (sweep / "config.yaml").write_text("\n".join(cure))
    command("clean", "--delete")
    assert count_priors() == 0


def test_clean_keeps_a_stand_ins_training_when_the_config_has_lost_its_sources(study, command, monkeypatch):
    monkeypatch.chdir(study)
    record_invocation(CONFIG_YAML_ALONE)
    config = yaml.safe_load((study / "config.yaml").read_text())
    save_config(study, config | {"sources": None})
    assert "has no sources" in refusal(command)


@pytest.mark.parametrize("lost", ["figures:", "    sweep:", "5\n      - 0.5"])
def test_clean_keeps_training_when_the_config_has_lost_its_end(sweep, command, lost):
    record_invocation(CONFIG_YAML_ALONE)
    cut_before(sweep / "config.yaml", lost)
    assert "add a comment" in refusal(command)
    append(sweep / "config.yaml", "\n# Shorter on purpose.\n")
    command("clean", "--delete")
    assert count_priors() == 2


def test_clean_takes_a_shorter_config_that_the_workflow_has_run(sweep, command):
    record_invocation(CONFIG_YAML_ALONE)
    cut_before(sweep / "config.yaml", "figures:")
    record_invocation(CONFIG_YAML_ALONE)
    command("clean", "--delete")
    assert count_priors() == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_clean_removes_the_training_of_a_run_that_was_taken_off_the_end(sweep, command, encoding):
    config = yaml.safe_load((sweep / "config.yaml").read_text())
    del config["figures"]
    kept = yaml.safe_dump(config, sort_keys=False)
    (sweep / "config.yaml").write_text(kept + "  other: {base: own, sigma: 0.25}\n", encoding)
    record_invocation(CONFIG_YAML_ALONE)
    (sweep / "config.yaml").write_text(kept, encoding)
    command("clean", "--delete")
    assert count_priors() == 2


def test_clean_removes_the_training_of_an_earlier_seed(sweep, configure, command):
    record_invocation(CONFIG_YAML_ALONE)
    configure(runs={"own": {"seeds": [1, 2]}})
    command("clean", "--delete")
    assert count_priors() == 2


@pytest.mark.parametrize("is_missing", [False, True])
def test_clean_keeps_what_a_lost_configfile_made_until_it_is_forgotten(sweep, configure, command, is_missing):
    shutil.copy("config.yaml", more := sweep / "more.yaml")
    configure(figures=ONE_SIGMA)
    record_invocation(Invocation(["config.yaml", "more.yaml"], {}))
    more.write_text("")
    if is_missing:
        more.unlink()
    assert "more.yaml" in refusal(command, "--forget")
    record_invocation(CONFIG_YAML_ALONE)
    assert "more.yaml" in refusal(command)
    command("clean", "--delete", "--forget")
    assert count_priors() == 2
    assert "more.yaml" not in command("clean")


@pytest.fixture
def edited(sweep, configure):
    """A study whose config no longer reaches two of its four priors."""
    configure(figures=ONE_SIGMA)
    return sweep


def move_out(study, linked):
    """Move the study's folder `linked` elsewhere, and leave a symbolic link in its place."""
    (scratch := study.parent / "scratch/of/mine").parent.mkdir(parents=True)
    (study / linked).rename(scratch)
    (study / linked).symlink_to(scratch)


def sharer_of(study, linked):
    """Make a second study whose folder `linked` is a link to the first study's, and return it."""
    (other := study.with_name("other")).joinpath(linked).parent.mkdir(parents=True)
    (other / linked).symlink_to((study / linked).resolve())
    return other


def sign_in_with_format_1():
    """Record the working folder as a user of its store, as an earlier release did."""
    folder = str(Path.cwd())
    write_json(Path(f"results/store/studies/{hash_json(folder)[:12]}.json"), {"format": 1, "folder": folder})


def remove_named_records(said):
    """Delete the records of other studies that the refusal `said` names."""
    for path in re.findall(r"results/store/studies/\w+\.json", said):
        Path(path).unlink()


@pytest.mark.parametrize("sign", [register_study, sign_in_with_format_1])
@pytest.mark.parametrize("is_outside", [False, True])
@pytest.mark.parametrize("linked", ["results", "results/store"])
@pytest.mark.parametrize("in_its_place", ["", "results/store"])
def test_clean_refuses_a_store_whose_sharer_has_moved(
    edited, command, sign, is_outside, linked, in_its_place
):
    if is_outside:
        move_out(edited, linked)
    sign()
    with chdir(other := sharer_of(edited, linked)):
        sign()
    other.rename(other.with_name("elsewhere"))
    if in_its_place:
        (other / in_its_place).mkdir(parents=True)
    register_study()
    said = refusal(command, "--forget")
    assert str(other) in said
    remove_named_records(said)
    command("clean", "--delete")
    assert count_priors() == 2


@pytest.mark.parametrize("sign", [register_study, sign_in_with_format_1])
def test_a_renamed_holder_keeps_the_sharer_whose_link_it_broke(edited, command, monkeypatch, sign):
    sign()
    with chdir(other := sharer_of(edited, "results/store")):
        sign()
    monkeypatch.chdir(edited.rename(edited.with_name("renamed")))
    register_study()
    assert str(other) in refusal(command)


@pytest.mark.parametrize("has_run_since", [False, True])
@pytest.mark.parametrize(
    ("linked", "sign"),
    [
        ("", register_study),
        ("", sign_in_with_format_1),
        ("results", register_study),
        ("results/store", register_study),
    ],
)
def test_a_renamed_study_cleans_its_own_store(edited, command, monkeypatch, linked, sign, has_run_since):
    if linked:
        move_out(edited, linked)
    sign()
    monkeypatch.chdir(edited.rename(edited.with_name("renamed")))
    if has_run_since:
        register_study()
    command("clean", "--delete")
    assert count_priors() == 2


def test_a_study_cleans_the_store_that_it_moved_behind_a_link(edited, command):
    register_study()
    move_out(edited, "results")
    command("clean", "--delete")
    assert count_priors() == 2


@pytest.mark.parametrize("sign", [register_study, sign_in_with_format_1])
def test_a_copy_with_a_store_of_its_own_cleans_only_that(edited, command, sign):
    sign()
    copy_with_links(edited, copy := edited.with_name("copy"))
    with chdir(copy):
        command("clean", "--delete")
        assert count_priors() == 2
    assert count_priors() == 4


@pytest.mark.parametrize("has_run_since", [False, True])
@pytest.mark.parametrize("name", ["copy", "study"])
def test_a_copy_of_a_linked_study_is_another_study(edited, command, monkeypatch, name, has_run_since):
    move_out(edited, "results")
    register_study()
    copy_with_links(edited.rename(edited.with_name("original")), edited.with_name(name))
    monkeypatch.chdir(edited.with_name(name))
    if has_run_since:
        register_study()
    assert "may use this store too" in refusal(command)


def test_a_sharer_cleans_once_it_has_a_copy_of_the_store(edited, command, monkeypatch):
    register_study()
    monkeypatch.chdir(other := sharer_of(edited, "results"))
    for name in ("config.yaml", "bars.npz"):
        shutil.copy(edited / name, other)
    register_study()
    assert "replace the link results with a copy" in refusal(command)
    Path("results").unlink()
    shutil.copytree(edited / "results", "results")
    shutil.rmtree("results/store/studies")
    command("clean", "--delete")
    assert count_priors() == 2


def test_clean_removes_nothing_when_the_config_cannot_be_planned(sweep, command):
    (sweep / "bars.npz").unlink()
    before = files(sweep)
    assert "bars.npz" in command("clean", "--delete", fails=True)
    assert files(sweep) == before


def test_status_names_each_runs_state(sweep, configure, command):
    configure(figures=ONE_SIGMA)
    said = command("status")
    assert f"{DROPPED} not in the config" in said
    assert "own-sigma-0.5-bound_delta-0.01-seed-1 finished 5 of 5" in said
    assert "no longer reached" in said
    configure(certify={"trials": 41})
    assert f"{DROPPED} out of date 3 of 5" in command("status")
