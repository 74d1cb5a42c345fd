"""The rules of predator-prey, played on many boards at once."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from qsweep.envs.predator_prey.options import MOVE_NAMES, STAY, Options

MOVE_OFFSETS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0), (0, 0)])
NOWHERE = -1


@dataclass
class Boards:
    """All that decides how the games go on. The agent axis holds predators, then prey."""

    cells: np.ndarray
    """[env, agent] row * size + column. A fed predator keeps the cell where it ate."""
    on_board: np.ndarray
    """[env, agent] bool: false for a fed predator."""
    messages: np.ndarray
    """[env, agent] uint8."""
    steps: np.ndarray
    """[env] lengths of the episodes so far."""

    @classmethod
    def starting_on(cls, cells: np.ndarray) -> Self:
        """Boards at the start of their episodes, with the agents on these [env, agent] cells."""
        return cls(
            cells=np.array(cells, np.int64),
            on_board=np.ones(cells.shape, bool),
            messages=np.zeros(cells.shape, np.uint8),
            steps=np.zeros(len(cells), np.int64),
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields by name, not copied."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def select(self, indices: np.ndarray) -> Self:
        """A copy of the boards at these indices."""
        return type(self)(**{name: array[indices] for name, array in self.arrays().items()})

    def assign(self, indices: np.ndarray, boards: Self) -> None:
        """Overwrite the boards at these indices."""
        for name, array in self.arrays().items():
            array[indices] = getattr(boards, name)


class RoundResult(NamedTuple):
    """The outcome of one step on every board."""

    rewards: np.ndarray
    """[env, agent] float64."""
    all_fed: np.ndarray
    out_of_time: np.ndarray
    """[env] bool: the time limit came with a predator still hungry."""


class Rules:
    """Moves the agents and pays their rewards, under one set of options."""

    def __init__(self, options: Options) -> None:
        self.options = options
        size = options.size
        self.positions = np.stack(np.divmod(np.arange(size * size), size), axis=1)
        """Each cell's (row, column)."""
        self.destinations = (self.positions[:, None] + MOVE_OFFSETS).clip(0, size - 1) @ (size, 1)
        """The cell that each [cell, move] leads to, which is the same one where the edge blocks."""

    def draw_start_cells(self, generator: np.random.Generator) -> np.ndarray:
        """A different random cell for each agent."""
        return generator.choice(len(self.positions), self.options.agents, replace=False)

    def hungry(self, boards: Boards) -> np.ndarray:
        """Which [env, predator] have not yet eaten, as a view of `boards.on_board`."""
        return boards.on_board[:, : self.options.predator]

    def step(self, boards: Boards, actions: np.ndarray) -> RoundResult:
        """Advance `boards` in place by [env, agent] actions. A fed predator's is ignored."""
        options = self.options
        messages, moves = np.divmod(np.where(boards.on_board, actions, STAY), len(MOVE_NAMES))
        cells = self._move(boards, moves)
        blocked = (cells == boards.cells) & (moves != STAY)

        predators, prey = options.teams.values()
        hungry = self.hungry(boards)
        catches = (cells[:, predators, None] == cells[:, None, prey]) & hungry[:, :, None]
        catchers = catches.any(axis=2)
        hungry &= ~catchers
        boards.cells = cells
        boards.messages = (messages * boards.on_board).astype(np.uint8)
        boards.steps += 1

        rewards = blocked * float(options.error_reward)
        share = options.cooperate * options.success_reward
        others_reward = np.where(catchers.any(axis=1, keepdims=True), share, options.living_reward)
        rewards[:, predators] += np.where(catchers, options.success_reward, others_reward)
        rewards[:, prey] += np.where(catches.any(axis=1), 0, options.success_reward)

        any_hungry = np.asarray(hungry.any(axis=1))
        out_of_time = any_hungry & (boards.steps >= options.episode_length)
        return RoundResult(rewards, ~any_hungry, out_of_time)

    def _move(self, boards: Boards, moves: np.ndarray) -> np.ndarray:
        """The [env, agent] cells after agents move in turn, none onto a teammate's cell."""
        # The agent axis comes first, because NumPy reduces over a short last axis slowly.
        targets = self.destinations[boards.cells, moves].T
        occupied = np.where(boards.on_board, boards.cells, NOWHERE).T.copy()
        for team in self.options.teams.values():
            for agent in range(team.start, team.stop):
                free = (occupied[team] != targets[agent]).all(axis=0) & boards.on_board[:, agent]
                np.copyto(occupied[agent], targets[agent], where=free)
        return np.where(boards.on_board, occupied.T, boards.cells)
