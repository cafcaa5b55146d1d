"""The benchmark runs, and refuses to time a wrong result. No time is held to anything."""

import importlib
from pathlib import Path

import pytest

pytest.importorskip("torch")


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("attention")


def test_each_function_is_checked_and_gets_its_rows(benchmark, capsys):
    workloads = [benchmark.Workload.parse(f"{f}:1x4x2x20x20x8xf32") for f in benchmark.FUNCTIONS]
    benchmark.report(workloads, rounds=1)
    table = capsys.readouterr().out
    for workload in workloads:
        assert table.count(f"`{workload}`") == 2


def test_a_wrong_result_is_not_timed(benchmark, monkeypatch):
    monkeypatch.setattr(benchmark.functional, "scaled_dot_product_attention", lambda q, *_, **__: q)
    with pytest.raises(SystemExit, match="normfuse has a relative error"):
        benchmark.steps_for(benchmark.Workload.parse("full:1x2x2x1x9x8xf32"))
