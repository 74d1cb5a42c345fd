"""What a diagnosis goes by: a run's params, curves and scored episodes, and measures of them."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from qsweep.models.config import Schedule
from qsweep.pipeline.analysis.baselines import AgainstBaseline, judge_against
from qsweep.pipeline.analysis.curves import by_step
from qsweep.pipeline.analysis.statistics import iqm
from qsweep.pipeline.config.schema import CONSTANT, RANDOM
from qsweep.pipeline.datasets.logged_episodes import log_summary
from qsweep.pipeline.evaluation.baselines import Baseline
from qsweep.pipeline.evaluation.episodes import Metrics
from qsweep.pipeline.evaluation.periodic import EPISODES_COLUMN
from qsweep.pipeline.evaluation.scoring import means, policy_play
from qsweep.pipeline.evaluation.trace import MAX_STEPS, Trace, Trajectory
from qsweep.pipeline.outputs.run_record import Row, RunRecord
from qsweep.pipeline.task.isolated import play_all
from qsweep.pipeline.task.task import Task

TRACED_SEEDS = 5
TRIVIAL = (RANDOM, CONSTANT)
LUCKY_ERRORS = 3
"""The standard errors within which a difference may be luck."""


class Estimation(NamedTuple):
    """Q beside the real return, as means over the scored steps and in the task's units."""

    q: float
    earned: float
    """The discounted return that really followed."""
    size: float
    """The root mean square of that return, against which an error is large or small."""
    miss: float
    """The root mean square of the difference between Q and that return."""

    @property
    def error(self) -> float:
        """How far Q lies above the real return, as a share of that return's size."""
        return (self.q - self.earned) / self.size


def _standard_error(returns: np.ndarray, episodes: float) -> float:
    """The standard error of a mean over this many episodes, from [seed, episode] returns."""
    return float((returns.var(axis=1).mean() / episodes) ** 0.5)


@dataclass(frozen=True)
class Evidence:
    """The runs of one task over several seeds, with the measures that the checks share."""

    task: Task
    records: Sequence[RunRecord]
    played: Mapping[int, Metrics]
    """The scored episodes of each seed that finished."""
    traces: Mapping[int, Trace]
    baselines: Mapping[str, Baseline]
    logs: Mapping[str, float] | None = None
    """The summary of `train.logs`."""

    @classmethod
    def of_runs(
        cls, task: Task, records: Sequence[RunRecord], baselines: Mapping[str, Baseline]
    ) -> "Evidence":
        """The evidence of a sweep's or a benchmark's runs, whose episodes are played again.

        Only the seeds that the baselines have played count.
        """
        records = [record for record in records if record.seed in baselines[RANDOM].by_seed]
        plays = {
            record.seed: policy_play(task, record.policy, record.seed, Trace())
            for record in records
            if record.policy
        }
        results = dict(zip(plays, play_all(list(plays.values())), strict=True))
        played = {seed: metrics for seed, (metrics, _) in results.items()}
        traces = {seed: trace for seed, (_, trace) in islice(results.items(), TRACED_SEEDS)}
        logs = None if task.trained_on else log_summary(task)
        return cls(
            task=task, records=records, played=played, traces=traces, baselines=baselines, logs=logs
        )

    @cached_property
    def curves(self) -> list[Row]:
        return [row for record in self.records for row in record.curve]

    @property
    def diverged(self) -> list[int]:
        return [record.seed for record in self.records if record.status == "diverged"]

    @property
    def has_drifted(self) -> bool:
        return any(record.has_drifted for record in self.records)

    @cached_property
    def scores(self) -> dict[int, float]:
        """Each seed's mean return. A seed that diverged has random play's, as in all tables."""
        at_random = self.baselines[RANDOM].scores()
        finished = {seed: means(metrics)["return"] for seed, metrics in self.played.items()}
        return {seed: at_random[seed] for seed in self.diverged} | finished

    @property
    def score(self) -> float:
        """The IQM of the seeds' scores."""
        return iqm(list(self.scores.values()))

    @cached_property
    def verdicts(self) -> dict[str, AgainstBaseline]:
        """The verdict on the agent against each baseline, as the table of baselines has it."""
        by_name = {name: baseline.scores() for name, baseline in self.baselines.items()}
        return judge_against(self.scores, by_name)

    def lead_over(self, baseline: str) -> float:
        """The IQM over seeds of the agent's score minus a baseline's on the same episodes."""
        return self.verdicts[baseline].verdict.difference.value

    @cached_property
    def luck(self) -> float:
        """The lead over a baseline that the luck of the scored episodes could explain.

        What an episode pays every player alike is no luck. Random play shows how much that is.
        """
        errors = [self.noise]
        are_whole = all(len(each.rewards) < MAX_STEPS for twin in self.twins for each in twin)
        if len(self.twins) > 1 and are_whole:
            leads = [own.rewards.sum() - other.rewards.sum() for own, other in self.twins]
            episodes = self.task.config.evaluate.episode_count
            errors.append(_standard_error(np.array([leads]), episodes))
        return LUCKY_ERRORS * min(errors) / len(self.played) ** 0.5

    @cached_property
    def twins(self) -> list[tuple[Trajectory, Trajectory]]:
        """The episodes of which both the policy's and random play's trajectories were kept."""
        trace = self.traces.get(self.seed_of_random_play)
        own = trace.trajectories() if trace else []
        if len(own) != len(self.random_trajectories):
            return []
        return list(zip(own, self.random_trajectories, strict=True))

    @property
    def seed_of_random_play(self) -> int:
        """The seed on whose episodes the `random_trajectories` were played."""
        return next(iter(self.baselines[RANDOM].by_seed))

    @cached_property
    def is_bandit(self) -> bool:
        """Whether no action changed what was seen after it, so that it bears only on its reward.

        That shows where the policy and random play see the same throughout the same episodes.
        """
        has_differed = False
        for own, other in self.twins:
            if not (own.observations.size and np.array_equal(own.observations, other.observations)):
                return False
            has_differed |= not np.array_equal(own.actions, other.actions)
        return has_differed

    @cached_property
    def noise(self) -> float:
        """The standard error of one seed's score, from the luck of its episodes.

        Where all play the same cases, it is no luck that some cases pay everyone more than others.
        """
        returns = self._returns
        if self.task.cases:
            returns = returns - returns.mean(axis=0)
        return _standard_error(returns, self.task.config.evaluate.episode_count)

    @property
    def _returns(self) -> np.ndarray:
        """The [seed, episode] returns of the seeds that finished."""
        return np.array([metrics["return"] for metrics in self.played.values()])

    @property
    def curve_noise(self) -> float:
        """The standard error of the noisiest point of the evaluations' curve."""
        config = self.task.config
        played = self.curve(EPISODES_COLUMN)
        episodes = played.min() if len(played) else config.train.most_eval_episodes
        return _standard_error(self._returns, episodes)

    @cached_property
    def length(self) -> float:
        """The mean length of the scored episodes."""
        return statistics.fmean(metrics["length"].mean() for metrics in self.played.values())

    def length_of(self, baseline: str) -> float:
        """The mean length of a baseline's episodes."""
        return statistics.fmean(self.baselines[baseline].scores("length").values())

    @cached_property
    def trivial(self) -> str:
        """The name of the baseline that the agent leads less, of random play and the constant."""
        return min((name for name in TRIVIAL if name in self.baselines), key=self.lead_over)

    @property
    def rules(self) -> list[str]:
        """The names of the user's baselines."""
        return [name for name in self.baselines if name not in TRIVIAL]

    @property
    def floor(self) -> float:
        """The score of the better trivial policy."""
        return self.verdicts[self.trivial].iqm.value

    @property
    def lead(self) -> float:
        """The agent's lead over the better trivial policy."""
        return self.lead_over(self.trivial)

    def curves_by_seed(self, column: str) -> list[list[float]]:
        """The values of a column over training, for each seed that finished."""
        rows = [row for row in self.curves if column in row]
        return [[row[column] for row in rows if row["seed"] == seed] for seed in self.played]

    def curve(self, column: str) -> np.ndarray:
        """The IQM over the seeds that finished, at each step that has the column."""
        rows = [row for row in self.curves if row["seed"] in self.played]
        return np.array([iqm(values) for values in by_step(rows, column)[1]])

    def at_end(self, column: str, share: float = 0.2) -> float:
        """A column's mean over the last `share` of training, or NaN if it was not recorded."""
        curve = self.curve(column)
        return float(curve[int((1 - share) * len(curve)) :].mean()) if len(curve) else np.nan

    @property
    def steps(self) -> int:
        return int(max(row["step"] for row in self.curves))

    @property
    def updates(self) -> int:
        return int(max(row["updates"] for row in self.curves))

    @property
    def gamma(self) -> float:
        """The discount, or the value at which its schedule ends."""
        gamma = self.task.agent.gamma
        return gamma.end if isinstance(gamma, Schedule) else gamma

    @property
    def horizon(self) -> float:
        """The number of steps that the discount looks ahead."""
        return 1 / (1 - self.gamma) if self.gamma < 1 else np.inf

    @cached_property
    def trajectories(self) -> list[Trajectory]:
        return [trajectory for trace in self.traces.values() for trajectory in trace.trajectories()]

    @property
    def random_trajectories(self) -> Sequence[Trajectory]:
        return self.baselines[RANDOM].trajectories

    @cached_property
    def rewards(self) -> np.ndarray:
        """The reward of each step in the `trajectories`."""
        return np.concatenate([trajectory.rewards for trajectory in self.trajectories])

    @property
    def random_rewards(self) -> np.ndarray:
        return np.concatenate([trajectory.rewards for trajectory in self.random_trajectories])

    @cached_property
    def reward_size(self) -> float:
        """The root mean square of the scored rewards, times any fixed `agent.reward_scale`."""
        rewards = np.concatenate([self.rewards, self.random_rewards])
        return float(np.sqrt(np.mean(rewards**2))) * self.task.agent.reward_factor

    @cached_property
    def estimation(self) -> Estimation | None:
        """Q beside the return that followed, or None where Q is not meant to be that return."""
        if not self._q_predicts_scored_return():
            return None
        reward_factor = self.task.agent.reward_factor
        by_trajectory = [self._returns_of(trajectory) for trajectory in self.trajectories]
        q_values, returns, weights = map(np.concatenate, zip(*by_trajectory, strict=True))
        q = np.average(q_values / reward_factor, weights=weights)
        size = np.average((returns / weights) ** 2, weights=weights) ** 0.5
        # A policy that earns next to nothing must not make every error look large.
        size = max(size, self.reward_size / reward_factor)
        if not size:
            return None
        misses = q_values / reward_factor - returns / weights
        return Estimation(
            q=float(q),
            earned=float(returns.sum() / weights.sum()),
            size=float(size),
            miss=float(np.average(misses**2, weights=weights) ** 0.5),
        )

    def _q_predicts_scored_return(self) -> bool:
        task = self.task
        agent = task.agent
        is_shaped = agent.plugins or agent.objective or agent.novelty_weight or task.is_shaped
        has_other_target = (
            agent.munchausen.enabled or agent.mixer != "independent" or task.spec.turn_based
        )
        is_conservative = task.config.train.is_offline and agent.conservative_weight > 0
        if is_shaped or has_other_target or is_conservative:
            return False
        return agent.algorithm == "q_learning"

    def _returns_of(self, trajectory: Trajectory) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each step's Q, its discounted return, and the share of its discounts that were paid."""
        rewards = (
            trajectory.rewards.clip(-1, 1) if self.task.agent.clip_rewards else trajectory.rewards
        )
        returns = np.zeros(len(rewards))
        total = 0.0
        for step in reversed(range(len(rewards))):
            returns[step] = total = rewards[step] + self.gamma * total
        is_whole = trajectory.terminated or self.gamma == 1
        paid = 1 - (not is_whole) * self.gamma ** np.arange(len(rewards), 0, -1)
        return trajectory.q_values, returns, paid
