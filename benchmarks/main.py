"""Times normfuse on the CPU beside its peers, and writes JSON, Markdown and a plot for each suite.

After a suite, name cases as in its table to time those in place of the usual ones:

  scripts/benchmark norms rms:64x4096xbf16 products --without compile
"""

from __future__ import annotations

import argparse
import importlib
import os
import re
import sys
from pathlib import Path

import machine
from results import COMPILED, EAGER, ONEDNN, ONNX, OPENBLAS, Results

SUITES = ["norms", "products", "attention", "decoder", "streaming", "overhead", "sweep"]
PEERS = {
    "eager": EAGER,
    "compile": COMPILED,
    "onednn": ONEDNN,
    "onnxruntime": ONNX,
    "openblas": OPENBLAS,
}
MODES = ["forward", "training", "constant"]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "scripts/benchmark", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("words", nargs="*", metavar="SUITE [CASE...]", help=f"{', '.join(SUITES)}; default: all")
    add(
        "--peers",
        nargs="+",
        choices=PEERS,
        default=list(PEERS),
        metavar="PEER",
        help=", ".join(PEERS),
    )
    add("--without", nargs="+", choices=PEERS, default=[], metavar="PEER", help="leave these out")
    add("--modes", nargs="+", choices=MODES, default=MODES, metavar="MODE", help=", ".join(MODES))
    add("--match", default="", metavar="REGEX", help="only the cases that contain it")
    add("--lost", action="store_true", help="only the cases lost in --output, which is updated")
    add("--update", action="store_true", help="keep the other cases that --output has")
    add("--full", action="store_true", help="the sweep with six times the points")
    add("--list", action="store_true", help="print the cases, and run nothing")
    add("--prepare", action="store_true", help="check and fill the disk caches, and time nothing")
    add("--rounds", type=int, default=3, help="turns of each contender (default: 3)")
    add("--turn", type=float, metavar="MS", help="a turn's least length (default: 30; sweep: 2)")
    add(
        "--output",
        type=Path,
        default=Path(__file__).parents[1] / "build/benchmarks/results",
        metavar="FOLDER",
        help="default: build/benchmarks/results",
    )
    return parser


def chosen_cases(words: list[str], is_full: bool) -> dict[str, list[str]]:
    chosen: dict[str, list[str]] = {}
    suite = ""
    for word in words or SUITES:
        if word in SUITES:
            chosen.setdefault(suite := word, [])
        elif not suite or ":" not in word:
            raise ValueError(f"'{word}' is not a suite; there are {', '.join(SUITES)}")
        else:
            try:
                importlib.import_module(suite).parse(word)
            except ValueError as error:
                raise ValueError(f"'{word}' is not a case of {suite}: {error}") from None
            chosen[suite].append(word)
    for suite, cases in chosen.items():
        module = importlib.import_module(suite)
        cases += (
            [] if cases else module.FULL_CASES if is_full and suite == "sweep" else module.CASES
        )
    return chosen


def main(argv: list[str]) -> int:
    parser = make_parser()
    arguments = parser.parse_args(argv)
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1; --prepare times nothing")
    # Both must come before NumPy and PyTorch. OpenBLAS's idle threads would spin for 0.1 s.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")
    machine.load_newest_cxx_library()
    import suites
    from harness import Options

    try:
        chosen, pattern = chosen_cases(arguments.words, arguments.full), re.compile(arguments.match)
        arguments.output.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError, re.error) as error:
        parser.error(str(error))
    peers = [PEERS[name] for name in arguments.peers if name not in arguments.without]
    has_failed = has_run = False
    for suite, cases in chosen.items():
        results = suites.new_results(suite, [p for p in peers if suite != "sweep" or p == EAGER])
        earlier = arguments.output / f"{suite}.json"
        if (arguments.lost or arguments.update) and earlier.exists():
            kept = Results.load(earlier)
            if kept.machine != results.machine:
                parser.error(f"{earlier} is from {kept.machine}, and this is {results.machine}")
            results.rows, results.cache_bytes = kept.rows, kept.cache_bytes
        elif arguments.lost:
            parser.error(f"--lost needs {earlier}, from an earlier run")
        options = Options(
            peers=frozenset(results.versions),
            modes=frozenset(arguments.modes),
            rounds=0 if arguments.prepare else arguments.rounds,
            turn_seconds=(arguments.turn or (2 if suite == "sweep" else 30)) / 1e3,
        )
        results.versions = (kept.versions if results.rows else {}) | results.versions
        cases = list(
            filter(pattern.search, suites.lost_cases(results) if arguments.lost else cases)
        )
        has_run |= bool(cases)
        if arguments.list:
            print(*(f"{suite} {case}" for case in cases), sep="\n")
        elif cases:
            suites.run(results, cases, options, arguments.output)
            has_failed |= any(row.failure for row in results.rows)
    if not has_run:
        print("No case was chosen.", file=sys.stderr)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
