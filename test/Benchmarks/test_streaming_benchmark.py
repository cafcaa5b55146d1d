"""The benchmarks run, and refuse to time a wrong result. No time is held to anything."""

import importlib
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_layer_and_the_plain_loops_agree():
    table = subprocess.check_output([ROOT / "build/benchmarks/benchmark-streaming"], text=True)
    assert "nf::StreamNorm" in table and "-march=native" in table


def test_the_layer_and_pytorch_must_agree(monkeypatch, capsys):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    streaming = importlib.import_module("streaming")
    streaming.report(64, rounds=1)
    assert capsys.readouterr().out.count("nf.StreamNorm") == 2
    monkeypatch.setattr(streaming.Peer, "backward", lambda _, dy: dy)
    with pytest.raises(SystemExit, match="differs"):
        streaming.report(64, rounds=1)
