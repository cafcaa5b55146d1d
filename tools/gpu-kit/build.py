"""Fills a folder with the runtime, the bundles of every case, and the scripts that run them."""

from __future__ import annotations

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cases import Case, Schedule, label_of, select

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
MANIFEST = "manifest.json"
MAX_BYTES = 64 << 20


def compile_bundle(case: Case, schedule: Schedule, targets: str, folder: Path) -> str | None:
    """Gives the compiler's message if it fails."""
    command = [BUILD / "bin/normfuse", "compile", HERE / "kernels.fuse", case.function]
    options = ["--backward", "--emit=bundle", f"--target={targets}"]
    options += [f"--schedule={key}={value}" for key, value in schedule.items()]
    options += ["--precision=tf32"] if case.is_tf32 else []
    packed = folder / case.bundle(schedule)
    plain = packed.with_suffix("")
    done = subprocess.run(
        [*map(str, command), *case.types(), *options, "-o", str(plain)],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        return f"{case.name} {label_of(schedule)}: {done.stderr.strip()}"
    # PTX is text, and shrinks to about a sixth.
    packed.write_bytes(gzip.compress(plain.read_bytes(), compresslevel=6, mtime=0))
    plain.unlink()
    return None


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-kit", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=BUILD / "gpu-kit")
    parser.add_argument("--cases", default="", help="a regular expression over the cases' names")
    parser.add_argument("--targets", default="sm_90a,sm_80")
    parser.add_argument("--no-candidates", action="store_true", help="default schedules only")
    options = parser.parse_args()
    folder, cases = options.output, select(options.cases)
    if not cases:
        parser.error(f"no case matches {options.cases!r}")
    if folder.exists() and any(folder.iterdir()) and not (folder / MANIFEST).exists():
        parser.error(f"{folder} holds files, and is not a kit")

    (folder / "bundles").mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).write_text("{}")
    for stale in folder.glob("bundles/*.nfb*"):
        stale.unlink()
    for file in [*HERE.glob("*.py"), HERE / "kernels.fuse", BUILD / "lib/libnormfuse_runtime.so"]:
        if file.name != Path(__file__).name:
            shutil.copy(file, folder)

    built = {case.name: case.schedules[: 1 if options.no_candidates else None] for case in cases}
    jobs = [(case, schedule) for case in cases for schedule in built[case.name]]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = [pool.submit(compile_bundle, *job, options.targets, folder) for job in jobs]
        errors = [error for outcome in outcomes if (error := outcome.result())]
    size = sum(file.stat().st_size for file in folder.rglob("*"))
    if size > MAX_BYTES:
        errors.append(f"the kit takes {size} bytes, over its limit of {MAX_BYTES}")
    if errors:
        print(*(f"error: {error}" for error in errors), sep="\n", file=sys.stderr)
        return 1
    (folder / MANIFEST).write_text(json.dumps(built, indent=1))
    print(f"{folder}: {len(jobs)} bundles, {size / 2**20:.1f} MiB. Copy it, and run its run.py.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
