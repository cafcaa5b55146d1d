"""The seeded inputs of a case, and the launches that work on them."""

from __future__ import annotations

import math
from ctypes import c_void_p
from typing import Any

import references
import torch
from cases import Case
from runtime import DTYPES, Device, Launch

# NaNs on each side of a tensor: a stray read spoils the result, and a stray write shows.
MARGIN = 64


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


class Problem:
    def __init__(
        self, case: Case, device: Device, most_elements: int | None = None, seed: int = 0
    ) -> None:
        self.case, self.device = case, device
        self.reference = getattr(references, case.function)
        self._generator = torch.Generator(device.memory).manual_seed(seed)
        self.arguments = [self._noise(shape) for shape in case.shapes(most_elements).values()]
        self.states = [self._noise([length]) for length, _ in case.states.values()]
        self.reset_states()
        for weight in self.weights():
            weight *= case.sizes["K"] ** -0.5
        self.cotangents = [self._noise(r.shape) for r in as_tuple(self.reference(*self.arguments))]
        if (unsure := references.near_a_kink(case.function, *self.arguments)) is not None:
            self.cotangents[0].masked_fill_(unsure, 0)

    def reset_states(self) -> None:
        for state, (_, start) in zip(self.states, self.case.states.values(), strict=True):
            state.fill_(start)

    def weights(self) -> list[Any]:
        """The right operand of each product."""
        return [w for w in self.arguments[1:] if w.dim() == 2 and self.case.has_products]

    def launches(self, function: c_void_p) -> dict[str, Launch]:
        """In an order in which they can run."""
        given = function, self.device, self.arguments + self.states, self._allocate
        wanted = len(self.arguments)
        forward = Launch(*given, wanted)
        return {
            "inference": Launch(*given, 0),
            "forward": forward,
            "backward": Launch(*given, wanted, forward=forward, cotangents=self.cotangents),
        }

    def least_bytes(self, direction: str) -> int:
        """Each input read once, and each output written once."""
        arguments = sum(tensor.nbytes for tensor in self.arguments)
        results = sum(tensor.nbytes for tensor in self.cotangents)
        return int(results + arguments * (2 if direction == "backward" else 1))

    def product_flops(self, direction: str) -> int:
        forward = 2 * math.prod(self.case.sizes.values()) * len(self.weights())
        return forward * (2 if direction == "backward" else 1)

    def attention_flops(self, direction: str) -> int:
        """Two products forward and five backward, over the pairs that are visible."""
        each = 2 * math.prod(self.case.sizes[name] for name in "NHTSE")
        whole = each * (5 if direction == "backward" else 2)
        return whole // 2 if self.case.function == "attend_causally" else whole

    def _allocate(self, sizes: list[int], strides: list[int] | None, dtype: Any) -> Any:
        count, start = math.prod(sizes), MARGIN + self.case.offset
        whole = torch.full(
            (start + count + MARGIN,), math.nan, dtype=dtype, device=self.device.memory
        )
        inside = whole[start : start + count]
        return inside.view(sizes) if strides is None else inside.as_strided(sizes, strides)

    def _noise(self, shape: list[int]) -> Any:
        strides = None
        if self.case.is_channels_last and len(shape) == 4:
            _, channels, height, width = shape
            strides = [channels * height * width, 1, channels * width, channels]
        tensor = self._allocate(list(shape), strides, DTYPES[self.case.dtype])
        return tensor.normal_(generator=self._generator)


def has_clean_margins(tensor: Any) -> bool:
    whole, start = tensor._base, tensor.storage_offset()
    return bool(whole[:start].isnan().all() and whole[start + tensor.numel() :].isnan().all())
