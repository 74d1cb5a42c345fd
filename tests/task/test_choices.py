"""What `auto` chooses from random play, and that giving the same by hand changes nothing."""

import logging
import textwrap

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import qsweep
from qsweep.observation import Observation
from qsweep.pipeline.config.load import config_from, preset_summaries
from qsweep.pipeline.evaluation.players import GreedyPlayer
from qsweep.pipeline.task.streams import Streams
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.training.builders import make_agent
from qsweep.pipeline.user_code.session import Session
from tests.helpers import TINY, read_json, rows
from tests.training.toys import toy

HARD = "benchmarks.tasks.hard:"


class Servers(gymnasium.Env):
    """Send each job to one of four servers, whose row has its load and its speed."""

    def __init__(self, has_hidden_fees=False):
        self.fees = np.array([0, 9, 0, 4]) * has_hidden_fees
        self.observation_space = spaces.Box(0, 99, (4, 2), np.float32)
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def draw(self):
        self.table = np.float32(self.np_random.uniform(1, 5, (4, 2)))
        return self.table

    def reward(self, action):
        load, speed = self.table[action]
        return -load / speed - self.fees[action]

    def step(self, action):
        self.time += 1
        reward = float(self.reward(action))
        return self.draw(), reward, False, self.time == 20, {}


class Traffic(Servers):
    """Four cars and four gears, by coincidence. The first row is the car that is driven."""

    def reward(self, action):
        return self.table[0, 0] - abs(self.table[0, 1] - action)


class Camera(gymnasium.Env):
    observation_space = spaces.Dict(
        eye=spaces.Box(0, 255, (40, 40, 3), np.uint8), speed=spaces.Box(0, 9, (1,))
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"eye": np.zeros((40, 40, 3), np.uint8), "speed": np.float32([1])}, {}

    def step(self, action):
        return self.reset()[0], 1.0, True, False, {}


class OwnRows(torch.nn.Module):
    gives_q_values = True

    def __init__(self, shape, outputs=1):
        super().__init__()
        self.score = torch.nn.Linear(2, outputs)

    def forward(self, observations):
        return self.score(observations.unflatten(1, (-1, 2)))


def config_of(env_id, values=None):
    own = {"env.id": env_id, "train.seeds": [0]}
    return qsweep.load_config(preset="general", overrides=TINY | own | (values or {}))


def turned_on(env_id, values=None):
    with Session.open() as session:
        choices = make_task(config_of(env_id, values), session).choices
    return {key for key, value in choices.items() if value not in (0, "none")}


@pytest.mark.parametrize(
    ("env_id", "expected"),
    [
        ("CartPole-v1", None),
        ("Acrobot-v1", None),
        ("Blackjack-v1", None),
        ("Taxi-v4", None),
        ("qsweep/CartPoleNoVelocity-v1", "model.history"),
        (f"{HARD}Restock", "model.history"),
        (f"{HARD}Signpost", "model.history"),
        ("popgym:popgym-CountRecallEasy-v0", "model.history"),
        ("qsweep/DeepSea-v0", "agent.novelty"),
        (f"{HARD}Dispatch", "model.torso"),
        (f"{__name__}:Servers", "model.torso"),
        (f"{__name__}:Traffic", None),
        (f"{HARD}Depot", "model.ordered_actions"),
        ("Pendulum-v1", "model.ordered_actions"),
    ],
)
def test_auto_turns_on_what_a_task_needs_and_nothing_else(env_id, expected):
    assert turned_on(env_id) == {expected} - {None}


def test_rows_are_not_shared_where_their_position_matters():
    assert not turned_on(f"{__name__}:Servers", {"env.kwargs.has_hidden_fees": True})


def test_auto_leaves_off_what_another_key_rules_out():
    assert not turned_on(f"{HARD}Restock", {"model.recurrent": "gru"})
    assert not turned_on(f"{HARD}Dispatch", {"model.distribution": "iqn"}) & {"model.torso"}


@pytest.mark.parametrize(
    "env_id", [f"{HARD}Restock", f"{HARD}SequencingAsSequence", f"{HARD}Depot", "qsweep/DeepSea-v0"]
)
def test_the_command_says_what_it_chose_and_those_values_give_the_same_bits(env_id, caplog):
    with caplog.at_level(logging.INFO, "qsweep"):
        chosen = qsweep.train(config_of(env_id), "auto")
    choices = read_json("auto/train/summary.json")["choices"]
    assert all(f"{key}: " in caplog.text for key in choices)
    by_hand = qsweep.train(config_of(env_id, choices), "hand")
    assert "choices" not in read_json("hand/train/summary.json")
    assert by_hand.policies[0].read_bytes() == chosen.policies[0].read_bytes()


def test_a_policy_with_a_history_refuses_to_act_before_its_first_reset():
    policy = qsweep.load_policy(qsweep.train(config_of(f"{HARD}Restock")).policies[0])
    for call in (policy.act, policy.q_values):
        with pytest.raises(qsweep.UserError, match=r"policy\.reset\(\)"):
            call([8])
    with pytest.raises(qsweep.UserError, match="observations, memory"):
        policy.predict(np.float32([[8]]))
    policy.reset()
    first = policy.q_values([8])
    policy.act([8])
    _, memory = policy.batch_step(np.float32([[8]]))
    np.testing.assert_array_equal(policy.q_values([8]), policy.batch_step([[8]], memory)[0][0])
    assert (policy.q_values([8]) != first).all()
    policy.reset()
    np.testing.assert_array_equal(policy.q_values([8]), first)


def test_earlier_params_and_the_tuned_presets_choose_nothing():
    configs = [config_from("format_version: 3\nmodel: {torso: Auto}", "params.yaml")]
    with_auto = ("general", "images", "teams", "minatar")
    configs += [qsweep.load_config(preset=name) for name in preset_summaries().keys() - with_auto]
    for config in configs:
        model = config.model
        assert (model.history, model.ordered_actions, config.agent.novelty) == (0, False, 0)
        assert "auto" not in (model.torso, config.env.action_bins)


def test_an_image_in_a_dict_gets_a_cnn_unless_the_params_are_older():
    def has_torso(torso):
        task = make_task(config_of(f"{__name__}:Camera", {"model.torso": torso}))
        return task.architectures["agent"].has_torso

    assert (has_torso("auto"), has_torso("pixels")) == (True, False)


def test_a_users_network_can_give_the_q_values_itself():
    values = {"model.torso": f"{__name__}:OwnRows"}
    path = qsweep.train(config_of(f"{__name__}:Servers", values)).policies[0]
    policy = qsweep.load_policy(path, torso=values["model.torso"])
    assert [name.rpartition(".")[2] for name, _ in policy.module.named_parameters()] == [
        "weight",
        "bias",
    ]
    assert policy.q_values(np.ones((4, 2))).shape == (4,)
    with pytest.raises(qsweep.UserError, match=r"must give 4 values.*It gives 8"):
        qsweep.train(config_of(f"{__name__}:Servers", values | {"model.torso_kwargs.outputs": 2}))


@pytest.mark.parametrize(
    ("env_id", "values", "message"),
    [
        ("CartPole-v1", {"model.torso": "rows"}, "a row for each action"),
        ("CartPole-v1", {"model.history": 2, "model.recurrent": "gru"}, "not defined together"),
        ("CartPole-v1", {"model.history": -1}, "from 0 to 64, or auto"),
        ("CartPole-v1", {"agent.novelty": "lots"}, "from 0 up, or auto"),
        (toy("Queue"), {"model.torso": "rows", "env.scale_observations": True}, "for padding"),
        ("ALE/Pong-v5", {"model.history": 2}, "does not remember images"),
        (toy("Queue"), {"model.torso": "rows", "model.ordered_actions": True}, "not defined"),
    ],
)
def test_what_cannot_work_is_refused(env_id, values, message):
    with pytest.raises(qsweep.UserError, match=message):
        make_task(config_of(env_id, values))


def test_an_earlier_files_torso_keeps_its_meaning_in_a_space_and_in_a_benchmark():
    text = """
    format_version: 4
    sweep: {space: {model.torso: {choices: [auto, small]}}}
    benchmark: {agents: {a: {model: {torso: auto}}, b: {model.torso: auto}}}
    """
    params = config_from(textwrap.dedent(text), "params.yaml").to_dict()
    assert params["sweep"]["space"] == {"model.torso": {"choices": ["pixels", "small"]}}
    assert str(params["benchmark"]["agents"]).count("pixels") == 2


def test_a_run_goes_on_under_the_values_that_auto_chose_and_under_no_others():
    env_id = f"{HARD}Restock"
    qsweep.train(config_of(env_id, {"train.keep_state": True}), "first")
    longer = {"train.total_steps": 300, "train.continue_from": "first"}
    by_hand = qsweep.train(config_of(env_id, longer | {"model.history": 4}), "hand")
    chosen = qsweep.train(config_of(env_id, longer), "auto")
    assert by_hand.policies[0].read_bytes() == chosen.policies[0].read_bytes()
    with pytest.raises(qsweep.UserError, match=r"model\.history: 4"):
        qsweep.train(config_of(env_id, longer | {"model.history": 0}), "other")


def test_a_history_holds_the_action_that_overruled_the_players():
    task = make_task(config_of("CartPole-v1", {"model.history": 1}))
    player = GreedyPlayer(make_agent(task, "agent", 0, Streams(0)).network)
    other = 1 - player.act(None, Observation(np.float32([[1, 2, 3, 4]])))
    player.overrule(other)
    step = [1, 2, 3, 4, *np.eye(2)[other[0]]]
    assert player.get_state()["hidden_state"].tolist() == [step * 3]


def test_a_history_that_forgets_a_large_observation_says_so(caplog):
    qsweep.train(config_of("Taxi-v4", {"model.history": 2}))
    assert "model.history does not remember" in caplog.text


def test_a_sweep_searches_these_keys_from_auto():
    space = {"model.history": {"low": 0, "high": 3}, "agent.novelty": {"choices": [0, 0.5]}}
    values = {"sweep": {"space": space, "budget": 24, "seeds": [1, 2], "test_seeds": [3, 4]}}
    qsweep.sweep(config_of("qsweep/CartPoleNoVelocity-v1", values), workers=1)
    trials = rows("outputs/sweep/trials.csv")
    assert trials[0]["model.history"] == "4"  # The race measures its moves from what auto chose.
    assert len(trials) > 2 and all(trial["value"] for trial in trials)
