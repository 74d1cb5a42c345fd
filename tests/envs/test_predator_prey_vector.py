"""Invariants under random play, and the promises of the `VectorEnv` interface."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from qsweep.envs.predator_prey import parallel_env
from qsweep.envs.predator_prey.vector import PredatorPreyVectorEnv
from qsweep.errors import UserError

CROWDED = {"size": 3, "predator": 4, "prey": 3, "episode_length": 6, "communication_bits": 2}
FULL = {"size": 2, "predator": 1, "prey": 3, "vision": 1, "communication_bits": 8}
varied_options = pytest.mark.parametrize(
    "options",
    [
        {**base, "img_mode": image}
        for base in ({"size": 4}, CROWDED, FULL)
        for image in (False, True)
    ],
)


def started(options, seeds):
    games = PredatorPreyVectorEnv(len(seeds), options)
    games.reset(np.arange(len(seeds)), np.array(seeds))
    return games


def by_env(games, rows):
    return rows.reshape(len(games.boards.steps), -1, *rows.shape[1:])


def random_actions(games, generator):
    return {
        team: generator.integers(len(spec.action_names), size=len(games.boards.steps) * spec.agents)
        for team, spec in games.spec.teams.items()
    }


def play(games, seeds, steps):
    """Each env's actions and later seeds come from its own entry in `seeds`."""
    generators = [np.random.default_rng(seed) for seed in seeds]
    record = []
    for _ in range(steps):
        actions = {
            team: np.concatenate(
                [g.integers(len(spec.action_names), size=spec.agents) for g in generators]
            )
            for team, spec in games.spec.teams.items()
        }
        outcome = games.step(actions)
        for team, view in games.observe().items():
            record += [by_env(games, view.values), view.state, outcome.truncated]
            record.append(by_env(games, outcome.rewards[team]))
        done = np.flatnonzero(outcome.done)
        games.reset(done, np.array([generators[env].integers(1000) for env in done]))
    return record


@varied_options
def test_invariants_under_random_play(options):
    games = started({**options, "cooperate": 0.5}, range(8))
    generator = np.random.default_rng(0)
    predators = games.options.predator
    catches = 0
    for _ in range(30):
        was_hungry = games.boards.on_board[:, :predators].copy()
        outcome = games.step(random_actions(games, generator))
        for env, cells in enumerate(games.boards.cells.tolist()):
            hunters = {i: cells[i] for i in range(predators) if was_hungry[env, i]}
            prey = cells[predators:]
            assert len(set(hunters.values())) == len(hunters)
            assert len(set(prey)) == len(prey)
            catchers = {i for i, cell in hunters.items() if cell in prey}
            catches += len(catchers)
            assert by_env(games, outcome.rewards["predator"])[env].tolist() == [
                10 if i in catchers else 5 if catchers else -1 for i in range(predators)
            ]
            assert by_env(games, outcome.rewards["prey"])[env].tolist() == [
                0 if cell in hunters.values() else 10 for cell in prey
            ]
            assert by_env(games, outcome.terminated["prey"])[env, 0] == (catchers == set(hunters))
        for team, view in games.observe().items():
            space = games.spec.teams[team].observation_space
            assert view.values.dtype == space.dtype
            assert (space.low.ravel() <= view.values).all()
            assert (view.values <= space.high.ravel()).all()
            assert view.state.shape == (8, games.spec.teams[team].state_size)
        done = np.flatnonzero(outcome.done)
        games.reset(done, generator.integers(1000, size=len(done)))
    assert catches > 5


def test_everyone_starts_on_a_different_cell_and_any_cell_can_be_drawn():
    cells = started({"size": 2}, range(50)).boards.cells
    assert (np.sort(cells, axis=1) == [0, 1, 2, 3]).all()
    assert all(set(column) == {0, 1, 2, 3} for column in cells.T)


@varied_options
def test_views_never_alias(options):
    games = started(options, [0, 1])
    arrays = [array for view in games.observe().values() for array in view if array is not None]
    copies = [array.copy() for array in arrays]
    games.reset(np.array([0, 1]), np.array([5, 6]))
    play(games, [0, 1], 3)
    assert data_equivalence(arrays, copies, exact=True)


@varied_options
def test_a_game_in_a_vector_equals_the_single_game_with_its_seed(options):
    games, env = started(options, [3, 2**40, 5]), parallel_env(**options)
    observations, infos = env.reset(seed=2**40)
    seats = {f"{t}_{i}": (t, i) for t, spec in games.spec.teams.items() for i in range(spec.agents)}
    generator, running = np.random.default_rng(0), np.ones(3, bool)
    while True:
        views = games.observe()
        np.testing.assert_array_equal(views["prey"].state[1], env.state(), strict=True)
        np.testing.assert_array_equal(
            by_env(games, views["predator"].mask)[1, 0], infos["predator_0"]["action_mask"]
        )
        for agent, (team, i) in seats.items():
            flat = observations[agent].ravel()
            np.testing.assert_array_equal(
                by_env(games, views[team].values)[1, i], flat, strict=True
            )
        assert running[1] == bool(env.agents)
        if not env.agents:
            break
        actions = random_actions(games, generator)
        outcome = games.step(actions, running)
        running = running & ~outcome.done
        observations, rewards, terminations, truncations, infos = env.step(
            {agent: by_env(games, actions[team])[1, i] for agent, (team, i) in seats.items()}
        )
        for agent, (team, i) in seats.items():
            assert rewards[agent] == by_env(games, outcome.rewards[team])[1, i]
            assert terminations[agent] == by_env(games, outcome.terminated[team])[1, i]
            assert truncations[agent] == outcome.truncated[1]


@varied_options
def test_a_game_in_a_vector_does_not_depend_on_the_others(options):
    together = play(started(options, [1, 2, 3]), [1, 2, 3], 15)
    alone = play(started(options, [2]), [2], 15)
    assert data_equivalence([array[1:2] for array in together], alone, exact=True)


@varied_options
def test_state_is_restored_exactly(options):
    games = started(options, [1, 2, 3])
    play(games, [1, 2, 3], 4)
    state = games.get_state()
    expected = play(games, [4, 5, 6], 10)

    restored = PredatorPreyVectorEnv(3, options)
    assert restored.set_state(state) == []
    assert data_equivalence(play(restored, [4, 5, 6], 10), expected, exact=True)


def test_an_action_out_of_range_is_refused():
    with pytest.raises(UserError, match="0 to 4"):
        started({}, [0]).step({"predator": np.array([[0, 5, 0]]), "prey": np.array([[0]])})


@pytest.mark.parametrize(
    ("scripted", "steps", "all_fed"),
    [((), 98.0, 0.07), (("predator",), 13.3, 1), (("predator", "prey"), 100, 0)],
)
def test_mean_episode_length(scripted, steps, all_fed):
    games = started({}, range(1000))
    generator, running, lengths = np.random.default_rng(0), np.ones(1000, bool), np.zeros(1000)
    while running.any():
        actions = random_actions(games, generator)
        actions.update({team: games.scripted_actions(team) for team in scripted})
        lengths += running
        running = running & ~games.step(actions, running).done
    assert lengths.mean() == pytest.approx(steps, abs=0.7)
    assert games.metrics()["all_fed"].mean() == pytest.approx(all_fed, abs=0.025)
