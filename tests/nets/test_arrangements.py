"""Shared draws, and the measured layout and batch: they change the work, and no count."""

import threading

import numpy as np
import pytest
import torch
from torch import nn

import pacsmooth
from pacsmooth.certifying.algorithm1 import Algorithm1, Algorithm1Settings
from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.trials import run_trials
from pacsmooth.certifying.voting import voter as voting
from pacsmooth.certifying.voting.engine_choice import tune_arrangement
from pacsmooth.certifying.voting.voter import Ballot, Voter
from pacsmooth.nets.devices import CPU
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.streams import Stream

# An odd size, so that noise drawn in other pieces would be other noise.
IMAGES = np.random.default_rng(0).integers(256, size=(6, 3, 5, 5), dtype=np.uint8)


def voter_of(group_size=1):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3))
    voter = Voter(pacsmooth.Posterior(network, 0.05), IMAGES, 2.0, CPU)
    voter.group_size = group_size
    voter._probe_network()
    return voter


def counts(voter, draws, votes):
    voter.open([Ballot(i % 6, Stream((draw,)), Stream(("noise", i))) for i, draw in enumerate(draws)])
    return voter.count(np.arange(len(draws)), votes)


def grid(voter):
    certifier = Algorithm1(Algorithm1Settings(weight_draws=3, votes=300), Task(2.0, (0,), 6))
    return run_trials(certifier, np.arange(18), voter, np.arange(6) % 3, Stream((0,)), Checkpoint())


@pytest.mark.parametrize(("group_size", "threads"), [(1, 1), (4, 1), (1, 2)])
def test_a_draw_is_made_and_bound_once_for_all_its_pairs(group_size, threads, monkeypatch, request):
    expected, voter, drawn, bound = grid(voter_of()), voter_of(group_size), [], []
    generator, bind = voting.generator, Voter._bind

    def note_draws(stream, device):
        if "weights" in stream.path:
            drawn.append((threading.get_ident(), stream))
        return generator(stream, device)

    monkeypatch.setattr(voting, "generator", note_draws)
    monkeypatch.setattr(Voter, "_bind", lambda *given: bound.append(1) or bind(*given))
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(threads)
    assert np.array_equal(grid(voter), expected)
    assert len({stream for _, stream in drawn}) == 3
    assert len(bound) == len(drawn) == len(set(drawn))


def test_shared_draws_make_plain_batches_and_lone_ones_stacks_of_bounded_size(monkeypatch):
    monkeypatch.setattr(voting, "_MOST_STACKED_WEIGHTS", 3 * 223)
    draws, voter, calls, logits = [0, 0, 0, 1, 2, 3, 4, 5, 6, 6], voter_of(10), [], Voter._noisy_logits
    expected = counts(voter_of(), draws, 32)

    def note(voter, members, votes):
        calls.append([draws[member] for member in members])
        return logits(voter, members, votes)

    monkeypatch.setattr(Voter, "_noisy_logits", note)
    assert np.array_equal(counts(voter, draws, 32), expected)
    assert calls == [[0, 0, 0], [1, 2, 3], [4, 5], [6, 6]]


def test_a_kept_draw_serves_only_its_own_stream():
    voter = voter_of()
    in_turn = [counts(voter, [draw], 200).tolist() for draw in (0, 0, 1, 0)]
    assert in_turn == [counts(voter_of(), [draw], 200).tolist() for draw in (0, 0, 1, 0)]
    assert in_turn[1] != in_turn[2]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("votes", [21, 1100])
def test_noise_depends_on_neither_layout_nor_batch_nor_memory(channels_last, votes):
    expected, voter = counts(voter_of(), [0, 1, 1, 2], votes), voter_of(4)
    assert expected.max(1).min() < 0.9 * votes
    voter.arrange(77, channels_last)
    assert np.array_equal(counts(voter, [0, 1, 1, 2], votes), expected)
    assert voter.use_less_memory()
    assert np.array_equal(counts(voter, [0, 1, 1, 2], votes), expected)


class Card:
    """A clock that only forward passes advance. The first of each shape takes a minute."""

    def __init__(self, voter, seconds_a_vote, most=512):
        self.now, forward, shapes = 0.0, voter._forward, set()

        def timed(stream, batch):
            if len(batch) > most:
                raise torch.OutOfMemoryError
            shape = len(batch), batch.stride(1) == 1
            self.now += len(batch) * seconds_a_vote(*shape) + 60 * (shape not in shapes)
            shapes.add(shape)
            return forward(stream, batch)

        voter._forward = timed

    def __call__(self):
        return self.now


@pytest.mark.parametrize(
    ("seconds_a_vote", "most", "chosen"),
    [
        (lambda size, last: 1e-3 if last else 2e-3, 512, (512, True)),
        (lambda size, last: 2e-3 if last else 1e-3, 512, (512, False)),
        (
            lambda size, last: (2 - last) * (1e-3 if size == 128 else 2e-3 if size < 512 else 3e-3),
            512,
            (128, True),
        ),
        (lambda size, last: (1 + last) * (1e-3 + size * 1e-8), 512, (512, False)),
        (lambda size, last: (2 - last) * 1e-3, 100, (64, True)),
    ],
    ids=["last", "first", "smaller", "smaller by a hair", "what fits"],
)
def test_the_measurement_keeps_the_fastest_arrangement(seconds_a_vote, most, chosen):
    voter = voter_of()
    timing = tune_arrangement(voter, Card(voter, seconds_a_vote, most))
    assert (timing.batch_size, timing.channels_last) == (voter.batch_size, voter.channels_last) == chosen
    assert timing.votes_a_second == pytest.approx(1 / seconds_a_vote(*chosen))
    assert np.array_equal(counts(voter, [0, 1], 600), counts(voter_of(), [0, 1], 600))


def test_a_card_that_fits_no_image_is_reported():
    voter = voter_of()
    with pytest.raises(torch.OutOfMemoryError, match="batch of one image"):
        tune_arrangement(voter, Card(voter, lambda *_: 1, most=0))
