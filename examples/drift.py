"""A linear model follows a drifting, badly scaled stream, with and without the streaming norm."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

import normfuse as nf

WIDTH, WINDOW = 16, 500
RATES = [10.0**power for power in range(-7, 0)]


def stream(count: int) -> tuple[Any, Any]:
    """Sensors whose scales span a million, and whose gains and offsets wander; and the target."""
    random = np.random.default_rng(0)
    signal = random.standard_normal((count, WIDTH))
    target = signal @ random.choice([-1, 1], WIDTH) / WIDTH**0.5
    time = np.arange(count)[:, None] / 5000
    gain = np.logspace(-3, 3, WIDTH) * 2 ** np.sin(time + random.uniform(0, 7, WIDTH))
    readings = gain * (signal + np.sin(time + random.uniform(0, 7, WIDTH)))
    return readings.astype(np.float32), target + 0.1 * random.standard_normal(count)


def follow(readings: Any, targets: Any, lr: float, norm: nf.StreamNorm | None) -> float:
    """Predicts each sample, then learns from it. Gives the RMS error over the second half."""
    w, b = np.zeros(WIDTH, np.float32), np.zeros(1, np.float32)
    optimizer, errors = nf.Adam(lr), []
    for x, target in zip(readings, targets, strict=True):
        h = norm(x) if norm else x
        error = (h @ w + b - target).astype(np.float32)
        if norm:
            norm.backward(error * w)
            norm.step()
        optimizer.step([w, b], [error * h, error])
        errors.append(float(error[0]))
    return float(np.sqrt(np.mean(np.square(errors[len(errors) // 2 :]))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--device", default="cpu", choices=["cpu", "sim"])
    options = parser.parse_args()
    if options.samples < 1:
        parser.error("--samples must be at least 1")
    readings, targets = stream(options.samples)

    error, lr = min((follow(readings, targets, lr, None), lr) for lr in RATES)
    print(f"error without the layer: {error:.3f} (the best of {len(RATES)} rates, {lr:g})")
    norm = nf.StreamNorm(WIDTH, WINDOW, nf.Adam(lr=1e-3), device=options.device)
    print(f"error with the layer:    {follow(readings, targets, 3e-3, norm):.3f}")
    found = norm.diagnostics()
    print(f"the noise is 0.100; variances span {found.var.min:.1e} to {found.var.max:.1e}")


if __name__ == "__main__":
    main()
