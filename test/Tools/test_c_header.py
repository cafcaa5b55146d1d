"""Typed headers, compiled strictly and called through their own prototypes."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

ROOT = Path(__file__).parents[2]
SOURCE = Path(__file__).parent / "Inputs/typed.fuse"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Wcast-qual", "-Werror"]
SIGNATURES = """
    scale:strided x=?x?xf32:strided w=?xf32
    scale:columns x=?x?xf32:column_major w=?xf32 times=-3 twice=True
    images x=?x?x?x?xf64:channels_last
    halves x=?x?xf16 w=?xf16
    pick table=?x4xf32 rows=?xi32 keep=?xi1 total=4xf32
    step k=?x4xf16 keys=?x4xf16
    struct int_=?x?xf32 errno=?xf32
    größe bundle=?xf32
"""


def compile_to(folder, *words, header="kernels.h"):
    files = ["-o", "kernels.nfb", "--c-header", header, "--c-source", "kernels.c"]
    command = [ROOT / "build/bin/normfuse", "compile", SOURCE, *words, "--emit=bundle", *files]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("typed")
    done = compile_to(
        folder, *SIGNATURES.split(), "--backward", "--accumulate", "--target=cpu,sm_80"
    )
    assert done.returncode == 0, done.stderr
    flags = ["-std=c99", *STRICT, f"-I{ROOT}/include", "-shared", "-fPIC"]
    link = [f"-L{ROOT}/build/lib", f"-Wl,-rpath,{ROOT}/build/lib", "-lnormfuse_runtime"]
    subprocess.run(["cc", *flags, "kernels.c", *link, "-o", "kernels.so"], cwd=folder, check=True)
    return folder


class Resources(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ("stream", "tape", "t", "workspace", "w")]


class Kernels:
    """Passes arguments by the names in the header, and holds them to its types."""

    SCALARS = (
        ("int64_t", ctypes.c_int64),
        ("uint64_t", ctypes.c_uint64),
        ("double", ctypes.c_double),
    )
    ELEMENTS = (
        ("float", "f4"),
        ("double", "f8"),
        ("nf_f16", "f2"),
        ("int32_t", "i4"),
        ("int8_t", "i1"),
        ("uint8_t", "b1"),
    )

    def __init__(self, folder, device):
        self.header = (folder / "kernels.h").read_text("ascii")
        self.library = ctypes.CDLL(str(folder / "kernels.so"))
        self.library.nf_last_error.restype = ctypes.c_char_p
        self.handle = ctypes.c_void_p()
        self.check(self.library.kernels_open(device.encode(), ctypes.byref(self.handle)))

    def check(self, status):
        if status:
            raise ValueError(self.library.nf_last_error().decode())

    def call(self, function, last=None, **given):
        prototype = re.search(rf"(?s)int kernels_{function}\((.*?)\);", self.header)[1]
        arguments = []
        for type_, star, name in re.findall(r"(\w+) (\*?)(\w+),(?: //.*)?\n", prototype)[1:]:
            value = given.pop(name)
            if star and value is not None:
                assert value.dtype == dict(self.ELEMENTS)[type_], name
                value = value.ctypes.data
            arguments.append(ctypes.c_void_p(value) if star else dict(self.SCALARS)[type_](value))
        assert not given
        self.check(getattr(self.library, f"kernels_{function}")(self.handle, *arguments, last))

    def memory_for(self, function, **inputs):
        """A tape and a workspace of exactly the sizes that the header asks for."""
        needs = (ctypes.c_size_t * 2)()
        self.call(f"{function}_needs", needs, **inputs)
        self.buffers = [np.empty(size + 64, np.uint8) for size in needs]
        tape, workspace = (-(-buffer.ctypes.data // 64) * 64 for buffer in self.buffers)
        return ctypes.byref(Resources(0, tape, needs[0], workspace, needs[1]))


@pytest.fixture(params=["cpu", "sim"])
def kernels(folder, request):
    kernels = Kernels(folder, request.param)
    yield kernels
    kernels.library.kernels_close(kernels.handle)


def whole(*shape, dtype="f4"):
    """Small integers, so that results are exact."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def test_a_strided_signature_keeps_its_own_layout_beside_another(kernels):
    x, w, dy = whole(5, 3).T, whole(5), whole(3, 5)
    y, dx, dw = np.empty((3, 5), "f4"), np.empty((3, 5), "f4"), np.empty(5, "f4")
    inputs = dict(dim_N=3, dim_D=5, in_x=x, stride_x_0=1, stride_x_1=3, in_w=w)
    memory = kernels.memory_for("strided", **inputs)
    kernels.call("strided_forward", memory, **inputs, out_out=y)
    assert_array_equal(y, x * w)
    for times, name in enumerate(["backward", "accumulate"], 1):
        kernels.call(f"strided_{name}", memory, **inputs, dout_out=dy, grad_x=dx, grad_w=dw)
        assert_array_equal(dx, times * dy * w)
        assert_array_equal(dw, times * np.sum(dy * x, 0))


def test_compile_time_values_are_no_parameters(kernels):
    x, w, y = whole(5, 3).T, whole(5), np.empty((3, 5), "f4", order="F")
    kernels.call("columns", dim_N=3, dim_D=5, in_x=x, in_w=w, out_out=y)
    assert_array_equal(y, -6 * x * w)
    assert "// columns, with b = None, times = -3, twice = True\n" in kernels.header
    assert "float *out_out, // [dim_N, dim_D] with strides [1, dim_N]\n" in kernels.header


def test_channels_last(kernels):
    x = whole(2, 4, 5, 3, dtype="f8").transpose(0, 3, 1, 2)
    y = np.empty_like(x)
    kernels.call("images", dim_N=2, dim_C=3, dim_H=4, dim_W=5, in_x=x, out_out=y)
    assert_allclose(y, x * x.mean((2, 3), keepdims=True), rtol=1e-12)


def test_a_size_that_is_a_formula_is_checked(kernels):
    x, w, y = whole(2, 6, dtype="f2"), whole(3, dtype="f2"), np.empty((2, 3), "f2")
    kernels.call("halves", dim_N=2, dim_D=3, dim_x_1=6, in_x=x, in_w=w, out_out=y)
    assert_array_equal(y, x[:, :3] * w + x[:, 3:])
    with pytest.raises(ValueError, match=r"\bx\b"):
        kernels.call("halves", dim_N=2, dim_D=3, dim_x_1=4, in_x=x, in_w=w, out_out=y)


def test_indices_masks_states_seeds_and_narrow_results(kernels):
    table, rows = whole(6, 4) + 5, np.arange(40, dtype="i4") % 6
    keep, total = rows != 1, np.ones(4, "f4")
    kept = table[rows] * keep[:, None]
    inputs = dict(dim_V=6, dim_N=40, in_table=table, in_rows=rows, in_keep=keep, in_p=0.5)
    inputs |= dict(inout_total=total, in_seed=2**64 - 1)
    dropped, narrow, gradient = np.empty((40, 4), "f4"), np.empty((40, 4), "i1"), table * 0
    memory = kernels.memory_for("pick", **inputs)
    kernels.call("pick_forward", memory, **inputs, out_dropped=dropped, out_whole=narrow)
    assert_array_equal(narrow, kept)
    assert_array_equal(total, 1 + kept.sum(0))
    assert_array_equal(dropped, np.where(dropped, 2 * kept, 0))
    assert 40 < np.count_nonzero(dropped) < 100

    ones = np.ones((40, 4), "f4")
    cotangents = dict(dout_dropped=ones, dout_whole=ones)
    kernels.call("pick_backward", memory, **inputs, **cotangents, grad_table=gradient)
    expected = np.zeros((6, 4))
    np.add.at(expected, rows, 2 * (dropped != 0) + keep[:, None])
    assert_array_equal(gradient, expected)


def test_a_cache_has_a_running_gradient_in_f32(kernels):
    k, keys, y = whole(2, 4, dtype="f2"), whole(8, 4, dtype="f2"), np.empty(4, "f2")
    expected = keys[:3].sum(0) + k.sum(0)
    inputs = dict(dim_T=2, dim_L=8, in_k=k, inout_keys=keys, in_pos=3)
    memory = kernels.memory_for("step", **inputs)
    kernels.call("step_forward", memory, **inputs, out_out=y)
    assert_array_equal(y, expected)
    dy, dk, later = whole(4, dtype="f2"), np.empty_like(k), np.ones((8, 4), "f4")
    kernels.call("step_backward", memory, **inputs, dout_out=dy, grad_k=dk, grad_keys=later)
    assert_array_equal(dk, np.tile(dy + 1, (2, 1)))
    assert_array_equal(later[:3], np.tile(dy + 1, (3, 1)))


def test_names_that_mean_something_in_c(kernels):
    x, w, y = whole(2, 3), whole(3), np.empty((2, 3), "f4")
    scalars = dict(in_gru00f6u00dfe=2, in_gru00f6u00dfe_2=7)
    kernels.call("struct", dim_t=2, dim_NULL=3, in_int_=x, in_errno=w, **scalars, out_switch=y)
    assert_array_equal(y, x * w * 2 + 7)
    kernels.call("gru00f6u00dfe", dim_resources=6, in_bundle=x, out_out=y)
    assert_array_equal(y, x + 1)


def test_bad_calls_are_errors(kernels, folder):
    x, y = whole(4), np.empty(4, "f4")
    call = dict(dim_resources=4, in_bundle=x, out_out=y)
    for change, message in [
        ({"in_bundle": None}, "bundle has no memory"),
        ({"out_out": None}, "result out has no memory"),
        ({"out_out": x}, "overlap"),
        ({"dim_resources": -1}, "bundle"),
    ]:
        with pytest.raises(ValueError, match=message):
            kernels.call("gru00f6u00dfe", **call | change)
    sizes = dict.fromkeys(["dim_N", "dim_C", "dim_H", "dim_W"], 2**40)
    with pytest.raises(ValueError, match="too large"):
        kernels.call("images", **sizes, in_x=whole(1, dtype="f8"), out_out=None)
    with pytest.raises(ValueError, match="tpu"):
        Kernels(folder, "tpu")


def test_both_files_are_also_cxx(folder):
    (folder / "both.cpp").write_text('#include <cerrno>\n#include "kernels.h"\n')
    for name in ("both.cpp", "kernels.c"):
        flags = ["-std=c++11", *STRICT, f"-I{ROOT}/include", "-fsyntax-only", "-xc++"]
        subprocess.run(["c++", *flags, name], cwd=folder, check=True)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("größe bundle=4xf32 größe bundle=8xf32", 1, "taken by signature 1 ('größe')"),
        ("größe:a bundle=4xf32 größe:a_needs bundle=8xf32", 1, "kernels_a_needs, which is taken"),
        ("größe:open bundle=4xf32", 1, "taken by the header's own handle"),
        ("größe:assert bundle=4xf32 --c-prefix=static", 1, "static_assert, which C or C++"),
        ("größe:t bundle=4xf32 --c-prefix=size", 1, "size_t, which C or C++ reserves"),
        ("größe bundle=4xf32 --c-prefix=nf", 2, "'nf' cannot begin"),
        ("größe bundle=4xf32 --c-prefix=a;b", 2, "'a;b' cannot begin"),
    ],
)
def test_a_clash_is_refused_before_anything_is_written(tmp_path, words, status, message):
    done = compile_to(tmp_path, *words.split())
    assert (done.returncode, list(tmp_path.iterdir())) == (status, [])
    assert message in done.stderr
