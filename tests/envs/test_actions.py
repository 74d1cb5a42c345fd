"""Action spaces as outputs, against values worked by hand and Gymnasium's own `contains`."""

import itertools
import json
from dataclasses import asdict

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from qsweep.envs.action_masks import allowed_outputs, output_flags
from qsweep.envs.actions import Actions, Layout
from qsweep.envs.adapters.masks import find_mask
from qsweep.errors import UserError
from qsweep.pipeline.formats.params import upgrade_params

JOINT, FACTORED = Layout(3, 1000), Layout(3, 1)
MIXED = Dict(gear=Discrete(2, start=-1), pedals=Tuple([Box(0, 1, (1,)), MultiBinary(1)]))


def random_space(generator, depth=0):
    kind, shape = generator.integers(7 - 2 * depth), [(), (2,), (1, 2)][generator.integers(3)]
    low = generator.integers(-9, 9, shape)
    if kind > 4:
        parts = [random_space(generator, 1) for _ in range(2)]
        return Tuple(parts) if kind == 5 else Dict(b=parts[0], a=parts[1])
    return [
        Discrete(generator.integers(1, 5), start=low.flat[0]),
        MultiDiscrete(generator.integers(1, 4, 2), start=[3, -1]),
        MultiBinary(shape or 1),
        Box(np.float64(low / 7), np.float64(low / 7 + generator.random(shape)), shape, np.float64),
        Box(low, low + generator.integers(9, size=shape), shape, np.int16),
    ][kind]


@pytest.mark.parametrize("layout", [JOINT, FACTORED])
@pytest.mark.parametrize("seed", range(30))
def test_every_choice_of_outputs_is_its_own_action_of_the_space(seed, layout):
    space = random_space(np.random.default_rng(seed))
    actions = Actions(**json.loads(json.dumps(asdict(Actions.of(space, "task", layout)))))
    edges = itertools.pairwise(np.cumsum([0, *actions.branches]).tolist())
    for outputs in itertools.product(*itertools.starmap(range, edges)):
        assert space.contains(actions(outputs))
        assert actions.read(actions(outputs))[0] == list(outputs)
    assert len(actions.names) == actions.outputs


@pytest.mark.parametrize(
    ("space", "bins", "values"),
    [
        (Box(-2, 2, (1,)), 5, [-2, -1, 0, 1, 2]),
        (Box(-0.3, 0.3, (1,), np.float64), 7, [-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3]),
        (Box(0, 100, (1,), np.int64), 4, [0, 33, 67, 100]),
        (Box(1, 3, (1,), np.uint8), 5, [1, 2, 3]),
        (Box(np.float32([4, 0]), np.float32([4, 1])), 3, [4, 0, 0.5, 1]),
    ],
)
def test_a_box_has_evenly_spaced_values_from_bound_to_bound(space, bins, values):
    np.testing.assert_allclose(Actions.of(space, "task", Layout(bins)).values, values, rtol=1e-15)


def test_small_spaces_are_joint_and_large_ones_grow_with_the_sum_of_their_parts():
    assert Actions.of(MultiDiscrete([4, 4, 4]), "task", Layout()).branches == (64,)
    assert Actions.of(MultiDiscrete([5, 13]), "task", Layout()).branches == (5, 13)
    assert Actions.of(Box(0, 1, (2,)), "task", Layout()).branches == (33, 33)
    assert Actions.of(Box(0, 1, (500,)), "task", Layout()).outputs == 2500


def test_parts_are_named_by_their_place():
    assert Actions.of(MIXED, "car", FACTORED).part_names == ["gear", "pedals.0[0]", "pedals.1[0]"]
    assert Actions.of(MIXED, "car", JOINT).names[:3] == ("-1,0,0", "-1,0,1", "-1,0.5,0")


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Box(0, np.inf, (2,)), "action of task is unbounded.*range that is worth trying"),
        (Dict(price=Box(0, np.finfo("f").max)), r"action\['price'\] of task is unbounded"),
        (Box(0, np.inf, (1,), np.int64), "unbounded"),
        (Tuple([Discrete(2), Text(3)]), r"action\[1\] of task is Text"),
        (Tuple([]), "no action to choose"),
        (Discrete(10**7), "the limit is 1,000,000"),
    ],
)
def test_what_has_no_few_values_is_refused(space, message):
    with pytest.raises(UserError, match=message):
        Actions.of(space, "task", FACTORED)


@pytest.mark.parametrize(
    "mask", [[0, 1, 1, 0, 1], ([0, 1], [1, 0, 1]), [0, 0, 0, 1, 0, 1], [[0, 0, 0], [1, 0, 1]]]
)
def test_a_mask_may_be_by_part_or_by_combination(mask):
    actions = Actions.of(MultiDiscrete([2, 3]), "dials", JOINT)
    allowed = [actions([output]).tolist() for output in np.flatnonzero(output_flags(mask, actions))]
    assert allowed == [[1, 0], [1, 2]]


@pytest.mark.parametrize("mask", [[0, 1, 1, 0], {"pedals": (None, [1, 0]), "gear": [0, 1]}])
def test_a_mask_by_part_has_no_flags_for_a_box(mask):
    factored, joint = (Actions.of(MIXED, "car", layout) for layout in (FACTORED, JOINT))
    assert output_flags(mask, factored).tolist() == [0, 1, 1, 1, 1, 1, 0]
    assert np.flatnonzero(output_flags(mask, joint)).tolist() == [6, 8, 10]


def test_a_part_in_which_nothing_is_allowed_is_left_open():
    allowed = allowed_outputs([0, 0, 0, 1, 0], Actions.of(MultiDiscrete([2, 3]), "dials", FACTORED))
    assert allowed.tolist() == [True, True, False, True, False]


def test_a_mask_over_combinations_needs_a_joint_action():
    actions = Actions.of(MultiDiscrete([2, 3]), "dials", FACTORED)
    with pytest.raises(UserError, match=r"5 in all.*env.max_joint_actions: 6"):
        find_mask(None, None, {"action_mask": np.ones(6)}, actions)


@pytest.mark.parametrize("action", [[1.5], [np.nan], [0, 0], "up", None, {"gear": 0}])
def test_what_is_outside_the_space_is_not_read(action):
    assert Actions.of(Box(-1, 1, (1,)), "task", JOINT).read(action) is None


@pytest.mark.parametrize("max_joint", [1, 9])
def test_a_part_that_allows_nothing_is_open_and_the_others_keep_their_flags(max_joint):
    actions = Actions.of(MultiDiscrete([3, 3]), "task", Layout(max_joint=max_joint))
    allowed = np.flatnonzero(output_flags([0, 1, 0, 0, 0, 0], actions)).tolist()
    assert allowed == ([1, 3, 4, 5] if actions.is_factored else [3, 4, 5])
    assert not output_flags([0] * 6, actions).any()


def test_an_action_has_its_spaces_type_and_an_older_policy_still_fits():
    narrow, wide = (MultiDiscrete([2, 3], dtype=dtype) for dtype in (np.int8, np.int64))
    actions = Actions.of(narrow, "task", Layout())
    assert narrow.contains(actions([5]))
    assert actions.is_like(Actions.of(wide, "task", Layout()))
    assert not actions.is_like(Actions.of(MultiDiscrete([3, 2]), "task", Layout()))


def test_older_params_keep_only_a_multi_discrete_joint():
    written = {"format_version": 3, "env": {"max_joint_actions": 1_000_000}}
    assert upgrade_params(written) == upgrade_params({"format_version": 2})
    older = Layout(max_joint=upgrade_params(written)["env"]["max_joint_actions"])
    assert Actions.of(Box(-1, 1, (3,)), "task", Layout(max_joint=1_000_000)).outputs == 125
    assert Actions.of(MultiDiscrete([9, 9, 9]), "task", older).outputs == 729
    assert Actions.of(Box(-1, 1, (3,)), "task", older).outputs == 15


def test_the_widest_integers_are_no_bounds():
    with pytest.raises(UserError, match="unbounded"):
        Actions.of(Box(0, 2**63 - 1, (1,), np.int64), "task", Layout())
