"""Params that cannot be used as they are: what is said, and what null does."""

from pathlib import Path

import pytest

import qsweep
from qsweep.errors import UserError


@pytest.mark.parametrize(
    ("text", "way_out"),
    [
        ("method: bayes\nparameters: {lr: {min: 0.1, max: 1}}", "W&B sweep file.*sweep.space"),
        ("CartPole-v1: {n_timesteps: 50000, policy: MlpPolicy}", "RL Zoo.*docs/rl-zoo.md"),
        ("sweep: {metric: [return, length]}", "one metric.*env.info_metrics"),
        ("sweep: {test_seeds: []}", r"sweep.test_seeds: \[200\]"),
    ],
)
def test_a_refusal_names_the_key_or_page_to_use(text, way_out):
    Path("params.yaml").write_text(text)
    with pytest.raises(UserError, match=way_out):
        qsweep.load_config()


def test_null_removes_a_condition_and_on_the_command_line_an_agent():
    Path("params.yaml").write_text(
        "evaluate: {conditions: {val: {env.kwargs.a: 1}, test: {}}}\n"
        "benchmark: {agents: {plain: null, double: {agent.double: true}}}"
    )
    config = qsweep.load_config(
        overrides=["evaluate.conditions.val=null", "benchmark.agents.double=null"]
    )
    assert (config.evaluate.conditions, config.benchmark.agents) == ({"test": {}}, {"plain": {}})
