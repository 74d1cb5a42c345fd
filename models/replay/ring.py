"""An array that is written round and round, so that a checkpoint can save only what changed."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Ring:
    """A circular array, and how many times have been written to it.

    Time `t` is stored at `array[t % len(array)]`. An array of objects holds `bytes`.
    """

    array: np.ndarray
    written: int
    unsettled: int
    """How many of the latest times may still be changed."""

    def version(self, start: int, stop: int) -> int:
        """A number that changes whenever `array[start:stop]` may have, and is 0 until then."""
        if self.written <= start:
            return 0
        length = len(self.array)
        lap_start = (self.written - 1 - start) // length * length
        return min(self.written, lap_start + stop + self.unsettled)

    def latest_times(self, most: int) -> range:
        """The latest times that the array still holds, and no more than `most` of them."""
        return range(max(self.written - min(len(self.array), most), 0), self.written)

    def resized_like(self, other: np.ndarray) -> np.ndarray:
        """The array itself or, if `other` has another length, `other` with the latest times."""
        if self.array.shape[1:] != other.shape[1:]:
            raise ValueError(f"its replay holds {self.array.shape[1:]}, not {other.shape[1:]}")
        if len(self.array) == len(other):
            return self.array
        for time in self.latest_times(len(other)):
            other[time % len(other)] = self.array[time % len(self.array)]
        return other
