"""Times the decoder layer of the examples on the CPU beside PyTorch; prints Markdown."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from cpu import keep_freed_memory, print_header, print_row, time_in_turns
from torch import Tensor
from torch.nn import functional
from workloads import error_of

import normfuse

BATCH, LENGTH, WIDTH, HIDDEN, HEADS = 8, 128, 512, 2048, 8
Layer = Callable[..., Tensor]


def attend(x: Tensor, source: Tensor, w: Tensor, is_causal: bool) -> Tensor:
    *projections, output = w.unbind()
    q, k, v = (
        (tokens @ weights).unflatten(-1, (HEADS, -1)).transpose(1, 2)
        for tokens, weights in zip((x, source, source), projections, strict=True)
    )
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)
    return mixed.transpose(1, 2).flatten(2) @ output


def peer(*tensors: Tensor, p: float) -> Tensor:
    x, memory, self_w, cross_w, w1, b1, w2, b2, gamma, beta = tensors

    def add_norm(x: Tensor, branch: Tensor, index: int) -> Tensor:
        total = x + functional.dropout(branch, p)
        return functional.layer_norm(total, (WIDTH,), gamma[index], beta[index])

    x = add_norm(x, attend(x, x, self_w, True), 0)
    x = add_norm(x, attend(x, memory, cross_w, False), 1)
    return add_norm(x, functional.linear(functional.linear(x, w1.T, b1).relu(), w2.T, b2), 2)


def arguments() -> list[Tensor]:
    torch.manual_seed(0)
    square, norms = (4, WIDTH, WIDTH), (3, WIDTH)
    weights = [square, square, (WIDTH, HIDDEN), (HIDDEN,), (HIDDEN, WIDTH), (WIDTH,)]
    return [
        *torch.randn(2, BATCH, LENGTH, WIDTH),
        *(torch.randn(shape) / WIDTH**0.5 for shape in weights),
        *torch.randn(2, *norms),
    ]


def train(layer: Layer, tensors: list[Tensor]) -> Sequence[Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    return list(torch.autograd.grad(layer(*leaves), leaves, tensors[0]))


def saved_by_peer(tensors: list[Tensor], p: float) -> int:
    """The bytes that autograd keeps, the arguments aside."""
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        train(partial(peer, p=p), tensors)
    given = {tensor.untyped_storage().data_ptr() for tensor in tensors}
    return sum(size for address, size in saved.items() if address not in given)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--dropout", type=float, default=0.1)
    options = parser.parse_args()
    keep_freed_memory()
    tensors, scalars = arguments(), {"heads": HEADS, "p": options.dropout, "seed": 7}
    own = normfuse.load(Path(__file__).parents[1] / "examples" / "decoder.fuse").decoder_layer
    exact = peer(*(tensor.double() for tensor in tensors), p=0)
    if not (error := error_of([own(*tensors, HEADS, 0.0, 7)], [exact])) <= 1e-4:
        sys.exit(f"the layer has a relative error of {error:.2g}")

    kernels = {"normfuse": own, "with a budget of 16 MiB": own.with_tape(budget=16 << 20)}
    layers: dict[str, Layer] = {name: partial(f, **scalars) for name, f in kernels.items()}
    layers["PyTorch eager"] = partial(peer, p=options.dropout)
    kept = [kernel.explain(*tensors, **scalars).tape_bytes for kernel in kernels.values()]
    kept.append(saved_by_peer(tensors, options.dropout))
    inference = time_in_turns({n: partial(f, *tensors) for n, f in layers.items()}, options.rounds)
    training = time_in_turns(
        {n: partial(train, f, tensors) for n, f in layers.items()}, options.rounds
    )
    print_header("", "Forward, ms", "Training, ms", "Kept, MiB")
    for name, size in zip(layers, kept, strict=True):
        times = (f"{seconds[name] * 1e3:.1f}" for seconds in (inference, training))
        print_row(name, *times, f"{size / 2**20:.1f}")


if __name__ == "__main__":
    main()
