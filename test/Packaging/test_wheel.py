"""A wheel of this build, installed in a new environment."""

import shutil
import sys
import sysconfig
import zipfile
from importlib.util import find_spec

import pytest
from hosting import GRADIENTS, INPUTS, ROOT, attempt, configure, failure_of, has_own_llvm, output_of

pytestmark = pytest.mark.skipif(not has_own_llvm(), reason="needs NORMFUSE_STATIC_LLVM")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output_of(ROOT / "scripts/wheel", "--no-build", folder)
    yield next(folder.glob("*.whl"))
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def venv(wheel):
    """It borrows NumPy and Triton from this one, so nothing is downloaded."""
    venv = wheel.parent / "venv"
    output_of(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    output_of(*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel)
    (next(venv.glob("lib/*/site-packages")) / "outer.pth").write_text(sysconfig.get_path("purelib"))
    return venv


def test_the_main_job(venv, tmp_path):
    assert output_of(venv / "bin/python", INPUTS / "main_job.py", cwd=tmp_path) == "right\n"


def test_the_command_keeps_its_exit_status_and_its_version(venv, wheel):
    assert attempt(venv / "bin/normfuse", "check", "missing.fuse").returncode == 1
    assert attempt(venv / "bin/python", "-m", "normfuse", "check").returncode == 2
    version = wheel.name.split("-")[1]
    assert output_of(venv / "bin/normfuse", "--version") == f"normfuse {version}\n"


def test_it_holds_the_sources_the_stubs_and_the_notices(wheel):
    package = ROOT / "python-bindings"
    patterns = ("*.py", "*.pyi", "py.typed")
    sources = {str(f.relative_to(package)) for p in patterns for f in package.rglob(p)}
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    info = "-".join(wheel.name.split("-")[:2]) + ".dist-info"
    assert "normfuse/_core.pyi" in sources
    assert sources | {f"{info}/licenses/LICENSE", f"{info}/licenses/NOTICE"} <= names


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
@pytest.mark.parametrize("order", ["normfuse triton normfuse", "triton normfuse triton"])
def test_it_compiles_before_and_after_triton(venv, tmp_path, order):
    script = [INPUTS / "beside_triton.py", *order.split()]
    output_of(venv / "bin/python", *script, TRITON_CACHE_DIR=tmp_path, TRITON_ALWAYS_COMPILE=1)


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_pytorch_finds_the_backend_with_no_import(venv, tmp_path):
    script = "import torch._dynamo as d; print(d.lookup_backend('normfuse').__module__)"
    assert output_of(venv / "bin/python", "-c", script, cwd=tmp_path).startswith("normfuse.torch")


def test_the_package_is_a_cmake_prefix(venv, tmp_path):
    prefix = next(venv.glob("lib/*/site-packages/normfuse"))
    output_of(*configure(ROOT / "examples/project", tmp_path, prefix))
    output_of("cmake", "--build", tmp_path, "--target", "typed")
    assert output_of(tmp_path / "typed") == GRADIENTS


def test_pip_without_mlir_says_what_to_install(wheel, tmp_path):
    pip = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index"]
    hide = "--config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_MLIR=ON"
    message = failure_of(*pip, hide, ROOT, cwd=tmp_path)
    assert "Building normfuse needs MLIR 22" in message
    assert "libmlir-22-dev" in message
