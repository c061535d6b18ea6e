"""How trials follow a schedule, and which counts and schedules are refused."""

import json
from dataclasses import replace

import numpy as np
import pytest

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.design import design
from pacsmooth.stats.schedule import Schedule

# This schedule is small enough to follow by hand. The last radius cannot pass.
SMALL = Schedule(
    sigma=1.0,
    radii=(0.0, 0.5, 3.0),
    looks=(4, 8, 12),
    trials=(6, 4, 5),
    alpha=(0.2, 0.2, 0.2),
    pass_at=((4, 7, 10), (5, 8, 11), (5, 9, 13)),
    give_up_below=((2, 5, 10), (3, 7, 11), (0, 0, 0)),
)


def scripted_voter(votes):
    """Return (a `count_right` that reads each trial's votes off a row of 0s and 1s, the votes it cast)."""
    votes = np.array(votes)
    cast = np.zeros(len(votes), dtype=int)

    def count_right(positions, new):
        cast[positions] += new
        return np.array([votes[i, cast[i] - new : cast[i]].sum() for i in positions])

    return count_right, cast


def test_trials_stop_pass_and_lose_where_the_thresholds_say():
    scripts = ["111111111111", "100011111111", "110011111111", "111011111111", "111111111111", "110011101111"]
    count_right, cast = scripted_voter([list(map(int, script)) for script in scripts])
    counts = SMALL.run(np.arange(6), count_right)
    assert counts.dtype == np.int32
    assert counts.tolist() == [[4, 8, -1], [1, -1, -1], [2, 6, 10], [3, 7, 11], [4, -1, -1], [2, 5, 9]]
    assert SMALL.losses(np.arange(6), counts).tolist() == [2, 2, 5]
    assert SMALL.forward_passes(counts) == cast.sum() == 52
    assert (SMALL.total_trials, SMALL.reachable) == (6, (True, True, False))


def test_a_pass_stands_whatever_follows_and_no_looks_is_a_loss():
    assert SMALL.losses([0], [[4, 4, 4]]).tolist() == [0, 1, 1]
    assert SMALL.losses([0], [[-1, -1, -1]]).tolist() == [1, 1, 1]


def test_grouping_changes_neither_rows_nor_losses():
    schedule = design(0.5, [0, 0.4, 0.8], [60, 40, 20], max_votes=[64, 200, 256])
    rng, ids = np.random.default_rng(0), np.arange(60)
    votes = rng.random((60, 256)) < rng.uniform(0.4, 1.1, (60, 1))
    together = schedule.run(ids, scripted_voter(votes)[0])
    alone = [schedule.run([i], scripted_voter(votes[[i]])[0]) for i in ids]
    assert np.array_equal(together, np.concatenate(alone))
    assert np.array_equal(together[::-1], schedule.run(ids[::-1], scripted_voter(votes[::-1])[0]))
    assert np.array_equal(schedule.losses(ids, together), sum(schedule.losses([i], alone[i]) for i in ids))


def test_an_empty_shard_costs_and_loses_nothing():
    counts = SMALL.run(np.arange(0), pytest.fail)
    assert SMALL.losses(np.arange(0), counts).tolist() == [0, 0, 0]
    assert SMALL.forward_passes(counts) == 0


def test_no_vote_goes_to_an_unreachable_radius():
    schedule = design(0.25, [1.5], 10)
    counts = schedule.run(np.arange(10), pytest.fail)
    assert schedule.losses(np.arange(10), counts).tolist() == [10]


@pytest.mark.parametrize(
    ("ids", "counts", "message"),
    [
        ([0], [[3, 2, -1]], "decreases"),
        ([0], [[5, -1, -1]], "more right votes"),
        ([0], [[1, 6, -1]], "more right votes"),
        ([0], [[3, -1, 3]], "skipped"),
        ([0], [[-1, 3, 3]], "skipped"),
        ([0], [[3, -2, -1]], "whole numbers"),
        ([0], [[3.0, 4.0, 5.0]], "whole numbers"),
        ([0], [[3, 4]], "one column"),
        ([0, 1], [[3, 4, 5]], "pair up"),
        ([0, 0], [[3, 4, 5]] * 2, "each trial once"),
        ([6], [[3, 4, 5]], "from 0 to 5"),
        ([-1], [[3, 4, 5]], "from 0 to 5"),
    ],
)
def test_impossible_rows_are_refused(ids, counts, message):
    with pytest.raises(InputError, match=message):
        SMALL.losses(ids, counts)


@pytest.mark.parametrize("answer", [[5], [-1], [2.0], [1, 1], 3])
def test_impossible_votes_are_refused(answer):
    with pytest.raises(InputError, match="count_right"):
        SMALL.run([0], lambda positions, votes: answer)


def test_audit_catches_a_threshold_lowered_by_one():
    schedule = design(0.5, [0.5], 100, alpha=0.01, max_votes=256)
    schedule.audit()
    *early, last = schedule.pass_at[0]
    with pytest.raises(InputError, match="above alpha"):
        replace(schedule, pass_at=((*early, last - 1),)).audit()
    with pytest.raises(InputError, match="above alpha"):
        replace(schedule, sigma=0.45).audit()


def test_a_schedule_from_numpy_numbers_is_plain_json():
    schedule = design(np.float32(0.5), np.array([0, 1, 2]), np.int64(500))
    assert json.loads(json.dumps(schedule.to_json())) == design(0.5, [0, 1, 2], 500).to_json()


@pytest.mark.parametrize(
    "change",
    [
        {"looks": [4, 4, 12]},
        {"looks": []},
        {"trials": [6, 4]},
        {"trials": [6, 4, 0]},
        {"alpha": [0.2, 0.2, float("nan")]},
        {"sigma": 0},
        {"radii": [float("nan"), 0, 1]},
        {"pass_at": [[4, 7]] * 3},
        {"pass_at": [[-1, 7, 10]] * 3},
    ],
)
def test_a_malformed_schedule_is_refused(change):
    with pytest.raises(InputError):
        replace(SMALL, **change)
