"""What each of two ranks does for test_distributed.py. Usage: RANK FOLDER"""

import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import normfuse.torch as nft
from normfuse.library import llama_rms_norm

STEPS = 8


class Direct(nn.Module):
    def __init__(self, width, uses_kernel):
        super().__init__()
        self.weight, self.uses_kernel = nn.Parameter(torch.rand(width) + 0.5), uses_kernel

    def forward(self, x):
        if self.uses_kernel:
            return llama_rms_norm(x, self.weight)
        return nn.functional.rms_norm(x, x.shape[-1:], self.weight, 1e-6)


def new_model(uses_kernel):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Sequential(nn.Conv1d(3, 8, 1, bias=False), nn.BatchNorm1d(8), nn.ReLU()),
        nn.Sequential(nn.Conv1d(8, 8, 1), nn.GroupNorm(2, 8), nn.SiLU()),
        nn.Sequential(nn.Linear(5, 6), nn.LayerNorm(6)),
        nn.Sequential(nn.Linear(6, 6), Direct(6, uses_kernel), nn.Linear(6, 1)),
    )


def train(model, rows=slice(None)):
    """The loss of each step, as a sum over these rows."""
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), []
    generator = torch.Generator().manual_seed(1)
    x, target = torch.randn(8, 3, 5, generator=generator), torch.randn(8, 8, 1, generator=generator)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = (model(x[rows]) - target[rows]).square().sum() / target.numel()
        # The wrappers average the ranks' gradients.
        (loss * (1 if rows == slice(None) else 2)).backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def patched(model):
    nft.patch(model, share_statistics=True)
    return model


def sharded(model):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", (2,))
    for module in (model[2][1], *model, model):
        fully_shard(module, mesh=mesh)
    return model


def compiled_by_layer(model):
    for layer in (model[0], model[1], model[3]):
        layer.compile(backend="normfuse")
    return model


def flattened(model):
    from torch.distributed.fsdp import FullyShardedDataParallel, wrap

    policy = wrap.ModuleWrapPolicy({nn.Sequential})
    return FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"))


DDP = nn.parallel.DistributedDataParallel
WRAPPERS = {
    "ddp": lambda model: DDP(patched(model)),
    "ddp, then patch": lambda model: patched(DDP(model)),
    "fully_shard": lambda model: sharded(patched(model)),
    "fully_shard, then patch": lambda model: patched(sharded(model)),
    "ddp, compiled": lambda model: torch.compile(DDP(patched(model)), backend="normfuse"),
    "fully_shard, compiled": lambda model: sharded(compiled_by_layer(patched(model))),
    "the FSDP wrapper": lambda model: flattened(patched(model)),
}

# The rows of the first rank, the mean of the input, the type, the activation, and patch's device.
BATCHES = {
    "uneven": (1, 0, torch.float32, nn.SiLU, None),
    "one rank empty": (0, 0, torch.float32, nn.ReLU, None),
    "far from zero": (2, 1e4, torch.float32, nn.Identity, None),
    "f64": (2, 0, torch.float64, nn.Identity, None),
    "bf16": (2, 0, torch.bfloat16, nn.Identity, None),
    "one graph": (0, 0, torch.float32, nn.ReLU, None),
    "simulator": (0, 0, torch.float32, nn.ReLU, "sim"),
}


def batch_step(name, rank=None):
    """One step of a lone batch norm: patched on a rank's rows, or PyTorch's in f64 on all."""
    first, centre, dtype, activation, device = BATCHES[name]
    torch.manual_seed(0)
    x, dy = torch.randn(2, 6, 4, 3, 5)
    x, dy = (x + centre + torch.arange(6).view(6, 1, 1, 1)).to(dtype), dy.to(dtype)
    norm = nn.BatchNorm2d(4) if rank is None else nn.SyncBatchNorm(4)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    model = nn.Sequential(norm, activation())
    if rank is None:
        model, x, dy = model.double(), x.double(), dy.double()
    else:
        nft.patch(model.double() if dtype == torch.float64 else model, device=device)
        if name == "one graph":
            model.compile(backend="aot_eager", fullgraph=True)
        x, dy = (tensor[first:] if rank else tensor[:first] for tensor in (x, dy))
    y = model(x.requires_grad_())
    y.backward(dy)
    return {
        "rows": {"y": y.detach(), "dx": x.grad},
        "summed": {"dw": norm.weight.grad, "db": norm.bias.grad},
        "same": dict(norm.named_buffers()),
    }


def all_empty():
    norm = patched(nn.BatchNorm1d(4))
    norm(torch.zeros(0, 4, requires_grad=True)).sum().backward()
    return torch.stack((norm.running_mean, norm.running_var, norm.weight.grad))


def in_own_group(rank):
    groups = [dist.new_group([member]) for member in range(2)]
    norm = nn.BatchNorm1d(1, momentum=1.0)
    nft.patch(norm, share_statistics=groups[rank])
    norm(torch.full((2, 1), float(rank)))
    return norm.running_mean.item()


def refusal():
    try:
        patched(nn.BatchNorm1d(4))(torch.ones(2, 4, dtype=torch.int32))
    except RuntimeError as error:
        return str(error)


def train_wrapped(name, rank):
    torch.compiler.reset()
    return train(WRAPPERS[name](new_model(True)), slice(3, 8) if rank else slice(3))


def main(rank, folder):
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(0, 240))
    jobs = {name: partial(batch_step, name, rank) for name in BATCHES}
    jobs |= {"all empty": all_empty, "group": partial(in_own_group, rank), "refusal": refusal}
    jobs |= {name: partial(train_wrapped, name, rank) for name in WRAPPERS}
    torch.save({name: job() for name, job in jobs.items()}, folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
