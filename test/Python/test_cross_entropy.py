"""cross_entropy against PyTorch's, in f64."""

import pytest

import normfuse as nf

torch = pytest.importorskip("torch")

SOURCE = """
def mean_loss(logits: Tensor[..., V], labels: Int[...]):
    return cross_entropy(logits, labels)

def summed(logits: Tensor[..., V], labels: Int[...]):
    return cross_entropy(logits, labels, ignore_index=1, reduction="sum")

def each(logits: Tensor[..., V], labels: Int[...]):
    return cross_entropy(logits, labels, reduction="none")

def next_token(tokens: Int[B, T], table: Tensor[V, D]):
    return cross_entropy(rms_norm(table[tokens[:, :-1]]) @ table.T, tokens[:, 1:])
"""


@pytest.fixture(scope="module", params=["cpu", "sim"])
def module(request):
    return nf.parse(SOURCE, device=request.param)


def problem(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    labels = torch.randint(shape[-1], shape[:-1], generator=generator)
    return 3 * torch.randn(shape, generator=generator), labels


def assert_agrees(kernel, logits, labels, bound=1e-5, **options):
    ours, theirs = logits.clone().requires_grad_(), logits.double().requires_grad_()
    got = kernel(ours, labels)
    flat = theirs.reshape(-1, logits.shape[-1]), labels.reshape(-1).long()
    want = torch.nn.functional.cross_entropy(*flat, **options).reshape(got.shape)
    weights = torch.linspace(1, 2, got.numel()).reshape(got.shape).to(got.dtype)
    got.backward(weights)
    want.backward(weights.double())
    for a, b in (got, want), (ours.grad, theirs.grad):
        torch.testing.assert_close(a.double(), b, rtol=bound, atol=bound / 10, equal_nan=True)


@pytest.mark.parametrize("shape", [(7,), (2, 9, 65), (3, 5003), (4, 1), (0, 5)])
def test_the_mean_leaves_out_ignored_labels(module, shape):
    logits, labels = problem(*shape)
    labels.reshape(-1)[1::3] = -100
    assert_agrees(module.mean_loss, logits, labels)


def test_the_other_reductions(module):
    logits, labels = problem(40, 4)
    assert_agrees(module.summed, logits, labels.int(), ignore_index=1, reduction="sum")
    labels[::5] = -100
    assert_agrees(module.each, logits.bfloat16(), labels, bound=1e-2, reduction="none")


def test_large_and_masked_logits_are_stable(module):
    logits, labels = problem(6, 32)
    logits += torch.tensor([0, 1e4, -1e4, 1e6, 0, 0])[:, None]
    logits[4, (labels[4] + 1) % 32] = -torch.inf
    logits[5] *= 100
    assert_agrees(module.mean_loss, logits, labels)
    assert_agrees(module.mean_loss, logits, torch.full_like(labels, -100))


def test_the_logits_are_read_once_each_way_and_little_is_kept(module):
    logits, labels = problem(64, 4096)
    plan = module.mean_loss.explain(logits, labels)
    assert plan.tape_bytes <= 8 * 64 + 4
    assert plan.workspace_bytes < 4096
    assert plan.bytes_moved < 3.01 * logits.nbytes


@pytest.mark.parametrize("stray", [-1, 5, 2**32])
def test_a_stray_label_is_named(module, stray):
    logits, labels = problem(3, 5)
    labels[1] = stray
    with pytest.raises(nf.Error, match=f":3:12: error: labels holds the index {stray},"):
        module.mean_loss(logits, labels)


def test_a_language_model_with_a_shared_table(module):
    table, tokens = problem(33, 16)[0] / 4, problem(4, 10, 33)[1]
    ours, theirs = table.clone().requires_grad_(), table.double().requires_grad_()
    got = module.next_token(tokens, ours)
    h = torch.nn.functional.rms_norm(theirs[tokens[:, :-1]], [16], eps=1e-6)
    want = torch.nn.functional.cross_entropy((h @ theirs.T).mT, tokens[:, 1:])
    (got + want).backward()
    for a, b in (got, want), (ours.grad, theirs.grad):
        torch.testing.assert_close(a.double(), b, rtol=1e-5, atol=1e-6)
