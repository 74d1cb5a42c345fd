"""Putting scores from different tasks on one scale."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Scale:
    zero: float
    unit: float

    def __call__(self, score: float) -> float:
        return (score - self.zero) / self.unit


def from_random_to_best(random: float, scores: Iterable[float], sign: int = 1) -> Scale:
    """The random policy is at 0, and the best run is 1 away from it, on the better side.

    Where no run beats the random policy, the worst run is 1 away on the other side.
    """
    gains = [sign * (score - random) for score in scores] or [0]
    return Scale(random, max(gains) if max(gains) > 0 else -min(gains) or 1.0)
