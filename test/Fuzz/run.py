"""Writes each parser's first inputs, and runs the fuzzer on it. scripts/fuzz builds both first."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import safetensors.numpy

import normfuse as nf

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
NORMS = ROOT / "examples/norms.fuse"
ARRAYS = {"x": np.ones((2, 3), np.float32), "keep": np.ones(3, bool), "i": np.arange(2)}


def compile_to(path, source, *words):
    subprocess.run([BUILD / "bin/normfuse", "compile", source, *words, "-o", path], check=True)


def source(folder):
    """One function or example in each, since a short input is tried many more times."""
    texts = []
    for page in ROOT.glob("docs/*.md"):
        texts += re.findall(r"```python fuse\n(.*?)```", page.read_text(), re.DOTALL)
    for file in [*ROOT.glob("examples/*.fuse"), *ROOT.glob("lib/*/*.fuse")]:
        texts += file.read_text().split("\n\n\n")
    for number, text in enumerate(texts):
        (folder / f"{number}.fuse").write_text(text)


def types(folder):
    texts = (
        "?x8xbf16 8xi1 4xi64 8xf32 1e-5 -3 True 2 0x10",
        "x=2x3x4x5xf16:channels_last m=None i=?xi32:strided s=5xf64 n=1 b=False seed=-7",
        "2x3x4xf32:0,2,1",
    )
    for number, text in enumerate(texts):
        (folder / str(number)).write_text(text)


def npy(folder):
    arrays = [*ARRAYS.values(), np.ones((2, 3), ">f8", order="F"), np.float16(1)]
    for number, array in enumerate(arrays):
        with (folder / f"{number}.npy").open("wb") as file:
            np.lib.format.write_array(file, np.asanyarray(array), (number % 3 + 1, 0))


def archive(folder):
    safetensors.numpy.save_file(ARRAYS, folder / "plain.safetensors", {"format": "np"})
    np.savez(folder / "stored.npz", **ARRAYS)
    np.savez_compressed(folder / "deflated.npz", **ARRAYS)
    (folder / "index.json").write_text(json.dumps({"metadata": {}, "weight_map": {"x": "a"}}))


def bundle(folder):
    for target in ("cpu", "sm_90a"):
        words = "rms", "x=?x?xf32", "--backward", "--emit=bundle", f"--target={target}"
        compile_to(folder / f"{target}.nfb", NORMS, *words)


def checkpoint(folder):
    shutil.copy(ROOT / "test/Python/Inputs/stream-version1.safetensors", folder)
    for name, optimizer in (("sgd", nf.SGD(0.1)), ("adam", nf.Adam(0.1))):
        nf.StreamNorm(3, 4, optimizer=optimizer).save(folder / name)


def ptx(folder):
    kernels = ROOT / "tools/gpu-kit/kernels.fuse"
    calls = (
        "rms x=?x64xbf16 w=64xbf16 --backward",
        "row_softmax x=?x65536xf32",
        "product x=4096x64xf16 w=4096x64xf16",
    )
    for number, call in enumerate(calls):
        compile_to(folder / f"{number}.ptx", kernels, *call.split(), "--target=sm_90a")


PARSERS = {seed.__name__: seed for seed in (source, types, npy, archive, bundle, checkpoint, ptx)}


def fuzz(name, seconds):
    folder = BUILD / "fuzz" / name
    (folder / "inputs").mkdir(parents=True, exist_ok=True)
    PARSERS[name](folder / "inputs")
    options = f"-max_total_time={seconds}", "-timeout=25", f"-artifact_prefix={folder}/"
    with (folder / "log").open("w") as log:
        done = subprocess.run(
            [BUILD / "address/bin/normfuse-fuzz", *options, folder / "inputs"],
            env=os.environ | {"NORMFUSE_FUZZ": name},
            stderr=log,
        )
    last = (folder / "log").read_text(errors="replace").splitlines()[-1]
    print(f"{name}: {f'FAILED, see {folder}/log' if done.returncode else last}", flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("seconds", nargs="?", type=int, default=600)
    parser.add_argument("parsers", nargs="*", help=f"any of {', '.join(PARSERS)}")
    options = parser.parse_args()
    if unknown := set(options.parsers) - set(PARSERS):
        parser.error(f"there is no parser {unknown.pop()}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(
            pool.map(lambda name: fuzz(name, options.seconds), options.parsers or PARSERS)
        )
    return 0 if all(passed) else 1


if __name__ == "__main__":
    os.environ["NORMFUSE_CACHE_DIR"] = "off"
    sys.exit(main())
