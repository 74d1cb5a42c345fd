"""Each rule and observation layout, on small boards worked out by hand."""

import numpy as np
import pytest

from qsweep.envs.predator_prey.vector import PredatorPreyVectorEnv
from qsweep.errors import UserError

RIGHT, DOWN, LEFT, UP, STAY = range(5)


def say(message, move=STAY):
    return 5 * message + move


class Game:
    def __init__(self, predators, prey, **options):
        options = {"size": 5, "history_length": 1, **options}
        self.games = PredatorPreyVectorEnv(
            1, {"predator": len(predators), "prey": len(prey), **options}
        )
        self.start([*predators, *prey])

    def start(self, positions):
        self.games.start_on(np.array([0]), np.array([positions]) @ (self.games.options.size, 1))

    def step(self, predators, prey):
        actions = {"predator": np.array(predators), "prey": np.array(prey)}
        self.outcome = self.games.step(actions)
        return [self.outcome.rewards[team].tolist() for team in actions]

    @property
    def positions(self):
        return [divmod(cell, self.games.options.size) for cell in self.games.boards.cells[0]]

    def seen_by(self, team, index):
        shape = self.games.spec.teams[team].observation_space.shape
        return self.games.observe()[team].values[index].reshape(shape)


@pytest.mark.parametrize(
    ("move", "arrival"),
    [(RIGHT, (2, 3)), (DOWN, (3, 2)), (LEFT, (2, 1)), (UP, (1, 2)), (STAY, (2, 2))],
)
def test_moves_and_ordinary_rewards(move, arrival):
    game = Game([(2, 2)], [(0, 0)], error_reward=-2)
    assert game.step([move], [STAY]) == [[-1], [10]]
    assert game.positions[0] == arrival


def test_the_edge_blocks_and_adds_the_error_reward():
    game = Game([(1, 4), (4, 1)], [(2, 0), (0, 2)], error_reward=-2)
    assert game.step([RIGHT, DOWN], [LEFT, UP]) == [[-3, -3], [8, 8]]
    assert game.positions == [(1, 4), (4, 1), (2, 0), (0, 2)]


def test_teammates_move_in_index_order():
    game = Game([(0, 0), (0, 1)], [(4, 1), (4, 0)], error_reward=-2)
    assert game.step([RIGHT, RIGHT], [RIGHT, RIGHT]) == [[-3, -1], [10, 10]]
    assert game.positions == [(0, 0), (0, 2), (4, 2), (4, 1)]


def test_the_lower_index_wins_a_cell_and_a_shared_row_or_column_blocks_nobody():
    game = Game([(0, 0), (0, 2), (3, 0)], [(4, 0), (4, 2)])
    game.step([RIGHT, LEFT, RIGHT], [RIGHT, LEFT])
    assert game.positions == [(0, 1), (0, 2), (3, 1), (4, 1), (4, 2)]


def test_swapping_cells_is_no_catch():
    game = Game([(0, 0)], [(0, 1)])
    assert game.step([RIGHT], [LEFT]) == [[-1], [10]]
    assert game.positions == [(0, 1), (0, 0)]


def test_prey_that_walks_onto_a_predator_is_caught():
    game = Game([(0, 0), (4, 4)], [(0, 1), (2, 2)], cooperate=0.25)
    assert game.step([STAY, STAY], [LEFT, STAY]) == [[10, 2.5], [0, 10]]
    assert game.games.metrics() == {"share_fed": 0.5, "all_fed": 0}


def test_two_catches_pay_the_others_once():
    game = Game([(0, 0), (1, 0), (4, 4)], [(0, 1), (1, 1)], cooperate=0.5, error_reward=-2)
    assert game.step([RIGHT, RIGHT, RIGHT], [STAY, STAY]) == [[10, 10, 3], [0, 0]]


def test_a_fed_predator_cannot_act_block_or_catch_but_shares_rewards():
    game = Game([(0, 0), (0, 2)], [(0, 1)], cooperate=0.5, error_reward=-2, communication_bits=1)
    game.step([RIGHT, STAY], [STAY])
    masks = game.games.observe()["predator"].mask
    assert [np.flatnonzero(mask).tolist() for mask in masks] == [[STAY], list(range(10))]
    assert not game.outcome.terminated["predator"].any()
    assert game.step([DOWN, STAY], [STAY]) == [[-1, -1], [10]]
    assert game.positions[0] == (0, 1)
    assert game.step([UP, LEFT], [STAY]) == [[5, 10], [0]]


@pytest.mark.parametrize("last_move", [RIGHT, STAY])
def test_feeding_all_terminates_even_at_the_limit_which_otherwise_truncates(last_move):
    game = Game([(0, 0)], [(0, 1)], episode_length=2)
    game.step([STAY], [STAY])
    assert not game.outcome.done[0]
    game.step([last_move], [STAY])
    fed = last_move == RIGHT
    assert game.outcome.done[0]
    assert game.outcome.truncated[0] != fed
    assert game.outcome.terminated == {"predator": fed, "prey": fed}
    with pytest.raises(UserError, match="reset"):
        game.step([STAY], [STAY])


def test_coordinates_and_state():
    game = Game([(0, 0), (1, 3), (4, 2)], [(2, 3)], communication_bits=2)
    game.step([say(1), say(3), say(2)], [say(3)])
    own, prey, teammates = [-0.5, 0.5], [0.25, 0], [0.75, -0.25, -0.25, -0.75]
    assert game.seen_by("predator", 1)[0].tolist() == [*own, *prey, *teammates, 1, 1, 1, 0, 1, 1, 0]

    game.step([say(3), say(3, DOWN), STAY], [STAY])
    assert game.seen_by("predator", 2)[0].tolist() == [
        *(1, 0), *(-0.5, 0.25), *(-1, -0.5), *(0, 0), *(1, 1, 0), *(1, 1), *(0, 0)
    ]  # fmt: skip
    assert game.seen_by("prey", 0)[0].tolist() == [0, 0.5, -0.5, -0.75, 0, 0, 0.5, -0.25, 1, 0, 1]
    assert game.games.observe()["prey"].state[0].tolist() == [-1, -1, 0, 0, 1, 0, 0, 0.5, 1, 0, 1]


def test_a_predators_window():
    game = Game([(0, 1), (1, 0), (0, 3)], [(1, 2)], img_mode=True, vision=3, communication_bits=2)
    game.step([say(1), say(3), say(2)], [say(2)])
    assert game.seen_by("predator", 0)[0].tolist() == [
        [[1, 1, 1], [0, 0, 0], [0, 0, 1]],
        [[1, 1, 1], [0, 1, 0], [0, 0, 0]],
        [[1, 1, 1], [0, 0, 0], [1, 0, 0]],
        [[1, 1, 1], [0, 0, 0], [3, 0, 0]],
    ]


@pytest.mark.parametrize("bits", [0, 2])
def test_a_preys_window(bits):
    game = Game([(1, 3)], [(2, 4), (3, 4)], img_mode=True, vision=3, communication_bits=bits)
    game.step([say(bits)], [say(bits), say(bits)])
    planes = [
        [[0, 0, 1], [0, 1, 1], [0, 1, 1]],
        [[0, 0, 1], [0, 1, 1], [0, 0, 1]],
        [[1, 0, 1], [0, 0, 1], [0, 0, 1]],
        [[0, 0, 1], [0, 0, 1], [0, 2, 1]],
    ]
    assert game.seen_by("prey", 0)[0].tolist() == planes[: 4 if bits else 3]


def test_a_fed_predator_is_in_no_window():
    game = Game([(2, 1), (1, 2)], [(2, 2)], img_mode=True, vision=3, communication_bits=1)
    game.step([say(1, RIGHT), STAY], [STAY])
    assert game.seen_by("predator", 0)[0].sum(axis=(1, 2)).tolist() == [1, 0, 1, 0]
    assert game.seen_by("predator", 1)[0].sum(axis=(1, 2)).tolist() == [1, 1, 0, 0]
    assert game.seen_by("prey", 0)[0, 2].tolist() == [[0, 1, 0], [0, 0, 0], [0, 0, 0]]


def test_history_is_oldest_first_padded_with_the_first_and_cleared_on_reset():
    game = Game([(0, 0), (3, 3)], [(4, 4)], history_length=3, communication_bits=1)
    for columns in ([-1, -1, -0.5], [-1, -0.5, 0], [-0.5, 0, 0.5]):
        game.step([RIGHT, say(1)], [STAY])
        assert game.seen_by("predator", 0)[:, 1].tolist() == columns
    assert game.seen_by("predator", 0)[:, -1].tolist() == [1, 1, 1]
    game.start([(0, 4), (3, 3), (4, 4)])
    assert game.seen_by("predator", 0)[:, [1, -1]].tolist() == [[1, 0]] * 3


def test_chase_closes_the_longer_gap_to_the_nearest_prey():
    game = Game([(0, 0), (4, 1), (2, 3)], [(2, 1), (2, 4)])
    assert game.games.scripted_actions("predator").tolist() == [DOWN, UP, RIGHT]
    game.step([STAY, STAY, RIGHT], [STAY, STAY])
    assert game.games.scripted_actions("predator").tolist() == [DOWN, UP, STAY]


def test_flee_avoids_hungry_predators_only_and_prefers_the_centre():
    game = Game([(0, 4), (2, 3)], [(0, 3)])
    assert game.games.scripted_actions("prey").tolist() == [LEFT]
    game = Game([(0, 4), (1, 2)], [(0, 2)])
    game.step([STAY, STAY], [DOWN])
    assert game.games.scripted_actions("prey").tolist() == [DOWN]
