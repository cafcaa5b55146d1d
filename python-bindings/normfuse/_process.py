"""Settings and counters of the whole process."""

from __future__ import annotations

import os
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

from . import _core


class Stats(NamedTuple):
    compilations: int
    compile_seconds: float


def stats() -> Stats:
    """The programs that this process has compiled, and the time they took."""
    return Stats(*_core.stats())


@dataclass(frozen=True)
class CacheInfo:
    folder: Path | None
    limit_bytes: int
    hits: int
    writes: int


def cache_info() -> CacheInfo:
    """The disk cache's settings, and the programs that this process has read from it and added."""
    folder, limit_bytes, hits, writes = _core.cache_info()
    return CacheInfo(Path(os.fsdecode(folder)) if folder else None, limit_bytes, hits, writes)


def set_num_threads(n: int | None) -> None:
    """Sets the threads of CPU kernels. With None they follow PyTorch, or the usable CPUs."""
    if n is not None and not (isinstance(n, Integral) and 1 <= n <= _core.MAX_THREADS):
        raise _core.Error(f"n must be None or an int from 1 to {_core.MAX_THREADS}, not {n!r}")
    _core.set_num_threads(int(n or 0))


def is_latched_off(device: str) -> bool:
    """Whether `device` gave a wrong result or refused a launch, so that guarded work avoids it."""
    return _core.is_latched_off(str(device))
