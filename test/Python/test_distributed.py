"""Two processes over gloo give what one process of plain PyTorch gives."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import normfuse as nf

torch = pytest.importorskip("torch")

import distributed_ranks as jobs  # noqa: E402
from patched_models import TOLERANCES, assert_near  # noqa: E402

import normfuse.torch as nft  # noqa: E402


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """One pair of processes does every job, as starting them takes longest."""
    folder = tmp_path_factory.mktemp("ranks")
    package = str(Path(nf.__file__).parents[1])
    environment = {**os.environ, "PYTHONPATH": package, "GLOO_SOCKET_IFNAME": "lo"}
    commands = ([sys.executable, jobs.__file__, str(rank), folder] for rank in range(2))
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("wrapper", jobs.WRAPPERS)
def test_two_ranks_follow_the_losses_of_one(ranks, wrapper):
    wanted = jobs.train(jobs.new_model(uses_kernel=False))
    assert wanted[-1] < 0.9 * wanted[0]
    torch.testing.assert_close(ranks[0][wrapper] + ranks[1][wrapper], wanted, rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", jobs.BATCHES)
def test_a_shared_batch_norm_is_that_of_the_whole_batch(ranks, name):
    _, centre, dtype, *_ = jobs.BATCHES[name]
    # A mean in f32 is this coarse; E[x²] - E[x]² would have no right digit.
    tolerance = max(TOLERANCES[dtype], centre * 2**-23)
    joins = {"rows": torch.cat, "summed": sum, "same": lambda both: both[0]}
    for part, tensors in jobs.batch_step(name).items():
        for key, wanted in tensors.items():
            both = [rank[name][part][key] for rank in ranks]
            assert_near(joins[part](both).double(), wanted.double(), tolerance, key)
            assert part != "same" or torch.equal(*both)
    assert ranks[0][name]["rows"]["y"].dtype == dtype


def test_a_batch_that_is_empty_on_every_rank_changes_nothing(ranks):
    assert ranks[0]["all empty"].tolist() == [[0] * 4, [1] * 4, [0] * 4]


def test_only_the_given_group_shares(ranks):
    assert [rank["group"] for rank in ranks] == [0, 1]


def test_a_norm_never_stops_sharing_silently(ranks):
    assert "cannot share the statistics of a Tensor of torch.int32" in ranks[0]["refusal"]

    model = torch.nn.Sequential(torch.nn.BatchNorm1d(4))
    nft.patch(model, share_statistics=True)
    assert nft.patch(model).changed == {"0": "batch_norm, with shared statistics"}

    model = torch.nn.Sequential(torch.nn.LayerNorm(4), torch.nn.LazyBatchNorm1d())
    with pytest.raises(nf.Error, match="1 cannot share statistics: it is lazy"):
        nft.patch(model, share_statistics=True)
    assert type(model[0]) is torch.nn.LayerNorm
