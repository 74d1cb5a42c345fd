"""A batch restored from a checkpoint goes on exactly as the one that saved it."""

from contextlib import closing

import pytest

from qsweep.pipeline.training.assembly import arithmetic
from qsweep.pipeline.training.checkpoints import Checkpoints
from qsweep.pipeline.training.events import Ended, EpisodesEnded, Logged, Stepped
from qsweep.pipeline.training.loop import Batch
from tests.training.runs import PQN, RAINBOW, SWITCHES, members_of, short_config
from tests.training.toys import toy


def story(events):
    told = []
    for event in events:
        if isinstance(event, Logged):
            told.append(event.row)
        elif isinstance(event, EpisodesEnded):
            told += event.rows
        elif isinstance(event, Ended):
            assert event.status == "finished"
            told += [array.tobytes() for team in event.weights.values() for array in team.values()]
    return told


def unbroken_and_resumed(folder, values, seeds=(0, 1), saves=(24, 52)):
    """What happens after the last save. Earlier ones leave blocks for it to reuse."""
    members, checkpoints = members_of(short_config(values), seeds), Checkpoints(folder)
    with arithmetic(1), closing(Batch(members)) as first, closing(Batch(members)) as second:
        events = first.run()
        for step in saves:
            next(event for event in events if isinstance(event, Stepped) and event.step >= step)
            checkpoints.save(first.get_state(), "batch")
        second.set_state(Checkpoints(folder).load())
        return story(events), story(second.run())


def assert_resumes(*arguments, **options):
    unbroken, resumed = unbroken_and_resumed(*arguments, **options)
    assert unbroken
    assert resumed == unbroken


@pytest.mark.parametrize("switch", SWITCHES)
def test_with_each_switch(tmp_path, switch):
    assert_resumes(tmp_path, SWITCHES[switch] | {"train.eval_every_steps": 40})


@pytest.mark.parametrize(
    ("needs", "values"),
    [
        ("gymnasium", {"env.id": "Taxi-v4", "env.kwargs": {"max_episode_steps": 9}}),
        ("gymnasium", {"env.id": "FrozenLake-v1"}),
        ("gymnasium", {"env.id": "Blackjack-v1"}),
        ("gymnasium", {"env.id": toy("Counter"), "env.kwargs": {"first_action": -1}}),
        ("gymnasium", {"env.id": toy("Composite"), "env.scale_observations": True}),
        ("Box2D", {"env.id": "LunarLander-v3", "env.kwargs": {"max_episode_steps": 9}}),
        ("mpe2", {"env.id": "mpe2.simple_spread_v4:parallel_env", "agent.mixer": "qmix"}),
        ("mpe2", {"env.id": "mpe2.simple_tag_v4:parallel_env", "env.kwargs": {"max_cycles": 9}}),
    ],
    ids=lambda value: value["env.id"] if isinstance(value, dict) else "",
)
def test_in_each_kind_of_environment(tmp_path, caplog, needs, values):
    pytest.importorskip(needs)
    assert_resumes(tmp_path, values, seeds=[0])
    assert not caplog.records


@pytest.mark.parametrize("values", [{"model.precision": "bf16"} | RAINBOW, PQN])
def test_with_a_torso(tmp_path, values):
    assert_resumes(tmp_path, values | {"env.id": toy("Lamp"), "model.torso": "small"}, seeds=[0])


def test_in_an_atari_game_with_sticky_actions_and_lost_lives(tmp_path, caplog):
    values = {
        "env.id": "ALE/Breakout-v5",
        "env.num_envs": 1,
        "env.kwargs": {"max_episode_steps": 70},
        "env.atari": {"screen_size": 24, "sticky_actions": 0.25, "life_loss_ends_return": True},
        "model.torso": "small",
        "agent.n_step": 3,
        "train.total_steps": 180,
    }
    assert_resumes(tmp_path, values, seeds=[0], saves=(50, 125))
    state = Checkpoints(tmp_path).load()
    assert state["games"]["lengths"] == [55]
    assert not state["parts"]["agent/learner"]["replay"]["columns"]["discount"].array.all()
    assert not caplog.records


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("learner", [{"agent.n_step": 3}, PQN])
def test_an_environment_that_cannot_be_restored_warns_and_goes_on(
    tmp_path, caplog, learner, strict
):
    values = {"env.id": toy("Wayward"), "env.kwargs": {"strict": strict}, "train.total_steps": 200}
    _, resumed = unbroken_and_resumed(tmp_path, values | learner, seeds=[0])
    assert "cannot be restored exactly" in caplog.text
    episodes = [row for row in resumed if isinstance(row, dict) and "actor" in row]
    assert [(row["step"], row["return"]) for row in episodes] == [(52 + 4 * 30, 30)] * 4
