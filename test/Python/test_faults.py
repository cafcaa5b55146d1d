"""What the machine can do to a compilation: each fault is an error that the process outlives."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import normfuse as nf

PRELUDE = '''
import os, resource, signal, threading, time
import numpy as np
import normfuse as nf

SOURCE = """
def deep(x: Tensor[M, D], w: Tensor[L, D, D]):
    for i in range(40):
        x = x + gelu(rms_norm(x) @ w[i])
    return x

def rms(x: Tensor[M, D]):
    return rms_norm(x)
"""
x, w = np.ones((64, 64), np.float32), np.zeros((40, 64, 64), np.float32)

def leave_room(mebibytes):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    most = used + (mebibytes << 20) if mebibytes else resource.RLIM_INFINITY
    resource.setrlimit(resource.RLIMIT_AS, (most, resource.RLIM_INFINITY))
'''
# A sanitizer's allocator ends the process at such a limit.
limits_memory = pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="sanitized")


def output_of(script):
    environment = {"PYTHONPATH": str(Path(nf.__file__).parents[1]), "NORMFUSE_CACHE_DIR": "off"}
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + script],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_ctrl_c_ends_a_compilation(device):
    lines = output_of(f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
module = nf.parse(SOURCE, "{device}")
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    module.deep(x, w)
except KeyboardInterrupt:
    print("interrupted with", nf.stats().compilations, "programs")
print(round(float(module.rms(x).mean())))
""")
    assert lines == ["interrupted with 0 programs", "1"]


@limits_memory
def test_too_little_memory_to_parse_or_compile():
    lines = output_of("""
module = nf.parse(SOURCE)
for room, work in [(1, lambda: nf.parse(SOURCE)), (1, lambda: module.rms(x)),
                   (30, lambda: module.deep(x, w)), (80, lambda: module.deep(x, w))]:
    leave_room(room)
    try:
        work()
    except nf.Error as error:
        print(error)
    leave_room(None)
print(round(float(module.rms(x).mean())))
""")
    assert [line.partition(" needs")[0] for line in lines] == [
        *["out of memory: the compiler"] * 4,
        "1",
    ]


@limits_memory
def test_too_little_memory_for_a_result():
    lines = output_of("""
rms, large = nf.parse(SOURCE).rms, np.ones((1 << 19, 64), np.float32)
rms.explain(large)
leave_room(100)
try:
    rms(large)
except (nf.Error, MemoryError):
    print("refused")
leave_room(None)
print(round(float(rms(large).mean())))
""")
    assert lines == ["refused", "1"]
