"""Dropout in NumPy, from its definition in docs/language.md."""

import numpy as np
from numpy.typing import NDArray

WORD = 2**32


def key_of(seed: int) -> int:
    key = (seed + 0x9E3779B97F4A7C15) % 2**64
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
    return key ^ key >> 31


def is_kept(indices: NDArray[np.integer], p: float, seed: int) -> NDArray[np.bool_]:
    key_high, key_low = divmod(key_of(seed), WORD)
    high, low = np.divmod(np.asarray(indices, np.uint64), WORD)
    bits = (low * 0x9E3779B9 + key_low) % WORD
    bits = (bits ^ bits >> 16 ^ (key_high + high * 0x85EBCA6B) % WORD) * 0x21F0AAAD % WORD
    bits = (bits ^ bits >> 15) * 0x735A2D97 % WORD
    return bits >= min(int(float(np.float32(p)) * WORD), WORD - 1)


def dropout(x: NDArray[np.floating], p: float, seed: int) -> NDArray[np.floating]:
    kept = is_kept(np.arange(np.size(x)), p, seed).reshape(np.shape(x))
    return x * kept / (1 - p)
