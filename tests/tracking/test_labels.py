import pytest

import qsweep
from qsweep.pipeline.config.keys import fields_by_key
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.tracking.labels import params_read, run_name
from tests.training.runs import SWITCHES, bits, short_config, train

OTHER_VALUES = {
    "env.stand_in": "scripted",
    "env.atari.frame_skip": 2,
    "model.atoms": 3,
    "model.value_max": 3,
    "model.recurrent_width": 3,
    "model.prior_scale": 1,
    "model.pixel_scale": 3,
    "agent.batch_size": 3,
    "agent.warmup_steps": 36,
    "agent.burn_in": 0,
    "agent.loss": "mse",
    "agent.target_every_updates": 1,
    "agent.target_tau": 0.5,
    "agent.epsilon.end": 0.9,
    "agent.online.rollout_steps": 3,
    "agent.online.epochs": 3,
    "train.eval_episodes": 3,
}


@pytest.mark.parametrize("switch", ["plain", "c51", "pqn", "actors", "gru with heads"])
def test_a_param_is_logged_exactly_if_it_changes_the_run(switch):
    assert OTHER_VALUES.keys() < fields_by_key().keys()
    config = short_config(SWITCHES[switch])
    other = OTHER_VALUES | {"agent.loss": "huber" if config.agent.loss == "mse" else "mse"}
    logged, result = params_read(make_task(config)), train(config)

    def differs(values):
        return bits(train(with_values(config, values)))[2] != result.curve

    assert not differs({key: value for key, value in other.items() if key not in logged})
    assert all(differs({key: other[key]}) for key in other.keys() & logged.keys())


def test_a_name_says_how_the_params_differ_from_the_nearest_preset():
    many = {"agent.gamma": 0.5, "agent.n_step": 2, "agent.double": True, "train.seeds": [7]}
    changes = ({}, {"agent.gamma": 0.9}, {"env.kwargs.sutton_barto_reward": True}, many)
    names = [run_name(qsweep.load_config(preset="cartpole", overrides=one)) for one in changes]
    assert len({name[:4] for name in names}) == 4
    assert [name[5:] for name in names] == [
        "cartpole",
        "cartpole gamma=0.9",
        "cartpole kwargs.sutton_barto_reward=true",
        "cartpole gamma=0.5 n_step=2 double=true +1 more",
    ]
