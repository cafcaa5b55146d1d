"""Holds a patched model to an unpatched copy of itself."""

import contextlib
import copy

import torch

import normfuse.torch as nft

TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 6e-3, torch.bfloat16: 4e-2}


def randomised(model):
    """Fresh norms have ones and zeros, which would hide a swapped weight and bias."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for tensor in (*model.parameters(), *model.buffers()):
            if tensor.dim() == 1 and tensor.is_floating_point():
                tensor += 0.5 * torch.rand(tensor.shape, generator=generator)
    return model


def twins(model, **options):
    """The model, a patched copy, and the report."""
    patched = copy.deepcopy(randomised(model))
    return model, patched, nft.patch(patched, **options)


def assert_near(got, wanted, tolerance, what="", floor=1e-30):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), what
    if wanted.numel():
        size = max(wanted.abs().max().item(), floor)
        assert (got.double() - wanted.double()).abs().max().item() <= tolerance * size, what


def step(model, x, call):
    x = x.detach().requires_grad_(x.is_floating_point())
    model.zero_grad()
    y = call(model, x)
    y.backward(torch.randn(y.shape, generator=torch.Generator().manual_seed(2)).to(y.dtype))
    gradients = {name: p.grad for name, p in (("x", x), *model.named_parameters())}
    return y, {name: grad for name, grad in gradients.items() if grad is not None}


def assert_same_step(original, patched, x, call=lambda model, x: model(x), tolerance=None):
    tolerance = tolerance or TOLERANCES[x.dtype if x.is_floating_point() else torch.float32]
    (wanted, theirs), (got, ours) = step(original, x, call), step(patched, x, call)
    assert_near(got, wanted, tolerance, "the result")
    assert got.is_contiguous() == wanted.is_contiguous()
    assert list(ours) == list(theirs)
    # The gradient of a bias before a norm is zero but for rounding.
    floor = 0.1 * max(
        (grad.abs().max().item() for grad in theirs.values() if grad.numel()), default=1
    )
    for name in theirs:
        assert_near(ours[name], theirs[name], tolerance, name, floor)
    for (name, ours), theirs in zip(patched.named_buffers(), original.buffers(), strict=True):
        assert_near(ours, theirs, tolerance, name)


class _Calls(torch.overrides.TorchFunctionMode):
    def __init__(self, names):
        super().__init__()
        self.names = names

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__)
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def pytorch_calls():
    """The names of the functions that PyTorch is asked to run."""
    names = []
    with _Calls(names):
        yield names


def left_to_pytorch(model, *args, **kwargs):
    """The norms and activations of a call that no kernel took."""
    model(*args, **kwargs)  # A first call asks the original for the type of its result.
    with pytorch_calls() as names:
        model(*args, **kwargs)
    return [n for n in names if n.endswith("_norm") or n in ("rsqrt", "silu", "relu", "relu_")]
