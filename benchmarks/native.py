"""The contenders and the limit that are written in C++."""

from __future__ import annotations

import ctypes
import functools
import weakref
from ctypes import c_bool, c_char_p, c_double, c_int, c_void_p
from pathlib import Path

import torch
from harness import Entry, Race
from results import PEAK
from torch import Tensor

LIBRARY = Path(__file__).parents[1] / "build/benchmarks/libbenchmark-native.so"


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(LIBRARY))
    loaded.createWork.argtypes, loaded.createWork.restype = [c_char_p, c_int, c_int], c_void_p
    loaded.runWork.argtypes = [c_void_p, c_int, c_void_p, c_int, c_int, c_void_p]
    loaded.runWork.restype = c_bool
    loaded.destroyWork.argtypes = [c_void_p]
    loaded.spinFlops.argtypes, loaded.spinFlops.restype = [c_int, c_bool], c_double
    return loaded


class Work:
    """A contender of native.cpp, going round `inputs` of [pairs, 2, width]."""

    def __init__(self, name: str, inputs: Tensor, window: int = 0) -> None:
        self.name, self.inputs, self.outputs = name, inputs, torch.zeros_like(inputs[0])
        self.handle = library().createWork(name.encode(), inputs.shape[2], window)
        if not self.handle:
            raise RuntimeError(f"cannot create the C++ contender '{name}'")
        weakref.finalize(self, library().destroyWork, self.handle)

    def __call__(self, calls: int) -> tuple[Tensor, ...]:
        pairs, _, width = self.inputs.shape
        inputs, outputs = self.inputs.data_ptr(), self.outputs.data_ptr()
        if not library().runWork(self.handle, calls, inputs, pairs, width, outputs):
            raise RuntimeError(f"the C++ contender '{self.name}' failed")
        return tuple(self.outputs)


def limit_by_arithmetic(race: Race, flops: int, dtype: str) -> None:
    race.row.flops = flops
    spin = functools.partial(library().spinFlops, torch.get_num_threads(), dtype == "bf16")
    race.limit(PEAK, Entry(spin, pool=PEAK, calls=spin() / flops))
