"""Fixed players with full sight. They send message 0, and ties go to the lowest action."""

import numpy as np

from qsweep.envs.predator_prey.options import STAY
from qsweep.envs.predator_prey.rules import Boards, Rules


def chase(rules: Rules, boards: Boards) -> np.ndarray:
    """The [env, predator] moves that close the longer of the two gaps to the nearest prey."""
    predators, prey = rules.options.teams.values()
    reachable = rules.destinations[boards.cells[:, predators]]
    down, right = _gaps(rules, reachable, boards.cells[:, prey])
    moves = (down**2 + right**2).min(axis=0).argmin(axis=2)
    return np.where(rules.hungry(boards), moves, STAY)


def flee(rules: Rules, boards: Boards) -> np.ndarray:
    """The [env, prey] moves that get furthest from the nearest hungry predator.

    Among equally good moves, the one that ends nearest the centre wins.
    """
    predators, prey = rules.options.teams.values()
    size = rules.options.size
    cells = boards.cells[:, prey]
    reachable = rules.destinations[cells]
    down, right = _gaps(rules, reachable, boards.cells[:, predators])
    hungry = rules.hungry(boards).T[:, :, None, None]
    nearest = np.where(hungry, np.abs(down) + np.abs(right), 2 * size).min(axis=0)
    from_centre = ((2 * rules.positions - (size - 1)) ** 2).sum(axis=1)
    scores = nearest * (from_centre.max() + 1) - from_centre[reachable]
    into_edge = reachable[..., :STAY] == cells[..., None]
    scores[..., :STAY][into_edge] = np.iinfo(scores.dtype).min
    return scores.argmax(axis=2)


def _gaps(
    rules: Rules, reachable: np.ndarray, opponents: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Row and column gaps, each [opponent, env, agent, move]."""
    rows, columns = rules.positions.T
    opponents = opponents.T[:, :, None, None]
    return rows[opponents] - rows[reachable], columns[opponents] - columns[reachable]
