"""Measures how compile time and memory grow with the layers of one function."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import normfuse as nf

ROWS, WIDTH = 64, 256
# What a layer adds to x, and the shape of each of its weights.
LAYERS: dict[str, tuple[str, dict[str, tuple[int, ...]]]] = {
    "norms": ("rms_norm(x, g[i])", {"g": (WIDTH,)}),
    "MLP layers": (
        "gelu(rms_norm(x, g[i]) @ up[i]) @ down[i]",
        {"g": (WIDTH,), "up": (WIDTH, 2 * WIDTH), "down": (2 * WIDTH, WIDTH)},
    ),
}


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(kind: str, depth: int) -> str:
    branch, shapes = LAYERS[kind]
    weights = {name: np.zeros((depth, *shape), np.float32) for name, shape in shapes.items()}
    parameters = ", ".join(f"{name}: Tensor{list(each.shape)}" for name, each in weights.items())
    model = nf.parse(f"""
def model(x: Tensor[N, {WIDTH}], {parameters}):
    for i in range({depth}):
        x = x + {branch}
    return x
""").model
    start = time.process_time()
    model.explain(np.zeros((ROWS, WIDTH), np.float32), **weights)
    return f"{time.process_time() - start:.3g} s, {peak_mib():.0f} MiB"


def measure_in_new_process(kind: str, depth: int) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, kind, depth).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("depths", nargs="*", type=int, default=[10, 30, 100])
    depths = parser.parse_args().depths
    os.environ["NORMFUSE_CACHE_DIR"] = "off"
    print("| One function with |" + "".join(f" {depth} layers |" for depth in depths))
    print("|---" * (len(depths) + 1) + "|")
    for kind in LAYERS:
        cells = (measure_in_new_process(kind, depth) for depth in depths)
        print(f"| {kind} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
