"""Times a sample's forward and backward through nf.StreamNorm beside PyTorch; prints Markdown."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import torch
from cpu import print_header, print_row, time_in_turns
from torch import Tensor

import normfuse as nf
import normfuse.torch

WINDOW = 1000
PEER = "the same steps in PyTorch"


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


def report(width: int, rounds: int) -> None:
    torch.manual_seed(0)
    inputs = torch.randn(8, 2, width)
    module = normfuse.torch.StreamNorm(width, WINDOW)
    steps = {
        "`nf.StreamNorm`, NumPy": endless(
            partial(by_hand, nf.StreamNorm(width, WINDOW)), inputs.numpy()
        ),
        "`nf.StreamNorm`, PyTorch": endless(partial(by_hand, nf.StreamNorm(width, WINDOW)), inputs),
        PEER: endless(partial(by_hand, Peer(width)), inputs),
        "the module, with autograd": endless(partial(by_autograd, module), inputs),
        "PyTorch, with autograd": endless(partial(by_autograd, PeerModule(width)), inputs),
    }
    results = {name: [step() for _ in range(20)][-1] for name, step in steps.items()}
    for name, found in results.items():
        for ours, theirs in zip(found, results[PEER], strict=True):
            if not torch.allclose(torch.as_tensor(ours), theirs, rtol=1e-4, atol=1e-4):
                sys.exit(f"{name} differs from {PEER}")
    times = time_in_turns(steps, rounds)
    print_header(f"From Python, width {width}", "µs a sample", "Of PyTorch's time")
    for name, time in times.items():
        print_row(name, f"{time * 1e6:.1f}", f"{time / times[PEER]:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    report(options.width, options.rounds)
