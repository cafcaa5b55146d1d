"""The benchmark runs, and refuses to time a wrong result. No time is held to anything."""

import importlib
from pathlib import Path

import pytest

pytest.importorskip("torch")


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("products")


def test_each_function_is_checked_and_gets_its_row(benchmark, capsys):
    workloads = [benchmark.Workload.parse(f"{name}:20x33x40xf32") for name in benchmark.FORMULAS]
    benchmark.report(workloads, rounds=1)
    table = capsys.readouterr().out
    for workload in workloads:
        assert table.count(f"`{workload}`") == 1


def test_a_wrong_result_is_not_timed(benchmark, monkeypatch):
    monkeypatch.setitem(benchmark.ACTIVATIONS, "relu", lambda x: x)
    with pytest.raises(SystemExit, match="normfuse has a relative error"):
        benchmark.steps_for(benchmark.Workload.parse("bias_relu:4x16x8xf32"))
