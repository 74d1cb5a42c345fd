"""Which actions a mask allows, by the way that it is written."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import qsweep
from qsweep.envs.action_masks import layout_of, output_flags
from qsweep.envs.actions import Actions, Layout
from qsweep.errors import UserError
from qsweep.pipeline.datasets.chunks import LogSchema
from qsweep.pipeline.datasets.read import read_log
from qsweep.pipeline.task.task import make_task
from tests.helpers import command, tiny


def allowed(space, mask, known=None):
    actions = Actions.of(space, "task", Layout(max_joint=1000))
    outputs = np.flatnonzero(output_flags(mask, actions, known))
    return {tuple(actions.picked([output]).astype(int).tolist()) for output in outputs}


SQUARE, STAIRS = MultiDiscrete([2, 2]), MultiDiscrete([1, 2, 3])
OFF_DIAGONAL = ~np.eye(2, dtype=bool)


def test_a_table_is_read_by_combination_and_a_tuple_by_part():
    assert allowed(SQUARE, OFF_DIAGONAL[..., None]) == {(0, 1), (1, 0)}
    assert allowed(SQUARE, tuple(OFF_DIAGONAL)) == {(1, 0)}
    assert allowed(STAIRS, np.array([[[1, 0, 1], [0, 0, 1]]])) == {(0, 0, 0), (0, 0, 2), (0, 1, 2)}
    assert allowed(STAIRS, [[1], [0, 1], [0, 0, 1]]) == {(0, 1, 2)}


@pytest.mark.parametrize(
    ("space", "mask", "advice"),
    [
        (SQUARE, OFF_DIAGONAL, r"shape \(2, 2, 1\)"),
        (SQUARE, OFF_DIAGONAL.tolist(), r"np.split\(mask, \[2\]\)"),
        (SQUARE, OFF_DIAGONAL.ravel(), "a tuple"),
        (STAIRS, np.ones(6), r"shape \(1, 2, 3\)"),
        (MultiBinary(3), np.int8([1, 0, 1]), "return bools"),
    ],
)
def test_a_mask_that_fits_two_readings_is_refused(space, mask, advice):
    with pytest.raises(UserError, match=advice):
        allowed(space, mask)


def test_a_flag_for_a_switch_says_whether_it_may_be_on():
    assert allowed(MultiBinary(3), np.array([True, False, False])) == {(0, 0, 0), (1, 0, 0)}
    assert allowed(MultiBinary(3), np.zeros(3, bool)) == {(0, 0, 0)}
    with pytest.raises(UserError, match="may be on or"):
        allowed(MultiBinary(3), [2, 0, 0], known="switches")


@pytest.mark.parametrize("entries", itertools.product([0, 1, 2], repeat=2))
def test_gymnasiums_masks_allow_what_it_samples(entries):
    space = Tuple([MultiBinary(2), Discrete(3)], seed=0)
    mask = np.int8(entries), np.int8([1, 0, 1])
    sampled = {tuple(np.hstack(space.sample(mask)).tolist()) for _ in range(200)}
    assert allowed(space, mask, known="gymnasium") == sampled
    if 2 in entries:
        assert layout_of(mask, Actions.of(space, "task", Layout())) == "gymnasium"


class Panel(gymnasium.Env):
    """One step, which fails on an action that its mask forbids."""

    observation_space, action_space = Box(0, 1, (1,)), MultiBinary(2)

    def __init__(self, form):
        self.form = form
        if form == "inside":
            self.observation_space = Dict(action_mask=MultiBinary(3))
            self.action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = side = int(self.np_random.integers(2))
        if self.form == "inside":
            return {"action_mask": np.int8([side, 1 - side, 1])}, {}
        masks = {
            "switches": np.array([side, True], bool),
            "gymnasium": np.int8([side, 2]),
            "table": np.eye(2, dtype=bool)[:: 2 * side - 1, :, None],
        }
        return np.float32([side]), {"action_mask": masks[self.form]}

    def step(self, action):
        if self.form == "inside":
            assert action != self.side
        elif self.form == "table":
            assert (action[0] == action[1]) == self.side
        else:
            assert action[0] == self.side or (self.form == "switches" and not action[0])
        observation, info = self.reset()
        return observation, 1.0, True, False, info


@pytest.mark.parametrize("form", ["switches", "gymnasium", "table", "inside"])
def test_training_acting_and_logs_obey_a_mask_alike(form):
    config = tiny("general", {"env.id": f"{__name__}:Panel", "env.kwargs.form": form})
    path = qsweep.train(config).policies[0]
    env, policy = Panel(form), qsweep.load_policy(path)
    for seed in range(20):
        observation, info = env.reset(seed=seed)
        env.step(policy.act(observation, info.get("action_mask")))
    if form != "inside":
        with pytest.raises(UserError, match="trained with the action masks"):
            policy.act(observation)
    own = [f"-Senv.id={__name__}:Panel", f"-Senv.kwargs.form={form}"]
    command("record", path, "log.csv", "--steps=20", "--epsilon=1", "--preset=general", *own)
    log = read_log("log.csv", LogSchema(make_task(config).spec.teams["agent"], True)).log
    assert set(log.mask.sum(1)) == ({2, 4} if form == "switches" else {2})


@pytest.mark.parametrize(
    ("space", "mask", "advice"),
    [
        (MultiDiscrete([2, 3]), np.ones((3, 2)), r"array of shape \(2, 3\)"),
        (MultiDiscrete([2, 3]), (np.ones(3), np.ones(2)), "an array for each part"),
        (Dict(move=Discrete(3), fire=Discrete(2)), (np.ones(3), np.ones(2)), "sorts a Dict's"),
    ],
)
def test_a_mask_with_the_right_size_and_another_shape_is_refused(space, mask, advice):
    space = Dict(dict(sorted(space.items()))) if isinstance(space, Dict) else space
    with pytest.raises(UserError, match=advice):
        allowed(space, mask)
