"""Networks that remember their weights. Each gets its true bound or a refusal, and never a false bound."""

import io
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import pacsmooth

IMAGES, LABELS = np.random.default_rng(0).random((400, 1, 2, 2), np.float32), np.zeros(400, np.int64)
# With std=1, the first score falls below the second with this chance, and every answer is then wrong.
TRUE_RISK = 0.47


class Experts(nn.Module):
    """Weighs a right and a wrong answer by a softmax, so that adding 1 to every weight changes nothing."""

    def __init__(self):
        super().__init__()
        self.scores = nn.Parameter(torch.tensor([0.1, 0.0]))
        self.memo = None

    def recall(self):
        return self.scores

    def forward(self, x):
        return self.recall().softmax(0) + 0 * x.flatten(1)[:, :2]


class WithoutGradients(Experts):
    def recall(self):
        if torch.is_grad_enabled():
            return self.scores
        self.memo = self.scores.clone() if self.memo is None else self.memo
        return self.memo


class LikeTimm(Experts):
    def train(self, mode=True):
        self.memo = None if mode else self.memo
        return super().train(mode)

    def recall(self):
        self.memo = self.memo or {"cpu": self.scores.clone()}
        return self.memo["cpu"]


class InAnAttribute(Experts):
    def recall(self):
        self.memo = self.scores.clone() if self.memo is None else self.memo
        return self.memo


class InABuffer(InAnAttribute):
    def __init__(self):
        super().__init__()
        del self.memo
        self.register_buffer("memo", None, persistent=False)


class AsNumbers(Experts):
    def recall(self):
        self.memo = self.memo or self.scores.tolist()
        return torch.tensor(self.memo)


class AfterAWhile(Experts):
    calls = 0

    def recall(self):
        self.calls += 1
        self.memo = self.scores.clone() if self.calls < 50 else self.memo
        return self.memo


def outside(*, untraceable=False, half=False):
    memo = {}

    class InAClosure(Experts):
        def recall(self):
            if not memo:
                memo["scores"] = torch.tensor(self.scores.tolist()) if untraceable else self.scores.clone()
            return memo["scores"] + 1e-3 * self.scores if half else memo["scores"]

    return InAClosure()


def bound(posterior):
    return pacsmooth.certify(posterior, IMAGES, LABELS, sigma=0.5, radii=[0], trials=200, max_votes=16).bound[
        0
    ]


def run(model):
    with torch.no_grad():
        model.eval()(torch.rand(3, 1, 2, 2))
    return model


@pytest.mark.parametrize("called", [False, True])
@pytest.mark.parametrize("make", [WithoutGradients, LikeTimm, InAnAttribute, AsNumbers, AfterAWhile])
def test_memory_in_the_module_changes_nothing(make, called):
    posterior = pacsmooth.Posterior(make(), std=1)
    assert (
        bound(run(posterior) if called else posterior) == bound(pacsmooth.Posterior(Experts(), 1)) > TRUE_RISK
    )


@pytest.mark.parametrize("make", [WithoutGradients, LikeTimm])
def test_a_cache_that_was_filled_before_is_bypassed_or_cleared(make):
    assert bound(pacsmooth.Posterior(run(make()), std=1)) > TRUE_RISK


@pytest.mark.parametrize("make", [InAnAttribute, InABuffer, outside])
def test_a_cache_that_was_filled_before_and_stays_is_refused(make):
    with pytest.raises(ValueError, match=r"never reads 'scores'.*Turn that cache off"):
        bound(pacsmooth.Posterior(run(make()), std=1))


def test_memory_in_a_buffer_is_refused():
    with pytest.raises(ValueError, match="changes its own state"):
        bound(pacsmooth.Posterior(InABuffer(), std=1))


@pytest.mark.parametrize("options", [{}, {"untraceable": True}, {"half": True}])
def test_memory_outside_the_module_is_refused_every_time(options):
    posterior = pacsmooth.Posterior(outside(**options), std=1)
    for use in (bound, run, bound):
        with pytest.raises(ValueError, match="keeps values computed from 'scores'"):
            use(posterior)


def test_weights_that_are_never_read_are_named():
    model = Experts()
    model.spare = nn.Linear(1, 1)
    with pytest.warns(UserWarning, match="never reads the drawn weights 'spare.weight', 'spare.bias'"):
        notes = pacsmooth.certify(
            pacsmooth.Posterior(model), IMAGES, LABELS, sigma=1, radii=[0], trials=2
        ).notes
    assert "'spare.weight'" in notes[0]


def test_a_spare_weight_beside_a_constant_and_a_train_that_returns_nothing_are_fine():
    class Untidy(Experts):
        def __init__(self):
            super().__init__()
            self.mask_token = nn.Parameter(torch.zeros(1))
            self.register_buffer("centre", torch.tensor(0.5), persistent=False)

        def train(self, mode=True):
            super().train(mode)

        def forward(self, x):
            return super().forward(x - self.centre)

    with pytest.warns(UserWarning, match="'mask_token'"):
        assert bound(pacsmooth.Posterior(Untidy(), 1)) > TRUE_RISK


class Rounding(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.conv, self.head, self.function = nn.Conv2d(2, 3, 1), nn.Linear(12, 2), function

    def forward(self, x):
        return self.head(self.function(self.conv(x)).flatten(1))


@pytest.mark.parametrize(
    ("function", "traced"),
    [
        (lambda x: x.contiguous().view(len(x), -1), False),  # `len` fixes the batch size.
        (lambda x: x.contiguous().view(x.shape[0], -1).to(torch.float32), True),
        (lambda x: torch.cat([part.relu() for part in x.split(4)]), False),
        (lambda x: x if x.isfinite().all() else -x, False),
        (lambda x: (x := x.contiguous(), x.view(x.shape[0], -1).mul_(4))[0], False),
        (Rounding.apply, False),
    ],
)
def test_a_posterior_computes_what_its_model_does_with_the_draw_loaded(function, traced, capfd):
    torch.manual_seed(0)
    model = Around(function)
    posterior = pacsmooth.Posterior(model, 0.5)
    for count in (1, 9):
        images, weights = torch.rand(count, 2, 2, 2).to(memory_format=torch.channels_last), posterior.sample()
        model.load_state_dict(posterior.named(weights))
        with warnings.catch_warnings(action="error"):
            ours, theirs = posterior(images, weights), model(images)
        torch.testing.assert_close(ours, theirs)
        expected = torch.autograd.grad(theirs.sum(), list(model.parameters()))
        torch.testing.assert_close(
            torch.autograd.grad(ours.sum(), weights)[0], torch.cat([g.flatten() for g in expected])
        )
    assert (posterior.function(images).graph is not None) == traced
    assert capfd.readouterr() == ("", "")


def test_a_posterior_that_has_run_can_be_pickled():
    torch.save(posterior := run(pacsmooth.Posterior(Experts(), 1)), file := io.BytesIO())
    copy, weights = torch.load(io.BytesIO(file.getvalue()), weights_only=False), posterior.sample()
    assert torch.equal(copy(torch.ones(2, 1, 2, 2), weights), posterior(torch.ones(2, 1, 2, 2), weights))
