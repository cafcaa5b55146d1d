"""`torch.compile(backend="normfuse")` gives eager's values, gradients, strides and side effects."""

import logging

import pytest

import normfuse as nf

torch = pytest.importorskip("torch")
from torch.utils.checkpoint import checkpoint  # noqa: E402

from normfuse.torch import graph_reports  # noqa: E402

assert_close = torch.testing.assert_close
F = torch.nn.functional


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()


def leaves(*shapes, dtype=torch.float32):
    return lambda: [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]


def outcome(function, make):
    torch.manual_seed(0)
    arguments = make()
    results = function(*arguments)
    results = results if isinstance(results, tuple) else (results,)
    wanted = [a for a in arguments if a.requires_grad]
    total = sum((y * torch.randn(y.shape)).sum() for y in results if y.requires_grad)
    gradients = torch.autograd.grad(total, wanted, allow_unused=True, materialize_grads=True)
    forms = [
        (y.requires_grad, [s for n, s in zip(y.shape, y.stride(), strict=True) if n > 1])
        for y in results
    ]
    return results, gradients, arguments, forms


def check(function, make, tolerance=2e-5, dynamic=None, **options):
    """Gives the report of the last graph."""
    compiled = torch.compile(
        function, backend="normfuse", fullgraph=True, dynamic=dynamic, options=options
    )
    assert_close(outcome(compiled, make), outcome(function, make), rtol=tolerance, atol=tolerance)
    return graph_reports()[-1]


def left_by(report):
    return [each.operation for each in report.left]


def kinks():
    values = torch.tensor([-2.0, -1, -0.5, 0, 0, 0.5, 1, 1, 6, 2])
    return [values.repeat(3, 1).requires_grad_(), values.roll(1).requires_grad_()]


ELEMENTWISE = {
    "smooth": lambda x, y: (x.exp() + y.tanh() - x.sigmoid() * y.erf()) / (2 + x.sin() * y.cos()),
    "roots": lambda x, y: (x * x + 1).log() + (y**2 + 1).sqrt() * torch.rsqrt(x.square() + 2),
    "powers": lambda x, y: x**3 + (y * y + 1) ** -0.5 + (x * x + 1) ** 1.7 + (y + 9) ** -2,
    "scalars": lambda x, y: (
        torch.add(1 - x, -y, alpha=3) - 2 / (y + 9) + torch.addcmul(x, x, y, value=2)
    ),
    "rectifiers": lambda x, y: (
        F.relu(x) + F.leaky_relu(y, 0.2) + F.relu6(x) + F.hardtanh(y) + x.abs()
    ),
    "gates": lambda x, y: F.silu(x) * F.gelu(y) + F.gelu(x, approximate="tanh"),
    "hard gates": lambda x, y: F.hardswish(x * 3) + F.hardsigmoid(y * 3),
    "bounds": lambda x, y: x.clamp(-1, 1) + y.clamp(min=0) + x.clamp_max(0.5) + y.clamp_min(1),
    "ties": lambda x, y: torch.maximum(x, y) + 2 * torch.min(x, y) + x.clamp(max=1).amax(1, True),
    "masks": lambda x, y: (
        torch.where((x > 0) & ~(y <= x) | (x == 6), x, 0.5),
        (x != y).float() * x,
    ),
    "fill": lambda x, y: (x + y).masked_fill((x >= 1) ^ (y < 0), float("-inf")).softmax(-1),
    "mask result": lambda x, y: (x * y + 1, x * y + 1 > 0),
    "detach": lambda x, y: ((x * y).detach() * x + y, (x * 2).detach() + 1),
}


@pytest.mark.parametrize("function", ELEMENTWISE.values(), ids=ELEMENTWISE)
def test_elementwise_rules_at_ties_and_kinks(function):
    report = check(function, kinks)
    assert report.fused and all("alone" in each.reason for each in report.left)


def rotary(x, w):
    q = (x * w).view(2, 6, 2, 4).transpose(1, 2)
    return q * 2 + torch.cat((-q[..., 2:], q[..., :2]), -1)


SHAPED = {
    "sums": lambda x, w: (x * w).sum((0, 2)) + (x * w).mean() + (x * w).amin((0, -1)),
    "variances": lambda x, w: (x * w).var(-1) + (x * w).var(2, unbiased=False),
    "deviations, some zero": lambda x, w: F.relu(x * w - 1).std(-1) + x.std(2, correction=0),
    "lengths, some zero": lambda x, w: F.relu(x * w - 1).norm(dim=-1) + x.norm(),
    "gated halves": lambda x, w: F.glu(x * w, 1).sum() + F.glu(x + w),
    "softmax": lambda x, w: F.log_softmax(x * w, 1),
    "layer norm": lambda x, w: F.layer_norm(x, (8,), w, w),
    "layer norm of two axes": lambda x, w: F.layer_norm(x * w, (6, 8)),
    "rms norm": lambda x, w: F.rms_norm(x, (8,), w),
    "group norm": lambda x, w: F.silu(F.group_norm((x * w).mT, 4, w)),
    "instance norm": lambda x, w: F.instance_norm(x * w),
    "normalize": lambda x, w: F.normalize(F.relu(x * w - 1), dim=-1),
    "rotary": rotary,
    "views": lambda x, w: (x * w).permute(2, 0, 1)[1:7:2, -1].unsqueeze(0).flatten(1) + 1,
    "stack": lambda x, w: torch.stack((x * w, x), 1).sum(-1),
    "copy": lambda x, w: (x * w).transpose(0, 1).contiguous(),
    "row-major result": lambda x, w: (x.mT * 2 + w.sum()).contiguous(),
    "column-major result": lambda x, w: (x * w).transpose(0, 2) + 1,
    "a view beside its base": lambda x, w: ((y := x * w + 1), y.mT, y[0] * 2 + 1),
    "products": lambda x, w: torch.tanh(x @ w) * 2,
}


@pytest.mark.parametrize("function", SHAPED.values(), ids=SHAPED)
def test_rules_with_shapes(function):
    report = check(function, leaves((2, 6, 8), (8,)))
    assert report.fused and not report.left


@pytest.mark.parametrize("function", [rotary, SHAPED["layer norm"], SHAPED["products"]])
def test_doubles_stay_doubles(function):
    assert check(function, leaves((2, 6, 8), (8,), dtype=torch.float64), 1e-12).fused


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_comparison_sees_the_values_that_pytorch_stores(dtype):
    def step(x, product, limit):
        masks = x == 0.1, x > 0.1, x <= 0.7, x * 3 == product, x == limit
        return (torch.stack([mask * x for mask in masks]),)

    def make():
        x = torch.tensor([0.1, 0.3, 0.7], dtype=dtype)
        return [x.clone().requires_grad_(), x * 3, torch.tensor(0.3, dtype=torch.float64)]

    assert not check(step, make, 1e-2).left


def test_a_step_that_pytorch_hides_from_autograd_stays_hidden():
    report = check(lambda x, y: F.cosine_similarity(x, y, eps=9.0), leaves((3, 8), (3, 8)))
    assert left_by(report) == ["cosine_similarity"]


def test_casts_round_where_the_model_does():
    def step(x, w):
        return (x * w).bfloat16().float() @ w, (x + w).half()

    assert not check(step, leaves((6, 8), (8,)), 1e-2).left
    x, w = leaves((6, 8), (8,))()
    with torch.no_grad():
        assert_close(torch.compile(step, backend="normfuse")(x, w), step(x, w))


def block(x, g, qkv, bias, up, down):
    batch, steps, width = x.shape
    heads = F.linear(F.rms_norm(x, (width,), g), qkv, bias).view(batch, steps, 3, 2, -1)
    q, k, v = heads.permute(2, 0, 3, 1, 4).unbind()
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    h = x + mixed.transpose(1, 2).reshape(x.shape)
    flat = torch.addmm(bias[:12], F.layer_norm(h, (width,)).view(-1, width), up)
    return h + F.gelu(flat.view(batch, steps, -1)) @ down


def block_arguments(batch=2, steps=5):
    return leaves((batch, steps, 8), 8, (24, 8), 24, (8, 12), (12, 8))


@pytest.mark.parametrize("simulate", [False, True])
def test_a_transformer_block_is_taken_whole(simulate):
    before = nf.sim.launches()
    assert not check(block, block_arguments(), 2e-4, simulate=simulate).left
    assert (nf.sim.launches() > before) == simulate


def test_one_graph_serves_changing_sizes():
    compiled = torch.compile(block, backend="normfuse", fullgraph=True)
    for i, sizes in enumerate([(2, 5), (3, 7), (4, 3), (5, 33)]):
        make = block_arguments(*sizes)
        assert_close(outcome(compiled, make), outcome(block, make), rtol=5e-4, atol=5e-4)
        report = graph_reports()[-1] if i < 2 else report  # noqa: F821
    assert report is graph_reports()[-1] and not report.left


def test_a_size_or_a_float_may_be_an_operand():
    compiled = torch.compile(
        lambda x, s: (x / x.shape[0] + s).exp(), backend="normfuse", dynamic=True
    )
    for rows, shift in (3, 0.5), (5, 0.25):
        x = torch.randn(rows, 4)
        assert_close(compiled(x, shift), (x / rows + shift).exp())
    assert graph_reports()[-1].fused


def test_attention_written_out_stores_no_scores():
    def attend(q, k, v, bias):
        scores = q @ k.transpose(2, 3)
        scores += bias.detach()
        return F.softmax(scores.float(), -1).type_as(scores) @ v

    report = check(attend, leaves(*[(1, 2, 9, 4)] * 3, (2, 9, 9)))
    assert len(report.fused) == 1 and not report.left


@pytest.mark.parametrize("is_float", [False, True])
def test_attention_with_a_mask_and_shared_heads(is_float):
    mask = torch.ones(5, 7).tril(-1)
    mask = mask.log() if is_float else mask.bool()

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, mask, scale=0.3, enable_gqa=True)

    assert not check(attend, leaves((2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8))).left


def test_causal_attention_that_is_not_square_is_left():
    def attend(q, k):
        return F.scaled_dot_product_attention(q, k, k, is_causal=True)

    assert "not square" in check(attend, leaves((1, 2, 3, 8), (1, 2, 7, 8))).left[0].reason


def test_arithmetic_for_buckets_keeps_pytorchs_bits():
    compiled = torch.compile(
        lambda x: ((x / 8).log() / 2.772588722239781 * 8).long(), backend="normfuse"
    )
    compiled(torch.arange(8.0, 128))
    assert not graph_reports()[-1].fused


def test_a_loss():
    labels = torch.tensor([1, -100, 4])
    report = check(lambda x, w: F.cross_entropy(x @ w, labels), leaves((3, 8), (8, 5)))
    assert not report.left


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_residual_block_with_its_changes_in_place(training, layout):
    def step(x, w, g, mean, var):
        before = mean * 2 + var
        out = F.batch_norm(F.conv2d(x, w), mean, var, g, g, training)
        out += x
        out = F.batch_norm(F.relu(out, inplace=True), mean, var, None, None, training)
        return out, before, mean * 2 + var

    def make():
        x, w, g = leaves((3, 4, 5, 5), (4, 4, 1, 1), 4)()
        x = x.detach().contiguous(memory_format=layout).requires_grad_()
        return [x, w, g, torch.randn(4), torch.rand(4) + 1]

    report = check(step, make, 1e-4)
    assert set(left_by(report)) <= {"conv2d", "mul", "add"} and "conv2d" in left_by(report)


def changes_an_input(x, w, total):
    y = (x * w + total).exp()
    total.add_(1)
    return y, total * w + 1


def changes_a_view(x, w, total):
    y = x * w + 1
    y[0].mul_(2)
    return (y + total).exp()


def changes_a_base(x, w, total):
    y = x * w + 1
    row = y[0]
    y += 1
    return (row + total).exp(), y


def assigns(x, w, total):
    y = x.cumsum(0)
    z = (y + w).exp()
    y[1] = total
    return z, y


def changes_what_a_kernel_read(x, w, total):
    y = x.cumsum(0)
    z = (y + w).exp().cumsum(0)
    return z, y.add_(1)


def changes_what_a_later_kernel_would_read(x, w, total):
    y = x.cumsum(0)
    z = y.exp() + w
    y.mul_(0.5)
    return z + 1, y


def updates_statistics_that_a_kernel_read(x, w, total):
    y = (x + total).tanh()
    return y, torch.batch_norm(x, w, None, total, total * 1, True, 0.5, 1e-5, False).detach()


def changes_with_no_gradient(x, w, total):
    y = x * w + 1
    with torch.no_grad():
        y.mul_(2).add_(1)
    return y + w


def switches_gradients_off(x, w, total):
    y = x * w + 1
    with torch.no_grad():
        z = y * w + 1
    return y * z + w, z


def changes_strides(x, w, total):
    y = x * w + 1
    z = y + 2 + w
    return y.t_() + 1 + 1, z


@pytest.mark.parametrize(
    "function",
    [
        changes_an_input,
        changes_a_view,
        changes_a_base,
        assigns,
        changes_what_a_kernel_read,
        changes_what_a_later_kernel_would_read,
        updates_statistics_that_a_kernel_read,
        changes_with_no_gradient,
        switches_gradients_off,
        changes_strides,
    ],
)
def test_side_effects_keep_their_meaning(function):
    check(function, lambda: [*leaves((3, 8), 8)(), torch.randn(8)])


def test_results_share_memory_as_they_would():
    y, view = torch.compile(lambda x: ((y := x * 2 + 1), y.T), backend="normfuse")(torch.ones(2, 3))
    y.zero_()
    assert graph_reports()[-1].fused and not view.any()


def test_autocast_inside_and_outside_the_graph():
    def step(x, w):
        return F.layer_norm(F.linear(x, w) + x, (8,)), F.linear(x, w)

    def inside(x, w):
        with torch.autocast("cpu"):
            y, z = step(x, w)
        return y, z, F.linear(x, w)

    assert not check(inside, leaves((3, 8), (8, 8)), 5e-2).left
    with torch.autocast("cpu"):
        assert not check(step, leaves((3, 8), (8, 8)), 5e-2).left


def test_a_checkpoint_is_entered():
    def step(x, w):
        return checkpoint(lambda x: F.layer_norm(x * w, (8,)).tanh(), x, use_reentrant=False)

    assert check(step, leaves((3, 8), 8)).fused


def test_a_checkpoint_around_the_first_call_sees_only_real_tensors():
    def step(x, w):
        return F.layer_norm(x * w, (8,)).tanh()

    compiled, make = torch.compile(step, backend="normfuse"), leaves((3, 8), 8)
    found = outcome(lambda x, w: checkpoint(compiled, x, w, use_reentrant=False), make)
    assert_close(found, outcome(step, make))
    assert graph_reports()[-1].fused


@pytest.mark.parametrize("shape", [None, (-1,)], ids=["result", "view"])
def test_a_hook_gets_the_gradient_of_earlier_uses_too(shape):
    def step(x):
        y = x * 2 + 1
        y = y if shape is None else y.view(shape)
        z = y.sin() + y
        y.register_hook(lambda gradient: gradient * 5)
        return z

    assert len(check(step, leaves((3, 8))).fused) == 2


def test_a_users_function_and_kernel_keep_their_gradients(norms):
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2 + 1)
        backward = staticmethod(lambda ctx, dy: -dy)

    check(lambda x, w: norms.rms(Reversed.apply(x * w + 1), w) * 2 + 1, leaves((3, 8), 8))


def test_torch_func_is_left_to_pytorch():
    def step(x):
        return torch.vmap(torch.func.grad(lambda row: (row * row + 1).log().sum()))(x)

    assert not check(step, leaves((3, 8))).fused


def test_dropout_has_pytorchs_masks_unless_it_is_asked_for():
    def step(x):
        return F.dropout(x * 2, 0.25) + 1

    assert "dropout" in left_by(check(step, leaves((50, 40))))
    compiled = torch.compile(step, backend="normfuse", options={"dropout": True})
    x = torch.ones(50, 40, requires_grad=True)
    torch.manual_seed(3)
    first, second = compiled(x), compiled(x)
    assert not graph_reports()[-1].left and not torch.equal(first, second)
    assert 0.2 < (first == 1).float().mean() < 0.3
    assert_close(torch.autograd.grad(first.sum(), x)[0], first - 1)
    torch.manual_seed(3)
    assert torch.equal(compiled(x), first)


def test_a_second_derivative_is_an_error():
    x = torch.randn(3, 8, requires_grad=True)
    y = torch.compile(lambda x: F.layer_norm(x, (8,)), backend="normfuse")(x)
    with pytest.raises(nf.Error, match="no second derivative"):
        torch.autograd.grad(y.sum(), x, create_graph=True)


def test_the_report_says_what_was_left_and_why(caplog, capsys):
    def step(x, w):
        return (F.layer_norm(x.cumsum(0), (8,)).relu() @ w).exp()

    with caplog.at_level(logging.INFO, "normfuse.torch"):
        report = check(step, leaves((3, 8), 8), products=False, verbose=True)
    assert str(report).splitlines() == [
        "normfuse runs 2 operations in 1 call",
        "     1 x layer_norm, relu",
        "PyTorch runs 3",
        "     1 x cumsum: the language has no cumsum",
        "     1 x matmul: the option `products` is off",
        "     1 x exp: it is alone, and no faster as a kernel",
    ]
    assert str(report) in caplog.text and str(report) in capsys.readouterr().err
    assert "layer_norm(" in report.fused[0].source


@pytest.mark.parametrize("options", [{"fast": True}, {"dropout": 1}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(RuntimeError, match=f"option '?{next(iter(options))}"):
        torch.compile(lambda x: x + 1, backend="normfuse", options=options)(torch.ones(2))


def test_tf32_follows_either_of_pytorchs_switches(monkeypatch):
    from types import SimpleNamespace

    from normfuse.torch._backend.rewriting import _allows_tf32

    assert not _allows_tf32()
    # The real switches are global, and once the newer one is set the older cannot be read.
    for switches, allowed in (
        ({"allow_tf32": True}, True),
        ({"allow_tf32": False}, False),
        ({"fp32_precision": "tf32"}, True),
        ({"fp32_precision": "ieee"}, False),
    ):
        monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(**switches))
        assert _allows_tf32() == allowed
