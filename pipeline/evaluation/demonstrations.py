"""`qsweep record`: playing a policy or a rule, and writing its steps as a log."""

import re
import statistics
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np

from qsweep.envs.classic_control.vector import SYSTEMS
from qsweep.envs.vector import VectorEnv
from qsweep.errors import Interrupted, QsweepError, UserError
from qsweep.files import replacing
from qsweep.interrupts import held_signals
from qsweep.observation import Observation
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.datasets.chunks import CSV_SUFFIXES, PARQUET_SUFFIX
from qsweep.pipeline.datasets.write import LogWriter
from qsweep.pipeline.evaluation.baselines import RulePlayer
from qsweep.pipeline.evaluation.players import GreedyPlayer, Player, RandomPlayer, load_network
from qsweep.pipeline.task.devices import scoring_settings
from qsweep.pipeline.task.streams import TRAINING_EPISODES, stream
from qsweep.pipeline.task.task import Task, make_task
from qsweep.pipeline.user_code.code import names_in
from qsweep.pipeline.user_code.isolation import Call
from qsweep.pipeline.user_code.session import Session

RULE = "recorded"
"""The name under which a rule joins `evaluate.baselines`, whose contract it has."""


@dataclass
class Totals:
    """The steps, episodes and returns that have been recorded."""

    steps: int = 0
    episodes: int = 0
    returns: list[float] = field(default_factory=list)
    """The returns of the episodes that ended."""

    def __str__(self) -> str:
        counts = f"{_counted(self.steps, 'step')} in {_counted(self.episodes, 'episode')}"
        if not self.returns:
            return f"{counts}, which did not end"
        text = f"{counts}, with a mean return of {statistics.fmean(self.returns):,.6g}"
        if len(self.returns) < self.episodes:
            text += f" in the {len(self.returns):,} that ended"
        return text


def _counted(number: int, noun: str) -> str:
    ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{ending}"


def record(
    config: Config, policy: str, file: Path, steps: int, epsilon: float = 0, seed: int = 0
) -> Totals:
    """Play a policy or a rule, and write its steps as a log. A failure keeps the steps so far.

    Args:
        policy: A policy file, or a rule as `module:function`.
        file: The log to write, which must not exist yet.
        epsilon: The chance of a random action at each step.
    """
    if file.suffix.lower() not in (*CSV_SUFFIXES, PARQUET_SUFFIX):
        raise UserError(f"{file}: a log is written as .csv, .tsv or .parquet.")
    if file.exists():
        raise UserError(f"{file} exists already. Move it away, or name another file.")
    if not 0 <= epsilon <= 1:
        raise UserError(f"--epsilon must be from 0 to 1, and is {epsilon}.")
    is_rule = not Path(policy).is_file()
    if is_rule and not re.fullmatch(r"[\w.]+:[\w.]+", policy):
        raise UserError(f"{policy} is neither a policy file nor module:function.")
    config = config.model_copy(update={"env": config.env.as_scored})
    if is_rule:
        config = with_values(config, {"evaluate.baselines": {RULE: policy}})
    with Session.open() as session:
        task = make_task(config, session)
        _check_single_agent(task)
        names = (*names_in(config), policy) if is_rule else names_in(config)
        raw = task
        # Only the classic control kernels keep no raw observation beside a scaled one.
        if task.env.id in SYSTEMS and task.spec.teams[task.learned[0]].scaled is True:
            raw = task.with_values({"env.scale_observations": False})
        with held_signals() as signals:
            policy_file = None if is_rule else policy
            arguments = task, raw, policy_file, file, steps, epsilon, seed, signals
            return Call(session, names, _record, arguments, seed, signals=signals).result()


def _record(
    task: Task,
    raw: Task,
    policy: str | None,
    file: Path,
    steps: int,
    epsilon: float,
    seed: int,
    signals: list[int],
) -> Totals:
    if policy is None:
        player: Player = RulePlayer(task, RULE, seed, key="POLICY")
    else:
        player = GreedyPlayer(load_network(policy, task, task.learned[0]))
    with scoring_settings(task):
        demonstrator = _Demonstrator(task, raw, player, epsilon, seed)
        return _write(demonstrator, task.session.path(file), steps, signals)


def _check_single_agent(task: Task) -> None:
    teams = task.spec.teams.values()
    if task.spec.turn_based or sum(team.agents for team in teams) > 1:
        kind = "is a turn-based game" if task.spec.turn_based else "has several agents"
        raise UserError(f"A log holds the steps of a single agent, and {task.env.id} {kind}.")


def _write(demonstrator: "_Demonstrator", file: Path, steps: int, signals: list[int]) -> Totals:
    """Play and write the log. After a failure, keep the steps so far and say so in the error."""
    failure: BaseException | None = None
    with (
        held_signals(signals),
        replacing(file) as partial,
        closing(LogWriter(partial, demonstrator.team)) as writer,
    ):
        try:
            with closing(demonstrator.play(writer, steps)) as pauses:
                for _ in pauses:
                    if signals:
                        raise Interrupted(signals[0])
        except (Exception, KeyboardInterrupt) as error:
            # A user's code raises QsweepError, so an OSError means that the file is not whole.
            if isinstance(error, OSError) or not demonstrator.summary.steps:
                raise
            failure = error
    kept = f"{file} keeps what was recorded: {demonstrator.summary}."
    if isinstance(failure, Interrupted):
        raise Interrupted(failure.args[0], kept)
    if isinstance(failure, QsweepError):
        raise type(failure)(f"{failure}\n{kept}") from failure
    if failure:
        failure.add_note(kept)
        raise failure
    return demonstrator.summary


class _Demonstrator:
    """A recorder that has a player play episode after episode in one environment."""

    def __init__(self, task: Task, raw: Task, player: Player, epsilon: float, seed: int) -> None:
        """Prepare to play `raw`, which may differ from `task` in not scaling observations."""
        self._raw = raw
        self._task = task
        self._player = player
        self._epsilon = epsilon
        self._name = task.learned[0]
        self.team = task.spec.teams[self._name]
        self.summary = Totals()
        self._random_player = RandomPlayer(self._name, self.team.actions.branches, obeys_mask=True)
        self._seeds = stream(seed, "record/episodes")
        self._draws = stream(seed, "record/actions")
        self._labels = count()
        self._scales_itself = raw is not task

    def play(self, writer: LogWriter, steps: int) -> Generator[None, None, None]:
        """Record `steps` steps, and yield before each one, where it is safe to stop."""
        with closing(self._raw.env.make_vector(1)) as envs:
            while self.summary.steps < steps:
                yield from self._play_episode(envs, writer, steps - self.summary.steps)

    def _play_episode(self, envs: VectorEnv, writer: LogWriter, steps: int) -> Iterator[None]:
        seeds = self._seeds.integers(TRAINING_EPISODES.start, TRAINING_EPISODES.stop, 1)
        envs.reset(np.arange(1), seeds)
        self._player.start_episodes(np.ones(1, bool))
        label = next(self._labels)
        episode_return = 0.0
        observation = self._observe(envs, writer, label)
        for step in range(1, steps + 1):
            yield
            outputs = self._choose(envs, observation)
            # These are noted first, since an environment may change its action in place.
            values = writer.action_values(outputs.ravel())
            result = envs.step({self._name: outputs})
            reward = result.rewards[self._name][0]
            terminated = result.terminated[self._name][0]
            writer.add_step(values, reward, terminated)
            self.summary.steps += 1
            self.summary.episodes += step == 1
            episode_return += reward
            observation = self._observe(envs, writer, label)
            self._task.check_masks(envs)
            if result.done[0] or step == self._task.config.evaluate.max_episode_steps:
                self.summary.returns.append(episode_return)
                return
            if terminated and step < steps:
                # A lost life in Atari ends the return but not the game, so the log starts anew.
                label = next(self._labels)
                self._observe(envs, writer, label)

    def _observe(self, envs: VectorEnv, writer: LogWriter, label: int) -> Observation:
        """Log the raw observation under the episode's `label`, and return what the player sees."""
        observation = envs.observe()[self._name]
        allowed = None if observation.mask is None else observation.mask[0]
        writer.add_observation(label, envs.raw_observations(self._name)[0], allowed)
        if self._scales_itself:
            return observation._replace(values=self.team.encoder.scale(observation.values))
        return observation

    def _choose(self, envs: VectorEnv, observation: Observation) -> np.ndarray:
        def draws(team: str) -> np.ndarray:
            return self._draws.random(len(self.team.actions.branches))

        # The player sees every step, since it may remember them.
        chosen = self._player.act(envs, observation, draws)
        if self._draws.random() < self._epsilon:
            chosen = self._random_player.act(envs, observation, draws)
            self._player.overrule(chosen)
        return chosen
