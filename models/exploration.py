"""Choosing actions from Q-values, within the action mask."""

import numpy as np

LOWEST_VALUE = np.finfo(np.float32).min


def allowed(q_values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Q-values that rank every allowed action, even an overflowed one, above the others."""
    if mask is None:
        return q_values
    return np.where(mask, np.maximum(q_values, LOWEST_VALUE), -np.inf)


def random_actions(uniform: np.ndarray, actions: int, mask: np.ndarray | None) -> np.ndarray:
    """Turn numbers in [0, 1) into equally likely allowed actions."""
    if mask is None:
        return (uniform * actions).astype(np.int64)
    counted = mask.cumsum(-1)
    rank = (uniform * counted[..., -1]).astype(np.int64)
    return (counted <= rank[..., None]).sum(-1)


def epsilon_greedy(
    q_values: np.ndarray,
    mask: np.ndarray | None,
    epsilon: np.ndarray,
    coin: np.ndarray,
    die: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The actions, and the best allowed Q-values. `coin` and `die` are uniform in [0, 1)."""
    greedy = allowed(q_values, mask).argmax(-1)
    rows = q_values.reshape(greedy.size, -1)
    # NumPy's max over a short last axis is several times slower than this lookup.
    best = rows[np.arange(greedy.size), greedy.ravel()].reshape(greedy.shape)
    return np.where(coin < epsilon, random_actions(die, q_values.shape[-1], mask), greedy), best
