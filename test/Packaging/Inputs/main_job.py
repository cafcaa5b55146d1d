"""RMSNorm in both directions, from Python and from the command, against formulas in f64."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import normfuse as nf

assert Path(nf.__file__).is_relative_to(sys.prefix), nf.__file__
Path("norms.fuse").write_text("""
def rms(x: Tensor[N, D], w: Tensor[D]):
    return x * rsqrt(mean(x * x, -1, keepdims=True) + 1e-6) * w
""")
x, dy, (w, *_) = np.random.default_rng(0).standard_normal((3, 8, 96), np.float32)
scale = 1 / np.sqrt(np.mean(np.square(x, dtype=float), -1, keepdims=True) + 1e-6)
unit = x * scale
dx = scale * (dy * w - unit * np.mean(dy * w * unit, -1, keepdims=True))
exact = {"out": unit * w, "grad.x": dx, "grad.w": np.sum(dy * unit, 0)}

for device in ("cpu", "sim"):
    y, pullback = nf.vjp(nf.load("norms.fuse", device=device).rms, x, w)
    got = {"out": y} | {f"grad.{name}": value for name, value in pullback(dy).items()}
    for name, value in exact.items():
        np.testing.assert_allclose(got[name], value, rtol=1e-4, atol=1e-5)

for name, array in {"x": x, "w": w, "dy": dy}.items():
    np.save(name, array)
command = [Path(sys.executable).with_name("normfuse"), "run", "norms.fuse", "rms"]
command += ["x=x.npy", "w=w.npy", "--grad", "out=dy.npy", "-o", "result.safetensors"]
subprocess.run(command, check=True)
written = Path("result.safetensors").read_bytes()
start = 8 + int.from_bytes(written[:8], "little")
for name, value in exact.items():
    begin, end = json.loads(written[8:start])[name]["data_offsets"]
    stored = np.frombuffer(written[start + begin : start + end], np.float32)
    np.testing.assert_allclose(stored, value.ravel(), rtol=1e-4, atol=1e-5)

assert not re.search("libLLVM|libMLIR", Path("/proc/self/maps").read_text())
print("right")
