"""Kernel.tune. The search itself is tested in C++, with made-up times."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import normfuse as nf

NORMS = Path(__file__).parents[2] / "examples/norms.fuse"
X = np.random.default_rng(0).standard_normal((12, 64), np.float32)


@pytest.fixture
def rms(tmp_path, monkeypatch):
    monkeypatch.setenv("NORMFUSE_CACHE_DIR", str(tmp_path / "cache"))
    return nf.load(NORMS).rms


def test_each_program_is_reported_with_progress(rms, capsys):
    passes = rms.tune(X, w=X[0], seconds=0)
    assert [found.program for found in passes] == ["inference", "forward", "backward"]
    assert all(found.schedule == {} and found.ran_out_of_time for found in passes)
    assert "backward default: " in capsys.readouterr().err
    assert len(rms.tune(X, X[0], seconds=0, backward=False, progress=False)) == 1
    assert capsys.readouterr().err == ""


def test_python_uses_what_the_command_kept(build, rms):
    before = rms(X, X[0])
    call = [NORMS, "rms", "x=12x64xf32", "w=64xf32", "--threads", "1"]
    subprocess.run([build / "bin/normfuse", "tune", *call, "--adopt", "band=3"], check=True)
    nf.set_num_threads(1)
    try:
        assert "tuned: band=3 (backward)" in rms.explain(X, X[0]).remarks
        assert rms(X[:9], X[0]).tobytes() == before[:9].tobytes()
        assert rms.forget_tuning() == 3
        assert "tuned:" not in str(rms.explain(X, X[0]))
    finally:
        nf.set_num_threads(None)


def test_an_interrupt_ends_the_search(rms, monkeypatch):
    class Interrupted(io.StringIO):
        def write(self, text):
            raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stderr", Interrupted())
    with pytest.raises(KeyboardInterrupt):
        rms.tune(X, X[0])


def test_bad_requests_are_refused(rms):
    with pytest.raises(nf.Error, match="seconds must be a number"):
        rms.tune(X, seconds="1")
    with pytest.raises(nf.Error, match="0 or more"):
        rms.tune(X, seconds=float("nan"))
    with pytest.raises(nf.Error, match="must have size 64"):
        rms.tune(X, X[0, :3])
    with pytest.raises(nf.Error, match="has the overrides band=2"):
        nf.load(NORMS, schedule={"band": 2}).rms.tune(X)
