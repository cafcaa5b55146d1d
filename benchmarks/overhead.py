"""What is not the kernel: call:cpp, call:numpy, call:torch, and compile:, hit: or first_step:
before a case of the norms or of the decoder."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from unittest import mock

import decoder
import norms
import peers
import torch
from harness import Entry, Options, Race, Reference
from native import Work
from results import COMPILED, EAGER, OWN
from workloads import FORWARD, TRAINING, Problem, compiled, kernel_of

import normfuse

CALLERS = ["cpp", "numpy", "torch"]
NORMS = ["rms:512x4096xbf16", "layer:128x768xf32", "group_norm_silu:2x320x64x64xf32"]
CASES = [
    *(f"call:{caller}" for caller in CALLERS),
    *(f"compile:{case}" for case in NORMS + decoder.CASES),
    # Few rows, since a long step varies by more than a cache hit takes.
    *(f"hit:{case}" for case in [*NORMS, "decoder_layer:1x64x512x8x2048xf32"]),
    "first_step:layer:8192x768xf32",
]
# The kernel of so short a row takes nanoseconds, so the whole call bounds the cost over it.
WIDTH, NATIVE_CALLS = 16, 20_000


def parse(text: str) -> tuple[str, str]:
    kind, _, case = text.partition(":")
    if kind in ("compile", "hit", "first_step"):
        (decoder if case.startswith("decoder") else norms).parse(case)
    elif kind != "call" or case not in CALLERS:
        raise ValueError(
            f"it must be call:{', call:'.join(CALLERS)}, compile:, hit: or first_step:"
        )
    return kind, case


def problem_of(case: str) -> Problem:
    suite = decoder if case.startswith("decoder") else norms
    problem: Problem = suite.problem_of(suite.parse(case))
    return problem


def cached_call(case: str, caller: str, options: Options) -> Race:
    torch.manual_seed(0)
    inputs = torch.randn(1, 2, WIDTH)
    x, w = inputs[0]
    race = Race(case, FORWARD, Reference([peers.rms(x.double(), w.double())], 1e-5, 1e-5), options)
    if caller == "cpp":
        work = Work("call", inputs)
        race.own(Entry(lambda: work(NATIVE_CALLS)[0], calls=NATIVE_CALLS))
    elif caller == "numpy":
        race.own(Entry(partial(kernel_of("norms.fuse", "rms"), x.numpy(), w.numpy())))
    else:
        race.own(Entry(partial(kernel_of("norms.fuse", "rms"), x, w)))
        race.peer(EAGER, lambda: Entry(partial(peers.rms, x, w)))
    return race


def seconds_to_prepare(case: str, cache: str, must_compile: bool) -> float:
    """How much longer a new module's first training step takes than its second."""
    with mock.patch.dict(os.environ, NORMFUSE_CACHE_DIR=cache):
        problem = problem_of(case)
    step, before = problem.step(problem.kernel, TRAINING), normfuse.stats()
    clock = [time.perf_counter()]
    for _ in range(2):
        step()
        clock.append(time.perf_counter())
    if (normfuse.stats().compilations > before.compilations) != must_compile:
        raise RuntimeError(f"{case} {'compiled nothing' if must_compile else 'missed the cache'}")
    return (clock[1] - clock[0]) - (clock[2] - clock[1])


def first_step_seconds(case: str, name: str, cache: str) -> float:
    os.environ.update(NORMFUSE_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=cache)
    problem = problem_of(case)
    problem.step(problem.eager, TRAINING)()  # Starts PyTorch's threads and its autograd engine.
    start = time.perf_counter()
    problem.step(problem.kernel if name == OWN else compiled(problem.eager), TRAINING)()
    return time.perf_counter() - start


def in_new_process(case: str, name: str) -> float:
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as cache, process:
        return process.submit(first_step_seconds, case, name, cache).result()


def preparation(case: str, options: Options, cache: str) -> Race:
    kind, subject = parse(case)
    with mock.patch.dict(os.environ, NORMFUSE_CACHE_DIR=cache):
        problem = problem_of(subject)
    is_layer = subject.startswith("decoder")
    reference = decoder.reference_of(problem, TRAINING) if is_layer else problem.reference(True)
    takes_seconds = kind == "first_step" or (is_layer and kind == "compile")
    rounds = 1 if takes_seconds else options.rounds
    race = Race(case, TRAINING, reference, replace(options, rounds=rounds))
    if kind == "first_step":
        timed = partial(in_new_process, subject, OWN)
    else:
        timed = partial(
            seconds_to_prepare, subject, cache if kind == "hit" else "off", kind != "hit"
        )
    # The check also fills the cache.
    race.own(Entry(timed, checked=problem.step(problem.kernel, TRAINING), times_itself=True))
    if kind == "first_step":
        race.reference = None  # The norms check this peer, and here it would compile twice.
        peer = Entry(partial(in_new_process, subject, COMPILED), times_itself=True)
        race.peer(COMPILED, lambda: peer)
    return race


def races(case: str, options: Options) -> Iterator[Race]:
    kind, subject = parse(case)
    if kind == "call" and FORWARD in options.modes:
        yield cached_call(case, subject, options)
    elif kind != "call" and TRAINING in options.modes and options.rounds:
        with tempfile.TemporaryDirectory() as cache:
            yield preparation(case, options, cache)
