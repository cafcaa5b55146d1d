"""Guarded functions, on a simulator that is told to misbehave."""

import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import normfuse as nf

SOURCE = """
def rms(x: Tensor[N, D], w: Tensor[D]):
    unit = x * rsqrt(mean(x * x, -1, keepdims=True) + 1e-6)
    y = unit * w
    return y

def tally(x: Tensor[N, D], w: Tensor[D], total: State[D], calls: State[1]):
    calls += 1
    y = (x * total + x * x) * w
    total += sum(x, 0)
    return y - mean(y * y) * calls

def shift(x: Tensor[D], by: Tensor[D]):
    return x + by

def step(q: Tensor[T, D], k: Tensor[T, D], keys: Cache[L, D], pos: Index):
    keys[pos:pos + T] = k
    return q * sum(keys[:pos + T], 0)

def dense(x: Tensor[N, K], w: Tensor[K, M]):
    return relu(x @ w)

def quantise(x: Tensor[N, D]):
    unit = layer_norm(x)
    return cast(40 * unit, i8), cast(cast(40 * unit, f8e5m2), f32) * 2, unit > 0

def attend(q: Tensor[B, H, T, E], k: Tensor[B, H, T, E], v: Tensor[B, H, T, E]):
    return attention(q, k, v, causal=True)

def length(x: Tensor[N, D]):
    return sqrt(sum(x * x, -1))

def log_sigmoid(x: Tensor[D]):
    return log(sigmoid(x))

def residue(x: Tensor[N, D]):
    return 1000 * (sum(x, -1) - D * mean(x, -1)), sum(x, -1) > 0
"""
HOST = nf.parse(SOURCE)
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(autouse=True)
def sound_simulator():
    nf.sim.reset()
    yield
    nf.sim.reset()


def guarded(name, **options):
    return getattr(nf.parse(SOURCE, "sim", **options), name).guarded()


def noise(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_close(got, want):
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


def train(tally, steps=2):
    """All that some steps write. The running total is a view with gaps, which must survive."""
    w, wide, calls = noise(40), np.ones(80, np.float32), np.zeros(1, np.float32)
    dw, written = noise(40, seed=1), []
    for step in range(steps):
        y, pullback = nf.vjp(tally, noise(6, 40, seed=step) / 4, w, wide[::2], calls)
        written += [y, pullback(noise(6, 40, seed=9), into={"w": dw})["x"]]
    return [*written, wide, calls, dw]


def launches_of(work):
    before = nf.sim.launches()
    work()
    return nf.sim.launches() - before


def test_a_sound_device_keeps_its_own_bits_and_launches():
    plain, checked = nf.parse(SOURCE, "sim").tally, guarded("tally")
    assert launches_of(lambda: train(checked)) == launches_of(lambda: train(plain))
    for got, want in zip(train(checked), train(plain), strict=True):
        np.testing.assert_array_equal(got, want)
    assert not nf.is_latched_off("sim")


def test_a_trusted_program_is_not_checked_again():
    rms, x, w = guarded("rms"), noise(4, 40), noise(40)
    right = rms(x, w)
    nf.sim.corrupt()
    assert not np.allclose(rms(x, w), right)
    assert not nf.is_latched_off("sim")


def test_a_call_with_no_elements_earns_no_trust():
    rms = guarded("rms")
    rms(noise(0, 40), noise(40))
    nf.sim.corrupt()
    with pytest.warns(RuntimeWarning, match="wrong result"):
        rms(noise(4, 40), noise(40))


def test_a_wrong_result_gives_one_warning_and_the_hosts_result():
    rms, x, w = guarded("rms"), noise(4, 40), noise(40)
    nf.sim.corrupt()
    with pytest.warns(RuntimeWarning, match=r"rms gave a wrong result: y\[0, 0\] is") as caught:
        np.testing.assert_array_equal(rms(x, w), HOST.rms(x, w))
        assert launches_of(lambda: guarded("shift")(w, w)) == 0
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert nf.is_latched_off("sim")
    assert not nf.is_latched_off("cpu")
    assert launches_of(lambda: nf.parse(SOURCE, "sim").shift(w, w)) == 1


@pytest.mark.parametrize(("fault", "steps"), [(nf.sim.refuse, 2), (nf.sim.corrupt, 1)])
def test_a_fault_at_each_launch_in_turn_changes_nothing(fault, steps):
    """A refusal is survived in the second step too, when the programs are trusted."""
    tally, want = guarded("tally"), train(HOST.tally)
    count = launches_of(lambda: train(tally, steps))
    assert count >= 4 * steps
    for launch in range(1, count + 1):
        nf.sim.reset()
        fault(launch)
        with pytest.warns(RuntimeWarning) as caught:
            assert_close(train(tally if fault is nf.sim.refuse else guarded("tally")), want)
        assert len(caught) == 1


@pytest.mark.parametrize("tensor", ["total", "grad.w"])
def test_a_wrong_state_or_total_is_found_among_right_results(tensor):
    for launch in range(1, 20):
        nf.sim.corrupt(launch, tensor)
    with pytest.warns(RuntimeWarning, match=rf"wrong result: {tensor}\[0\]"):
        assert_close(train(guarded("tally")), train(HOST.tally))


def test_a_lost_context_is_an_error_before_and_after_the_check():
    rms, x, w = guarded("rms"), noise(4, 40), noise(40)
    for _ in range(2):
        nf.sim.lose_context()
        with pytest.raises(nf.Error, match="the context of sim is lost"):
            rms(x, w)
        assert not nf.is_latched_off("sim")
        nf.sim.reset()
        rms(x, w)


def test_a_bad_argument_is_an_error_and_blames_no_device():
    with pytest.raises(nf.Error, match="w"):
        guarded("rms")(noise(4, 40), noise(41))
    assert not nf.is_latched_off("sim")


def test_pinned_values_come_from_the_host_too():
    x, w = noise(4, 40), noise(40)
    nf.sim.refuse()
    with pytest.warns(RuntimeWarning, match="the refusal was injected"):
        y, pullback = nf.vjp(guarded("rms").with_tape(pin="unit"), x, w)
    assert_close([pullback.pinned("unit") * w], [y])


def test_a_cache_carries_its_gradient_across_the_switch():
    def decode(step):
        keys, dkeys = np.zeros((2, 6, 8), np.float32)
        calls = [nf.vjp(step, *noise(2, 2, 8, seed=at), keys, at) for at in (0, 2, 4)]
        found = [pullback(y, into={"keys": dkeys}) for y, pullback in reversed(calls)]
        return [keys, *(gradients[name] for gradients in found for name in "qk")]

    step, want = guarded("step"), decode(HOST.step)
    for launch in range(1, launches_of(lambda: decode(step)) + 1):
        nf.sim.reset()
        nf.sim.refuse(launch)
        with pytest.warns(RuntimeWarning):
            assert_close(decode(step), want)


def test_autograd_keeps_what_the_host_needs():
    torch = pytest.importorskip("torch")
    x, w = (torch.from_numpy(a).requires_grad_() for a in (noise(4, 40), noise(40)))
    want = torch.autograd.grad(HOST.rms(x * 2, w).square().sum(), (x, w))
    loss = guarded("rms")(x * 2, w).square().sum()
    nf.sim.corrupt()
    with pytest.warns(RuntimeWarning, match="the backward pass of rms gave a wrong result"):
        assert_close(torch.autograd.grad(loss, (x, w)), want)


def near_the_kink(dtype):
    """Each product's terms cancel, so that the order of its sum decides its sign."""
    x, w = noise(32, 48, dtype=dtype), noise(48, 32, seed=1, dtype=dtype)
    order = np.random.default_rng(2).permutation(96)
    return np.hstack([x, x])[:, order].copy(), np.vstack([w, -w])[order]


@pytest.mark.parametrize(
    ("name", "arguments", "precision"),
    [
        ("rms", (noise(4, 300, dtype=np.float16), 300 * noise(300, dtype=np.float16)), "f32"),
        ("dense", near_the_kink(np.float32), "f32"),
        ("dense", near_the_kink(np.float16), "f32"),
        ("dense", (30 * noise(32, 64), noise(64, 32)), "tf32"),
        ("quantise", (noise(16, 200) + 3000,), "f32"),
        ("attend", tuple(4 * noise(3, 1, 1, 40, 16, dtype=np.float16)), "f32"),
        ("residue", (1e3 * np.hstack([noise(8, 150), -noise(8, 150)]),), "f32"),
    ],
)
def test_rounding_never_trips_it_but_a_wrong_result_does(name, arguments, precision):
    torch = pytest.importorskip("torch")  # NumPy has no 8-bit floats.
    arguments = [torch.from_numpy(argument) for argument in arguments]
    results, pullback = nf.vjp(guarded(name, precision=precision), *arguments)
    results = results if isinstance(results, tuple) else (results,)
    pullback(*(torch.ones_like(y) if y.is_floating_point() else None for y in results))
    assert not nf.is_latched_off("sim")
    nf.sim.corrupt()
    with pytest.warns(RuntimeWarning, match="wrong result"):
        guarded(name, precision=precision)(*arguments)


def test_bf16_trips_it_only_when_wrong():
    torch = pytest.importorskip("torch")
    q, k, v = (4 * torch.from_numpy(noise(3, 1, 2, 40, 16))).bfloat16()
    y, pullback = nf.vjp(guarded("attend"), q, k, v)
    pullback(y)
    assert not nf.is_latched_off("sim")
    nf.sim.corrupt()
    with pytest.warns(RuntimeWarning, match="wrong result"):
        assert torch.equal(guarded("attend")(q, k, v), HOST.attend(q, k, v))


def test_threads_share_one_warning_and_lose_no_work():
    tally, want = guarded("tally"), train(HOST.tally)
    for launch in range(3, 8):
        nf.sim.refuse(launch)
    with pytest.warns(RuntimeWarning) as caught, ThreadPoolExecutor(4) as pool:
        for got in pool.map(train, [tally] * 4):
            assert_close(got, want)
    assert len(caught) == 1


def test_the_call_finishes_when_warnings_are_errors(monkeypatch):
    heard = []
    monkeypatch.setattr(sys, "unraisablehook", lambda raised: heard.append(raised.exc_type))
    nf.sim.refuse()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_close([guarded("shift")(noise(8), noise(8))], [2 * noise(8)])
    assert heard == [RuntimeWarning]


def test_a_pickled_kernel_stays_guarded():
    shift = pickle.loads(pickle.dumps(guarded("shift")))
    nf.sim.corrupt()
    with pytest.warns(RuntimeWarning):
        assert_close([shift(noise(8), noise(8))], [2 * noise(8)])


@pytest.mark.parametrize("launch", [0, -1, 1.0, None, 2**64])
def test_a_fault_needs_a_launch(launch):
    with pytest.raises(nf.Error, match="launch must be an int"):
        nf.sim.refuse(launch)


def test_a_call_that_overflows_gives_the_hosts_result_and_earns_no_trust():
    length, x = guarded("length"), np.full((2, 4), 1e20, np.float32)
    nf.sim.corrupt()
    assert np.isinf(length(x)).all() and not nf.is_latched_off("sim")
    nf.sim.corrupt()
    with pytest.warns(RuntimeWarning, match="wrong result"):
        assert_close(length(np.ones_like(x)), [2, 2])


def test_a_subnormal_that_is_taken_for_zero_is_no_fault():
    y = guarded("log_sigmoid")(np.array([-88, 0], np.float32))
    assert y[0] < -87 and not nf.is_latched_off("sim")
    assert np.float32(1e-40) * np.float32(2) > 0
