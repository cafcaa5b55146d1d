"""Calls on NumPy arrays and other DLPack tensors."""

import copy
import inspect
import os
import pickle
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import normfuse as nf


def noise(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def rms(x, w=1.0, eps=1e-6):
    x = x.astype(np.float64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w


def run_python(script):
    environment = {**os.environ, "PYTHONPATH": str(Path(nf.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize(
    ("dtype", "bound"),
    [(np.float64, 1e-13), (np.float32, 1e-6), (np.float16, 2**-10), (ml_dtypes.bfloat16, 2**-7)],
)
def test_each_type_gives_an_array_of_that_type(source, device, dtype, bound):
    x = noise(3, 40, dtype=dtype)
    y = nf.parse(source, device).rms(x)
    assert (type(y), y.dtype, y.flags.writeable) == (np.ndarray, dtype, True)
    assert_allclose(y.astype(np.float64), rms(x), rtol=bound)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.T,
        lambda a: a[::-1, ::-2],
        lambda a: np.broadcast_to(a[0], (5, 12)),
        lambda a: a[3],
        lambda a: a[:0],
    ],
)
def test_views_are_read_in_place(norms, view):
    x = view(noise(12, 12))
    assert_allclose(norms.rms(x), rms(x), rtol=1e-6)


def test_a_result_keeps_the_order_of_axes(norms):
    assert norms.rms(np.asfortranarray(noise(5, 6))).flags.f_contiguous


def test_a_tensor_may_have_no_axes(norms):
    assert norms.scale(np.array(3.0), 2) == 6


def test_arguments_go_by_position_name_or_default(norms):
    x = np.array([1.0, 2])
    assert_array_equal(norms.scale(x, 3, 2, True), [-3, -12])
    assert_array_equal(
        norms.scale(negate=np.True_, power=np.int8(2), by=np.half(3), x=x), [-3, -12]
    )
    assert_array_equal(norms.masked(x, np.array([False, True])), [0, 2])


def test_a_new_float_compiles_nothing(norms):
    x = np.ones(4)
    norms.scale(x, 1.0)
    before = nf.stats().compilations
    assert [norms.scale(x, by)[0] for by in (-1.0, -1, 0.25)] == [-1, -1, 0.25]
    assert nf.stats().compilations == before


X = noise(2, 8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.rms(), "rms needs the argument x"),
        (lambda m: m.rms(X, None, 1.0, 2), "rms takes 3 arguments, but 4"),
        (lambda m: m.rms(X, x=X), "rms is given x twice"),
        (lambda m: m.rms(X, epsilon=1), r"rms\(x, w, eps\) has no parameter 'epsilon'"),
        (lambda m: m.rms(None), r"x must be Tensor\[..., D\], not None"),
        (lambda m: m.rms([1.0]), "x must be a plain tensor, not list"),
        (lambda m: m.rms(X, 1.0), "w must be a plain tensor, not float"),
        (lambda m: m.rms(np.ma.array(X)), "x must be a plain tensor, not .*MaskedArray"),
        (lambda m: m.rms(X, np.arange(8, dtype=np.uint8)), "w holds uint8"),
        (lambda m: m.rms(X.astype(np.complex64)), "x holds complex64"),
        (lambda m: m.rms(X.astype(">f4")), "x cannot be read in place"),
        (lambda m: m.rms(np.zeros(4, "f4,i1")["f0"]), "x cannot be read in place"),
        (lambda m: m.rms(np.zeros(17, np.uint8)[1:].view(np.float32)), "x is misaligned"),
        (lambda m: m.rms(np.ones((1,) * 9)), "x has more than 8 axes"),
        (lambda m: m.rms(X, X[0, :7]), "w: axis 0 has size 7, but must have size 8"),
        (lambda m: m.rms(X, eps="1"), "eps must be float, not str"),
        (lambda m: m.rms(X, eps=True), "eps must be float, not bool"),
        (lambda m: m.rms(X, eps=np.ones(())), "eps must be float, not .*ndarray"),
        (lambda m: m.rms(X, eps=10**400), "eps does not fit"),
        (lambda m: m.scale(X, 1, 2.0), "power must be int, not float"),
        (lambda m: m.scale(X, 1, 2**63), "power does not fit"),
        (lambda m: m.scale(X, 1, 1, 1), "negate must be bool, not int"),
        (lambda m: m.masked(X[0], X[0]), "keep"),
        (lambda m: m.rmss, "rms'"),
        (lambda m: nf.load("/no/such.fuse"), "cannot read /no/such.fuse"),
        (lambda m: nf.load(3), "path must be"),
        (lambda m: nf.parse(b""), "text must be a str"),
        (lambda m: nf.parse("x = '\ud800"), "<string>:1:"),
        (lambda m: nf.parse("", "gpu"), "unknown device 'gpu'"),
        (lambda m: nf.parse("", schedule={"steps": "1"}), "schedule must map"),
        (lambda m: nf.parse("", schedule={"steps": 2**70}), "schedule must map"),
        (lambda m: nf.set_num_threads(0), "from 1 to"),
    ],
)
def test_a_mistake_is_named(norms, call, message):
    with pytest.raises(nf.Error, match=message):
        call(norms)


def test_a_missing_card_is_an_error_but_can_be_explained(source):
    kernel = nf.parse(source, "cuda:99").rms
    with pytest.raises(nf.Error, match="cuda:99 is not available"):
        kernel(X)
    assert ".entry" in kernel.explain(X).forward_ptx


def test_any_dlpack_tensor_gets_results_of_its_own_library(norms):
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __array_namespace__(self):
            return Foreign

        @staticmethod
        def from_dlpack(memory):
            return Foreign(np.from_dlpack(memory))

    assert_allclose(norms.rms(Foreign(X), X[0]).array, rms(X, X[0]), rtol=1e-6)


def test_another_librarys_state_must_be_offered_for_writing():
    class Modern:
        def __init__(self):
            self.array = np.ones(3)

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

    class Unversioned(Modern):
        def __dlpack__(self, **options):
            return self.array.__dlpack__()

    class Copying(Modern):
        def __dlpack__(self, copy=None, **options):
            if copy is False:
                raise BufferError
            return self.array.__dlpack__(copy=True, **options)

    double = nf.parse("def double(s: State[D]):\n s *= 2").double
    double(state := Modern())
    assert (state.array == 2).all()
    for state in Unversioned(), Copying():
        with pytest.raises(nf.Error, match="s cannot be written in place"):
            double(state)
        assert (state.array == 1).all()


def test_a_call_keeps_nothing_alive(norms):
    x = noise(2, 8)
    references = [weakref.ref(x), weakref.ref(norms.rms(x))]
    del x
    assert [reference() for reference in references] == [None, None]


def test_explain_runs_nothing_and_covers_both_directions(norms):
    x = np.empty((4096, 1024), np.float32)
    plan = norms.rms.explain(x, x[0])
    assert (plan.forward_kernels, plan.backward_kernels, plan.tape_bytes) == (1, 2, 4 * 4096)
    assert 5 * x.nbytes <= plan.bytes_moved < 5.2 * x.nbytes
    assert 0 < plan.workspace_bytes < x.nbytes < plan.flops
    assert "1 forward and 2 backward kernels" in str(plan)


def test_a_module_and_its_kernels_describe_themselves(norms):
    assert list(norms)[:2] == ["rms", "add_rms"] and not hasattr(norms, "layer")
    assert (norms.rms.__name__, norms.rms.__doc__) == ("rms", "Scales each row.")
    assert inspect.signature(norms.rms).parameters["eps"].default == 1e-6


def test_a_kernel_can_be_pickled_and_copied(norms):
    assert copy.deepcopy(norms.rms) is norms.rms
    assert_array_equal(pickle.loads(pickle.dumps(norms.rms))(X), norms.rms(X))


def test_a_file_name_need_not_be_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b"a \xff.fuse")
    path.write_text("def f(x: Tensor[N]):\n    return y\n")
    with pytest.raises(nf.Error, match=r"\.fuse:2:12"):
        nf.load(path)


def test_threads_compile_and_call_at_once(source):
    kernel, inputs = nf.parse(source).rms, [noise(400, 200 + i % 3, seed=i) for i in range(24)]
    with ThreadPoolExecutor(6) as pool:
        for x, y in zip(inputs, pool.map(kernel, inputs), strict=True):
            assert_allclose(y, rms(x), rtol=1e-5)


def test_numpy_alone_is_enough_and_a_forked_child_can_call():
    run_python("""
import os, signal, sys, numpy as np, normfuse as nf
nf.set_num_threads(2)
double = nf.parse("def f(x: Tensor[N, D]):\\n    return 2 * x").f
works = lambda width: (double(np.ones((2048, width), np.float32)) == 2).all()
assert works(512) and "torch" not in sys.modules
if os.fork() == 0:
    signal.alarm(60)
    os._exit(0 if works(512) and works(300) else 1)
assert os.wait()[1] == 0
""")


def test_the_plan_names_its_lines_and_can_be_drawn():
    source = """def f(x: Tensor[N, D], w: Tensor[D]):
        s = rsqrt(sum(x * x, -1, keepdims=True))
        y = x * s * w
        return y
    """
    plan = nf.parse(source, filename='a "b" \\N.fuse').f.explain(noise(64, 32), noise(32))
    assert (plan.kernels[0].is_backward, plan.kernels[0].lines) == (False, [2, 3])
    assert [(entry.label, entry.dtype, entry.bytes) for entry in plan.tape] == [("s", "f32", 256)]

    labels = dict(re.findall(r'(\w+) \[.*label="([^\\"]*)', plan.dot()))
    edges = {(labels[a], labels[b]) for a, b in re.findall(r"(\w+) -> (\w+)", plan.dot())}
    forward, backward, total = (kernel.name for kernel in plan.kernels)
    assert edges == {
        *((name, forward) for name in ("x", "w")),
        *((forward, name) for name in ("result y", "s")),
        *((name, backward) for name in ("x", "w", "s", "the cotangent of y")),
        *((backward, name) for name in ("the gradient of x", "temporary")),
        ("temporary", total),
        (total, "the gradient of w"),
    }
    assert all(
        remark.replace("\\", "\\\\").replace('"', '\\"') in plan.dot() for remark in plan.remarks
    )
