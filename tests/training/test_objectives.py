import math

import mpmath
import pytest
import torch

from pacsmooth.training.objectives import inverse_kl, quadratic

N, DELTA = 5000, 0.01


def truth(q, kl):
    def excess(p):
        divergence = q * mpmath.log(q / p) + (1 - q) * mpmath.log((1 - q) / (1 - p))
        return divergence - (kl + mpmath.log(2 * mpmath.sqrt(N) / DELTA)) / N

    return mpmath.findroot(excess, (q, 1 - mpmath.mpf("1e-12")), solver="bisect", tol=1e-50, maxsteps=400)


@pytest.mark.parametrize(("loss", "kl"), [(0.001, 0.0), (0.05, 10.0), (0.6, 2000.0)])
def test_the_kl_objective_and_its_gradient_are_the_bounds_own(loss, kl):
    inputs = torch.tensor([loss, kl], dtype=torch.float64, requires_grad=True)
    value = inverse_kl(*inputs, N, DELTA)
    with mpmath.workdps(50):
        q, k, h = mpmath.mpf(loss), mpmath.mpf(kl), mpmath.mpf("1e-10")
        here = truth(q, k)
        expected = [here, (truth(q + h, k) - here) / h, (truth(q, k + h) - here) / h]
    found = [value.item(), *torch.autograd.grad(value, inputs)[0].tolist()]
    assert found == pytest.approx(list(map(float, expected)), rel=1e-5)
    assert value < quadratic(*inputs, N, DELTA)


@pytest.mark.parametrize(("loss", "kl"), [(0.0, 0.0), (1.5, 1.0), (0.5, 1e9)])
def test_it_pushes_down_even_at_the_edges(loss, kl):
    inputs = torch.tensor([loss, kl], requires_grad=True)
    (gradient,) = torch.autograd.grad(inverse_kl(*inputs, N, DELTA), inputs)
    assert all(0 < each < math.inf for each in gradient.tolist())


def test_it_never_waits_for_the_device():
    assert inverse_kl(*torch.zeros(2, device="meta"), N, DELTA).is_meta
