"""Whether a key relates images is decided by their pixels and labels, whatever the key is called."""

import shutil
from itertools import count

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pictures import noisier, photos, to_bytes
from scipy.ndimage import gaussian_filter
from studies import convert

from pacsmooth.data.groups.copies import find_copies
from pacsmooth.data.groups.grouping import Grouping
from pacsmooth.data.groups.groups import GROUPS_FILE, Groups, join_groups
from pacsmooth.data.source_examples import SourceExamples
from pacsmooth.data.tables.table import Column, ColumnRoles, group_noun, ids_in_name

SEEDED = settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
WORDS = st.text("abcdefgxyzABCé", min_size=1, max_size=8)
UNTITLED = WORDS.filter(lambda word: not group_noun(word) and not ids_in_name(f"{word}1"))
SEPARATORS = st.sampled_from(["_", "-", ".", " ", " (", "+"])
PLACES = ["column", "folder", "prefix"]


def herd(seed=0, animals=30, each=4):
    """Shuffled photos of animals with coats of their own. Only the pixels show which belong together."""
    rng = np.random.default_rng(seed)
    animal = rng.permutation(animals * each) % animals
    images = to_bytes(
        128 + rng.normal(0, 30, (animals, 1, 8, 8))[animal] + rng.normal(0, 20, (len(animal), 1, 8, 8))
    )
    return images, rng.integers(2, size=len(animal)), animal


def found(images, labels, files=(), parts=None, roles=ColumnRoles(), **columns):  # noqa: B008
    table = [Column(i, title, list(map(str, cells))) for i, (title, cells) in enumerate(columns.items())]
    classes, parts = [f"class{label}" for label in labels], parts or [None] * len(labels)
    collection = SourceExamples(files, classes, parts, table, are_files=bool(files))
    copies = find_copies(images)
    return Grouping.of(collection, labels, roles).with_evidence(images, copies).groups(images, copies)


def with_key(images, labels, values, place, word, separator="_", **options):
    """The groups of images whose key stands in a column, a level of folders, or the start of their names."""
    numbers = np.random.default_rng(0).permutation(len(values))
    if place == "column":
        return found(images, labels, **{word: values}, **options)
    between = "/" if place == "folder" else separator
    files = [
        f"class{y}/{word}{value}{between}{i:03}.png"
        for y, value, i in zip(labels, values, numbers, strict=True)
    ]
    return found(images, labels, files, **options)


@SEEDED
@given(st.sampled_from(PLACES), WORDS, SEPARATORS, st.integers(0, 10**6))
def test_related_images_are_grouped_under_any_title_or_prefix(place, word, separator, seed):
    images, labels, animal = herd(seed)
    assert np.array_equal(with_key(images, labels, animal, place, word, separator).ids, join_groups([animal]))


@SEEDED
@given(st.sampled_from(PLACES), UNTITLED, SEPARATORS, st.integers(0, 10**6), st.integers(2, 100))
def test_a_key_that_is_unrelated_to_pixels_and_labels_changes_nothing(place, word, separator, seed, values):
    rng = np.random.default_rng(seed)
    images, labels = photos(150, side=12, seed=seed), rng.integers(3, size=150)
    groups = with_key(images, labels, rng.integers(values, size=150), place, word, separator)
    assert (groups.ids.tolist(), groups.summary) == (list(range(150)), "")


@pytest.mark.parametrize(("place", "name"), [("column", "tag"), ("folder", "folders"), ("prefix", "names")])
def test_the_summary_gives_the_evidence_and_the_flag_that_overrules_it(place, name):
    images, labels, animal = herd()
    summary = with_key(images, labels, animal, place, "tag").summary
    assert all(
        words in summary for words in ("nearest neighbour", "by chance", "30 of 120", f"--ignore {name} ")
    )
    for roles in (ColumnRoles(ignore=(name, "order")), ColumnRoles(group="none")):
        assert with_key(images, labels, animal, place, "tag", roles=roles).ids.tolist() == list(range(120))


def test_mirrored_variants_with_names_of_any_length_are_grouped():
    scenes, labels = photos(60, side=18), np.random.default_rng(0).integers(2, size=60).repeat(2)
    images = np.stack([scenes[..., :16, :16], scenes[..., 2:, :1:-1]], axis=1).reshape(120, 1, 16, 16)
    files = [f"{'my_' * (i // 2 % 3)}shot_{i // 2}_jpg.rf.{i * 7919:x}.jpg" for i in range(120)]
    assert np.array_equal(found(images, labels, files).ids, join_groups([np.arange(120) // 2]))


def test_a_few_broad_categories_are_no_groups():
    camera = np.arange(300) % 3
    images = to_bytes(photos(300, side=12) / 3 + 80 * camera[:, None, None, None])
    assert not found(images, np.arange(300) // 150, camera=camera).summary


def test_ids_that_keep_to_one_class_count_even_if_the_pixels_do_not_show_them():
    clip = np.random.default_rng(0).permutation(120) % 6
    groups = found(photos(120, side=12), clip % 2, take=clip)
    assert np.array_equal(groups.ids, join_groups([clip]))
    assert "have one class" in groups.summary


@pytest.mark.parametrize(
    "name", ["{part}/{pet}/{pet}_{i}.png", "{part}/{pet}/{synonym}_{i}_{part}.png", "{pet}/{part}{i}.png"]
)
def test_names_that_hold_their_class_or_start_anew_in_each_part_are_no_ids(name):
    labels, parts = np.arange(120) % 2, ["train"] * 60 + ["test"] * 60
    files = [
        name.format(part=part, pet=f"class{y}", synonym=["n021", "n034"][y], i=i % 60)
        for i, (part, y) in enumerate(zip(parts, labels, strict=True))
    ]
    assert not found(photos(120, side=12), labels, files, parts).summary


def test_a_key_that_only_follows_a_stronger_one_is_not_taken():
    images, labels, animal = herd(animals=60)
    groups = found(images, labels, tag=animal, pen=animal // 5, day=(animal + 2) // 4)
    assert np.array_equal(groups.ids, join_groups([animal]))


def test_a_coarser_key_is_taken_too_if_it_has_evidence_of_its_own():
    images, labels, animal = herd(animals=40)
    burst = join_groups([animal * 2 + labels])
    images = noisier(images[burst].repeat(3, axis=0), 14)
    groups = found(images, labels.repeat(3) * 0, burst=burst.repeat(3), tag=animal.repeat(3))
    assert np.array_equal(groups.ids, join_groups([animal.repeat(3)]))


def pans(scenes=30, frames=12):
    rng = np.random.default_rng(0)
    wide = gaussian_filter(rng.normal(size=(scenes, 16, 16 + frames)), (0, 2, 2))
    views = np.stack([wide[..., step : step + 16] for step in range(frames)], axis=1).reshape(-1, 1, 16, 16)
    return to_bytes(128 + 50 * views / views.std() + rng.normal(0, 15, views.shape)), np.arange(
        scenes
    ).repeat(frames)


def test_frames_that_are_numbered_straight_through_are_grouped_by_their_order():
    images, scene = pans()
    files = sorted(f"{i}.png" for i in range(len(scene)))  # 10 comes before 9.
    order = [int(file.removesuffix(".png")) for file in files]
    assert np.array_equal(found(images[order], scene[order] % 2, files).ids, join_groups([scene[order]]))
    assert not found(images, scene % 2, roles=ColumnRoles(ignore=("order",))).summary


def test_large_sets_are_tested_on_a_sample_and_grouped_whole(monkeypatch):
    monkeypatch.setattr("pacsmooth.data.groups.evidence.MOST_QUERIES", 100)
    images, labels, animal = herd(animals=100)
    assert np.array_equal(found(images, labels, tag=animal).ids, join_groups([animal]))
    images, scene = pans()
    ids = found(images, scene % 2).ids
    assert np.array_equal(ids[join_groups([scene])], ids)
    assert len(np.unique(ids)) >= 28


def test_none_dissolves_near_copies_only_if_they_hold_several_classes():
    parts = noisier(photos(2).repeat(30, axis=0), 3)
    parts[1], labels = parts[0], np.append(np.arange(30) % 2, [0] * 30)
    assert len(np.unique(found(parts, labels).ids)) == 2
    assert found(parts, labels, roles=ColumnRoles(group="none")).ids.tolist() == [
        0,
        0,
        *range(2, 30),
        *[30] * 30,
    ]


def test_a_folder_and_its_archive_are_converted_with_the_same_groups(tmp_path, save):
    images, labels, animal = herd()
    for i, image in enumerate(images):
        save(tmp_path / f"herd/{labels[i]}/K{animal[i]}_{i}.png", image[0])
    numbers, stored = count(), []
    for source in (tmp_path / "herd", shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "herd")):
        data = convert(str(source), folder := tmp_path / str(next(numbers)), group="auto", by_evidence=True)
        stored.append(Groups.read(folder / GROUPS_FILE).ids.tolist())
        assert (len(data.train), len(data.test)) == (108, 12)
        assert "leaves 30 of 120" in data.notes.sentences[-1]
    assert stored[0] == stored[1]
