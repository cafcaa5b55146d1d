"""What only a card can show: streams, graphs and threads under PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import normfuse as nf

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no card")


def rms(x, w):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], w, 1e-6)


def inputs(rows=300, width=1024):
    return [torch.randn(s, device="cuda") for s in ((rows, width), (width,), (rows, width))]


def step(function, x, w, dy):
    x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
    y = function(x, w)
    return y.detach(), *torch.autograd.grad(y, (x, w), dy)


def assert_right(found, *given):
    exact = step(rms, *(tensor.double() for tensor in given))
    torch.testing.assert_close(found, exact, rtol=1e-4, atol=1e-4, check_dtype=False)


def test_a_call_waits_on_the_current_stream_and_does_not_block_the_host(norms):
    x, w, dy = inputs()
    late, stream = torch.zeros_like(x), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step(norms.rms, late, w, dy)
        torch.cuda._sleep(1 << 30)
        late.copy_(x)
        found = step(norms.rms, late, w, dy)
    assert not stream.query()
    stream.synchronize()
    assert_right(found, x, w, dy)


def test_a_training_step_is_compiled_and_captured_in_a_graph(source):
    given, graph, kernel = inputs(), torch.cuda.CUDAGraph(), nf.parse(source, "cuda").rms
    with torch.cuda.graph(graph):
        found = step(kernel, *given)
    for _ in range(2):
        for tensor in given:
            tensor.normal_()
        graph.replay()
        assert_right(found, *given)


def test_threads_train_on_their_own_streams(norms):
    def train(rows):
        with torch.cuda.stream(torch.cuda.Stream()):
            given = inputs(rows)
            assert_right([step(norms.rms, *given) for _ in range(50)][-1], *given)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(train, range(100, 700, 50)))


def test_a_new_thread_needs_no_context(norms):
    x, w, _ = inputs()
    with ThreadPoolExecutor(1) as pool:
        torch.testing.assert_close(pool.submit(norms.rms, x, w).result(), rms(x, w))


def test_tensors_must_be_where_the_kernel_runs(source, norms):
    x, w, _ = inputs()
    with pytest.raises(nf.Error, match="w is on cpu, but the first tensor is on cuda:0"):
        norms.rms(x, w.cpu())
    for device, tensor in (("cpu", x), ("sim", x), ("cuda", x.cpu())):
        with pytest.raises(nf.Error, match=f"loaded for the device {device}"):
            nf.parse(source, device).rms(tensor)


def test_cupy_arrays(norms):
    cupy = pytest.importorskip("cupy")
    given = inputs()
    x, w, dy = map(cupy.from_dlpack, given)
    y, pullback = nf.vjp(norms.rms, x, w)
    found = [y, *pullback(dy).values()]
    assert all(isinstance(array, cupy.ndarray) for array in found)
    assert_right(tuple(map(torch.from_dlpack, found)), *given)


@pytest.mark.parametrize("block", [(), (9,)])
def test_a_streaming_norm_passes_its_own_check_and_follows_the_host(block):
    card, host = (nf.StreamNorm(1000, 16, device=device) for device in ("cuda", "cpu"))
    torch.manual_seed(0)
    for x, dy in torch.rand(8, 2, *block, 1000):
        found = card(x.cuda()).cpu(), card.backward(dy.cuda(), "tanh").cpu()
        torch.testing.assert_close(
            found, (host(x), host.backward(dy, "tanh")), rtol=1e-3, atol=1e-2
        )
        card.step()
        host.step()
    assert card.device == "cuda:0"
