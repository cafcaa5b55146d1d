"""The example programs, and what the runtime library links and exports."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_the_jit_example():
    printed = output_of(BUILD / "examples/example-jit")
    assert printed == "y = 1.2649 3.7947\ndx = 1.0119 -0.5060\ndw = 0.6325 0.0000\n"


@pytest.mark.parametrize(("target", "device"), [("cpu", "cpu"), ("sm_80", "sim")])
def test_the_bundle_example(tmp_path, target, device):
    bundle = tmp_path / "rms.nfb"
    call = [ROOT / "examples/norms.fuse", "rms", "x=?x2xf32", "w=2xf32", f"--target={target}"]
    output_of(BUILD / "bin/normfuse", "compile", *call, "--emit=bundle", "-o", bundle)
    printed = output_of(BUILD / "examples/example-bundle", bundle, device)
    assert printed == "y = 1.2649 3.7947 1.6971 -3.3941\n"


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_the_group_norm_example(device):
    printed = output_of(BUILD / "examples/example-group-norm", device)
    assert printed == "out = -0.2689 0.7311 ...\nmean = 2 20\n"


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_the_tape_example(device):
    assert output_of(BUILD / "examples/example-tape", device) == "loss 0.0000\n"


@pytest.mark.parametrize("host", ["example-bundle", "example-group-norm"])
def test_a_host_of_compiled_programs_links_no_llvm(host):
    libraries = output_of("ldd", BUILD / "examples" / host)
    assert "libnormfuse_" in libraries
    assert not re.search("libLLVM|libMLIR|libcuda", libraries)


def test_the_runtime_exports_every_function_of_the_c_abi():
    header = (ROOT / "include/normfuse/Runtime/CAPI.h").read_text()
    symbols = output_of("nm", "-D", "--defined-only", BUILD / "lib/libnormfuse_runtime.so")
    assert set(re.findall(r" T (nf_\w+)", symbols)) == set(re.findall(r"\b(nf_\w+)\(", header))
