"""Moves arrays to a card and back, through PyTorch."""

import ml_dtypes
import numpy as np


def upload(array):
    """With the same strides and alignment, unless it is reversed, which PyTorch cannot show."""
    import torch

    if not isinstance(array, np.ndarray):
        return array
    dtype, width = getattr(torch, array.dtype.name), array.itemsize
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype, device="cuda")
    if any(stride < 0 for stride in array.strides):
        array = array.copy()
    strides, offset = [stride // width for stride in array.strides], array.ctypes.data % 16
    count = 1 + sum((size - 1) * stride for size, stride in zip(array.shape, strides, strict=True))
    span = np.ndarray(count, f"u{width}")
    span[:] = np.lib.stride_tricks.as_strided(array.view(span.dtype), [count], [width])
    memory = torch.from_numpy(np.concatenate([np.zeros(offset, np.uint8), span.view(np.uint8)]))
    return memory.cuda().view(dtype).as_strided(array.shape, strides, offset // width)


def download(tensor):
    name = str(tensor.dtype).removeprefix("torch.")
    if name.startswith(("bfloat", "float8")):
        return tensor.cpu().float().numpy().astype(getattr(ml_dtypes, name))
    return tensor.cpu().numpy()
