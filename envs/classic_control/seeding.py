"""The first draws of `np.random.default_rng(seed)`, which takes as long to make as an update takes.

This follows NumPy's documented and frozen algorithms: `SeedSequence`, and then `PCG64`.
"""

from typing import Any

import numpy as np

from qsweep.compiler import kernel

U64 = np.uint64
HALF = U64(32)
LOW_HALF = U64(0xFFFFFFFF)
MULTIPLIER_HIGH = U64(0x2360ED051FC65DA4)
MULTIPLIER_LOW = U64(0x4385DF649FCCF645)


@kernel
def first_draws(seed: int, count: int) -> np.ndarray:
    """`default_rng(seed).random(count)`, for a seed from 0 to 2**63."""
    words = _seed_sequence(seed)
    step_high, step_low = words[2] << U64(1) | words[3] >> U64(63), words[3] << U64(1) | U64(1)
    low = step_low + words[1]
    high = step_high + words[0] + U64(low < step_low)
    draws = np.empty(count)
    for draw in range(-1, count):
        high = high * MULTIPLIER_LOW + low * MULTIPLIER_HIGH + _high_product(low, MULTIPLIER_LOW)
        low = low * MULTIPLIER_LOW + step_low
        high += step_high + U64(low < step_low)
        if draw >= 0:
            folded = high ^ low
            rotation = high >> U64(58)
            bits = folded >> rotation | folded << (U64(64) - rotation & U64(63))
            draws[draw] = (bits >> U64(11)) / 2.0**53
    return draws


@kernel
def _high_product(a: np.uint64, b: np.uint64) -> np.uint64:
    """The upper 64 bits of a * b."""
    a_low, a_high = a & LOW_HALF, a >> HALF
    b_low, b_high = b & LOW_HALF, b >> HALF
    middle = a_high * b_low + (a_low * b_low >> HALF)
    return a_high * b_high + (middle >> HALF) + ((middle & LOW_HALF) + a_low * b_high >> HALF)


@kernel
def _hashed(value: int, key: int, multiplier: Any) -> tuple[int, int]:
    """`SeedSequence`'s hash of a 32-bit value, and the key for the next hash."""
    next_key = key * multiplier & 0xFFFFFFFF
    value = (value ^ key) * next_key & 0xFFFFFFFF
    return value ^ value >> 16, next_key


@kernel
def _seed_sequence(seed: int) -> np.ndarray:
    """`SeedSequence(seed).generate_state(4, np.uint64)`."""
    pool = np.zeros(4, np.int64)
    key = 0x43B0D7E5
    mixing = 0x931E8875
    spreading = 0x58F38DED
    pool[0], pool[1] = seed & 0xFFFFFFFF, seed >> 32
    for word in range(4):
        pool[word], key = _hashed(pool[word], key, np.int64(mixing))
    for source in range(4):
        for word in range(4):
            if word != source:
                hashed, key = _hashed(pool[source], key, np.int64(mixing))
                mixed = 0xCA01F9DD * pool[word] - 0x4973F715 * hashed & 0xFFFFFFFF
                pool[word] = mixed ^ mixed >> 16
    words = np.zeros(4, U64)
    key = 0x8B51F9DD
    for half in range(8):
        hashed, key = _hashed(pool[half % 4], key, np.int64(spreading))
        words[half // 2] |= U64(hashed) << U64(half % 2 * 32)
    return words
