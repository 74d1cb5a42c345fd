from pathlib import Path

import numpy as np
import pytest

from qsweep.models.batches import TaskSpec, Transition
from qsweep.models.replay import frames
from qsweep.models.replay.buffer import ReplayBuffer
from qsweep.models.replay.layout import ReplayLayout
from qsweep.models.replay.priorities import Priorities, importance_weights
from qsweep.models.replay.returns import ReturnRule
from qsweep.pipeline.resume.checkpoints import Checkpoints

ENVS, GAMMA = 5, 0.9


def play(depth, steps):
    """Stacked frames in short episodes that terminate, are truncated, or lose a life."""
    generator = np.random.default_rng(0)

    def frame():
        return generator.integers(256, size=(ENVS, 1, 2, 2), dtype=np.uint8)

    stack = frame().repeat(depth, 1)
    for _ in range(steps):
        after = np.concatenate([stack[:, 1:], frame()], 1)
        done, terminated = generator.random(ENVS) < 0.25, generator.random(ENVS) < 0.2
        yield Transition(
            *(stack, generator.integers(4, size=ENVS), generator.standard_normal(ENVS)),
            *(np.int8(~terminated), after, done, *(generator.random((2, ENVS, 4)) < 0.5)),
            explored=generator.random(ENVS) < 0.2,
        )
        stack = np.where(done[:, None, None, None], frame(), after)


def naive_entry(history, time, env, n_step):
    first, total, discount = history[time], 0.0, 1.0
    for later in history[time : time + n_step]:
        if later is not first and later.explored[env]:
            break
        last = later
        total += discount * last.reward[env]
        discount *= GAMMA * last.bootstrap[env]
        if last.done[env]:
            break
    entry = {
        "observation": first.observation[env],
        "mask": first.mask[env],
        "action": first.action[env],
        "reward": total,
        "discount": discount,
    }
    if discount:
        entry["next_observation"] = last.next_observation[env]
        entry["next_mask"] = last.next_mask[env]
    return entry


def make_replay(depth, stacked, times, n_step, alpha=None):
    task = TaskSpec((depth, 2, 2), "uint8", 4, pixels=True, stacked_frames=stacked, masked=True)
    return ReplayBuffer(ReplayLayout(task), ENVS, times * ENVS, n_step, alpha)


def assert_holds(replay, history, kept, n_step):
    times = range(max(len(history) - kept, 0), len(history))
    assert len(replay) == len(times) * ENVS
    batch = replay.batch(replay.stored_slots(), ReturnRule(GAMMA, n_step))
    for row, (time, env) in enumerate((time, env) for time in times for env in range(ENVS)):
        for name, expected in naive_entry(history, time, env, n_step).items():
            error = np.abs(np.float64(getattr(batch, name)[row]) - expected).max()
            assert error < 1e-5, (name, len(history), time, env)


@pytest.fixture(
    params=[10**9, 0, 200, 250], ids=["raw", "compressed", "small is raw", "large is not"]
)
def compression(request, monkeypatch):
    monkeypatch.setattr(frames, "MAX_RAW_BYTES", request.param)


@pytest.mark.parametrize(("depth", "stacked"), [(2, False), (1, True), (4, True)])
@pytest.mark.parametrize(("kept", "n_step"), [(1, 1), (7, 1), (7, 3), (5, 5)])
def test_replay_holds_what_a_naive_buffer_does(depth, stacked, kept, n_step, compression):
    replay, history = make_replay(depth, stacked, kept, n_step), []
    for step in play(depth, 30):
        replay.add(step)
        history.append(step)
        assert_holds(replay, history, kept, n_step)
        draws = (np.arange(len(replay)) + 0.5) / len(replay)
        np.testing.assert_array_equal(replay.sample_slots(draws), replay.stored_slots())


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("kept", [4, 7, 12])
def test_a_state_goes_on_in_a_buffer_of_another_capacity(stacked, kept, compression):
    replay, history = make_replay(4, stacked, 7, 3, alpha=0.5), list(play(4, 40))
    for step in history[:17]:
        replay.add(step)
    resized = make_replay(4, stacked, kept, 3, alpha=0.5)
    Checkpoints(Path()).save(replay.get_state())
    resized.set_state(Checkpoints(Path()).load())
    for count in range(17, 40):
        assert_holds(resized, history[:count], min(kept, 7 + count - 17), 3)
        assert set(np.flatnonzero(resized.priorities.leaves)) == set(resized.stored_slots())
        resized.add(history[count])
        if count == 17:
            Checkpoints(Path()).save(resized.get_state())
            resized.set_state(Checkpoints(Path()).load())


@pytest.mark.parametrize("stacked", [False, True])
def test_an_abandoned_episode_counts_as_truncated(stacked, compression):
    replay, history = make_replay(4, stacked, 7, 3), []
    for step in play(4, 30):
        replay.add(step._replace(done=np.zeros_like(step.done)) if len(history) % 2 else step)
        replay.forget_episodes(step.done)
        history.append(step)
        assert_holds(replay, history, 7, 3)


def test_the_estimate_of_memory_is_what_is_allocated_and_allows_for_compression():
    task = TaskSpec((4, 84, 84), "uint8", 18, pixels=True, stacked_frames=True)
    assert ReplayLayout(task).bytes_per_step(10**6) * 10**6 < 1.3e9
    state = ReplayBuffer(ReplayLayout(task), 1, 1000, 3).get_state()
    rings = [*state["columns"].values(), state["frames"]["frames"]]
    allocated = sum(ring.array.nbytes for ring in rings)
    assert allocated == pytest.approx(1000 * ReplayLayout(task).bytes_per_step(1000), rel=0.01)


@pytest.mark.parametrize("stacked", [False, True])
def test_priorities_cover_exactly_the_stored_steps(stacked):
    replay = make_replay(4, stacked, 7, 3, alpha=0.5)
    for step in play(4, 30):
        replay.add(step)
        slots, _ = replay.priorities.sample(np.arange(0, 1, 0.01))
        assert set(slots) == set(replay.stored_slots())


def test_a_priority_is_set_only_from_a_whole_return():
    replay, history = make_replay(2, False, 7, 3, alpha=1), []
    for step in play(2, 30):
        replay.add(step)
        history.append(step)
        slots = replay.stored_slots()
        replay.set_errors(slots, np.full(len(slots), 0.25), 3)
        first = len(history) - len(slots) // ENVS
        is_whole = [
            time + 3 <= len(history) or any(later.done[env] for later in history[time:])
            for time in range(first, len(history))
            for env in range(ENVS)
        ]
        expected = np.where(is_whole, 0.25, 1)
        np.testing.assert_allclose(replay.priorities.leaves[slots], expected, atol=1e-5)


@pytest.mark.parametrize("size", [1, 5, 16, 300])
def test_steps_are_drawn_in_proportion_to_their_priority(size):
    errors, draws = np.random.default_rng(0).normal(size=size), 20_000
    priorities, expected = Priorities(size, alpha=0.6), np.abs(errors) ** 0.6
    priorities.update(np.arange(size), errors)
    slots, found = priorities.sample((np.arange(draws) + 0.5) / draws)
    counts = np.bincount(slots, minlength=size)
    np.testing.assert_allclose(counts, draws * expected / expected.sum(), atol=1.1)
    np.testing.assert_allclose(found, expected[slots], atol=1e-4)


@pytest.mark.parametrize(("error", "expected"), [(9.0, [3, 3]), (0.25, [0.5, 1])])
def test_new_steps_get_the_highest_priority_and_empty_slots_are_never_drawn(error, expected):
    priorities = Priorities(300, alpha=0.5)
    priorities.update(np.array([20]), np.array([error]))
    priorities.admit(np.array([40]))
    slots, found = priorities.sample(np.array([0, np.nextafter(1, 0)]))
    assert slots.tolist() == [20, 40]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("beta", "expected"), [(0.0, [1, 1, 1]), (0.5, [1, 1 / 2, 1 / 4]), (1.0, [1, 1 / 4, 1 / 16])]
)
def test_importance_weights(beta, expected):
    np.testing.assert_allclose(importance_weights(np.array([[1.0, 4, 16]]), beta), [expected])
