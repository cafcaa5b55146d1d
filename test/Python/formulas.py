"""Small functions that use every built-in and statement, and their meaning in NumPy.

The language is a subset of Python, so the expected values come from running the same text.
"""

import __future__

import math
import re
import textwrap
from dataclasses import dataclass, field

import numpy as np

ANNOTATIONS = {
    "x": "Tensor[N, D]",
    "y": "Tensor[N, D]",
    "p": "Tensor[N, D]",  # Positive.
    "w": "Tensor[D]",
    "b": "Tensor[D]",
    "c": "Tensor[N]",
    "t": "Tensor[N, H, D]",
    "u": "Tensor[H, D]",
    "k": "Tensor[3]",
    "s": "Tensor[()]",
    "m": "Bool[N, D]",
    "a": "float",
    "n": "int",
    "flag": "bool",
}
SCALARS = {"a": 0.75, "n": 2, "flag": True}


@dataclass(frozen=True)
class Formula:
    """A function's body, or one expression. Its parameters are the names above that it uses."""

    body: str
    helpers: str = ""
    sizes: dict[str, int] = field(default_factory=lambda: {"N": 3, "H": 4, "D": 6})

    def __str__(self):
        return " ".join(self.body.split())[:70]

    @property
    def names(self):
        return [name for name in ANNOTATIONS if re.search(rf"(?<![.\w]){name}\b(?!=)", self.body)]

    @property
    def source(self):
        body = textwrap.dedent(self.body).strip() if "\n" in self.body else f"return {self.body}"
        parameters = ", ".join(f"{name}: {ANNOTATIONS[name]}" for name in self.names)
        helpers = textwrap.dedent(self.helpers)
        return f"{helpers}\ndef f({parameters}):\n{textwrap.indent(body, '    ')}\n"

    def arguments(self, dtype=np.float32, seed=0):
        random = np.random.default_rng(seed)

        def draw(name):
            if name in SCALARS:
                return SCALARS[name]
            sizes = re.findall(r"\w+", ANNOTATIONS[name])[1:]
            values = np.asarray(random.standard_normal([int(self.sizes.get(s, s)) for s in sizes]))
            if name == "m":
                return values > 0
            return np.array(np.abs(values) + 0.5 if name == "p" else values, dtype)

        return {name: draw(name) for name in self.names}

    def in_python(self, builtins):
        """The function, with `builtins` and the sizes as its globals."""
        scope = {**builtins, **self.sizes}
        exec(compile(self.source, "<formula>", "exec", __future__.annotations.compiler_flag), scope)
        return lambda **arguments: as_tuple(scope["f"](**arguments))


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def widened(arguments):
    def is_floats(value):
        return isinstance(value, np.ndarray) and value.dtype != bool

    return {k: v.astype(np.float64) if is_floats(v) else v for k, v in arguments.items()}


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (1 + _erf(x / math.sqrt(2))) / 2


def _softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def _rms_norm(x, w=None, eps=1e-6, plus_one=False, axis=-1):
    axes = tuple(range(axis % x.ndim, x.ndim))
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + eps) * (1 if w is None else w + plus_one)


def _layer_norm(x, gamma=None, beta=None, eps=1e-5, axis=-1):
    centred = x - x.mean(tuple(range(axis % x.ndim, x.ndim)), keepdims=True)
    return _rms_norm(centred, gamma, eps, axis=axis) + (0 if beta is None else beta)


def _per_channel(y, gamma, beta):
    channels = (-1,) + (1,) * (y.ndim - 2)
    y = y if gamma is None else y * gamma.reshape(channels)
    return y if beta is None else y + beta.reshape(channels)


def _group_norm(x, groups, gamma=None, beta=None, eps=1e-5):
    y = _layer_norm(x.reshape(len(x), groups, -1), eps=eps).reshape(x.shape)
    return _per_channel(y, gamma, beta)


def _batch_norm(x, running_mean, running_var, gamma=None, beta=None, training=False, eps=1e-5):
    if training:
        axes = (0, *range(2, x.ndim))
        running_mean, running_var = x.mean(axes), x.var(axes)
    y = _per_channel(_per_channel(x, None, -running_mean), (running_var + eps) ** -0.5, None)
    return _per_channel(y, gamma, beta)


def _reduction(function):
    return lambda x, axis=None, keepdims=False: function(x, axis=axis, keepdims=keepdims)


_erf = np.vectorize(math.erf, otypes=[float])
_SAME = "exp log sqrt tanh abs sin cos isfinite where maximum minimum reshape transpose"

NUMPY = {
    **{name: getattr(np, name) for name in _SAME.split()},
    **{name: _reduction(getattr(np, name)) for name in ("sum", "mean", "max", "min", "var")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": _sigmoid,
    "erf": _erf,
    "clip": lambda x, min=None, max=None: np.clip(x, min, max),
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, negative_slope=0.01: np.where(x > 0, x, x * negative_slope),
    "silu": lambda x: x * _sigmoid(x),
    "gelu": _gelu,
    "softmax": _softmax,
    "log_softmax": lambda x, axis: np.log(_softmax(x, axis)),
    "concat": np.concatenate,
    "rms_norm": _rms_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "instance_norm": lambda x, *affine, **options: _group_norm(x, x.shape[1], *affine, **options),
    "batch_norm": _batch_norm,
}

ELEMENTWISE = [
    "x + y, x - y, x * y, x / p, -x, +x",
    "2 - x, 3 / p, x / 3, x * a, a - x, x / D, x * D**-0.5",
    "x**2, x**3, p**0.5, p**-0.5, p**-2, x**5, x**0, x**1",
    "p**x, 2**x, p**a, p**1.7, x**n",
    "exp(x), log(p), sqrt(p), rsqrt(p)",
    "tanh(x), sigmoid(x), erf(x), abs(x)",
    "sin(x), cos(x)",
    "relu(x), leaky_relu(x), leaky_relu(x, 0.2), leaky_relu(x, negative_slope=w)",
    "silu(x), gelu(x), gelu(x, approximate='tanh')",
    "maximum(x, y), minimum(x, w), maximum(0.1, x)",
    "clip(x, -0.5, 0.25), clip(x, min=w), clip(x, max=a), clip(x, -p, p)",
    "x < y, x <= w, x > 0, a >= x, x == x, x != y, isfinite(x)",
    "m & (x > 0), m | (x > y), ~m, m ^ (x > 0), m & flag",
    "where(m, x, y), where(x > w, 1.5, x), where(flag, x, w), where(m, x > 0, x > y)",
    "x * m, x * (x > 0), sum(m, -1) + c",
    "x * w + c[:, None], t * u, t + x[:, None], c[:, None] * w",
    "x * s + a, s * s",
    "x * sqrt(2 / 3) + exp(1) - abs(-3) + 7 // 2 + -7 % 4 + 2**-1 + 10**20 / 1e20",
]

REDUCTIONS = [
    "sum(x, -1), mean(x, -1), var(x, -1)",
    "max(x, -1), min(x, 1, keepdims=True)",
    "sum(x), mean(x), var(x), max(x), min(x, keepdims=True)",
    "sum(x, 0), mean(x, 0, True), var(x, 0), max(x, 0)",
    "sum(t, 1), var(t, (0, 2)), max(t, (1, 2)), min(t, (-1, 0), keepdims=True)",
    "sum(x, ()), sum(s) + mean(s)",
    "x / sum(p, 0) - mean(x, -1, keepdims=True) + max(x)",
    "sum(x - mean(x, 0), -1) * c",
    "softmax(x, -1), log_softmax(x, -1)",
    "softmax(t, 1), log_softmax(t, (0, 2))",
    "softmax(where(m | (x == max(x, -1, keepdims=True)), x, -float('inf')), -1)",
    "rms_norm(x), rms_norm(x, w, a), rms_norm(x, w, plus_one=True)",
    "layer_norm(x), layer_norm(x, w, b), layer_norm(x, beta=b, eps=0.1)",
    "rms_norm(t, u, axis=1), layer_norm(t, u, w, axis=-2), layer_norm(x, axis=0)",
    "rms_norm(t, x[:, None]), layer_norm(x, y, c[:, None]), rms_norm(x, eps=p[:, :1])",
    "rms_norm(layer_norm(x, w, b) + x, w)",
    "group_norm(x, n, w, b), group_norm(t, n, u[:, 0]), group_norm(t, 1, beta=u[:, 1], eps=a)",
    "group_norm(reshape(t, (N, H, 1, 2, 1, 3, 1, 1)), n)",
    "instance_norm(t), instance_norm(t, u[:, 0], u[:, 1], eps=a)",
    "batch_norm(t, None, None, u[:, 0], u[:, 1], True), batch_norm(x, b, p[0], w, eps=a)",
]

SHAPES = [
    "x.T, t.T, transpose(t, (1, 0, 2)), transpose(t, (0, -1, 1)), transpose(x)",
    "transpose(t, (1, 2, 0)), transpose(t * u, (2, 0, 1))",
    "x.T * c + w[:, None]",
    "reshape(x, -1), reshape(t, (N, -1)), reshape(t, (H, N, D)), reshape(x, (D, N)), reshape(s, 1)",
    "reshape(x.T, (N, D)) * w",
    "reshape(rms_norm(reshape(x, (N, n, D // n))), x.shape) * w",
    "reshape(layer_norm(reshape(t, (*t.shape[:-1], 2, -1))), t.shape) * u",
    "x[0], x[-1], x[:, 2], x[1, -2], t[..., 0], t[:, 1], x[N - 1], w[D // 2]",
    "x[1:], x[:, :-1], x[:, 2:4], x[:, -100:100], x[:, 4:2], x[n:]",
    "x[::2], x[:, 1::2], x[:, ::-1], x[::-2, 4:0:-3], t[..., ::n, :]",
    "x[None], x[:, None, :, None], t[None, ..., None], x[...], s[None]",
    "x - x[:, :1], x * x[-1:], x[:, 1:] - x[:, :-1]",
    "silu(x[:, : D // 2]) * x[:, D // 2 :], x[:, ::2] * x[:, 1::2]",
    "k[0] * rms_norm(x) + k[1] * x + k[-1]",
    "concat((x, y)), concat([x, c[:, None], y], -1), concat((t, x[:, None]), 1), concat((m, ~m))",
    "concat((-x[:, D // 2 :], x[:, : D // 2]), -1) * w",
    "rms_norm(concat((x, y), -1))[:, 1:-1], sum(concat((x, y), 0), 0)",
    "reshape(concat((x[:, ::2, None], -x[:, 1::2, None]), -1), x.shape) * w",
    "x * len(x) + x.ndim + x.shape[-1] + len(x.shape)",
]

PRODUCTS = [
    "x @ u.T, u @ x.T, x.T @ y, t @ u.T",
    "x @ w, c @ x, w @ b, t @ w, u[:, 0] @ t",
    "t @ transpose(t, (0, 2, 1)), x[:, None] @ transpose(t, (0, 2, 1)), u.T @ t",
    "c[:, None] @ w[None], t[:, None] @ transpose(t, (0, 2, 1)), m @ u.T",
    "relu(x @ u.T + u[:, 0]) @ u + y, (x @ u.T) > a",
    "silu(rms_norm(x, w) @ u.T) * (rms_norm(x, w) @ (u * b).T)",
    "layer_norm(x @ u.T @ u + y, w, b), softmax(x @ y.T, -1) @ p, layer_norm(t) @ u.T",
    "x[::-1, 1::2] @ u[1:, :3].T, concat((x, y), -1) @ concat((u, -u), -1).T",
    "reshape(transpose(t, (1, 0, 2)), (H, -1)) @ reshape(x, -1), reshape(u.T @ u, (n, -1))",
    "sum(x @ u.T, 0), x @ u.T * sum(x, -1, keepdims=True), max(x, -1), (x - mean(x, 0)) @ w",
]

STATEMENTS = [
    Formula("""
        h = g = x + y
        h, g = g * 2, h - 1
        (e, f), z = (h, g), w
        h = h + e * f
        h += 1; h -= z; h *= 0.5
        h /= 4
        return h, g
    """),
    Formula("""
        if not flag:
            h = x
        elif n > 2 or D % n != 0:
            h = x * 2
        elif 1 < n <= D and x.shape == (N, D):
            h = x * 3
        else:
            return x * 4
        return h if n else -h
    """),
    Formula("""
        total = 0
        for i in range(3):
            total += k[i] * x**(i + 1)
        for i in range(n, 0, -1):
            total = total / (1 + i)
        return total
    """),
    Formula("""
        rows = []
        for i in range(N):
            if i != 1:
                rows += [x[i : i + 1] * i]
        for g, z in ((2, w), (3, b)):
            rows += [g * z[None]]
        return concat(rows, 0)
    """),
    Formula("""
        for i in range(10):
            x = tanh(x)
            if i == n:
                return x
        return -x
    """),
    Formula("""
        axes = tuple(range(1, t.ndim))
        return (t - mean(t, axes, keepdims=True)) * c[(..., *(None,) * 2)]
    """),
    Formula(
        "scaled(x), scaled(t, w, gain=a), *halves(x), scaled(x.T, c, 2, twice=flag)",
        helpers='''
            """A docstring, and constants."""
            EPS = 1e-3
            GAIN, WIDTH = 2 * sqrt(EPS), 2

            def scaled(v: Tensor[..., N], w: Tensor[N] | None = None, gain: float = GAIN, *,
                       twice: bool = False):
                v = rms_norm(v, w, EPS) * gain
                return v * WIDTH if twice else v

            def halves(v: Tensor[M, 2 * E]):
                return v[:, :3], v[:, 3:]
        ''',
    ),
]

FORMULAS = [*map(Formula, ELEMENTWISE + REDUCTIONS + SHAPES + PRODUCTS), *STATEMENTS]
