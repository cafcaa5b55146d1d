"""The benchmarks run, check before they time, and report rightly. No time is held to anything."""

import importlib
import json
import os
import subprocess
import sys
import threading
import time
from hashlib import pbkdf2_hmac
from pathlib import Path

import pytest

pytest.importorskip("torch")

ROOT = Path(__file__).parents[2]
QUICK = ["--rounds", "1", "--turn", "0.01", "--without", "compile"]
ROW_NORMS = ["rms", "layer", "add_rms", "gated_rms", "dynamic_tanh", "row_softmax"]
SMALL = {
    "norms": [
        *(f"{name}:9x64xf32" for name in ROW_NORMS),
        *("group_norm_silu:3x64x5x5xf32", "batch_norm_silu:3x64x5x5xf32"),
        "channel_layer:3x64x5x5xbf16:channels_last",
    ],
    "products": [
        *(f"{name}:40x33x48xf32:transposed" for name in ("plain", "gated")),
        *(f"{name}:4x33x48xf32" for name in ("bias_relu", "bias_gelu", "rms_product")),
    ],
    "attention": ["causal:1x4x2x20x20x8xf32:strided", "masked:1x2x2x2x9x8xf32"],
    "streaming": [f"{caller}:64xf32" for caller in ("cpp", "numpy", "torch", "autograd")],
    "overhead": ["call:cpp", "call:numpy", "compile:rms:4x16xf32", "hit:rms:4x16xf32"],
    "sweep": ["layer:2000x3xbf16:columns:serial", "rms:10x17xf32:avx2"],
}


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def run(load, monkeypatch, tmp_path):
    """In this process, whose libraries and allocator must stay as they are."""
    monkeypatch.setattr(load("machine"), "load_newest_cxx_library", lambda: None)
    monkeypatch.setattr(load("suites"), "keep_freed_memory", lambda: None)
    monkeypatch.setattr(load("report"), "plot", lambda *_: None)
    monkeypatch.setenv("OPENBLAS_THREAD_TIMEOUT", "22")
    options = ["--output", str(tmp_path), "--peers", "eager", *QUICK]
    return lambda *words: load("main").main([*words, *options])


def saved(folder, suite):
    return json.loads((folder / f"{suite}.json").read_text())


def test_every_suite_runs_and_its_peers_agree(tmp_path):
    words = [word for suite, cases in SMALL.items() for word in (suite, *cases)]
    command = [sys.executable, ROOT / "benchmarks/main.py", *words, "--output", tmp_path, *QUICK]
    variables = {"PYTHONPATH": str(ROOT / "build/python"), "OMP_WAIT_POLICY": "passive"}
    subprocess.run(command, env=os.environ | variables, check=True)
    for suite, cases in SMALL.items():
        rows, text = saved(tmp_path, suite)["rows"], (tmp_path / f"{suite}.md").read_text()
        assert {row["case"] for row in rows if "normfuse" in row["seconds"]} == set(cases)
        assert suite == "sweep" or all(f"`{case}`" in text for case in cases)
        for row in rows:
            # oneDNN's RMSNorm has the gradient of a norm that subtracts the mean.
            is_excused = "rms:" in row["case"] and row["mode"] == "training"
            assert set(row["wrong"]) <= ({"oneDNN"} if is_excused else set()), row
    products = saved(tmp_path, "products")
    assert set(products["rows"][0]["peers"]) == set(products["versions"])


def test_the_usual_cases_can_be_read(load):
    for suite in map(load, load("main").SUITES):
        for case in suite.CASES:
            suite.parse(case)


def test_a_wrong_result_is_not_timed(run, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("peers.rms", lambda x, w: x * w)
    assert run("norms", "rms:4x16xf32") == 1
    assert "FAILED: `rms:4x16xf32` forward: normfuse has a relative" in capsys.readouterr().out
    assert not any(row["seconds"] for row in saved(tmp_path, "norms")["rows"])


def test_a_wrong_peer_does_not_count(load):
    harness, torch = load("harness"), load("torch")
    options = harness.Options(frozenset("ab"), frozenset(), rounds=1, turn_seconds=0)
    race = harness.Race("case", "forward", harness.Reference([torch.ones(3)], 0, 0), options)
    race.own(harness.Entry(lambda: torch.ones(3)))
    race.peer("a", lambda: harness.Entry(lambda: torch.full([3], torch.nan)))
    row = race.run()
    assert list(row.wrong) == ["a"] and row.speed_up is None


def test_a_turn_waits_for_busy_threads(load):
    wait, clock = load("harness").wait_for_idle_threads, time.thread_time
    busy = threading.Thread(target=pbkdf2_hmac, args=("sha256", b"", b"", 400_000))
    start = time.process_time() - clock()
    busy.start()
    while busy.is_alive() and time.process_time() - clock() - start < 0.005:
        time.sleep(0.001)
    wait()
    after = time.process_time() - clock()
    busy.join()
    assert time.process_time() - clock() - after < 0.02


def test_preparing_writes_no_results(run, tmp_path):
    assert run("norms", "rms:4x16xf32", "--prepare") == 0
    assert not list(tmp_path.iterdir())


def test_the_sweep_lists_its_cliffs_and_runs_only_them_again(load, run, tmp_path, capsys):
    row, results = load("results").Row, load("suites").new_results("sweep", [])
    times = {
        "rms:1x8xf32": (1, 2),  # Steep, but in cache.
        "rms:10x8xf32": (50, 40),
        "rms:10x9xf32": (50, 10),
        "rms:100x64xf32": (1, 2),
        "rms:1000x64xf32": (12, 24),
        "rms:10000x64xf32": (120, 240),
    }
    for case, (own, eager) in times.items():
        results.update([row(case, "forward", {"normfuse": own, "eager": eager}, ["eager"])])
    results.cache_bytes = 1 << 15
    text = load("report").markdown(results)
    assert text.index("rms:10x9xf32") < text.index("rms:10x8xf32") < text.index("in 1 of 2 pairs")
    results.save(tmp_path / "sweep.json")

    assert run("sweep", "--lost") == 0
    after = {(row["case"], row["mode"]): row for row in saved(tmp_path, "sweep")["rows"]}
    kept = [c for c in times if after[c, "forward"]["seconds"]["eager"] == times[c][1]]
    assert kept == ["rms:1x8xf32", "rms:10000x64xf32"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["norm"], "'norm' is not a suite"),
        (["norms", "rms:0x4xf32"], "it takes 2 or 3 positive sizes"),
        (["products", "plain:1x2x3xf32:strided"], "the flags are: transposed"),
        (["sweep", "--lost"], "--lost needs"),
    ],
)
def test_bad_usage_is_named(run, capsys, words, message):
    with pytest.raises(SystemExit):
        run(*words)
    assert message in capsys.readouterr().err
