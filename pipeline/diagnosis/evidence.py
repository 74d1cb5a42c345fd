"""What a diagnosis goes by: a run's params, curves and scored episodes, and measures of them."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qsweep.models.config import Schedule
from qsweep.pipeline.analysis.curves import by_step
from qsweep.pipeline.config.schema import CONSTANT, RANDOM
from qsweep.pipeline.datasets.logged_episodes import log_summary
from qsweep.pipeline.evaluation.baselines import Baseline
from qsweep.pipeline.evaluation.scoring import Metrics, traced_metrics
from qsweep.pipeline.evaluation.trace import Trace, Trajectory
from qsweep.pipeline.outputs.run_record import Row, RunRecord
from qsweep.pipeline.task.task import Task

TRACED_SEEDS = 5


class Estimation(NamedTuple):
    """Means over the steps of the scored episodes, in the task's units."""

    q: float
    earned: float
    """The discounted return that really followed."""
    size: float
    """The root mean square of that return, against which an error is large or small."""

    @property
    def error(self) -> float:
        return (self.q - self.earned) / self.size


@dataclass(frozen=True)
class Evidence:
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
        """The evidence of a sweep's or a benchmark's runs, whose episodes are played again."""
        records = records[:TRACED_SEEDS]
        played: dict[int, Metrics] = {}
        traces = {}
        for record in records:
            if record.policy:
                seed = record.seed
                played[seed], traces[seed] = traced_metrics(task, record.policy, seed)
        logs = None if task.trained_on else log_summary(task)
        return cls(task, records, played, traces, baselines, logs)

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
    def scores(self) -> np.ndarray:
        return np.array([metrics["return"].mean() for metrics in self.played.values()])

    @property
    def score(self) -> float:
        return float(self.scores.mean())

    @cached_property
    def noise(self) -> float:
        """The standard error of one seed's score, from the luck of its episodes."""
        variances = [metrics["return"].var() for metrics in self.played.values()]
        return (statistics.fmean(variances) / self.task.config.evaluate.episodes) ** 0.5

    @property
    def curve_noise(self) -> float:
        """The same for a point of the evaluations' curve."""
        config = self.task.config
        return self.noise * (config.evaluate.episodes / config.train.eval_episodes) ** 0.5

    @cached_property
    def length(self) -> float:
        return statistics.fmean(metrics["length"].mean() for metrics in self.played.values())

    def mean_of(self, baseline: str, metric: str = "return") -> float:
        scores = self.baselines[baseline].scores(metric)
        return statistics.fmean(scores[seed] for seed in self.played)

    @cached_property
    def trivial(self) -> str:
        """The better of random play and the best constant action."""
        return max(
            (name for name in (RANDOM, CONSTANT) if name in self.baselines), key=self.mean_of
        )

    @property
    def floor(self) -> float:
        return self.mean_of(self.trivial)

    @property
    def lead(self) -> float:
        return self.score - self.floor

    def curves_by_seed(self, column: str) -> list[list[float]]:
        rows = [row for row in self.curves if column in row]
        return [[row[column] for row in rows if row["seed"] == seed] for seed in self.played]

    def curve(self, column: str) -> np.ndarray:
        """The mean over the seeds that finished, at each step that has the column."""
        rows = [row for row in self.curves if row["seed"] in self.played]
        return np.array([values.mean() for values in by_step(rows, column)[1]])

    def at_end(self, column: str, share: float = 0.2) -> float:
        """Its mean over the last `share` of training, or NaN if it was not recorded."""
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
        gamma = self.task.agent.gamma
        return gamma.end if isinstance(gamma, Schedule) else gamma

    @property
    def horizon(self) -> float:
        return 1 / (1 - self.gamma) if self.gamma < 1 else np.inf

    @cached_property
    def trajectories(self) -> list[Trajectory]:
        return [found for trace in self.traces.values() for found in trace.trajectories()]

    @property
    def random_trajectories(self) -> Sequence[Trajectory]:
        return self.baselines[RANDOM].trajectories

    @cached_property
    def reward_size(self) -> float:
        """The root mean square of the scored rewards, times any fixed `agent.reward_scale`."""
        played = (*self.trajectories, *self.random_trajectories)
        rewards = np.concatenate([found.rewards for found in played])
        return float(np.sqrt(np.mean(rewards**2))) * self.task.agent.reward_factor

    @cached_property
    def estimation(self) -> Estimation | None:
        """None where Q is not meant to be the return of the scored rewards."""
        task, agent = self.task, self.task.agent
        is_shaped = agent.plugins or agent.objective or task.is_shaped
        is_other = agent.munchausen.enabled or agent.mixer != "independent" or task.spec.turn_based
        is_other |= task.config.train.is_offline and agent.conservative_weight > 0
        if is_shaped or is_other or agent.algorithm != "q_learning":
            return None
        q_values, returns, weights = map(
            np.concatenate, zip(*map(self._returns_of, self.trajectories), strict=True)
        )
        q = np.average(q_values / agent.reward_factor, weights=weights)
        size = np.average((returns / weights) ** 2, weights=weights) ** 0.5
        # A policy that earns next to nothing must not make every error look large.
        size = max(size, self.reward_size / agent.reward_factor)
        return (
            Estimation(float(q), float(returns.sum() / weights.sum()), float(size))
            if size
            else None
        )

    def _returns_of(self, found: Trajectory) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each step's Q, its discounted return, and the share of its discounts that were paid."""
        rewards = found.rewards.clip(-1, 1) if self.task.agent.clip_rewards else found.rewards
        returns, total = np.zeros(len(rewards)), 0.0
        for step in reversed(range(len(rewards))):
            returns[step] = total = rewards[step] + self.gamma * total
        is_whole = found.terminated or self.gamma == 1
        paid = 1 - (not is_whole) * self.gamma ** np.arange(len(rewards), 0, -1)
        return found.q_values, returns, paid

    @cached_property
    def share_beyond_horizon(self) -> float:
        """Of the scored steps, those over two horizons before an episode's end or a rare reward."""
        rewards = np.concatenate([found.rewards for found in self.trajectories])
        usual, far = statistics.mode(rewards.tolist()), 0
        for found in self.trajectories:
            is_event = found.rewards != usual
            is_event[-1] |= found.terminated
            gaps = np.diff(np.flatnonzero(is_event), prepend=-1)
            far += np.maximum(gaps - 2 * self.horizon, 0).sum()
        return float(far / len(rewards))
