"""A sample through the streaming norm and back, as cpp:1024xf32, numpy:, torch: or autograd:."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

import torch
from harness import Entry, Options, Race, Reference
from native import Work
from results import EAGER
from torch import Tensor
from workloads import TRAINING, Workload

import normfuse as nf
import normfuse.torch

CALLERS = ["cpp", "numpy", "torch", "autograd"]
CASES = [f"{caller}:1024xf32" for caller in CALLERS]
WINDOW, CHECKED_SAMPLES, NATIVE_SAMPLES = 1000, 20, 1000


class Peer:
    """Eager, with in-place and fused operators, and with no autograd."""

    def __init__(self, width: int) -> None:
        self.mean, self.var, self.beta, self.dgamma, self.dbeta = torch.zeros(5, width)
        self.gamma, self.seen = torch.ones(width), 0

    def observe(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Moves the statistics, and gives the centred sample and the deviation."""
        self.seen = min(self.seen + 1, WINDOW)
        x = x.nan_to_num(0, 0, 0).clamp_(-1e6, 1e6)
        self.mean = torch.where(self.mean.isfinite(), self.mean, x).lerp_(x, 1 / self.seen)
        centred = x - self.mean
        self.var.nan_to_num_(0, 0, 0).clamp_min_(0).lerp_(centred * centred, 1 / self.seen)
        return centred, (self.var + 1e-10).sqrt_().clamp_min_(1e-4)

    def __call__(self, x: Tensor) -> Tensor:
        centred, sd = self.observe(x)
        gamma, beta = self.gamma.nan_to_num(1, 1, 1), self.beta.nan_to_num(0, 0, 0)
        self.normalized, self.scale = centred.div_(sd), gamma / sd
        return torch.addcmul(beta, gamma, self.normalized)

    def backward(self, dy: Tensor) -> Tensor:
        self.dgamma.addcmul_(dy, self.normalized)
        self.dbeta.add_(dy)
        return dy * self.scale


class PeerModule(Peer):
    """The same statistics, with autograd for the rest."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.gamma, self.beta = self.gamma.requires_grad_(), self.beta.clone().requires_grad_()

    def __call__(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            _, sd = self.observe(x)
        return torch.addcmul(self.beta, self.gamma, (x - self.mean) / sd)


def by_hand(layer: Any, x: Any, dy: Any) -> tuple[Any, Any]:
    return layer(x), layer.backward(dy)


def by_autograd(module: Any, x: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    y = module(x := x.detach().requires_grad_())
    y.backward(dy)
    return y.detach(), x.grad


def endless(sample: Callable[..., Any], inputs: Any) -> Callable[[], Any]:
    pairs = cycle([tuple(pair) for pair in inputs])
    return lambda: sample(*next(pairs))


def parse(text: str) -> Workload:
    workload = Workload.parse(text, dict.fromkeys(CALLERS, (1,)), [])
    if workload.dtype != "f32":
        raise ValueError("it needs f32")
    return workload


def from_python(sample: Callable[..., Any], layer: Any, inputs: Any) -> Entry:
    step = endless(partial(sample, layer), inputs)
    return Entry(step, checked=lambda: [step() for _ in range(CHECKED_SAMPLES)][-1])


def from_cpp(name: str, inputs: Tensor) -> Entry:
    work = Work(name, inputs, WINDOW)
    checked = partial(work, CHECKED_SAMPLES)
    return Entry(partial(work, NATIVE_SAMPLES), calls=NATIVE_SAMPLES, checked=checked)


def races(case: str, options: Options) -> Iterator[Race]:
    if TRAINING not in options.modes:
        return
    caller, (width,), *_ = parse(case)
    torch.manual_seed(0)
    inputs = torch.randn(8, 2, width)
    step = endless(partial(by_hand, Peer(width)), inputs)
    expected = [step() for _ in range(CHECKED_SAMPLES)][-1]
    race = Race(case, TRAINING, Reference(expected, 1e-5, 1e-5), options)
    if caller == "cpp":
        race.own(from_cpp("layer", inputs))
        race.peer("a plain loop", partial(from_cpp, "plain", inputs), is_optional=False)
        race.peer("with -fno-math-errno", partial(from_cpp, "vector", inputs), is_optional=False)
    elif caller == "autograd":
        race.own(from_python(by_autograd, normfuse.torch.StreamNorm(width, WINDOW), inputs))
        race.peer(EAGER, partial(from_python, by_autograd, PeerModule(width), inputs))
    else:
        own_inputs = inputs.numpy() if caller == "numpy" else inputs
        race.own(from_python(by_hand, nf.StreamNorm(width, WINDOW), own_inputs))
        race.peer(EAGER, partial(from_python, by_hand, Peer(width), inputs))
    yield race
