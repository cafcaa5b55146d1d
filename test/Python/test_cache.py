"""The disk cache as processes meet it. test/Compiler has its keys and its folder."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import normfuse as nf

ROOT = Path(__file__).parents[2]
SOURCE = """
def layer(x: Tensor[N, D], w: Tensor[D, D]):
    h = rms_norm(x) @ w
    return rms_norm(h) @ w

def halves(x: Tensor[N, D]):
    return sum(reshape(x, (N, 2, -1)), -1)
"""
CHILD = """
import json, os, numpy as np, normfuse as nf
def call():
    double = nf.parse("def double(x: Tensor[N]):\\n    return x + x\\n").double
    assert (double(np.ones(8, np.float32)) == 2).all()
    print(json.dumps([nf.stats().compilations, nf.cache_info().hits]), flush=True)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NORMFUSE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("NORMFUSE_CACHE_SIZE", raising=False)
    return tmp_path / "cache"


def start(script="call()", **variables):
    environment = {**os.environ, "PYTHONPATH": str(Path(nf.__file__).parents[1]), **variables}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", CHILD + script], env=environment, **pipes)


def finish(child):
    """The compilations and hits at its last call, and its warnings."""
    output, errors = child.communicate(timeout=120)
    assert child.returncode == 0, errors
    return *json.loads(output.splitlines()[-1]), errors


def test_the_tests_leave_the_users_cache_alone():
    assert nf.cache_info().folder is None


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"NORMFUSE_CACHE_DIR": "/a", "XDG_CACHE_HOME": "/b", "HOME": "/c"}, "/a"),
        ({"NORMFUSE_CACHE_DIR": "", "XDG_CACHE_HOME": "/b", "HOME": "/c"}, "/b/normfuse"),
        ({"XDG_CACHE_HOME": "relative", "HOME": "/c"}, "/c/.cache/normfuse"),
        ({"NORMFUSE_CACHE_DIR": "relative"}, "relative"),
        ({"NORMFUSE_CACHE_DIR": "off", "HOME": "/c"}, None),
        ({"NORMFUSE_CACHE_SIZE": "0", "HOME": "/c"}, None),
        ({}, None),
    ],
)
def test_the_environment_chooses_the_folder(folder, monkeypatch, variables, expected):
    for name in ("NORMFUSE_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert nf.cache_info().folder == (expected and Path(expected).absolute())


@pytest.mark.parametrize(
    ("text", "size"), [("5000", 5000), ("3k", 3 << 10), ("500M", 500 << 20), ("2GiB", 2 << 30)]
)
def test_the_environment_chooses_the_limit(monkeypatch, text, size):
    monkeypatch.setenv("NORMFUSE_CACHE_SIZE", text)
    assert nf.cache_info().limit_bytes == size


def test_a_limit_that_is_no_size_is_named_once(folder):
    *counts, warnings = finish(start("call(); call()", NORMFUSE_CACHE_SIZE="plenty"))
    assert counts == [1, 1]
    assert warnings.count("NORMFUSE_CACHE_SIZE is 'plenty'") == 1


def test_a_folder_that_others_can_write_is_named_once_and_not_used(folder):
    finish(start())
    folder.chmod(0o777)
    *counts, warnings = finish(start("call(); call()"))
    assert counts == [2, 0]
    assert warnings.count(f"the cache in {folder} is not used") == 1


def test_processes_fill_it_at_once(folder):
    for child in [start() for _ in range(4)]:
        assert finish(child) in [(1, 0, ""), (0, 1, "")]
    assert finish(start()) == (0, 1, "")


def test_a_parent_gets_what_its_forked_child_compiled(folder):
    script = "if os.fork() == 0: call(); os._exit(0)\nassert os.wait()[1] == 0\ncall()"
    assert finish(start(script)) == (0, 1, "")


@pytest.mark.parametrize("library", ["libnormfuse_jit.so", "libnormfuse_runtime.so"])
def test_another_build_of_the_same_version_shares_nothing(build, folder, tmp_path, library):
    def run_with(offset=None):
        """With a copy of the library, in which one byte near the build id's note may differ."""
        if offset is not None:
            with copy.open("r+b") as file:
                file.seek(note + offset)
                byte = file.read(1)[0]
                file.seek(note + offset)
                file.write(bytes([byte ^ 0xFF]))
        return finish(start(LD_LIBRARY_PATH=str(tmp_path)))[0]

    copy = Path(shutil.copy(build / "lib" / library, tmp_path))
    with copy.open("rb") as file:
        note = file.read(4096).index(b"\3\0\0\0GNU\0")
    finish(start())
    assert run_with() == 0
    assert run_with(offset=8) == 1  # Another id.
    assert [run_with(offset=0), run_with()] == [1, 0]  # No id: the code itself is compared.
    assert run_with(offset=8) == 1
    copy.unlink()


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_hit_does_and_says_what_a_compilation_does(folder, device):
    x, w = np.split(np.random.default_rng(0).standard_normal((40, 32), np.float32), [8])

    def observe():
        module = nf.parse(SOURCE, device, filename="layers.fuse")
        layer = module.layer.with_tape(pin="h").guarded()
        y, pullback = nf.vjp(layer, x, w)
        arrays = [y, pullback.pinned("h"), *pullback(y).values(), module.halves(x)]
        with pytest.raises(nf.Error, match=r"layers\.fuse:7") as error:
            module.halves(x[:, :5].copy())
        plan = layer.explain(x, w)
        texts = [plan.remarks, plan.dot(), plan.forward_ptx, plan.backward_ptx, str(plan)]
        return [array.tobytes() for array in arrays], texts, str(error.value)

    compiled, stats, hits = observe(), nf.stats(), nf.cache_info().hits
    assert observe() == compiled
    assert nf.stats() == stats
    assert nf.cache_info().hits >= hits + 3


def test_the_command_line_uses_it_except_to_time_the_compiler(build, folder):
    def normfuse(command, *options):
        call = [ROOT / "examples/norms.fuse", "rms", "x=4x64xf32", "w=64xf32"]
        words = [build / "bin/normfuse", command, *call, *options]
        return subprocess.run(words, capture_output=True, check=True).stdout

    def files():
        return {path: path.stat().st_ino for path in folder.rglob("*.nfc")}

    normfuse("bench", "--seconds=0")
    assert not folder.exists()
    plan, written = normfuse("explain"), files()
    assert written
    assert (normfuse("explain"), files()) == (plan, written)
