"""Symptoms and measures, on curves and steps that are worked by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from qsweep.models.batches import Transition
from qsweep.models.config import AgentConfig
from qsweep.models.kernels.kernel_optimizer import KernelOptimizer
from qsweep.models.optimizer import Optimizer
from qsweep.pipeline.diagnosis.diagnose import diagnose
from qsweep.pipeline.diagnosis.evidence import Evidence
from qsweep.pipeline.diagnosis.of_environment import needs_memory
from qsweep.pipeline.evaluation.baselines import Baseline
from qsweep.pipeline.evaluation.trace import Trajectory
from qsweep.pipeline.outputs.run_record import RunRecord
from qsweep.pipeline.task.markov import history_gain
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.training.behaviour_stats import BehaviourStats
from tests.helpers import tiny


class Played:
    """Two episodes of one step, each of which earns 1."""

    def __init__(self, q):
        self.q = q

    def trajectories(self):
        return [
            Trajectory(
                np.full((1, 4), start), np.zeros(1, int), np.array([self.q]), np.ones(1), True
            )
            for start in (0.0, 1.0)
        ]


def kinds(curves, changes=None, q=1.0, max_q=(1,) * 5, epsilon=0.05, training=0):
    """Random play scores 0, and each seed what its curve ends at."""
    config = tiny("general", {"model.hidden": [64], "agent.batch_size": 64} | (changes or {}))
    rows = [
        {"seed": seed, "step": 1000 * step, "updates": 1000 * step, "eval_return": value}
        | {
            "max_q": max_q[step],
            "discounted_return": 1,
            "epsilon": epsilon,
            "return": training + step / 100,
        }
        for seed, curve in enumerate(curves)
        for step, value in enumerate(curve)
    ]
    played = {
        seed: {"return": curve[-1] + np.array([-0.1, 0.1]), "length": np.ones(2)}
        for seed, curve in enumerate(curves)
    }
    by_seed = {seed: {"return": 0, "length": 1} for seed in played}
    random = {"random": Baseline(by_seed, None, Played(0).trajectories())}
    record = RunRecord(seed=0, status="finished", step=1, policy=b"", curve=rows)
    run = Evidence(make_task(config), [record], played, {0: Played(q)}, random)
    return [finding.kind for finding in diagnose(run)]


LEARNS = [0, 8, 10, 10, 10]


def test_each_shape_of_curve_gets_its_finding():
    assert kinds([LEARNS, LEARNS]) == []
    assert kinds([[0, 10, 10, 6, 3]] * 2) == ["collapse"]
    assert kinds([[0, 2, 4, 6, 9]] * 2) == ["still_improving"]
    assert kinds([LEARNS, [0, 1, 1, 1, 1]]) == ["seeds_split"]
    assert kinds([[0] * 5] * 2) == ["trivial_policy"]
    assert kinds([[0] * 5] * 2, epsilon=0.9)[0] == "too_much_exploration"
    assert (
        kinds([LEARNS] * 2, q=5)
        == kinds([LEARNS] * 2, max_q=[1, 5, 50, 500, 5000])
        == ["q_diverging"]
    )
    assert kinds([LEARNS] * 2, training=30) == ["training_disagrees"]


def test_two_plays_of_the_same_episodes_are_no_sign_of_memory():
    """Each observation is drawn anew. With this seed, both plays together seem to say otherwise."""
    random = np.random.default_rng(94)
    at_random, own = [], []
    for _ in range(32):
        side = random.integers(2, size=10)
        seen = np.column_stack([random.uniform(-1, 1, 10), 2.0 * side - 1])
        guesses = random.integers(2, size=10)
        answers = np.where(random.random(10) < 0.1, random.integers(2, size=10), side)
        for play, actions in ((at_random, guesses), (own, answers)):
            play.append(Trajectory(seen, actions, np.zeros(10), 1.0 * (actions == side), True))
    traces = {0: SimpleNamespace(trajectories=lambda: own)}
    baselines = {"random": Baseline({0: {"return": 5}}, None, at_random)}
    run = Evidence(make_task(tiny("general", {"model.history": 0})), [], {}, traces, baselines)
    assert history_gain(at_random + own) and needs_memory(run) is None


@pytest.mark.parametrize(("bootstrap", "expected"), [(0, (2 + 2) / 2), (1, (2 + 2) / (0.75 + 0.5))])
def test_a_time_limit_does_not_lower_the_discounted_return(bootstrap, expected):
    """Rewards of 1 and then 2 make returns of 2 and 2. A cut leaves out 1/4 and 1/2 of each."""
    stats = BehaviourStats(AgentConfig(), rows=1, branches=[3])
    for reward, goes_on, done in ((1.0, 1, False), (2.0, bootstrap, True)):
        step = Transition(
            None, np.array([2]), np.array([reward]), np.int8([goes_on]), None, np.array([done])
        )
        stats.count_step(step, 0.5)
    row = stats.take_row(is_one_sided=True)
    assert (row["discounted_return"], row["action_share_2"]) == (expected, 1)


@pytest.mark.parametrize("kind", [Optimizer, KernelOptimizer])
def test_the_gradients_norm_is_taken_before_clipping(kind):
    weights = torch.nn.Parameter(torch.zeros(2))
    optimizer = kind({"weights": weights}, AgentConfig(max_grad_norm=1))
    optimizer.norm[0] = np.nan
    weights.backward(torch.tensor([3.0, 4.0]))
    optimizer.step(0.1, 1)
    assert optimizer.norm[0] == 5
