"""A seed has the same bits alone and among others."""

import random
from pathlib import Path

import pytest

from qsweep.errors import UserError
from qsweep.pipeline.training.events import Member, Stepped
from qsweep.pipeline.training.job import Job
from qsweep.pipeline.training.policy import policy_bytes
from qsweep.pipeline.training.setting import make_setting
from tests.training.runs import ACTORS, HUNT, PQN, RAINBOW, SWITCHES, bits, short_config, train
from tests.training.toys import toy

EVALUATING = {"train.eval_every_steps": 60}
DIFFERENCES = [
    {},
    {"agent.gamma": 0.8, "agent.epsilon.schedule": "cosine"},
    {"agent.learning_rate": 0.003},
]
CHOICES = {
    "env.id": ["CartPole-v1", "qsweep/RoomMaze-v0", toy("Relay"), HUNT["env.id"]],
    "env.num_envs": [1, 2, 3, 5, 16],
    "model.hidden": [[], [1], [3], [7, 1], [1, 16], [20], [130, 3], [16, 48], [64, 64], [24, 10]],
    "model.layer_norm": [False, True],
    "model.dueling": [False, True],
    "model.noisy": [False, False, True],
    "model.distribution": ["none", "none", "c51", "quantile"],
    "model.atoms": [2, 5, 16, 51],
    "agent.learner": ["replay", "online"],
    "agent.batch_size": [1, 2, 5, 8, 16, 24, 33],
    "agent.warmup_steps": [0, 20],
    "agent.target": ["hard", "soft", "none"],
    "agent.n_step": [1, 1, 3],
    "agent.double": [False, True],
    "agent.loss": ["mse", "huber"],
    "agent.optimizer": ["adam", "sgd"],
    "agent.max_grad_norm": [None, 0.1],
    "agent.mixer": ["independent", "independent", "vdn", "qmix"],
    "agent.prioritized.enabled": [False, True],
    "agent.munchausen.enabled": [False, False, True],
    "agent.online.apply": ["together", "per_actor"],
    "agent.online.trace_lambda": [0, 0.8],
    "agent.online.minibatches": [1, 2],
}


def members_with(values, differences):
    return [Member(i, 7 * i, short_config(values | own)) for i, own in enumerate(differences)]


def assert_as_alone(records, members):
    for member in members:
        assert bits(records[member.id]) == bits(train(member.config, member.seed)), member.id


def check_together_and_alone(values):
    members, sizes = members_with(values, DIFFERENCES), set()
    records = Job(members).run(
        lambda event: sizes.add(len(event.progress)) if isinstance(event, Stepped) else None
    )
    assert max(sizes) == len(members)
    assert any(record.curve and record.curve[-1]["updates"] for record in records.values())
    assert_as_alone(records, members)


@pytest.mark.parametrize("switch", SWITCHES)
def test_with_each_switch(switch):
    check_together_and_alone(SWITCHES[switch] | EVALUATING)


@pytest.mark.parametrize("width", [1, 3, 7, 20, 130])
@pytest.mark.parametrize(("batch", "envs"), [(1, 1), (13, 3), (32, 16)])
def test_with_any_shapes(width, batch, envs):
    shapes = {"model.hidden": [width, width], "agent.batch_size": batch, "env.num_envs": envs}
    check_together_and_alone(shapes | {"train.total_steps": 50, "model.dueling": True})


@pytest.mark.parametrize("case", range(40))
def test_with_random_combinations(case):
    luck, values = random.Random(case), {"train.total_steps": 64}
    for key in luck.sample(list(CHOICES), len(CHOICES)):
        more = values | {key: luck.choice(CHOICES[key])}
        try:
            make_setting(short_config(more))
        except UserError:
            continue
        values = more
    check_together_and_alone(values)


def test_against_opponents_from_a_policy_file():
    prey = short_config(HUNT | {"env.teams": {"prey": "learned"}})
    Path("prey.safetensors").write_bytes(policy_bytes(make_setting(prey), train(prey).weights))
    values = HUNT | {"env.teams": {"prey": "prey.safetensors"}}
    check_together_and_alone(values | EVALUATING)
    assert bits(train(short_config(values))) != bits(train(short_config(HUNT)))


LEAVING = pytest.mark.parametrize(
    "values",
    [{}, RAINBOW, PQN, ACTORS, SWITCHES["qmix"], {"env.id": "qsweep/RoomMaze-v0"}],
    ids=["plain", "rainbow", "pqn", "actors", "qmix", "maze"],
)


@LEAVING
def test_when_another_diverges(values):
    members = members_with(values, [{"agent.learning_rate": 1e30}, {}, {}])
    records = Job(members).run()
    assert [record.status for record in records.values()] == ["diverged", "finished", "finished"]
    assert_as_alone(records, members)


@LEAVING
def test_when_another_is_stopped(values):
    members = members_with(values, DIFFERENCES)
    job = Job(members)
    records = job.run(
        lambda event: job.stop([1]) if isinstance(event, Stepped) and event.step == 52 else None
    )
    assert (records[1].status, records[1].step) == ("stopped", 52)
    assert_as_alone(records, members[::2])


@LEAVING
def test_when_others_use_up_their_episodes_first(values):
    budget = {
        "train.total_steps": None,
        "train.total_episodes": 9,
        "agent.learning_rate_decay": "linear",
        "env.num_envs": 2,
    }
    members = members_with(values | budget | EVALUATING, DIFFERENCES)
    records = Job(members).run()
    assert len({record.step for record in records.values()}) > 1
    assert all(9 <= record.curve[-1]["episodes"] <= 10 for record in records.values())
    assert_as_alone(records, members)


def test_seeds_differ():
    assert bits(train(short_config(), 0)) != bits(train(short_config(), 1))
