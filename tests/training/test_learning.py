"""Training finds values that are known beforehand."""

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from qsweep.models.actor import Actor
from qsweep.pipeline.config.keys import flatten
from qsweep.pipeline.config.load import load_config
from qsweep.pipeline.evaluation.players import load_network
from qsweep.pipeline.evaluation.scoring import final_metrics
from qsweep.pipeline.task.task import make_task
from tests.training.runs import short_config, train, weights_of
from tests.training.toys import Chain, toy

TRUE_VALUES = {
    0: {4: 90},
    1: {3: 81, 5: 100},
    2: {3: 81},
    3: {1: 90, 2: 72.9, 4: 90},
    4: {0: 81, 3: 81, 5: 100},
}


def learned_values(config, observations):
    network = load_network(train(config).policy, make_task(config), "agent")
    q_values = Actor(network, len(observations)).step(np.float32(observations))
    return q_values if config.agent.scales_rewards else q_values / config.agent.reward_scale


def maze_values(values, expected):
    found = learned_values(load_config(preset="maze", overrides=values), np.eye(6))
    for room, doors in expected.items():
        assert {door: found[room, door] for door in doors} == pytest.approx(doors, abs=2), room
    return found


QUICK = {"train.total_steps": 3000, "train.eval_every_steps": 0, "agent.reward_scale": 0.01}
QUICK |= {"agent.target_every_updates": 10, "agent.batch_size": 32}
ONLINE = {"agent.learner": "online", "agent.online.rollout_steps": 2}
GREEDY_LATE = {"agent.epsilon.end": 0, "agent.epsilon.fraction": 0.5, "agent.replay_steps": 1000}
MAZE_SWITCHES = {
    "double dueling": {"agent.double": True, "model.dueling": True},
    "soft huber": {"agent.target": "soft", "agent.target_tau": 0.1, "agent.loss": "huber"},
    "layer norm": {"model.layer_norm": True},
    "prioritized": {"agent.prioritized.enabled": True},
    "noisy": {"model.noisy": True},
    "c51": {"model.distribution": "c51", "model.value_min": 0, "model.value_max": 1},
    "quantile": {"model.distribution": "quantile", "model.atoms": 8},
    "pooled": ONLINE | {"agent.target": "none", "agent.online.epochs": 4},
    "actors": ONLINE | {"agent.online.apply": "per_actor", "agent.learning_rate": 0.01},
}


@pytest.mark.parametrize("switch", ["preset", *MAZE_SWITCHES])
def test_the_maze_is_learned(switch):
    found = maze_values({} if switch == "preset" else QUICK | MAZE_SWITCHES[switch], TRUE_VALUES)
    for room, shortest in enumerate([2, 1, 3, 2, 1]):
        for _ in range(shortest):
            room = max(TRUE_VALUES[room], key=found[room].__getitem__)
        assert room == 5


def test_n_step_learns_the_values_of_the_routes_that_it_takes():
    """Uncorrected n-step returns are exact only once exploration has left the replay."""
    on_route = {0: {4: 90}, 1: {5: 100}, 2: {3: 81}, 4: {5: 100}}
    maze_values(QUICK | GREEDY_LATE | {"agent.n_step": 3}, on_route)


def test_munchausen_learns_the_soft_values():
    alpha, temperature, floor = 0.9, 10, -100
    values = {room: dict.fromkeys(doors, 0.0) for room, doors in TRUE_VALUES.items()}
    for _ in range(100):
        scaled = {room: np.array([*doors.values()]) / temperature for room, doors in values.items()}
        worth = {room: 0.9 * temperature * logsumexp(q) for room, q in scaled.items()} | {5: 100}
        values = {
            room: {
                door: alpha * max(temperature * log, floor) + worth[door]
                for door, log in zip(doors, log_softmax(scaled[room]), strict=True)
            }
            for room, doors in values.items()
        }
    munchausen = {"enabled": True, "alpha": alpha, "temperature": 0.1, "floor": -1}
    maze_values(QUICK | {"agent.munchausen": munchausen, "agent.epsilon.end": 1}, values)


CHAIN_OBJECTIVES = {
    "dqn": {},
    "huber": {"agent.loss": "huber"},
    "double": {"agent.double": True},
    "dueling streams": {"model.dueling": True, "model.dueling_hidden": 16},
    "prioritized": {"agent.prioritized.enabled": True},
    "c51": {"model.distribution": "c51", "model.value_min": -1, "model.value_max": 2},
    "c51 with its own range": {"model.distribution": "c51"},
    "quantile": {"model.distribution": "quantile"},
    "munchausen": {
        "agent.munchausen": {"enabled": True, "alpha": 0.5, "temperature": 0.5, "floor": -1},
        "agent.n_step": 1,
    },
    "vdn": {"agent.mixer": "vdn"},
    "pooled": ONLINE | {"agent.online.epochs": 2},
    "actors": ONLINE | {"agent.online.apply": "per_actor"},
}


def chain_values(gamma, munchausen):
    """Value iteration, with Munchausen's soft values and bonus if it is on."""
    values = np.where(Chain.ALLOWED, 0.0, -np.inf)
    alpha, temperature = munchausen.alpha, munchausen.temperature
    for _ in range(200):
        worth, bonus = values.max(1), 0
        if munchausen.enabled:
            worth = temperature * logsumexp(values / temperature, axis=1)
            bonus = alpha * np.maximum(values - worth[:, None], munchausen.floor)
        future = np.append(worth, 0)[Chain.LEADS_TO]
        values = np.where(Chain.ALLOWED, Chain.REWARDS + bonus + gamma * future, -np.inf)
    return values


@pytest.mark.parametrize(
    ("objective", "target"),
    [
        (objective, target)
        for objective in CHAIN_OBJECTIVES
        for target in ("hard", "soft", "none")
        if (objective, target) != ("double", "none")
    ],
)
def test_each_objective_reaches_a_chains_values_through_its_time_limit_and_mask(objective, target):
    values = {"env.id": toy("Chain"), "agent.gamma": 0.8, "agent.target": target}
    values |= {"agent.epsilon.end": 1, "agent.loss": "mse", "agent.target_tau": 0.2}
    values |= {"train.total_steps": 2400, "train.log_every_steps": 2400, "model.hidden": [32]}
    values |= {"agent.replay_steps": 2400, "agent.learning_rate_decay": "linear"}
    config = short_config(values | CHAIN_OBJECTIVES[objective])
    expected, found = chain_values(0.8, config.agent.munchausen), learned_values(config, np.eye(3))
    np.testing.assert_allclose(found[Chain.ALLOWED], expected[Chain.ALLOWED], atol=0.03)


@pytest.mark.parametrize("mixer", ["independent", "vdn", "qmix"])
def test_a_team_whose_agents_leave_learns_its_best_actions(mixer):
    values = {"env.id": toy("Relay"), "agent.mixer": mixer, "agent.gamma": 0.3}
    values |= {"train.total_steps": 600, "agent.replay_steps": 600, "agent.epsilon.end": 1}
    config = short_config(values | {"evaluate.episodes": 1})
    metrics = final_metrics(make_task(config), train(config).policy)
    assert metrics["return"].item() == pytest.approx(2 * (1 + 2 + 4) / 3)


@pytest.mark.parametrize(
    "model",
    [{"torso": "small"}, {"torso": "small", "precision": "bf16"}, {"torso": toy("OwnTorso")}],
    ids=str,
)
def test_a_pixel_task_is_learned(model):
    values = {"env.id": toy("Lamp"), "model": model | {"hidden": [16]}, "agent.epsilon.end": 0.5}
    config = short_config(values | {"train.total_steps": 400, "agent.learning_rate": 0.003})
    result = train(config)
    assert final_metrics(make_task(config), result.policy)["return"].mean() == 1
    barely_begun = weights_of(train(short_config(values | {"train.total_steps": 24})))
    first = min(name for name in barely_begun if name.startswith("agent/torso."))
    assert not np.array_equal(weights_of(result)[first], barely_begun[first])


CLASSIC = {
    "env.num_envs": 1,
    "model.layer_norm": False,
    "model.dueling": False,
    "model.noisy": False,
    "model.distribution": "none",
    "model.init_bias": 0.1,
    "env.scale_observations": False,
    "agent.epsilon.max_hold": 1,
    "agent.learner": "replay",
    "agent.learning_rate_decay": "none",
    "agent.epsilon.start": 0.1,
    "agent.updates_per_step": 1,
    "agent.n_step": 1,
    "agent.double": False,
    "agent.loss": "mse",
    "agent.max_grad_norm": None,
    "agent.clip_rewards": False,
    "agent.reward_scale": 1,
    "agent.prioritized.enabled": False,
    "agent.munchausen.enabled": False,
}
REFERENCE_SETTINGS = {
    "maze-classic": CLASSIC
    | {
        "env.kwargs.wall_ends_episode": True,
        "model.hidden": [3],
        "model.init_std": 1,
        "agent.use_action_mask": False,
        "agent.optimizer": "sgd",
        "agent.learning_rate": 0.001,
        "agent.gamma": 0.9,
        "agent.target": "none",
        "agent.replay_steps": 5000,
        "agent.batch_size": 20,
        "agent.warmup_steps": 1000,
        "agent.epsilon.schedule": "linear",
        "agent.epsilon.end": 0.0001,
        "agent.epsilon.steps": 3_000_000,
        "agent.epsilon.delay_steps": 1000,
        "train.total_steps": 10_000,
    },
    "cartpole-classic": CLASSIC
    | {
        "model.hidden": [20],
        "model.init_std": 0.3,
        "agent.optimizer": "adam",
        "agent.learning_rate": 0.01,
        "agent.gamma": 0.99,
        "agent.epsilon.schedule": "constant",
        "agent.replay_steps": 10_000,
        "agent.batch_size": 128,
        "agent.warmup_steps": 0,
        "agent.target": "hard",
        "agent.target_every_updates": 300,
        "train.total_steps": None,
        "train.total_episodes": 1000,
    },
    "async-q": {
        "env.num_envs": 8,
        "env.atari.screen_size": 84,
        "env.atari.frame_stack": 4,
        "model.torso": "small",
        "model.hidden": [256],
        "agent.learner": "online",
        "agent.online.apply": "per_actor",
        "agent.online.rollout_steps": 32,
        "agent.online.trace_lambda": 0,
        "agent.target_every_steps": 10_000,
        "agent.optimizer": "adam",
        "agent.learning_rate": 1e-4,
        "agent.loss": "mse",
        "agent.gamma": 0.99,
        "agent.clip_rewards": True,
        "agent.epsilon.start": 1,
        "agent.epsilon.steps": 1_000_000,
        "agent.epsilon.actor_ends": [0.1, 0.01, 0.5],
        "agent.epsilon.actor_odds": [0.4, 0.3, 0.3],
        "train.log_episodes": True,
    },
}


@pytest.mark.parametrize("preset", REFERENCE_SETTINGS)
def test_presets_of_published_programs_keep_their_settings(preset):
    params, expected = (
        dict(flatten(load_config(preset=preset).to_dict())),
        REFERENCE_SETTINGS[preset],
    )
    assert {key: params[key] for key in expected} == expected


def test_the_classic_cartpole_starts_as_described_and_updates_from_its_first_step():
    overrides = {"train.total_episodes": 1, "agent.learning_rate": 1e-12}
    record = train(load_config(preset="cartpole-classic", overrides=overrides))
    weights = weights_of(record)
    assert record.curve[-1]["updates"] == record.step
    assert weights["agent/dense.0.weight"].std() == pytest.approx(0.3, abs=0.07)
    np.testing.assert_allclose(weights["agent/dense.0.bias"], [0.1] * 20)
