"""Baselines: fixed policies that play the very episodes on which a seed's agent is scored."""

import inspect
import json
import math
import random
import statistics
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from qsweep.envs.adapters.randomness import shared_generators
from qsweep.envs.classic_control.vector import SYSTEMS
from qsweep.envs.vector import VectorEnv
from qsweep.errors import QsweepError, UserError
from qsweep.observation import Observation
from qsweep.pipeline.config.schema import CONSTANT, RANDOM
from qsweep.pipeline.config.variants import naming
from qsweep.pipeline.evaluation.episodes import Episodes
from qsweep.pipeline.evaluation.players import Draws, Player, random_play
from qsweep.pipeline.evaluation.scoring import global_seed, line_up, means, score, scored_episodes
from qsweep.pipeline.evaluation.trace import Trace, Trajectory
from qsweep.pipeline.task.env_pool import EnvPool
from qsweep.pipeline.task.env_state import modules_behind, settled_digest
from qsweep.pipeline.task.episode_caps import MAX_EPISODE, SHORT_CAP
from qsweep.pipeline.task.isolated import Play, play_all, play_isolated
from qsweep.pipeline.task.streams import CONSTANT_EPISODES, stream
from qsweep.pipeline.task.task import Task

MAX_CONSTANTS = 16
SHARE_FOR_CHOOSING = 0.05
"""The share of one seed's training steps within which the constant actions are compared."""
MAX_EPISODES_FOR_CHOOSING = 50

Outputs = tuple[int, ...]
"""An action, as the output that it picks in each branch."""


@dataclass(frozen=True)
class Baseline:
    """The scores of one fixed policy."""

    by_seed: dict[int, dict[str, float]]
    """The metrics, as means over the episodes of each training seed."""
    action: str | None = None
    """The name of the action, if it is a constant one."""
    trajectories: Sequence[Trajectory] = ()
    """The first seed's episodes, which only random play keeps."""

    def label(self, name: str) -> str:
        """The baseline's `name` for display, with its action if it is a constant one."""
        return f"{name} (action {self.action})" if self.action else name

    def has(self, metric: str) -> bool:
        """Whether every seed has this metric.

        Only random play has the metrics of other learned teams than the first.
        """
        return all(metric in metrics for metrics in self.by_seed.values())

    def scores(self, metric: str = "return") -> dict[int, float]:
        """One metric, by seed."""
        return {seed: metrics[metric] for seed, metrics in self.by_seed.items()}


def score_baselines(task: Task, seeds: Sequence[int]) -> dict[str, Baseline]:
    """Score random play, the best constant action if any is playable, and `evaluate.baselines`."""
    return joined(play_all(baseline_plays(task, seeds)))


def baseline_plays(task: Task, seeds: Sequence[int]) -> list[Play]:
    """The plays of `score_baselines`. Each gives some of the baselines, by name."""
    # A process for each seed and action would repeat any slow loading of the user's.
    trivial = Play(_score_trivial, task, (seeds,))
    return [trivial, *_rule_plays(task, task.config.evaluate.baselines, seeds)]


def joined(results: Iterable[Mapping[str, Baseline]]) -> dict[str, Baseline]:
    """The results of the `baseline_plays`, in one table."""
    return {name: baseline for result in results for name, baseline in result.items()}


def trivial_scores(task: Task, seeds: Sequence[int], metric: str) -> dict[str, dict[int, float]]:
    """The scores of random play and the best constant action, by name and seed."""
    (trivial,) = play_all([Play(_score_trivial, task, (seeds,))])
    return {
        name: baseline.scores(metric) for name, baseline in trivial.items() if baseline.has(metric)
    }


def _score_trivial(task: Task, pool: EnvPool, seeds: Sequence[int]) -> dict[str, Baseline]:
    team = task.learned[0]
    traces = {seeds[0]: Trace()}
    by_seed = {
        seed: _play(task, pool, random_play(task, seed), seed, traces.get(seed)) for seed in seeds
    }
    at_chance = Baseline(by_seed, trajectories=traces[seeds[0]].trajectories())
    length = statistics.fmean(at_chance.scores("length").values())
    for action in _best_constants(task, pool, length):
        with suppress(QsweepError):
            players = {team: ConstantPlayer(task, action, length)}
            if players[team].may_give_up:
                # One episode usually shows that it gives up, which a whole round would show later.
                episodes, cases = scored_episodes(task, seeds[0], 1)
                score(task, players, episodes, pool, cases=cases)
            by_seed = {seed: _play(task, pool, players, seed) for seed in seeds}
            names = task.spec.teams[team].action_names
            constant = Baseline(by_seed, ",".join(names[output] for output in action))
            return {RANDOM: at_chance, CONSTANT: constant}
    return {RANDOM: at_chance}


def check_scoring(task: Task) -> None:
    """Refuse a wrong condition, case or baseline before any training, by trying each once."""
    if task.cases:
        play_isolated(_start_each_case, task)
    for condition in task.config.evaluate.conditions:
        other = task.under(condition)
        if other.cases:
            with naming(f"evaluate.conditions.{condition}"):
                play_isolated(_start_each_case, other)
    one_episode = {"evaluate.episodes": 1, "evaluate.reset_options_each": list(task.cases[:1])}
    play_all(_rule_plays(task.with_values(one_episode), task.config.evaluate.baselines, [0]))


def _start_each_case(task: Task) -> None:
    """Reset the environment with each case, and refuse the first with which that fails."""
    with closing(task.env.make_vector(1, takes_options=True)) as envs:
        for seed, case in zip(*scored_episodes(task, 0), strict=True):
            try:
                envs.reset_with(np.array([0]), np.array([seed]), [case])
            except QsweepError as error:
                raise UserError(
                    f"evaluate.reset_options_each: the case {json.dumps(case)[:200]} does not "
                    f"start. {error}"
                ) from error


def score_rule(task: Task, name: str, seeds: Sequence[int]) -> Baseline:
    """Score the rule that `evaluate.baselines` has under this name."""
    return joined(play_all(_rule_plays(task, [name], seeds)))[name]


def _rule_plays(task: Task, names: Collection[str], seeds: Sequence[int]) -> list[Play]:
    # Only the classic control kernels keep no raw observation beside a scaled one.
    if names and task.env.id in SYSTEMS:
        task = task.with_values({"env.scale_observations": False})
    paths = task.config.evaluate.baselines
    return [Play(_play_rule, task, (name, seeds), rules=(paths[name],)) for name in names]


def _play_rule(task: Task, pool: EnvPool, name: str, seeds: Sequence[int]) -> dict[str, Baseline]:
    team = task.learned[0]
    by_seed = {
        seed: _play(task, pool, {team: RulePlayer(task, name, seed)}, seed) for seed in seeds
    }
    return {name: Baseline(by_seed)}


def _play(
    task: Task, pool: EnvPool, players: Mapping[str, Player], seed: int, trace: Trace | None = None
) -> dict[str, float]:
    episodes, cases = scored_episodes(task, seed)
    # A seed's score must not depend on what was drawn for the seeds before it.
    with shared_generators().seeded(global_seed(task, seed)):
        return means(score(task, players, episodes, pool, trace=trace, cases=cases))


def steps_for_choosing(task: Task, random_length: float) -> float:
    """The steps that may be spent on choosing the best constant action.

    After a run on logs alone, they are as many as one seed's score takes.

    Args:
        random_length: The mean length of an episode under random play.
    """
    train = task.config.train
    if train.is_offline:
        return task.config.evaluate.episode_count * random_length
    return SHARE_FOR_CHOOSING * (train.total_steps or train.budget(random_length))


def _best_constants(task: Task, pool: EnvPool, random_length: float) -> list[Outputs]:
    """The constant actions, best first, except any that are masked or break the environment.

    The candidates for a factored action have all its parts equally far along their ranges.
    """
    sizes = np.array(task.spec.teams[task.learned[0]].actions.branches)
    steps_along = np.linspace(0, sizes - 1, MAX_CONSTANTS).round().astype(int)
    first_outputs = sizes.cumsum() - sizes
    candidates = sorted(set(map(tuple, (first_outputs + steps_along).tolist())))
    steps = max(int(steps_for_choosing(task, random_length) / len(candidates)), 1)
    returns = {}
    for action in candidates:
        with suppress(QsweepError):
            if earned := list(_returns_within(task, pool, action, steps)):
                returns[action] = earned
    # All are judged on the same episodes, which are those that the slowest had steps for.
    shared = min(map(len, returns.values()), default=0)
    return sorted(returns, key=lambda action: -statistics.fmean(returns[action][:shared]))


def _returns_within(task: Task, pool: EnvPool, action: Outputs, steps: int) -> Iterator[float]:
    """Yield the return of each episode that a constant action plays within `steps` steps.

    An episode that the steps do not suffice for counts only if it is the first.
    """
    team = task.learned[0]
    players = line_up(task, team, ConstantPlayer(task, action))
    with pool.lend(1) as envs:
        for number in count():
            cap = min(steps, task.step_cap)
            episode = Episodes(task, envs, np.array([CONSTANT_EPISODES + number]), cap)
            for _ in episode.steps(players):
                pass
            # A stuck episode counts at its scored length, so that it changes no choice.
            steps -= int(episode.metrics["length"][0])
            is_whole = not episode.cut[0] or cap == task.step_cap
            if is_whole or not number:
                yield episode.returns[team][0]
            if not (is_whole and steps) or number + 1 == MAX_EPISODES_FOR_CHOOSING:
                return


class _BaselinePlayer(Player):
    """A player for the first learned team, which keeps track of the episodes that still run."""

    def __init__(self, task: Task) -> None:
        self._team = task.learned[0]
        self._obeys_mask = task.config.agent.use_action_mask
        self._spec = task.spec.teams[self._team]

    def start_episodes(self, where: np.ndarray) -> None:
        self._running = where

    def end_episodes(self, where: np.ndarray) -> None:
        self._running = self._running & ~where

    def _acting(self, observation: Observation) -> np.ndarray:
        """A flag for each row whose action will be played."""
        running = self._running.repeat(self._spec.agents)
        return running if observation.alive is None else running & observation.alive


class ConstantPlayer(_BaselinePlayer):
    """A player that always takes one action.

    It gives up on an episode that has no time limit, and far outlasts those of random play.
    """

    name = "The constant action"

    def __init__(self, task: Task, action: Outputs, random_length: float = math.inf) -> None:
        super().__init__(task)
        has_limit = task.step_cap < MAX_EPISODE
        self._action = action
        self._patience = math.inf if has_limit else max(SHORT_CAP, 10 * random_length)
        self.may_give_up = self._patience < MAX_EPISODE

    def start_episodes(self, where: np.ndarray) -> None:
        super().start_episodes(where)
        self._steps = 0

    def can_be_stuck(self) -> bool:
        return not self.may_give_up  # An action that gives up has no score.

    def act(self, envs: VectorEnv, observation: Observation, draws: Draws) -> np.ndarray:
        mask = observation.mask if self._obeys_mask else None
        self._steps += 1
        if self._steps > self._patience:
            raise QsweepError(f"The action {self._action} does not end its episodes.")
        if mask is not None and not mask[self._acting(observation)][:, self._action].all():
            raise QsweepError(f"The action {self._action} is masked.")
        return np.tile(self._action, len(observation.values))


class RulePlayer(_BaselinePlayer):
    """A user's function from the environment's own observation to its own action."""

    def __init__(self, task: Task, name: str, seed: int, key: str = "") -> None:
        """Load the rule that `evaluate.baselines` has under `name`.

        Args:
            key: What messages call the rule, if not by its place in the params.
        """
        from qsweep.pipeline.user_code.functions import UserFunction, resolve

        super().__init__(task)
        key = key or f"evaluate.baselines.{name}"
        path = task.config.evaluate.baselines[name]
        function = resolve(key, path, {}, arguments=1)
        self._takes_mask = "mask" in inspect.signature(function).parameters
        self._rule = UserFunction(f"{key}: {path}", function, stream(seed, "baseline"))
        self.name = f"The baseline {name}"
        self._function = function
        self._modules = partial(modules_behind, task.env, [path])
        self._torch_draws: int | None = None
        """The calls that drew from torch, which is seeded for each. Counting starts on demand."""

    def state_digest(self) -> str | None:
        self._torch_draws = self._torch_draws or 0
        generators = random.getstate(), np.random.get_state(), self._torch_draws  # noqa: NPY002
        return settled_digest([self._function, generators], self._modules())

    def act(self, envs: VectorEnv, observation: Observation, draws: Draws) -> np.ndarray:
        spec = self._spec
        mask = observation.mask
        raw = envs.raw_observations(self._team)
        is_continuous = spec.actions.has_bins
        # A continuous rule is scored as it is, and not as the bins would round it.
        actions = np.tile(spec.actions.first_best(np.zeros(spec.actions.outputs)), (len(raw), 1))
        actions = actions.astype(object if is_continuous else np.int64)
        for row in np.flatnonzero(self._acting(observation)).tolist():
            allowed = np.ones(len(spec.action_names), bool) if mask is None else mask[row]
            keywords = {"mask": allowed.copy()} if self._takes_mask else {}
            action = self._rule(raw[row], **keywords)
            if self._torch_draws is not None:
                self._torch_draws += self._rule.has_drawn()
            parsed = spec.actions.read(action)
            if parsed is None:
                hint = ", or outside its bounds" if is_continuous else ""
                raise self._rule.refusal(
                    f"returns {action!r}, which is no action of the task{hint}"
                )
            outputs, exact = parsed
            if self._obeys_mask and not allowed[outputs].all():
                raise self._rule.refusal(
                    f"returns {action!r}, which is masked. With a parameter `mask=None`, it is "
                    "given a flag for each action"
                )
            actions[row] = exact if is_continuous else outputs
        return actions.ravel()
