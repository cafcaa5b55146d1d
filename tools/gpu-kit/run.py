"""Checks the GPU kernels against float64, times them beside their peers, and writes a report."""

from __future__ import annotations

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

import checking
import runtime
import timing
import torch
from cases import Case, Schedule, label_of, select
from problem import Problem
from sanitizing import sanitize

STEPS = ("check", "time", "sanitizer", "eager", "compile")
DIRECTIONS = ("forward", "backward")
# The simulator and the sanitizer are slow, so they get fewer rows.
FEW_ELEMENTS = 1 << 16
SANITIZER_SECONDS = 120


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, sim:sm_90a or sim:sm_80")
    parser.add_argument("--cases", default="", help="a regular expression over the cases' names")
    parser.add_argument("--skip", nargs="+", default=[], choices=STEPS[1:], metavar="STEP",
                        help=f"any of {', '.join(STEPS[1:])}")  # fmt: skip
    parser.add_argument("--small", action="store_true", help="check few rows, and time nothing")
    parser.add_argument("--seconds", type=float, default=440, help="start no peer after this")
    parser.add_argument("-o", "--report", default="report.json")
    options = parser.parse_args()
    if options.device.startswith("sim"):
        if options.device not in ("sim", "sim:sm_90a", "sim:sm_80"):
            parser.error(f"there is no simulated card {options.device}")
        options.small = True
    if options.small:
        options.skip = STEPS[1:]
    return options


def problems_of(case: Case, device: runtime.Device) -> list[Problem]:
    torch.backends.cuda.matmul.fp32_precision = "tf32" if case.is_tf32 else "ieee"
    first = Problem(case, device)
    count = timing.count_buffers(first.least_bytes("forward"))
    return [first, *(Problem(case, device, seed=seed) for seed in range(1, count))]


def run_case(
    case: Case, schedules: list[Schedule], device: runtime.Device, options: argparse.Namespace
) -> dict[str, Any]:
    """Checks each schedule, and times those that pass."""
    is_timed = case.is_timed and "time" not in options.skip
    most_elements = FEW_ELEMENTS if options.small else None
    problems = problems_of(case, device) if is_timed else [Problem(case, device, most_elements)]
    exact = checking.exact_outputs(problems[0])
    entry: dict[str, Any] = {"schedules": {}}
    for schedule in schedules:
        try:
            function = runtime.load(case.bundle(schedule), case.function)
            launches = [problem.launches(function) for problem in problems]
            found = checking.check(launches[0], exact, problems[0])
            found["kernels"] = {d: launches[0][d].schedules for d in DIRECTIONS}
            if is_timed and not found["faults"]:
                found["us"] = {d: timing.microseconds([s[d] for s in launches]) for d in DIRECTIONS}
        except runtime.Error as error:
            found = {"faults": [str(error)]}
        entry["schedules"][label_of(schedule)] = found
        for fault in found["faults"]:
            print(f"FAIL {case.name} {label_of(schedule)}: {fault}", flush=True)
    if is_timed and case.is_attention and not case.is_decoding:
        entry["attention_flops"] = {d: problems[0].attention_flops(d) for d in DIRECTIONS}
        entry["peers_us"] = {"sdpa": timing.peer_times("eager", problems)}
    elif is_timed and case.has_products and not case.is_decoding:
        entry["flops"] = {d: problems[0].product_flops(d) for d in DIRECTIONS}
        entry["peers_us"] = {"cublas": timing.cublas_times(problems)}
    elif is_timed:
        entry["bytes"] = {d: problems[0].least_bytes(d) for d in DIRECTIONS}
        entry["peers_us"] = {"copy": {d: timing.copy_time(entry["bytes"][d]) for d in DIRECTIONS}}
    return entry


def print_times(cases: dict[str, Any], work: str, unit: str, limit: str) -> None:
    """The cases that count their `work`, beside the peer that is their `limit`."""
    entries = {name: entry for name, entry in cases.items() if work in entry}
    if entries:
        print(f"{'case':55}{'us':>8}{unit:>8}{'of ' + limit:>10}{'eager':>8}{'compile':>8}  best")
    for name, entry in entries.items():
        timed = {label: found["us"] for label, found in entry["schedules"].items() if "us" in found}
        for direction in DIRECTIONS if "default" in timed else ():
            peers = {peer: times[direction] for peer, times in entry["peers_us"].items()}
            ours = timed["default"][direction]
            best_time, best = min((times[direction], label) for label, times in timed.items())
            print(
                f"{name:46}{direction:9}{ours:8.1f}{entry[work][direction] / ours / 1e6:8.2f}"
                f"{peers[limit] / ours:10.0%}"
                + "".join(f"{peers[p]:8.1f}" if p in peers else f"{'-':>8}" for p in STEPS[3:])
                + (f"  {best} {best_time:.1f}" if best != "default" else "")
            )


def run_all(options: argparse.Namespace, device: runtime.Device, report: dict[str, Any]) -> None:
    deadline = time.monotonic() + options.seconds
    built = json.loads((runtime.FOLDER / "manifest.json").read_text())
    cases = [case for case in select(options.cases) if case.name in built]
    if not cases:
        raise runtime.Error(f"no case of this kit matches {options.cases!r}")
    if options.small:
        report["too_large"] = [case.name for case in cases if not case.can_be_small]
        cases = [case for case in cases if case.can_be_small]
    for case in cases:
        report["cases"][case.name] = run_case(case, built[case.name], device, options)

    if "sanitizer" not in options.skip:
        again = [__file__, "--small", f"--device={options.device}", f"--cases={options.cases}"]
        report["sanitizer"] = sanitize([*again, "-o", "/dev/null"], SANITIZER_SECONDS)
        for tool, found in report["sanitizer"].items():
            print(f"{tool}: {found['status']}\n{found.get('output', '')}".strip(), flush=True)

    timed = [case for case in cases if "peers_us" in report["cases"][case.name]]
    for peer in (peer for peer in STEPS[3:] if peer not in options.skip):
        for case in timed:
            if peer == "compile" and case.states:
                continue  # It would unroll every step.
            if time.monotonic() > deadline:
                report["out_of_time"].append(f"{peer} {case.name}")
                continue
            times = timing.peer_times(peer, problems_of(case, device))
            report["cases"][case.name]["peers_us"][peer] = times
    print_times(report["cases"], "bytes", "TB/s", "copy")
    print_times(report["cases"], "flops", "TFLOP/s", "cublas")
    print_times(report["cases"], "attention_flops", "TFLOP/s", "sdpa")


def main() -> int:
    options, start = parse_options(), time.monotonic()
    report: dict[str, Any] = {"passed": False, "cases": {}, "sanitizer": {}, "out_of_time": []}
    try:
        device = runtime.Device(options.device)
        report |= {"device": "simulator", "target": device.target, "torch": torch.__version__}
        if device.is_card:
            torch.cuda.set_device(device.memory.index or 0)
            torch.cuda.set_stream(torch.cuda.Stream())
            report["device"] = torch.cuda.get_device_name()
        run_all(options, device, report)
        checks = [
            found for case in report["cases"].values() for found in case["schedules"].values()
        ]
        failed = sum(bool(found["faults"]) for found in checks)
        failed += sum(found["status"] == "failed" for found in report["sanitizer"].values())
        report["passed"] = not failed
        print(
            f"{report['device']}, {device.target}: {len(checks)} bundles checked, {failed} failed"
        )
    except runtime.Error as error:
        print(f"error: {error}", file=sys.stderr)
    finally:
        # A fault on the card ends the run, and what was found until then is worth keeping.
        report["seconds"] = round(time.monotonic() - start, 1)
        Path(options.report).write_text(json.dumps(report, indent=1) + "\n")
    return 0 if report["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
