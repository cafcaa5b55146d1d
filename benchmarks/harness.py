"""A race: contenders are checked against one result, and then timed in turns."""

from __future__ import annotations

import contextlib
import ctypes
import math
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from results import COPY, OWN, Row
from torch import Tensor

Step = Callable[[], Any]


class Unsupported(Exception):
    """A peer has no such operation."""


@dataclass(frozen=True)
class Options:
    peers: frozenset[str]
    modes: frozenset[str]
    rounds: int
    turn_seconds: float


@dataclass(frozen=True)
class Entry:
    step: Step
    # Whose threads it runs on. PyTorch, oneDNN and normfuse on PyTorch's tensors share theirs.
    pool: str = "OpenMP"
    # How many times a step does the case's work.
    calls: float = 1
    # Gives the results to check, where the step does not.
    checked: Step | None = None
    # Whether a step returns its own seconds, and so runs once in a turn.
    times_itself: bool = False

    def turn(self, seconds: float) -> float:
        """The median time of the case's work, over at least three steps unless they are long."""
        if self.times_itself:
            return float(self.step())
        step = self.step
        start = time.perf_counter()
        step()
        first = time.perf_counter() - start
        # Reading the clock would be a good part of a short step.
        batch, least = range(max(1, int(1e-4 / first))), 3 if first < 0.1 else 1
        clock = [time.perf_counter()]
        while len(clock) <= least or clock[-1] - clock[0] < seconds:
            for _ in batch:
                step()
            clock.append(time.perf_counter())
        return statistics.median(map(float.__sub__, clock[1:], clock)) / len(batch) / self.calls


@dataclass(frozen=True)
class Reference:
    """Errors are in the Euclidean norm, and relative to that of each exact tensor."""

    tensors: Sequence[Tensor]
    tolerance: float
    peer_tolerance: float
    # The least size that an element counts for, where the exact result cancels to nothing.
    floor: float = 0

    def error_of(self, found: Any) -> float:
        """The worst of any tensor; NaN if any has one."""
        errors = []
        for tensor, exact in zip(as_tuple(found), self.tensors, strict=True):
            tensor = torch.as_tensor(tensor).detach().reshape(exact.shape)
            # In pieces, since a whole difference in float64 can take gigabytes.
            rows = max(1, len(exact) * 2**18 // exact.numel())
            pieces = zip(tensor.split(rows), exact.split(rows), strict=True)
            norms = torch.tensor([[(a - b).norm(), b.norm()] for a, b in pieces]).norm(dim=0)
            errors.append(norms[0] / max(norms[1], self.floor * math.sqrt(exact.numel())))
        return float(torch.stack(errors).max())


class Race:
    def __init__(self, case: object, mode: str, reference: Reference | None, options: Options):
        self.row = Row(str(case), mode)
        self.reference, self.options = reference, options
        self.entries: list[tuple[str, Entry]] = []

    def own(self, entry: Entry, name: str = OWN) -> None:
        if complaint := self._check(entry, is_own=True):
            self.row.failure = f"{name} has {complaint}"
        self.entries.append((name, entry))

    def peer(self, name: str, make: Callable[[], Entry], *, is_optional: bool = True) -> None:
        """A peer that enters in several ways gets its best time. A wrong one does not count."""
        if is_optional and name not in self.options.peers:
            return
        try:
            entry = make()
        except Unsupported as reason:
            if name not in self.row.peers:
                self.row.absent[name] = str(reason)
            return
        if complaint := self._check(entry, is_own=False):
            self.row.wrong[name] = complaint
            self.entries.append((f"{name}, wrong", entry))
            return
        self.entries.append((name, entry))
        self.row.absent.pop(name, None)
        if name not in self.row.peers:
            self.row.peers.append(name)

    def limit(self, name: str, entry: Entry) -> None:
        self.entries.append((name, entry))

    def limit_by_copy(self) -> None:
        source = torch.ones(max(1, self.row.bytes // 8))
        target = torch.empty_like(source)
        self.limit(COPY, Entry(lambda: target.copy_(source)))

    def run(self) -> Row:
        """A contender's time is its lowest over the rounds."""
        pool, best = "OpenMP", self.row.seconds
        for _ in range(0 if self.row.failure else self.options.rounds):
            for name, entry in self.entries:
                if entry.pool != pool:
                    wait_for_idle_threads()
                pool = entry.pool
                best[name] = min(best.get(name, math.inf), entry.turn(self.options.turn_seconds))
        if any(entry.pool != "OpenMP" for _, entry in self.entries):
            wait_for_idle_threads()
        return self.row

    def _check(self, entry: Entry, is_own: bool) -> str:
        if self.reference is None:
            return ""
        if entry.checked and not entry.times_itself:
            error = self.reference.error_of(entry.checked())
            entry.step()  # It may have a program of its own to compile.
        else:
            error = self.reference.error_of((entry.checked or entry.step)())
        if entry.pool != "OpenMP":
            wait_for_idle_threads()
        bound = self.reference.tolerance if is_own else self.reference.peer_tolerance
        return "" if error <= bound else f"a relative error of {error:.2g}"


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def wait_for_idle_threads() -> None:
    """A pool's threads spin after their work, and would take cores from the next pool's."""

    def is_running(task: Path) -> bool:
        with contextlib.suppress(OSError):  # The thread may have ended.
            return (task / "stat").read_text().rpartition(")")[2].split()[0] == "R"
        return False

    deadline, own = time.monotonic() + 5, str(threading.get_native_id())
    while any(is_running(task) for task in Path("/proc/self/task").iterdir() if task.name != own):
        if time.monotonic() > deadline:
            raise SystemExit("error: idle threads never stop spinning; unset OMP_WAIT_POLICY")
        time.sleep(0.001)


M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4


def keep_freed_memory() -> None:
    """Otherwise page faults on fresh results cost every contender more than its kernel."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, -1)


def give_back_freed_memory() -> None:
    """So that resident memory follows what is in use. It spoils the process for timing."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_TRIM_THRESHOLD, 128 << 10)
    libc.mallopt(M_MMAP_THRESHOLD, 16 << 10)
    libc.mallopt(M_MMAP_MAX, 1 << 20)
    libc.malloc_trim(0)
