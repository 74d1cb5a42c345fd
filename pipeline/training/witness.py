"""Episodes that a run played, kept so that playing them again shows whether the task has changed.

They catch what no list of inputs can, such as the answer of a remote service.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from qsweep.envs.registry import EnvFactory
from qsweep.envs.vector import StepResult, VectorEnv
from qsweep.errors import QsweepError
from qsweep.observation import Observation
from qsweep.pipeline.outputs.run_record import Episode

MAX_SHARE = 0.01
"""The largest share of a run's steps that is kept, from its best, last and first episodes."""
MAX_STEPS = 2000


def _checksum(
    checksum: int, observations: Mapping[str, Observation], result: StepResult, envs: int
) -> int:
    """Extend a checksum by what the first of `envs` environments has answered to a step."""
    for team, observation in observations.items():
        agents = len(observation.values) // envs
        parts = (
            observation.values,
            observation.mask,
            result.rewards[team],
            result.terminated[team],
        )
        for part in parts:
            if part is not None:
                checksum = zlib.crc32(part[:agents].tobytes(), checksum)
    return zlib.crc32(result.done[:1].tobytes(), checksum)


class Witness:
    """Records the first, the last and the best episodes of a run's first environment.

    Args:
        envs: The number of environments in the run.
        total_steps: The run's budget of steps, if it has one. With 0, nothing is recorded.
    """

    def __init__(self, envs: int, total_steps: int | None) -> None:
        self._envs = envs
        budget = np.inf if total_steps is None else total_steps
        self._room = int(min(MAX_SHARE * budget, MAX_STEPS)) // 3
        """The steps that each of the three kinds of episode may take up."""
        self._first: list[Episode] = []
        self._last: list[Episode] = []
        self._best: list[Episode] = []
        self._best_return = -math.inf
        self._playing: dict[str, Any] | None = None

    def start_episode(self, seed: int) -> None:
        """Begin to record the episode that the first environment has started from this seed."""
        self._playing = {"seed": seed, "steps": 0, "actions": {}, "checksum": 0, "return": 0.0}

    def add_step(
        self, actions: Mapping[str, np.ndarray], seen: Mapping[str, Observation], result: StepResult
    ) -> None:
        """Record the first environment's part of a step. `seen` is what was observed after it."""
        playing = self._playing
        if not (playing and self._room):
            return
        for team, team_actions in actions.items():
            playing["actions"].setdefault(team, []).extend(
                team_actions[: len(team_actions) // self._envs].ravel().tolist()
            )
        playing["checksum"] = _checksum(playing["checksum"], seen, result, self._envs)
        playing["steps"] += 1
        playing["return"] += float(result.rewards[next(iter(actions))][0])
        if result.done[0] or playing["steps"] == self._room:
            played = {team: " ".join(map(str, taken)) for team, taken in playing["actions"].items()}
            episode = Episode(
                seed=playing["seed"],
                steps=playing["steps"],
                actions=played,
                checksum=playing["checksum"],
            )
            self._keep(episode, playing["return"])
            self._playing = None

    def _keep(self, episode: Episode, episode_return: float) -> None:
        if episode_return >= self._best_return:
            self._best = [episode]
            self._best_return = episode_return
        if not self._last and _steps(self._first) + episode.steps <= self._room:
            self._first.append(episode)
            return
        self._last.append(episode)
        while _steps(self._last) > self._room:
            del self._last[0]

    def episodes(self, steps_trained: int) -> list[Episode]:
        """The recorded episodes that fit into `MAX_SHARE` of the steps trained."""
        kept: list[Episode] = []
        for episode in [*self._best, *self._first[:1], *reversed(self._last), *self._first]:
            if episode not in kept and _steps(kept) + episode.steps <= MAX_SHARE * steps_trained:
                kept.append(episode)
        return kept

    def get_state(self) -> dict[str, Any]:
        """The kept episodes and the one being played, for a checkpoint."""
        kept = [list(map(asdict, episodes)) for episodes in (self._first, self._last, self._best)]
        return {"kept": kept, "best_return": self._best_return, "playing": self._playing}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` gave."""
        self._first, self._last, self._best = (
            [Episode(**episode) for episode in episodes] for episodes in state["kept"]
        )
        self._best_return = state["best_return"]
        self._playing = state["playing"]


def _steps(episodes: Sequence[Episode]) -> int:
    return sum(episode.steps for episode in episodes)


def repeating(env: EnvFactory, episodes: Sequence[Episode]) -> list[Episode]:
    """The episodes that a new instance, in a new process, plays as they were played."""
    return env.run(partial(_repeating, episodes)) if episodes else []


def _repeating(episodes: Sequence[Episode], env: EnvFactory) -> list[Episode]:
    with closing(env.make_vector(1)) as envs:
        envs.self_play = True
        return [episode for episode in episodes if _replayed(envs, episode) == episode.checksum]


def _replayed(envs: VectorEnv, episode: Episode) -> int | None:
    """The checksum of playing the episode's actions again, or None if that raises an error."""
    actions = {
        team: np.array(text.split(), np.int64).reshape(episode.steps, -1)
        for team, text in episode.actions.items()
    }
    checksum = 0
    try:
        envs.reset(np.array([0]), np.array([episode.seed]))
        for step in range(episode.steps):
            result = envs.step({team: team_actions[step] for team, team_actions in actions.items()})
            checksum = _checksum(checksum, envs.observe(), result, 1)
            if result.done[0]:
                break
    except QsweepError:
        return None  # In an episode that runs differently, a recorded move may be illegal.
    return checksum
