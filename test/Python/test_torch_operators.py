"""Kernels as custom operators: under Dynamo, Inductor and the other tracers."""

import copy
import io
import pickle
import shutil

import numpy as np
import pytest

import normfuse as nf

torch = pytest.importorskip("torch")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from normfuse.torch import as_operator  # noqa: E402

assert_close = torch.testing.assert_close
F = torch.nn.functional

SOURCE = """
def rms(x: Tensor[..., D], w: Tensor[D] | None = None, eps: float = 1e-6):
    return rms_norm(x, w, eps)

def two(x: Tensor[N, D], y: Tensor[N, D]):
    return layer_norm(x + y), x + y, stop_gradient(max(x, -1)), x > 0

def groups(x: Tensor[N, C, ...], g: Tensor[C], count: int):
    return silu(group_norm(x, count, g))

def dense(x: Tensor[M, K], w: Tensor[K, N], p: float, seed: Seed):
    return dropout(relu(x @ w), p, seed)

def mlp(x: Tensor[M, K], w: Tensor[K, K]):
    return tanh(tanh(x @ w) @ w)

def halves(x: Tensor[N + 1, 2 * D]):
    return x[1:, :D] * x[1:, D:]

def each_row(x: Tensor[N, D]):
    rows = []
    for i in range(N):
        rows += [x[i] * i]
    return concat(rows)

def batch(x: Tensor[N, C], m: State[C], v: State[C], g: Tensor[C], training: bool):
    return batch_norm(x, m, v, g, training=training)

def count(total: State[D], x: Tensor[D]):
    total += x

def append(x: Tensor[T, D], rows: Cache[L, D], pos: Index):
    rows[pos:pos + T] = x
    return rows[:pos + T] * 2

def loss(logits: Tensor[N, V], labels: Int[N]):
    return cross_entropy(logits, labels)
"""
KERNELS = nf.parse(SOURCE)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def laid_out(tensor, change):
    return change(tensor.detach()).requires_grad_()


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last)


CALLS = {
    "plain": ("rms", lambda: (leaf(3, 8), leaf(8))),
    "no weight": ("rms", lambda: (leaf(2, 3, 8, dtype=torch.bfloat16), None, 1e-3)),
    "no gradient": ("rms", lambda: (torch.randn(3, 8),)),
    "strided": ("rms", lambda: (laid_out(leaf(8, 6), lambda x: x.T[::2]), leaf(8))),
    "empty": ("rms", lambda: (leaf(0, 8), leaf(8))),
    "several results": ("two", lambda: (leaf(5, 8), torch.randn(8).expand(5, 8))),
    "channels last": ("groups", lambda: (laid_out(leaf(2, 6, 3, 5), channels_last), leaf(6), 2)),
    "bits on the tape": ("dense", lambda: (leaf(5, 8), leaf(8, 37), 0.25, 2**64 - 1)),
    "size arithmetic": ("halves", lambda: (leaf(5, 8),)),
    "states": ("batch", lambda: (leaf(5, 4), torch.zeros(4), torch.ones(4), leaf(4), True)),
    "read states": ("batch", lambda: (leaf(5, 4), torch.zeros(4), torch.ones(4), leaf(4), False)),
    "no result": ("count", lambda: (torch.ones(4), torch.randn(4))),
    "cache": ("append", lambda: (torch.randn(2, 4), torch.zeros(9, 4), 3)),
    "labels": ("loss", lambda: (leaf(3, 7), torch.tensor([1, -100, 6]))),
}


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def outcome(function, arguments):
    """The results, the gradients, and the arguments as the call leaves them."""
    results = function(*arguments)
    results = [] if results is None else [*results] if isinstance(results, tuple) else [results]
    leaves = [a for a in arguments if getattr(a, "requires_grad", False)]
    total = sum(result.float().sin().sum() for result in results if result.requires_grad)
    gradients = torch.autograd.grad(total, leaves) if leaves else ()
    return results, gradients, [a for a in arguments if isinstance(a, torch.Tensor)]


def assert_same(compiled, function, make):
    torch.manual_seed(1)
    found = outcome(compiled, make())
    torch.manual_seed(1)
    assert_close(found, outcome(function, make()))


@pytest.mark.parametrize(("name", "make"), CALLS.values(), ids=CALLS)
def test_opcheck(name, make):
    torch.library.opcheck(*as_operator(getattr(KERNELS, name), *make()))


def test_the_padding_of_a_mask_on_the_tape_holds_no_old_memory():
    operator, arguments = as_operator(KERNELS.dense, *CALLS["bits on the tape"][1]())
    tapes = set()
    for old in range(1, 20):
        litter = [torch.full((size,), old, dtype=torch.int8) for size in range(1, 800)]
        del litter
        tapes.add(tuple(operator(*arguments)[-1].tolist()))
    assert len(tapes) == 1


def test_opcheck_of_the_backward_operator():
    _, (form, (x, w), scalars, strides, *rest) = as_operator(KERNELS.rms, leaf(3, 8), leaf(8))
    x, w = x.detach(), w.detach()
    y, tape = torch.ops.normfuse.forward(form, [x, w], scalars, strides, *rest)
    arguments = form, [x, w, tape], scalars, strides, [3, 8, 8], [y]
    torch.library.opcheck(torch.ops.normfuse.backward.default, arguments)


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize(("name", "make"), CALLS.values(), ids=CALLS)
def test_a_traced_call_does_what_a_direct_one_does(name, make, device):
    kernel = getattr(nf.parse(SOURCE, device), name)
    compiled = torch.compile(lambda *a: kernel(*a), backend="aot_eager", fullgraph=True)
    assert_same(compiled, kernel, make)


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a compiler")
def test_inductor():
    def step(x, w, m, v, rows):
        y = KERNELS.batch(KERNELS.rms(x + 1, w), m, v, w, training=True)
        with torch.no_grad():
            seen = KERNELS.append(y[:2], rows, 3)
        return y * 2, seen

    def make(rows):
        return lambda: (leaf(rows, 8), leaf(8), torch.zeros(8), torch.ones(8), torch.zeros(9, 8))

    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for rows in 5, 300:
        assert_same(compiled, step, make(rows))


@pytest.mark.parametrize(
    ("kernel", "make", "graphs"),
    [
        (KERNELS.two, lambda n: (leaf(n, n + 3), leaf(n, n + 3)), 1),
        (KERNELS.dense, lambda n: (leaf(n, 8), leaf(8, 7 * n), 0.5, n), 1),
        (KERNELS.halves, lambda n: (leaf(n, 2 * n + 2),), 1),
        (KERNELS.append, lambda n: (torch.randn(2, 4), torch.zeros(99, 4), n), 1),
        (KERNELS.each_row, lambda n: (leaf(n, 4),), 3),
        (KERNELS.mlp.with_tape(budget=1024), lambda n: (leaf(n, 8), leaf(8, 8)), 3),
        (nf.parse(SOURCE, "sim").rms.guarded(), lambda n: (leaf(n, 8), leaf(8)), 3),
    ],
)
def test_a_graph_serves_every_size_that_its_shapes_hold_for(kernel, make, graphs):
    counter = CompileCounterWithBackend("aot_eager")
    counts = set()
    compiled = torch.compile(lambda *a: kernel(*a), backend=counter, fullgraph=True, dynamic=True)
    for n in 3, 5, 70:
        assert_same(compiled, kernel, lambda n=n: make(n))
        counts.add(counter.frame_count)
    assert len(counts) == graphs


def test_a_graph_is_not_reused_for_another_kernel():
    compiled = torch.compile(lambda kernel, x: kernel(x), backend="aot_eager", fullgraph=True)
    for factor in 2, 3:
        kernel = nf.parse(f"def f(x: Tensor[N]):\n    return x * {factor}").f
        assert_close(compiled(kernel, torch.ones(4)), torch.full((4,), float(factor)))


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = KERNELS.rms, torch.nn.Linear(8, 8)
        self.weight = torch.nn.Parameter(torch.rand(8))

    def forward(self, x):
        return self.norm(self.linear(x), w=self.weight)


def in_autocast(layer, x):
    with torch.autocast("cpu"):
        return layer(x)


@pytest.mark.parametrize(
    "step", [in_autocast, lambda layer, x: checkpoint(layer, x, use_reentrant=False)]
)
def test_autocast_and_checkpointing_in_a_copied_and_pickled_module(step):
    layer = Layer()
    other = pickle.loads(pickle.dumps(copy.deepcopy(layer)))
    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    assert_same(lambda x: compiled(other, x), lambda x: step(layer, x), lambda: (leaf(3, 8),))


def test_inference_mode():
    layer, x = Layer(), torch.randn(3, 8)
    with torch.inference_mode():
        assert_close(torch.compile(layer, backend="aot_eager", fullgraph=True)(x), layer(x))


def test_the_library_is_traced_too():
    from normfuse import library

    compiled = torch.compile(lambda x: library.l2_norm(x), backend="aot_eager", fullgraph=True)
    assert_same(compiled, library.l2_norm, lambda: (leaf(3, 8),))


def test_arrays_and_constants_run_between_graphs():
    x, w = torch.randn(3, 8), torch.randn(8)
    for weight in w.numpy(), nf.constant(w):
        compiled = torch.compile(lambda x, w=weight: KERNELS.rms(x + 1, w), backend="aot_eager")
        assert_close(compiled(x), F.rms_norm(x + 1, (8,), w, 1e-6))
    assert type(torch.compile(lambda x: KERNELS.rms(x), backend="eager")(x.numpy())) is np.ndarray


def test_an_exported_program_is_saved_and_trains():
    layer, file = Layer(), io.BytesIO()
    rows = {"x": {0: torch.export.Dim("rows", min=2)}}
    torch.export.save(torch.export.export(layer, (torch.randn(3, 8),), dynamic_shapes=rows), file)
    file.seek(0)
    assert_same(torch.export.load(file).module(), layer, lambda: (leaf(70, 8),))


def test_a_graph_takes_tensors_with_other_strides():
    graph = make_fx(lambda x, w: KERNELS.rms(x, w))(leaf(3, 8), leaf(8))
    assert_same(graph, KERNELS.rms, lambda: (laid_out(leaf(8, 3), torch.t), leaf(8)))


def test_what_a_graph_cannot_give_is_an_error():
    graph = make_fx(lambda x, w: KERNELS.rms(x, w))(leaf(3, 8), torch.ones(8))
    with pytest.raises(nf.Error, match="traced while w required no gradient"):
        graph(leaf(3, 8), leaf(8)).sum().backward()
    x = leaf(3, 8)
    with pytest.raises(nf.Error, match="no second derivative"):
        torch.autograd.grad(graph(x, torch.ones(8)).sum(), x, create_graph=True)
    with pytest.raises(nf.Error, match="load its source first"):
        torch.ops.normfuse.forward("gone@0 0 float32:1", [torch.ones(2)], [], [1], 0, 0)


def test_a_mistake_is_reported_as_without_compiling():
    compiled = torch.compile(lambda x, w: KERNELS.rms(x, w), backend="aot_eager")
    with pytest.raises(RuntimeError, match="w: axis 0 has size 7, but must have size 8"):
        compiled(torch.ones(3, 8), torch.ones(7))
