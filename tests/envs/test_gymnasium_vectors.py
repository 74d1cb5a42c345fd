"""Gymnasium's vector environments give the transitions and scores that single ones do."""

from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

import qsweep
from benchmarks.kills import files_in
from qsweep import UserError
from qsweep.envs.actions import Actions, Layout
from qsweep.envs.adapters.batched import BatchEncoder
from qsweep.envs.images import Images
from qsweep.envs.registry import EnvFactory
from qsweep.envs.space_checks import OutsideSpace
from qsweep.envs.vector import SOLO, TeamSpec
from qsweep.pipeline.evaluation.baselines import score_baselines
from qsweep.pipeline.evaluation.demonstrations import record
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.training.step_queue import StepQueue
from qsweep.pipeline.training.trainer import Trainer
from tests.envs.vectors import MODES, named
from tests.helpers import CHECKOUT, WITHOUT_AUTO, interrupted, rows, run_stages, tiny

NATIVE_CARTPOLE = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"


def config_of(name, changes=None, **kwargs):
    own = {"env.id": name if ":" in name else named(name), "env.kwargs": kwargs}
    return tiny("general", own | {"train.seeds": [0], "render.episodes": 0} | (changes or {}))


def transitions(config, count=60):
    """What the collector hands to the agent, as [step, row] arrays by name."""
    with closing(Trainer(make_task(config), seed=0)) as trainer:
        steps = [trainer.collector.step(trainer.clock())[SOLO] for _ in range(count)]
    columns = zip(steps[0]._fields, zip(*steps, strict=True), strict=True)
    return {name: np.array(parts) for name, parts in columns if parts[0] is not None}


def assert_equal(first, other):
    assert first.keys() == other.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], other[name], name, strict=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("is_async", "kwargs"),
    [
        (False, {}),
        (True, {}),
        (False, {"actions": "box"}),
        (False, {"actions": "parts", "text": True}),
    ],
    ids=["sync", "async", "box", "parts"],
)
def test_a_vector_of_instances_gives_the_transitions_of_single_ones(
    mode, is_async, kwargs, unisolated
):
    changes = {"env.reset_options": {"start": 3}}
    expected = transitions(config_of("single", changes, **kwargs))
    assert set(expected["bootstrap"][expected["done"]]) == {0, 1}
    config = config_of("of_instances", changes, mode=mode, is_async=is_async, **kwargs)
    assert_equal(transitions(config), expected)


def scores_of(config, out):
    qsweep.train(config, out)
    result = qsweep.evaluate(config, out)
    # A vector also steps the environments whose episodes have ended.
    curves = [
        {**row, "seconds": 0, "evaluation_steps": 0} for row in rows(Path(out, "train/curves.csv"))
    ]
    return result.by_seed, result.baselines, curves


@pytest.mark.parametrize(
    ("mode", "actions", "rule"),
    [*((mode, "discrete", "towards_zero") for mode in MODES), ("SameStep", "box", "between_bins")],
)
def test_curves_metrics_and_baselines_are_those_of_single_instances(
    mode, actions, rule, unisolated
):
    changes = {
        "env.info_metrics": ["distance"],
        "evaluate.baselines": {"rule": named(rule)},
        "evaluate.episodes": 35,
        "train.eval_episodes": 3,
    }
    expected = scores_of(config_of("single", changes, actions=actions), "single")
    config = config_of("of_instances", changes, mode=mode, actions=actions)
    assert scores_of(config, "vector") == expected
    assert expected[0][0]["distance"] != 0


@pytest.mark.parametrize("mode", MODES)
def test_a_native_vector_gives_only_true_transitions_in_whole_episodes(mode, unisolated):
    steps = transitions(config_of("Counters", {"model.history": 1}, mode=mode), 200)
    before, after, done = steps["observation"], steps["next_observation"], steps["done"]
    np.testing.assert_array_equal(after, before + np.float32([0, 1, 0]))
    np.testing.assert_array_equal(steps["reward"], steps["action"] + 1)
    np.testing.assert_array_equal(done, after[..., 1] == after[..., 2])
    np.testing.assert_array_equal(steps["bootstrap"] == 0, done & (after[..., 2] % 2 == 1))
    goes_on = ~done[:-1]
    np.testing.assert_array_equal(before[1:][goes_on], after[:-1][goes_on])
    starts = np.vstack([np.ones((1, 4), bool), done[:-1]])
    assert not before[starts][:, 1].any()
    assert len(set(before[starts][:, 0])) == starts.sum()
    assert not steps["hidden_state"][starts].any()
    assert steps["hidden_state"][~starts].any(1).all()


@pytest.mark.parametrize("mode", MODES)
def test_a_native_vectors_metrics_are_those_of_each_episodes_end(mode, unisolated, caplog):
    changes = {"env.info_metrics": ["goal"], "train.log_episodes": True}
    out = run_stages(config_of("Counters", changes, mode=mode))
    assert "Counters" not in caplog.text
    assert {row["goal"] for row in rows(out / "train/curves.csv")} == {"1.0"}
    lengths = [int(row["length"]) for row in rows(out / "train/episodes.csv")]
    assert 200 - 4 * 11 < sum(lengths) <= 200


@pytest.mark.parametrize("draws", ["own", "global"])
def test_the_agent_and_its_baselines_start_alike_in_a_native_vector(draws, unisolated):
    config = config_of("Counters", {"train.seeds": [0, 1], "evaluate.episodes": 4}, draws=draws)
    qsweep.train(config, workers=1)
    result = qsweep.evaluate(config)
    lengths = {seed: metrics["length"] for seed, metrics in result.by_seed.items()}
    assert lengths[0] != lengths[1]
    baselines = score_baselines(make_task(config), [0, 1])
    assert baselines["random"].scores("length") == lengths
    constant = baselines["constant"]
    assert constant.scores() == {seed: 2 * length for seed, length in lengths.items()}


@pytest.mark.parametrize("mode", MODES)
def test_the_default_evaluations_play_in_a_native_vector(mode, unisolated):
    overrides = {"env.id": named("Counters"), "env.kwargs.mode": mode, "train.seeds": [0]}
    overrides |= {"train.total_steps": 1200, "train.eval_every_steps": 600, "env.kwargs.spread": 9}
    overrides |= {"evaluate.max_episode_steps": 90, "tracking.enabled": False, **WITHOUT_AUTO}
    curves = qsweep.train(qsweep.load_config(preset="general", overrides=overrides)).to_pandas()
    assert 1 <= curves["eval_return"].iloc[-1] / curves["eval_length"].iloc[-1] <= 2


def test_gymnasiums_own_cartpole_vector_follows_the_single_ones_dynamics():
    steps = transitions(config_of(NATIVE_CARTPOLE, max_episode_steps=15))
    cart = gymnasium.make("CartPole-v1").unwrapped
    for step, row in np.ndindex(steps["done"].shape):
        cart.reset(seed=0)
        cart.state = steps["observation"][step, row].astype(float)
        observation, reward, terminated, _, _ = cart.step(steps["action"][step, row])
        np.testing.assert_allclose(steps["next_observation"][step, row], observation, atol=1e-5)
        assert (steps["reward"][step, row], steps["bootstrap"][step, row]) == (
            reward,
            1 - terminated,
        )
    assert set(steps["bootstrap"][steps["done"]]) == {0, 1}


def test_the_queue_does_not_grow_where_one_environment_ends_far_more_episodes():
    lengths = np.array([1, 2, 50, 50])
    queue = StepQueue(4)
    sizes = []
    time = np.zeros(4, int)
    for _ in range(4000):
        while not queue.is_ready:
            time = (time + 1) % (lengths + 1)
            queue.add({"done": time == lengths}, has_stepped=time > 0)
        queue.take()
        sizes.append(len(queue.get_state()["is_taken"]))
    assert sizes[-1] == sizes[400] <= 2 * 4 * 50


def test_vector_wrappers_are_applied_and_a_reward_normaliser_is_left_out(unisolated):
    plain = transitions(config_of("of_instances"))
    vector = "gymnasium.wrappers.vector"
    wrappers = [f"{vector}:NormalizeReward", f"{vector}:RecordEpisodeStatistics"]
    assert_equal(transitions(config_of("of_instances", {"env.wrappers": wrappers})), plain)
    doubled = transitions(config_of("Counters", {"env.wrappers": [named("Doubled")]}))
    np.testing.assert_array_equal(doubled["reward"], 2 * (doubled["action"] + 1))


def test_a_vector_under_an_unknown_wrapper_starts_its_own_episodes():
    factory = EnvFactory(named("of_instances"), wrappers=[(named("Doubled"), {})])
    assert factory.spec.resets.spend_a_step
    with closing(factory.make_vector(2)) as envs:
        envs.reset(np.arange(2), np.arange(2))
        with pytest.raises(UserError, match="only reset all its environments together"):
            envs.reset(np.arange(1), np.arange(1))


@pytest.mark.parametrize("mode", MODES)
def test_a_recorded_log_and_the_images_show_the_single_instances_episode(mode, unisolated):
    config = config_of("of_instances", mode=mode)
    record(config, named("towards_zero"), Path("vector.csv"), steps=30)
    record(config_of("single"), named("towards_zero"), Path("single.csv"), steps=30)
    assert Path("single.csv").read_text() == Path("vector.csv").read_text()
    with closing(make_task(config).env.make_vector(1, render=True)) as envs:
        envs.reset(np.arange(1), np.array([3]))
        shades = [envs.render(0).max()]
        while not envs.step({SOLO: envs.observe()[SOLO].mask.argmax(1)}).done[0]:
            shades.append(envs.render(0).max())
        assert shades == [10 * step for step in range(1, len(shades) + 1)]
        assert envs.render(0).max() >= shades[-1] > 10


def test_the_policy_is_the_single_instances_and_takes_one_observation(unisolated):
    env = gymnasium.make_vec("CartPole-v1", 1, "sync").envs[0]
    vector = qsweep.train(config_of("cartpoles"), "vector").policies[0]
    single = qsweep.train(config_of("gymnasium:CartPole-v1"), "single").policies[0]
    observation, _ = env.reset(seed=0)
    q_values = [qsweep.load_policy(file).q_values(observation) for file in (vector, single)]
    np.testing.assert_array_equal(*q_values)


@pytest.mark.parametrize(
    ("name", "changes", "kwargs", "message"),
    [
        ("Counters", {}, {"flaw": "no mode"}, "Set its metadata"),
        ("Counters", {}, {"flaw": "says next step", "mode": "SameStep"}, "is SAME_STEP"),
        ("Counters", {}, {"flaw": "says next step", "mode": "Disabled"}, "only starts it"),
        ("Counters", {}, {"flaw": "ignores mask", "mode": "Disabled"}, "reset_mask"),
        ("Counters", {}, {"flaw": "final_obs", "mode": "SameStep"}, "no info.'final_obs'"),
        (
            "Counters",
            {"env.info_metrics": ["goal"]},
            {"flaw": "final_info", "mode": "SameStep"},
            "no info.'final_info'",
        ),
        ("Counters", {"env.reset_options": {"day": 1}}, {}, "would not reach the episodes"),
        ("Counters", {}, {"num_envs": 4}, "not in env.kwargs"),
        ("noisy", {}, {"source": "held"}, "cannot seed it inside a vector"),
        ("noisy", {}, {"source": "global", "is_async": True}, "cannot seed it inside a vector"),
        ("always_two", {}, {}, "parameter num_envs and obey it"),
        ("cartpoles", {}, {"wrapper": "mask"}, "attribute action_masks"),
        ("cartpoles", {}, {"wrapper": "reward"}, "NormalizeReward"),
        ("cartpoles", {}, {"wrapper": "observation", "daemon": True}, "NormalizeObservation"),
        ("cartpoles", {}, {"shared_memory": False}, "without shared_memory"),
        (
            "cartpoles",
            {"env.wrappers": ["gymnasium.wrappers.vector:NormalizeObservation"]},
            {},
            "NormalizeObservation",
        ),
        (
            "cartpoles",
            {"env.wrappers": ["gymnasium.wrappers:FlattenObservation"]},
            {},
            "takes wrappers like",
        ),
        (
            "cartpoles",
            {"env.wrappers": ["gymnasium.wrappers.vector:DictInfoToList"]},
            {},
            "one dict as its info",
        ),
    ],
)
def test_what_would_be_wrong_is_refused(name, changes, kwargs, message, unisolated):
    with pytest.raises(UserError, match=message):
        transitions(config_of(name, changes, **kwargs), 5)


@pytest.mark.parametrize("source", ["global", "seeded"])
def test_the_seeds_of_a_reset_fix_what_a_vectors_instances_draw(source):
    with closing(EnvFactory(named("noisy"), {"source": source}).make_vector(2)) as envs:

        def rewards(*seeds):
            envs.reset(np.arange(2), np.array(seeds))
            return envs.step({SOLO: envs.observe()[SOLO].mask.argmax(1)}).rewards[SOLO].tolist()

        assert rewards(1, 2) == rewards(1, 2) != rewards(3, 4)


def test_a_single_environment_keeps_the_default_of_its_own_num_envs():
    assert EnvFactory(named("single_with_a_size")).spec.frames_per_second == 7
    assert EnvFactory(named("NeedsSeveral"), probe_steps=0).spec.resets is None


@pytest.mark.parametrize(
    ("space", "images"),
    [
        (spaces.Box(-1, 1, (2, 3), np.float64), Images.BYTES),
        (spaces.Box(0, 255, (40, 40, 3), np.uint8), Images.BYTES),
        (spaces.Box(-1, 1, (40, 40)), Images.BOUNDED),
        (spaces.Discrete(5, start=-2), Images.BYTES),
        (spaces.Tuple([spaces.MultiDiscrete([[2, 3]]), spaces.MultiBinary(3)]), Images.BYTES),
        (spaces.Dict(a=spaces.Box(0, 9, (2,), np.int64), b=spaces.Discrete(3)), Images.BYTES),
    ],
    ids=str,
)
@pytest.mark.parametrize("scaled", [False, True, "auto"])
def test_a_batch_is_encoded_at_once_and_as_its_rows_are(space, images, scaled, monkeypatch):
    actions = Actions.of(spaces.Discrete(2), "", Layout())
    team = TeamSpec(1, space, actions.names, actions, scaled=scaled, images=images)
    batched = batch_space(space, 5)
    batched.seed(0)
    batch = batched.sample()
    expected = np.stack([team.encoder(row) for row in iterate(batched, batch)])
    monkeypatch.delattr(type(team.encoder), "__call__")
    encoded = BatchEncoder(team, 5)(batch)
    np.testing.assert_array_equal(encoded, expected, strict=True)
    assert encoded.flags.c_contiguous


@pytest.mark.parametrize(
    ("space", "batch"),
    [
        (spaces.Discrete(2), np.array([0, -1])),
        (spaces.Discrete(2), np.array([0, 1, 1])),
        (spaces.Box(0, 9, (1,), np.uint8), np.array([[1], [0.5]])),
    ],
)
def test_a_batch_that_encoding_would_falsify_is_refused(space, batch):
    actions = Actions.of(spaces.Discrete(2), "", Layout())
    with pytest.raises(OutsideSpace):
        BatchEncoder(TeamSpec(1, space, actions.names, actions), 2)(batch)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        (NATIVE_CARTPOLE, {}),
        ("gymnasium:make_vec", {"id": "Taxi-v4", "vectorization_mode": "sync"}),
    ],
    ids=["native", "sync"],
)
def test_a_run_that_is_stopped_twice_ends_as_an_unbroken_one(name, kwargs, caplog):
    caplog.set_level("INFO", "qsweep")
    config = config_of(name, {"train.total_steps": 400, "model.history": 1}, **kwargs)
    qsweep.train(config, "unbroken")
    interrupted(config, at_step=132)
    interrupted(config, at_step=260)
    qsweep.train(config)
    assert "checkpoint at step 260" in caplog.text
    assert files_in(Path("outputs/train")) == files_in(Path("unbroken/train"))


def test_a_constructors_warning_is_shown_once_in_a_command(caplog, capfd):
    config = config_of("complaining", {"train.seeds": [0, 1]})
    qsweep.train(config)
    assert (caplog.text + capfd.readouterr().err).count("a font is missing") == 1


def test_a_librarys_warning_is_shown_once_for_all_instances(caplog, recwarn):
    factory = EnvFactory("CartPole-v1", {"render_mode": "unheard of"})
    factory.make_vector(3).close()
    assert caplog.text.count("unheard of") == 1
    assert not recwarn


def test_the_manuals_vector_trains(tmp_path, monkeypatch):
    page = (CHECKOUT / "docs/vector-environments.md").read_text()
    Path("carts.py").write_text(page.partition("```python\n")[2].partition("```")[0])
    monkeypatch.syspath_prepend(tmp_path)
    curves = qsweep.train(config_of("carts:make_vector")).to_pandas().dropna(subset="return")
    assert (curves["return"] == curves["length"]).all()
    assert curves["length"].min() >= 8
