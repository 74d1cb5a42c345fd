"""The losses of a difference between a prediction and its target."""

from collections.abc import Callable

from torch import Tensor

Loss = Callable[[Tensor], Tensor]


def squared(error: Tensor) -> Tensor:
    return error * error


def huber(error: Tensor) -> Tensor:
    """Half the square up to an error of 1, and linear beyond it."""
    slope = error.detach().clamp(-1, 1)
    return slope * (error - slope / 2)


LOSSES: dict[str, Loss] = {"huber": huber, "mse": squared}
