"""Runs the cases of a suite, and keeps what they give.

A suite is a module with its usual `CASES`, `parse(case)`, and `races(case, options)`.
"""

from __future__ import annotations

import importlib
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import machine
import report
import sweep
import torch
from harness import Options, keep_freed_memory
from results import OWN, Results, Row

import normfuse


def new_results(suite: str, peers: list[str]) -> Results:
    capability, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    where = f"{machine.processor()} ({capability}), {threads} thread{'s' * (threads > 1)}"
    results = Results(suite, where, machine.cache_bytes(), {}, {})
    for peer in peers:
        try:
            results.versions[peer] = machine.version_of(peer)
        except (ImportError, OSError) as error:
            results.missing[peer] = str(error)
    return results


def lost_cases(results: Results) -> list[str]:
    rows = [row for row in results.rows if row.is_lost]
    if results.suite == "sweep":
        rows += [row for _, *pair in sweep.steep(results) for row in pair]
    return list(dict.fromkeys(row.case for row in rows))


def run_case(suite: str, options: Options, case: str) -> list[Row]:
    keep_freed_memory()
    try:
        return [race.run() for race in importlib.import_module(suite).races(case, options)]
    except normfuse.Error as error:
        return [Row(case, "any", failure=str(error))]


def rows_by_case(suite: str, cases: list[str], options: Options) -> Iterator[list[Row]]:
    """Cases that need other environment variables run in a process of their own, afterwards."""
    groups: dict[tuple[tuple[str, str], ...], list[str]] = {(): []}
    for case in cases:
        variables = sweep.environment(case) if suite == "sweep" else {}
        groups.setdefault(tuple(variables.items()), []).append(case)
    run = partial(run_case, suite, options)
    yield from map(run, groups.pop(()))
    for environment, group in groups.items():
        process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with mock.patch.dict(os.environ, environment), process:
            yield from (process.submit(run, case).result() for case in group)


def outcome(row: Row) -> str:
    if row.failure or not row.seconds:
        return f"{row.mode} {'FAILED' if row.failure else 'checked'}"
    ratio = f" x{row.speed_up:.2f}" if row.speed_up else ""
    return f"{row.mode} {report.duration(row.seconds[OWN])}{ratio}"


def run(results: Results, cases: list[str], options: Options, folder: Path) -> None:
    """Adds to the results, and writes them even if it is interrupted."""
    start, suite = time.monotonic(), results.suite
    results.rows = [row for row in results.rows if not (row.failure and row.case in cases)]
    try:
        for done, rows in enumerate(rows_by_case(suite, cases, options), 1):
            results.update(rows)
            if rows:
                place = f"[{suite} {done}/{len(cases)}, {time.monotonic() - start:.0f} s]"
                print(place, rows[0].case, ", ".join(map(outcome, rows)), file=sys.stderr)
    finally:
        text = report.markdown(results)
        print(text, flush=True)
        if options.rounds and results.rows:
            write(results, text, folder / suite)


def write(results: Results, text: str, stem: Path) -> None:
    results.save(stem.with_suffix(".json"))
    stem.with_suffix(".md").write_text(text)
    try:
        if any(row.seconds for row in results.rows):
            report.plot(results, stem.with_suffix(".png"))
    except ImportError as error:
        print(f"There is no plot: {error}", file=sys.stderr)
    print(f"Wrote {stem}.*", file=sys.stderr)
