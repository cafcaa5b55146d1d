"""Compiles a norm, written as a formula, to fused forward and backward kernels."""

from . import sim
from ._checkpoints import load_checkpoint, save_checkpoint
from ._constant import constant
from ._core import VERSION as __version__
from ._core import Constant, Error, Explanation
from ._decorator import kernel
from ._module import Kernel, Module, load, parse
from ._optimizers import SGD, Adam, AdamW, Optimizer
from ._process import CacheInfo, Stats, cache_info, is_latched_off, set_num_threads, stats
from ._stream import Diagnostics, Spread, StreamNorm
from ._vjp import Pullback, vjp

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CacheInfo",
    "Constant",
    "Diagnostics",
    "Error",
    "Explanation",
    "Kernel",
    "Module",
    "Optimizer",
    "Pullback",
    "Spread",
    "Stats",
    "StreamNorm",
    "__version__",
    "cache_info",
    "constant",
    "is_latched_off",
    "kernel",
    "load",
    "load_checkpoint",
    "parse",
    "save_checkpoint",
    "set_num_threads",
    "sim",
    "stats",
    "vjp",
]
