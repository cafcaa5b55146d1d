"""How a case is named, and the races that normfuse and PyTorch run on the same tensors."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from harness import Entry, Options, Race, Reference, Unsupported, as_tuple
from results import COMPILED, EAGER
from torch import Tensor

import normfuse

Function = Callable[..., Any]
FORWARD, TRAINING = "forward", "training"
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
# The most that a result may differ from float64.
TOLERANCES = {"f32": 1e-5, "bf16": 4e-3, "f16": 5e-4}


class Workload(NamedTuple):
    function: str
    sizes: tuple[int, ...]
    dtype: str
    flags: tuple[str, ...] = ()

    @classmethod
    def parse(
        cls, text: str, ranks: Mapping[str, Collection[int]], known_flags: Collection[str]
    ) -> Workload:
        """Reads `function:SIZExSIZExTYPE:flag`. `ranks` has each function's numbers of sizes."""
        function, tensor, *flags = text.split(":") if ":" in text else (text, "")
        *sizes, dtype = tensor.split("x")
        if function not in ranks:
            raise ValueError(f"the function must be one of {', '.join(ranks)}")
        if len(sizes) not in ranks[function] or not all(s.isdecimal() and int(s) for s in sizes):
            raise ValueError(f"it takes {' or '.join(map(str, ranks[function]))} positive sizes")
        if dtype not in DTYPES:
            raise ValueError(f"the type must be one of {', '.join(DTYPES)}")
        if not set(flags) <= set(known_flags):
            raise ValueError(f"the flags are: {', '.join(known_flags) or 'none'}")
        return cls(function, tuple(map(int, sizes)), dtype, tuple(flags))

    def __str__(self) -> str:
        return ":".join([self.function, "x".join(map(str, (*self.sizes, self.dtype))), *self.flags])


def kernel_of(source: str, function: str) -> Any:
    """From a new module, so that no case inherits a program with open sizes from another."""
    return getattr(normfuse.load(Path(__file__).with_name(source).resolve()), function)


def compiled(function: Function) -> Function:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not pick_vec_isa():
        raise Unsupported(f"it cannot vectorise with {os.environ.get('CXX', 'g++')}")
    result: Function = torch.compile(function, dynamic=False)
    return result


def train(function: Function, arguments: Sequence[Tensor], seeds: Sequence[Tensor]) -> Any:
    """The results, and then the gradients of the arguments that require one."""
    results = as_tuple(function(*arguments))
    wanted = [argument for argument in arguments if argument.requires_grad]
    return (*results, *torch.autograd.grad(results, wanted, seeds))


def widened(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [
        t.detach().double().requires_grad_(t.requires_grad) if t.is_floating_point() else t
        for t in tensors
    ]


def bytes_of(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


class Problem(NamedTuple):
    """A function in normfuse and in PyTorch. The arguments to train require gradients."""

    workload: Workload
    kernel: Function
    eager: Function
    arguments: list[Tensor]
    seeds: list[Tensor]
    # Multiples of the type's tolerance, for normfuse and for its peers.
    slack: tuple[float, float]

    @property
    def frozen(self) -> list[Tensor]:
        return [argument.detach() for argument in self.arguments]

    def reference(self, is_trained: bool) -> Reference:
        if is_trained:
            exact = train(self.eager, widened(self.arguments), widened(self.seeds))
        else:
            exact = as_tuple(self.eager(*widened(self.frozen)))
        own, peer = (TOLERANCES[self.workload.dtype] * factor for factor in self.slack)
        return Reference([tensor.detach() for tensor in exact], own, peer)

    def step(self, function: Function, mode: str) -> Callable[[], Any]:
        if mode == TRAINING:
            return partial(train, function, self.arguments, self.seeds)
        return partial(function, *self.frozen)

    def races(
        self,
        options: Options,
        modes: Sequence[str] = (FORWARD, TRAINING),
        reference: Reference | None = None,
    ) -> Iterator[Race]:
        """One for each mode, with normfuse and PyTorch entered."""
        if not (modes := [mode for mode in modes if mode in options.modes]):
            return
        reference = reference or self.reference(TRAINING in modes)
        if COMPILED in options.peers:
            torch.compiler.reset()
        for mode in modes:
            yield self._race(mode, reference, options)

    def _race(self, mode: str, reference: Reference, options: Options) -> Race:
        traffic = bytes_of(self.arguments) + bytes_of(self.seeds)
        if mode == TRAINING:
            traffic = 2 * traffic + bytes_of([a for a in self.arguments if a.requires_grad])
        else:
            reference = replace(reference, tensors=reference.tensors[: len(self.seeds)])
        race = Race(self.workload, mode, reference, options)
        race.row.bytes = traffic
        race.own(Entry(self.step(self.kernel, mode)))
        race.peer(EAGER, lambda: Entry(self.step(self.eager, mode)))
        race.peer(COMPILED, lambda: Entry(self.step(compiled(self.eager), mode)))
        return race
