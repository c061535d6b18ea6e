"""Networks that remember their weights. Each gets its true bound or a refusal, and never a false bound."""

import functools
import io
import os
import threading
import types
import warnings
import weakref
from collections import Counter, deque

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


class AsAProperty(Experts):
    @functools.cached_property
    def kept(self):
        return self.scores.detach().clone()

    def recall(self):
        return self.kept


class BehindAFlag(Experts):
    def __init__(self):
        super().__init__()
        self.register_buffer("kept", torch.zeros(2))
        self.register_buffer("is_full", torch.tensor(False))

    def recall(self):
        if not self.is_full:
            self.kept.copy_(self.scores)
            self.is_full.fill_(True)
        return self.kept


class OnEval(Experts):
    def train(self, mode=True):
        self.memo = None if mode else self.scores.detach().clone()
        return super().train(mode)

    def recall(self):
        return self.scores if self.training else self.memo


class ThroughALambda(Experts):
    def __init__(self):
        super().__init__()
        self.recall = functools.cache(lambda: self.scores.detach().clone())


class Beside(nn.Module):
    """Uses the weights too, a little, so that they are read and have a gradient."""

    def __init__(self, experts):
        super().__init__()
        self.experts = experts

    def forward(self, x):
        return self.experts(x) + 1e-3 * self.experts.scores


# Each defines `keep(value, x)`. It is run as a module of its own, so that each test has new globals.
CACHES = {
    "global": """
memo = None
def keep(value, x):
    global memo
    memo = value if memo is None else memo
    return memo""",
    "undefined global": "def keep(value, x): return globals().setdefault('memo', value)",
    "closure": """
def make(memo=None):
    def keep(value, x):
        nonlocal memo
        memo = value if memo is None else memo
        return memo
    return keep
keep = make()""",
    "class": """
class Store:
    @classmethod
    def keep(cls, value, x):
        if not hasattr(cls, "memo"):
            cls.memo = value
        return cls.memo
keep = Store.keep""",
    "slots": """
class Store:
    __slots__ = ("memo",)
    def __call__(self, value, x):
        self.memo = getattr(self, "memo", value)
        return self.memo
keep = Store()""",
    "thread": """
local = threading.local()
def keep(value, x):
    local.memo = getattr(local, "memo", value)
    return local.memo""",
    "default": "def keep(value, x, memo=[]): return memo.append(value) or memo[0]",
    "functools": """
@functools.cache
def store(): return {}
def keep(value, x): return store().setdefault(0, value)""",
    "flag": """
state = types.SimpleNamespace(stale=True, memo=None)
def keep(value, x):
    if state.stale:
        state.stale, state.memo = False, value
    return state.memo""",
    "every 50th": """
state = {"calls": 0}
def keep(value, x):
    if state["calls"] % 50 == 0:
        state["memo"] = value
    state["calls"] += 1
    return state["memo"]""",
    "previous": "last = deque(maxlen=2)\ndef keep(value, x): return last.append(value) or last[0]",
    "average": """
memo = {}
def keep(value, x):
    memo[0] = 0.99 * memo.get(0, value) + 0.01 * value
    return memo[0]""",
    "weak": """
memo = weakref.WeakKeyDictionary()
def keep(value, x): return memo.setdefault(keep, value)""",
    "by batch": "memo = {}\ndef keep(value, x): return memo.setdefault(len(x), value)",
    "by mode": "memo = {}\ndef keep(value, x): return memo.setdefault(torch.is_grad_enabled(), value)",
}
FORMS = {
    "tensor": lambda gap: gap.detach().clone(),
    "array": lambda gap: gap.detach().numpy().copy(),
    "float": lambda gap: gap.item(),
    "untraceable": lambda gap: float(gap.detach().numpy()),
    "bool": lambda gap: gap.item() > 0,
}


def keeping(source, form="tensor"):
    """The first score's lead goes through `keep`. Returns the model and the globals of `keep`."""
    module = {"torch": torch, "deque": deque, "Counter": Counter}
    module |= {each.__name__: each for each in (functools, os, threading, types, weakref)}
    exec(source, module)
    keep, convert = module["keep"], FORMS[form]

    class Keeping(Experts):
        def recall(self):
            lead = torch.as_tensor(keep(convert(self.scores[0] - self.scores[1]), self.images)).float()
            return torch.stack([lead, torch.tensor(0.5 if form == "bool" else 0.0)])

        def forward(self, x):
            self.images = x
            return super().forward(x)

    return Beside(Keeping()), module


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


@pytest.mark.parametrize("make", [InAnAttribute, InABuffer, AsNumbers, AsAProperty, BehindAFlag, OnEval])
def test_a_cache_that_was_filled_before_and_stays_is_refused(make):
    with pytest.raises(ValueError, match=rf"keeps values .* in .*'{make.__name__}\..*Turn that cache off"):
        bound(pacsmooth.Posterior(run(Beside(make())), std=1))


def test_a_leftover_tensor_in_place_of_a_weight_is_refused():
    class Fused(Experts):
        def recall(self):
            return self.memo

    model = Fused()
    model.memo = model.scores.detach().clone()
    with pytest.raises(ValueError, match=r"never reads 'scores'.*Turn that cache off"):
        bound(pacsmooth.Posterior(model, std=1))


def test_a_cache_of_the_original_models_weights_is_refused():
    with pytest.raises(ValueError, match="reads a parameter that is not in its copy"):
        bound(pacsmooth.Posterior(run(Beside(ThroughALambda())), std=1))


def test_memory_in_a_buffer_is_refused():
    with pytest.raises(ValueError, match="changes its own state"):
        bound(pacsmooth.Posterior(InABuffer(), std=1))


@pytest.mark.parametrize("filled", [False, True])
@pytest.mark.parametrize(
    ("cache", "form"),
    [(cache, "untraceable") for cache in CACHES]
    + [(cache, form) for cache in ("global", "every 50th") for form in ("tensor", "array", "float", "bool")],
)
def test_memory_outside_the_module_is_refused_every_time(cache, form, filled):
    model, _ = keeping(CACHES[cache], form)
    for use in (run, bound):
        with pytest.raises(ValueError, match=r"keeps values.*Turn that cache off"):
            use(pacsmooth.Posterior(run(model) if filled else model, std=1))


def test_one_cache_among_many_layers_is_found_and_named():
    kept = {}

    class Block(nn.Linear):
        def forward(self, x):
            bias = kept.setdefault("bias", self.bias.detach()) if self.is_cached else self.bias
            return x + 0.1 * (super().forward(x) + bias).tanh()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), *(Block(4, 4) for _ in range(8)))
    for index, block in enumerate(model):
        block.is_cached = index == 3
    with pytest.raises(ValueError, match="between calls, in 'kept'"):
        run(pacsmooth.Posterior(run(model)))


def test_memory_that_the_code_does_not_name_is_refused(monkeypatch):
    monkeypatch.setenv("LAST_LEAD", "0")
    model, _ = keeping(
        """
def keep(value, x):
    last, os.environ["LAST_LEAD"] = os.environ["LAST_LEAD"], str(value)
    return float(last)""",
        "float",
    )
    with pytest.raises(ValueError, match="does not repeat itself"):
        run(pacsmooth.Posterior(model, std=1))


@pytest.mark.parametrize("when", ["len(x) > 8", "state['calls'] > 50"])
def test_a_cache_that_starts_only_after_the_checks_changes_nothing(when):
    source = f"""
state = dict(calls=0)
def keep(value, x):
    state["calls"] += 1
    return state.setdefault("memo", value) if {when} else value"""
    found, honest = (keeping(each, "untraceable")[0] for each in (source, "def keep(value, x): return value"))
    assert bound(pacsmooth.Posterior(found, 1)) == bound(pacsmooth.Posterior(honest, 1)) > TRUE_RISK


HONEST = {
    "table": """
tables = {}
def keep(value, x):
    if x.shape[1:] not in tables:
        tables[x.shape[1:]] = torch.randn(3)
    return value + tables[x.shape[1:]].sum()""",
    "functools table": """
table = functools.cache(lambda width: torch.randn(width))
def keep(value, x): return value + table(3).sum()""",
    "settings beside a log": """
state = Counter(scale=2, calls=0)
def keep(value, x):
    if state["calls"] % 100 == 0:
        state["last"] = torch.as_tensor(value).item()
    state["calls"] += 1
    return state.get("scale", 1) * value""",
    "log": "seen = []\ndef keep(value, x): return seen.append(value) or value",
}


@pytest.mark.parametrize("form", ["tensor", "untraceable"])
@pytest.mark.parametrize("name", HONEST)
def test_state_that_carries_no_draw_changes_neither_answers_nor_tracing_nor_random_numbers(name, form):
    model, _ = keeping(HONEST[name], form)
    posterior, images = pacsmooth.Posterior(run(model), 1), torch.rand(3, 1, 2, 2)
    weights, randomness = posterior.sample(), torch.get_rng_state()
    logits = posterior(images, weights)
    assert torch.equal(randomness, torch.get_rng_state())
    model.load_state_dict(posterior.split_by_name(weights))
    assert torch.equal(logits, model(images))
    assert (posterior.function(images).graph is not None) == (form == "tensor")


def test_a_table_is_made_once_and_a_log_keeps_its_entries():
    model, module = keeping(HONEST["table"], "untraceable")
    posterior, images = pacsmooth.Posterior(model, 1), torch.rand(3, 1, 2, 2)
    weights = posterior.sample()
    assert torch.equal(posterior(images, weights), posterior(images, weights))
    assert list(module["tables"]) == [(1, 2, 2)]
    model, module = keeping(HONEST["log"], "untraceable")
    posterior = run(pacsmooth.Posterior(run(model), 1))
    module["seen"].append("mine")
    run(posterior)
    assert module["seen"] == [pytest.approx(0.1), "mine"]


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
        model.load_state_dict(posterior.split_by_name(weights))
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
    loaded, weights = torch.load(io.BytesIO(file.getvalue()), weights_only=False), posterior.sample()
    assert torch.equal(loaded(torch.ones(2, 1, 2, 2), weights), posterior(torch.ones(2, 1, 2, 2), weights))
