"""Runs the text of a loop in Python, on PyTorch's float64."""

import numpy as np
import pytest

import normfuse as nf

torch = pytest.importorskip("torch")


class Array(torch.Tensor):
    """Slices with negative steps, as in NumPy."""

    def __getitem__(self, index):
        if index == slice(None, None, -1):
            return self.flip(0)
        return super().__getitem__(index)


class State(Array):
    """No gradient enters it, and every use of it is a copy."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            if function.__name__ in ("add_", "__setitem__"):
                with torch.no_grad():
                    function(*args)
                return args[0]
            copies = [a.clone() if isinstance(a, State) else a for a in args]
            result = function(*copies, **(kwargs or {}))
            return result.as_subclass(Array) if isinstance(result, torch.Tensor) else result


def parameters_of(source, sizes):
    class Annotation:
        def __init__(self, is_state):
            self.is_state = is_state

        def __getitem__(self, shape):
            return self.is_state, shape if isinstance(shape, tuple) else (shape,)

    names = {"Tensor": Annotation(False), "State": Annotation(True), **sizes}
    names = vars(torch) | names | {"transpose": torch.permute, "range": range}
    exec(source, names)
    return names["f"], names["f"].__annotations__


def arguments_for(parameters, dtype=np.float32):
    rng = np.random.default_rng(0)
    return {name: rng.uniform(-1, 1, s).astype(dtype) for name, (_, s) in parameters.items()}


def assert_means_what_python_means(source, device, **sizes):
    model, parameters = parameters_of(source, sizes)
    arrays = arguments_for(parameters)
    exact = {
        key: torch.tensor(arrays[key], dtype=torch.float64).as_subclass(
            State if is_state else Array
        )
        for key, (is_state, _) in parameters.items()
    }
    leaves = {k: v.requires_grad_() for k, v in exact.items() if not parameters[k][0]}
    want = model(**exact)
    dy = np.random.default_rng(1).uniform(-1, 1, want.shape).astype(np.float32)
    gradients = torch.autograd.grad(
        want, list(leaves.values()), torch.tensor(dy).double(), materialize_grads=True
    )

    y, pullback = nf.vjp(nf.parse(source, device).f, *arrays.values())
    found = pullback(dy)
    close = {"rtol": 1e-4, "atol": 1e-4}
    np.testing.assert_allclose(y, want.detach().numpy(), **close)
    for key, gradient in zip(leaves, gradients, strict=True):
        np.testing.assert_allclose(found[key], gradient.numpy(), err_msg=key, **close)
    for key in exact.keys() - leaves.keys():
        np.testing.assert_allclose(arrays[key], (exact[key] * 1).numpy(), err_msg=key, **close)
