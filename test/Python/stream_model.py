"""The streaming norm in NumPy's f64, and what its tests share."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import normfuse as nf

WIDTH, WINDOW = 37, 8
DEVICES = pytest.mark.parametrize("device", ["cpu", "sim"])


class Model:
    """Its step is Adam's or, with `momentum`, SGD's."""

    def __init__(self, lr=0.01, momentum=None):
        self.lr, self.momentum, self.frozen = lr, momentum, False
        self.seen = self.steps = 0
        self.mean, self.var = np.zeros((2, WIDTH))
        self.weights = np.array([np.ones(WIDTH), np.zeros(WIDTH)])
        self.sums, self.first, self.second = np.zeros((3, 2, WIDTH))

    def __call__(self, x):
        self.x = np.where(np.isfinite(x), np.clip(x, -1e6, 1e6), 0).astype(np.float64)
        means, variances = [], []
        for sample in self.x.reshape(-1, WIDTH):
            if not self.frozen:
                self.seen = min(self.seen + 1, WINDOW)
                self.mean = self.mean + (sample - self.mean) / self.seen
                self.var = self.var + ((sample - self.mean) ** 2 - self.var) / self.seen
            means.append(self.mean)
            variances.append(self.var)
        self.sd = np.maximum(np.sqrt(np.reshape(variances, x.shape) + 1e-10), 1e-4)
        self.nx = (self.x - np.reshape(means, x.shape)) / self.sd
        return self.weights[0] * self.nx + self.weights[1]

    def backward(self, dy, activation=None, min_derivative=1e-3):
        self.sums += np.reshape([dy * self.nx, dy], (2, -1, WIDTH)).sum(1)
        x, g = self.x, dy * self.weights[0] / self.sd
        return {
            None: g,
            "tanh": (x - np.clip(x - g, -1, 1)) * np.maximum(min_derivative, 1 - x * x),
            "sigmoid": (x - np.clip(x - g, 0, 1)) * np.maximum(min_derivative, x * (1 - x)),
            "prelu": np.where(x >= 0, g, 0.01 * g),
        }[activation]

    def step(self, scale=1.0):
        g, self.sums = scale * self.sums, 0 * self.sums
        self.steps += 1
        if self.momentum is not None:
            self.first = self.momentum * self.first + g
            self.weights -= self.lr * self.first
            return
        self.first = 0.9 * self.first + 0.1 * g
        self.second = 0.999 * self.second + 0.001 * g * g
        size = np.sqrt(self.second / (1 - 0.999**self.steps)) + 1e-8
        self.weights -= self.lr * self.first / (1 - 0.9**self.steps) / size

    def state_dict(self):
        gamma, beta = self.weights
        return {"mean": self.mean, "var": self.var, "gamma": gamma, "beta": beta, "seen": self.seen}


def samples(*count, seed=0, dtype=np.float64):
    return np.random.default_rng(seed).uniform(-1, 1, (*count, WIDTH)).astype(dtype)


def new_layer(device="cpu", optimizer=None, dtype="f64", window=WINDOW, **options):
    return nf.StreamNorm(WIDTH, window, optimizer or nf.Adam(lr=0.01), dtype, device, **options)


def train(layer, xs, batch=1, **options):
    """Each of `xs` is a sample or a block. Gives every y and dx."""
    trace = []
    for count, (x, dy) in enumerate(zip(xs, samples(*xs.shape[:-1], seed=9), strict=True), 1):
        trace += [layer(x), layer.backward(dy.astype(x.dtype), **options)]
        if count % batch == 0:
            layer.step(1 / batch)
    return np.array(trace)


def trained(device="cpu", optimizer=None, seed=0):
    layer = new_layer(device, optimizer)
    train(layer, samples(5, seed=seed))
    return layer


def assert_same_state(found, expected, tolerance=0):
    """In all that `expected`, a layer or its state, has."""
    found = found.state_dict()
    for name, value in (expected if isinstance(expected, dict) else expected.state_dict()).items():
        if tolerance:
            assert_allclose(found[name], value, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            assert_array_equal(found[name], value, err_msg=name)


def assert_trains_alike(layer, peer, xs, tolerance=1e-9, **options):
    found, expected = train(layer, xs, **options), train(peer, xs, **options)
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    assert_same_state(layer, peer, tolerance)
