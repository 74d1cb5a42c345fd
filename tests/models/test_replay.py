import numpy as np
import pytest

from qsweep.models.replay.buffer import Replay, bytes_per_step
from qsweep.models.replay.priorities import Priorities, importance_weights
from qsweep.models.task import Sight, Task, Transition

MEMBERS, ENVS, GAMMA = 2, 3, 0.9


def play(depth, steps):
    """Stacked frames in short episodes that terminate, are truncated, or lose a life."""
    luck, shape = np.random.default_rng(0), (MEMBERS, ENVS)

    def frame():
        return luck.integers(256, size=(*shape, 1, 1, 2, 2), dtype=np.uint8)

    stack = frame().repeat(depth, 3)
    for _ in range(steps):
        after = np.concatenate([stack[:, :, :, 1:], frame()], 3)
        ended, terminated = luck.random(shape) < 0.25, luck.random((*shape, 1)) < 0.2
        yield Transition(
            Sight(stack, luck.random((*shape, 1, 4)) < 0.5),
            luck.integers(4, size=(*shape, 1)),
            luck.standard_normal((*shape, 1), np.float32),
            np.float32(GAMMA) * ~terminated,
            Sight(after, luck.random((*shape, 1, 4)) < 0.5),
            ended,
        )
        stack = np.where(ended[..., None, None, None, None], frame(), after)


def naive_entry(history, time, place, n_step):
    first, total, discount = history[time], 0.0, 1.0
    for last in history[time : time + n_step]:
        total += discount * last.reward[place][0]
        discount *= last.discount[place][0]
        if last.ended[place]:
            break
    entry = {
        "observation": first.before.observation[place],
        "mask": first.before.mask[place],
        "action": first.action[place],
        "return": [total],
        "discount": [discount],
    }
    if discount:
        entry["next_observation"] = last.after.observation[place]
        entry["next_mask"] = last.after.mask[place]
    return entry


def make_replay(depth, stacked, rows, n_step, alpha=None):
    task = Task((depth, 2, 2), "uint8", 4, pixels=True, stacked_frames=stacked, masked=True)
    return Replay(task, MEMBERS, ENVS, rows * ENVS, n_step, alpha)


def assert_holds(replay, history, rows, n_step):
    times = range(max(len(history) - rows, 0), len(history))
    assert len(replay) == len(times) * ENVS
    places = np.tile(replay.places(np.arange(len(replay))), (MEMBERS, 1))
    columns = {}
    for member, row, env in np.ndindex(MEMBERS, len(times), ENVS):
        for name, expected in naive_entry(history, times[row], (member, env), n_step).items():
            if name not in columns:
                columns[name] = replay.gather(name, places).astype(float)
            error = np.abs(columns[name][member, row * ENVS + env] - expected).max()
            assert error < 1e-5, (name, len(history), member, row, env)


@pytest.mark.parametrize(("depth", "stacked"), [(2, False), (1, True), (4, True)])
@pytest.mark.parametrize(("rows", "n_step"), [(1, 1), (7, 1), (7, 3), (5, 5)])
def test_replay_holds_what_a_naive_buffer_does(depth, stacked, rows, n_step):
    replay, history = make_replay(depth, stacked, rows, n_step), []
    for step in play(depth, 30):
        replay.add(step)
        history.append(step)
        assert_holds(replay, history, rows, n_step)


@pytest.mark.parametrize("stacked", [False, True])
def test_an_abandoned_episode_counts_as_truncated(stacked):
    replay, history = make_replay(4, stacked, 7, 3), []
    for step in play(4, 30):
        replay.add(step._replace(ended=np.zeros_like(step.ended)) if len(history) % 2 else step)
        replay.forget_episodes(step.ended)
        history.append(step)
        assert_holds(replay, history, 7, 3)


def test_a_million_atari_steps_take_about_seven_gigabytes():
    task = Task((4, 84, 84), "uint8", 18, pixels=True, stacked_frames=True)
    assert bytes_per_step(task) * 10**6 == pytest.approx(7.1e9, rel=0.01)
    state = Replay(task, 1, 1, 1000, 3).get_state()
    rings = [*state["columns"].values(), state["frames"]["frames"]]
    allocated = sum(ring.array.nbytes for ring in rings)
    assert allocated == pytest.approx(1000 * bytes_per_step(task), rel=0.01)


@pytest.mark.parametrize("stacked", [False, True])
def test_priorities_cover_exactly_the_stored_steps(stacked):
    replay = make_replay(4, stacked, 7, 3, alpha=0.5)
    for step in play(4, 30):
        replay.add(step)
        places, _ = replay.priorities.sample(np.tile(np.arange(0, 1, 0.01), (MEMBERS, 1)))
        assert set(places.ravel()) == set(replay.places(np.arange(len(replay))))


@pytest.mark.parametrize("size", [5, 16, 300])
def test_steps_are_drawn_in_proportion_to_their_priority(size):
    errors, draws = np.random.default_rng(0).normal(size=(2, size)), 20_000
    priorities = Priorities(2, size, alpha=0.6)
    priorities.update(np.tile(np.arange(size), (2, 1)), errors)
    places, found = priorities.sample(np.tile((np.arange(draws) + 0.5) / draws, (2, 1)))
    for member, expected in enumerate(np.abs(errors) ** 0.6):
        counts = np.bincount(places[member], minlength=size)
        np.testing.assert_allclose(counts, draws * expected / expected.sum(), atol=1.1)
        np.testing.assert_allclose(found[member], expected[places[member]], atol=1e-4)


def test_new_steps_get_their_members_highest_priority_and_empty_places_are_never_drawn():
    priorities = Priorities(2, 300, alpha=0.5)
    priorities.update(np.array([[20], [20]]), np.array([[9.0], [0.25]]))
    priorities.admit(np.array([40]))
    places, found = priorities.sample(np.tile([0, np.nextafter(1, 0)], (2, 1)))
    assert places.tolist() == [[20, 40], [20, 40]]
    np.testing.assert_allclose(found, [[3, 3], [0.5, 1]], rtol=1e-5)


def test_importance_weights():
    weights = importance_weights(np.tile([1.0, 4, 16], (3, 1, 1)), np.array([0, 0.5, 1]))
    np.testing.assert_allclose(weights[:, 0], [[1, 1, 1], [1, 1 / 2, 1 / 4], [1, 1 / 4, 1 / 16]])
