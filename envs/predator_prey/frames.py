"""What agents see of the boards at one moment: coordinates or windows, and the global state."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qsweep.envs.predator_prey.options import PREDATOR, PREY
from qsweep.envs.predator_prey.rules import Boards, Rules

PREY_PLANE = 0
SELF_PLANE = 1
PREDATOR_PLANE = 2
MESSAGE_PLANE = 3


class WindowFrames:
    """Makes frames that are windows centred on each agent, as [plane, row, column] uint8."""

    def __init__(self, rules: Rules) -> None:
        options = self._options = rules.options
        self._rows, self._columns = rules.positions.T.copy()
        self._reach = options.vision // 2
        board = np.zeros((options.size, options.size), np.uint8)
        bordered = np.pad(board, self._reach, constant_values=1)
        self._off_grid = sliding_window_view(bordered, (options.vision, options.vision))

        is_prey = np.arange(options.agents) >= options.predator
        is_self = np.eye(options.agents, dtype=bool)
        # Both are [viewer, seen].
        self._plane = np.where(is_prey, PREY_PLANE, np.where(is_self, SELF_PLANE, PREDATOR_PLANE))
        self._hears = (is_prey[:, None] == is_prey) & ~is_self
        self._plane_counts = {PREDATOR: 4, PREY: 4 if options.communication_bits else 3}

    def bounds(self, team: str) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest values of a team's frame."""
        high = np.ones((self._plane_counts[team], *self._off_grid.shape[2:]), np.uint8)
        high[MESSAGE_PLANE:] = max(1, self._options.message_count - 1)
        return np.zeros_like(high), high

    def __call__(self, boards: Boards) -> dict[str, np.ndarray]:
        """Each team's frames, as [env, agent, *frame]."""
        reach = self._reach
        rows, columns = self._rows[boards.cells], self._columns[boards.cells]
        frames = self._off_grid[rows, columns][:, :, None].repeat(4, axis=2)
        frames[:, :, SELF_PLANE, reach, reach] = boards.on_board

        down = rows[:, None] - rows[:, :, None]
        right = columns[:, None] - columns[:, :, None]
        visible = (np.maximum(np.abs(down), np.abs(right)) <= reach) & boards.on_board[:, None]
        env, viewer, seen = np.nonzero(visible)
        row, column = down[visible] + reach, right[visible] + reach
        frames[env, viewer, self._plane[viewer, seen], row, column] = 1
        if self._options.communication_bits:
            # Opponents can share a cell, so writing 0 for the unheard could erase a message.
            heard = self._hears[viewer, seen]
            env, viewer, seen, row, column = (
                index[heard] for index in (env, viewer, seen, row, column)
            )
            frames[env, viewer, MESSAGE_PLANE, row, column] = boards.messages[env, seen]
        return {
            team: frames[:, agents, : self._plane_counts[team]]
            for team, agents in self._options.teams.items()
        }


class CoordinateFrames:
    """Makes frames that are float32 vectors of coordinates.

    A frame has the agent's position, the others' relative to it, hunger, and message bits.
    Teammates are listed from the next index round, so that one network serves the whole team.
    """

    def __init__(self, rules: Rules) -> None:
        options = self._options = rules.options
        self._scaled = scaled_positions(rules)
        self._positions = rules.positions.astype(np.float32)
        messages = np.arange(options.message_count)[:, None]
        self._bits = (messages >> np.arange(options.communication_bits) & 1).astype(np.float32)

        # For each team, these hold the [viewer, k] agents that each viewer lists.
        self._others = {}
        self._predators = {}
        self._teammates = {}
        everyone = np.arange(options.agents)
        for team, agents in options.teams.items():
            teammates = everyone[agents]
            rotation = np.array([np.roll(teammates, -index) for index in range(len(teammates))])
            opponents = np.tile(np.setdiff1d(everyone, teammates), (len(teammates), 1))
            self._teammates[team] = rotation[:, 1:]
            self._others[team] = np.hstack([opponents, rotation[:, 1:]])
            self._predators[team] = rotation if team == PREDATOR else opponents

    def bounds(self, team: str) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest values of a team's frame."""
        options = self._options
        flags = options.predator + self._teammates[team].shape[1] * options.communication_bits
        low = np.repeat(np.array([-1, 0], np.float32), [2 * options.agents, flags])
        return low, np.ones_like(low)

    def __call__(self, boards: Boards) -> dict[str, np.ndarray]:
        """Each team's frames, as [env, agent, feature]."""
        positions = self._positions.take(boards.cells, axis=0)
        scaled = self._scaled.take(boards.cells, axis=0)
        frames = {}
        for team, agents in self._options.teams.items():
            others = self._others[team]
            offsets = positions.take(others, axis=1) - positions[:, agents, None]
            seen = boards.on_board.take(others, axis=1)[..., None]
            parts = [
                scaled[:, agents],
                _merge_last_axes(np.where(seen, offsets, 0) / np.float32(self._options.size - 1)),
                boards.on_board.take(self._predators[team], axis=1),
            ]
            if self._options.communication_bits:
                heard = boards.messages.take(self._teammates[team], axis=1)
                parts.append(_merge_last_axes(self._bits.take(heard, axis=0)))
            frames[team] = np.concatenate(parts, axis=2, dtype=np.float32)
        return frames


class GlobalState:
    """Everyone's scaled position (0, 0 for a fed predator), then who is hungry."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._scaled = scaled_positions(rules)
        self.size = 2 * rules.options.agents + rules.options.predator

    def __call__(self, boards: Boards) -> np.ndarray:
        positions = np.where(boards.on_board[..., None], self._scaled.take(boards.cells, axis=0), 0)
        parts = [_merge_last_axes(positions), self._rules.hungry(boards)]
        return np.concatenate(parts, axis=1, dtype=np.float32)


def scaled_positions(rules: Rules) -> np.ndarray:
    """Each cell's (row, column), from -1 at one edge to 1 at the other."""
    return (2 * rules.positions / (rules.options.size - 1) - 1).astype(np.float32)


def _merge_last_axes(array: np.ndarray) -> np.ndarray:
    # -1 cannot stand for the merged length when there are no environments or no teammates.
    return array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1])
