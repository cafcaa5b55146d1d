"""The checking half of the GPU kit, on the simulator."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
BUILDER = Path(__file__).parents[2] / "tools/gpu-kit/build.py"


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit")
    subprocess.run([sys.executable, BUILDER, "-o", folder, "--no-candidates"], check=True)
    return folder


def run(kit, *options):
    done = subprocess.run([sys.executable, "-E", "run.py", *options], cwd=kit, timeout=600)
    return done.returncode, json.loads((kit / "report.json").read_text())


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_every_case_passes(kit, target):
    status, report = run(kit, f"--device=sim:{target}")
    assert (status, report["passed"], report["target"]) == (0, True, target)
    built = json.loads((kit / "manifest.json").read_text())
    assert sorted([*report["cases"], *report["too_large"]]) == sorted(built)


def test_a_wrong_result_fails(kit, tmp_path):
    copy = shutil.copytree(kit, tmp_path / "kit")
    references = copy / "references.py"
    references.write_text(references.read_text().replace("w, 1e-6)", "w, 1e-3)"))
    status, report = run(copy, "--device=sim", "--cases=^rms-.*x77-f32")
    assert (status, report["passed"]) == (1, False)
    assert "backward x: error" in json.dumps(report)


def test_cublas_gets_the_bare_products_of_each_pass(kit):
    script = """
import cases, problem, run, runtime, timing, torch
from torch.utils.flop_counter import FlopCounterMode

def flops(steps):
    with FlopCounterMode(display=False) as counter:
        steps[0]()
    return counter.get_total_flops()

timing.microseconds = flops
for case in cases.select("^(gated|linear_relu)-136"):
    made = problem.Problem(case, runtime.Device("sim"))
    counted = timing.cublas_times([made])
    assert counted == {direction: made.product_flops(direction) for direction in run.DIRECTIONS}
    entry = {"flops": counted, "peers_us": {"cublas": counted}}
    entry["schedules"] = {"default": {"us": counted}}
    run.print_times({case.name: entry}, "flops", "TFLOP/s", "cublas")
"""
    table = subprocess.check_output([sys.executable, "-E", "-c", script], cwd=kit, text=True)
    assert table.count("100%") == 4
