"""PyTorch tensors and autograd, on the CPU and, where there is one, on a card."""

import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import normfuse as nf

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close
needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no card")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_card)])
def leaves(request):
    def leaves(*shapes, dtype=torch.float64):
        generator = torch.Generator().manual_seed(0)
        made = [torch.randn(shape, generator=generator) for shape in shapes]
        return [tensor.to(request.param, dtype).requires_grad_() for tensor in made]

    return leaves


def rms(x, w=None, eps=1e-6):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], w, eps)


def gradients(function, *inputs):
    return torch.autograd.grad(function(*inputs).sin().sum(), inputs)


def test_a_view_of_a_freed_storage_is_refused(norms):
    whole = torch.ones(4, 8)
    views = whole, whole[1:]
    whole.untyped_storage().resize_(0)
    for view in views:
        with pytest.raises(nf.Error, match="x has no memory"):
            norms.rms(view)


def test_a_cotangent_of_zeros_with_no_memory(norms, leaves):
    x, w = leaves((3, 5), (5,))
    for gradient in torch.autograd.grad(norms.rms(x, w).sgn().sum(), (x, w)):
        assert_close(gradient, torch.zeros_like(gradient))


def test_a_cache_is_appended_to_under_a_dispatch_mode(leaves):
    from torch.utils.flop_counter import FlopCounterMode

    put = nf.parse("def put(x: Tensor[D], c: Cache[L, D], at: Index):\n c[at:at + 1] = x[None]").put
    x, cache = leaves((5,), (3, 5))
    with torch.no_grad(), FlopCounterMode(display=False):
        put(x, cache, 1)
    assert_close(cache[1], x)


def test_autograd_agrees_with_finite_differences(norms, leaves):
    assert torch.autograd.gradcheck(norms.add_rms, leaves((3, 5), (3, 5), (5,)))


def test_a_tensor_may_be_given_twice(norms, leaves):
    inputs = leaves((3, 5), (5,))
    found = gradients(lambda x, w: norms.add_rms(x, x, w)[0], *inputs)
    assert_close(found, gradients(lambda x, w: rms(x + x, w), *inputs))


def test_results_are_ordinary_tensors(norms, leaves):
    (x,) = leaves((3, 8), dtype=torch.bfloat16)
    with torch.device("meta"):
        y = norms.rms(torch.nn.Parameter(x.detach(), requires_grad=False))
    assert (type(y), y.dtype, y.device, y.grad_fn) == (torch.Tensor, x.dtype, x.device, None)
    assert_close(y, rms(x))
    assert y.resize_(100).shape == (100,)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_recorded_without_grad_mode(norms, leaves, mode):
    (x,) = leaves((3, 8))
    with mode():
        y = norms.rms(x)
    assert not y.requires_grad and y.is_inference() == (mode is torch.inference_mode)


def test_only_the_needed_gradients_are_computed(norms, leaves):
    x, w = leaves((3, 8), (8,))
    y = norms.rms(x, w.detach())
    computed = []
    y.grad_fn.register_hook(lambda found, _: computed.extend(g is not None for g in found))
    y.sum().backward()
    assert computed == [True, False]
    assert norms.rms.explain(x, w.detach()).backward_kernels == 1
    assert_close(x.grad, torch.autograd.grad(rms(x, w).sum(), x)[0])


def test_a_constant_result_requires_no_gradient(norms, leaves):
    squares, peak = norms.with_peak(*leaves((3, 8)))
    assert squares.requires_grad and not peak.requires_grad


def test_an_argument_that_backward_does_not_read_is_freed(norms, leaves):
    (leaf,) = leaves((3, 8))
    x = leaf * 1
    y, memory = norms.scale(x, 3.0), weakref.ref(x.untyped_storage())
    del x
    assert memory() is None
    assert_close(torch.autograd.grad(y.sum(), leaf)[0], torch.full_like(leaf, 3))


def test_a_change_in_place_is_noticed(norms, leaves):
    x = leaves((3, 8))[0] * 1
    y, (_, pullback) = norms.rms(x), nf.vjp(norms.rms, x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    with pytest.raises(nf.Error, match="changed after the call"):
        pullback(y)


def test_into_counts_as_a_change(norms, leaves):
    x, w = leaves((3, 8), (8,))
    total = torch.zeros_like(w)
    product = total * w
    nf.vjp(norms.rms, x, w)[1](x, into={"w": total})
    assert_close(total, (rms(x) * x).sum(0))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_a_result_may_be_changed_in_place(norms, leaves):
    inputs = leaves((3, 8), (8,))
    found = gradients(lambda x, w: norms.rms(x, w).relu_(), *inputs)
    assert_close(found, gradients(lambda x, w: rms(x, w).relu(), *inputs))


@pytest.mark.parametrize("rows", [3, 2000])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(norms, leaves, reentrant, rows):
    from torch.utils.checkpoint import checkpoint

    x, w = leaves((rows, 8), (8,))
    checkpoint(norms.rms, x, w, use_reentrant=reentrant).sin().sum().backward()
    assert_close((x.grad, w.grad), gradients(rms, x, w))


def test_a_hook_may_give_saved_tensors_back_with_other_strides(norms, leaves):
    def through(function):
        return lambda x, w: function(x.T[::2], w.expand(3))

    inputs = leaves((3, 8), (1,))
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().contiguous(), lambda t: t):
        found = gradients(through(norms.rms), *inputs)
    assert_close(found, gradients(through(rms), *inputs))


def test_a_lazily_negated_view_is_never_read_as_it_lies(norms, leaves):
    x, dy = leaves((3, 8), (3, 8))
    negated = torch.complex(dy, dy).detach().conj().imag
    assert_close(norms.scale(negated, 2.0), -2 * dy)
    weighted = gradients(lambda x: norms.rms(x, negated[0]), x)
    assert_close(weighted, gradients(lambda x: rms(x, -dy[0]), x))
    with pytest.raises(nf.Error, match="of x is a lazily negated view"):
        nf.vjp(norms.rms, x)[1](dy, into={"x": negated})
    assert_close(torch.autograd.grad(norms.scale(x, 2.0), x, negated)[0], -2 * dy)


def test_derivatives_that_are_not_offered_are_errors(norms, leaves):
    (x,) = leaves((3, 8))
    with pytest.raises(nf.Error, match="no second derivative"):
        torch.autograd.grad(norms.rms(x).sum(), x, create_graph=True)
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(nf.Error, match="no forward-mode"):
        norms.rms(forward_ad.make_dual(x.detach(), x.detach()))
    for transform in (torch.func.vmap, torch.func.grad, torch.func.functionalize):
        with pytest.raises(nf.Error):
            transform(lambda x: norms.rms(x).sum())(x.detach())


@pytest.mark.filterwarnings("ignore")
def test_a_trace_never_takes_a_result_for_a_constant(norms):
    from torch.fx.experimental.proxy_tensor import make_fx

    first, second = torch.ones(2, 4), torch.arange(8.0).reshape(2, 4)
    if hasattr(torch.jit, "trace"):
        assert_close(torch.jit.trace(lambda x: norms.rms(x), first)(second), rms(second))
    assert_close(make_fx(lambda x: norms.rms(x))(first)(second), rms(second))


@pytest.mark.filterwarnings("ignore")
def test_torch_compile_takes_a_kernel_into_its_graph(norms, leaves):
    compiled = torch.compile(
        lambda x, w: norms.rms(x + 1, w) * 2, backend="aot_eager", fullgraph=True
    )
    inputs = leaves((3, 8), (8,))
    assert_close(gradients(compiled, *inputs), gradients(lambda x, w: rms(x + 1, w) * 2, *inputs))


def test_a_fake_tensor_gives_a_fake_result(norms):
    from torch._subclasses import FakeTensor, FakeTensorMode

    y = norms.rms(FakeTensorMode().from_tensor(torch.ones(3, 4))[1:])
    assert isinstance(y, FakeTensor) and y.shape == (2, 4)


def wrapper_subclass():
    from torch.testing._internal.two_tensor import TwoTensor

    return TwoTensor(torch.ones(4), torch.ones(4))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(4, device="meta"),
        lambda: torch.ones(4).to_sparse(),
        lambda: torch.nested.nested_tensor([torch.ones(4), torch.ones(3)]),
        lambda: torch.ones(4).to(torch.float8_e5m2),
        wrapper_subclass,
    ],
)
def test_a_tensor_that_is_not_plain_memory_is_refused(norms, make):
    with pytest.raises(nf.Error, match=r"^x "):
        norms.rms(make())


def test_a_numpy_weight_may_stand_beside_a_tensor(norms):
    x, w = torch.randn(3, 8, dtype=torch.float64, requires_grad=True), np.linspace(1, 2, 8)
    found = gradients(lambda x: norms.rms(x, w), x)
    assert_close(found, gradients(lambda x: rms(x, torch.tensor(w)), x))


def test_a_tensor_that_requires_a_gradient_cannot_follow_an_array(norms):
    with pytest.raises(nf.Error, match="w requires a gradient"):
        norms.rms(np.ones((3, 8)), torch.ones(8, requires_grad=True))


@pytest.mark.parametrize("has_exchange", [True, False])
def test_kernels_run_on_pytorchs_threads_with_or_without_dlpacks_c_table(has_exchange):
    script = f"""
import pathlib, torch, normfuse as nf
if not {has_exchange}:
    torch.Tensor.__dlpack_c_exchange_api__ = None
torch.set_num_threads(2)
x = torch.ones(2048, 512, requires_grad=True)
square = nf.parse("def f(x: Tensor[N, D]):\\n    return x * x").f
square(x).sum().backward()
assert (x.grad == 2).all()
def own_threads():
    names = pathlib.Path("/proc/self/task").glob("*/comm")
    return [name for name in names if "normfuse" in name.read_text()]
assert not own_threads()
nf.set_num_threads(2)
square(x.detach().numpy())
assert own_threads()
"""
    environment = {**os.environ, "PYTHONPATH": str(Path(nf.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)
