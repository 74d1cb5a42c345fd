"""Third-party environments, stepped one by one and restored by playing their episodes again."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import product
from statistics import fmean
from types import TracebackType
from typing import Any

import numpy as np

from qsweep.compiler import kernel
from qsweep.envs.action_masks import allowed_outputs, joined, layout_of
from qsweep.envs.adapters.action_history import ActionHistory, Kind, Role
from qsweep.envs.adapters.masks import read_mask
from qsweep.envs.adapters.randomness import IsolatedRandomness
from qsweep.envs.images import as_rgb
from qsweep.envs.space_checks import OutsideSpace
from qsweep.envs.spaces import Encoder
from qsweep.envs.vector import EnvSpec, StepResult, VectorEnv
from qsweep.errors import QsweepError, UserError, in_users_code
from qsweep.observation import Observation


@dataclass
class EnvErrors:
    """A context that reports any exception as a failure of the named environment."""

    name: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, OutsideSpace):
            raise UserError(
                f"The environment {self.name} gave an observation with {error}. Correct its "
                "observation_space, or what it returns."
            ) from error
        if isinstance(error, Exception) and not isinstance(error, QsweepError | MemoryError):
            raise QsweepError(
                f"The environment {self.name} failed: {in_users_code(error)}"
            ) from error


@dataclass
class _Episode:
    seed: int = 0
    actions: list[int] = field(default_factory=list)
    """The output picked in every branch of every agent, step after step."""


def _make_all(make: Callable[[], Any], count: int) -> list[Any]:
    """Make `count` instances. After a `UserError`, those made so far are closed."""
    envs: list[Any] = []
    try:
        while len(envs) < count:
            envs.append(make())
    except UserError as error:
        for env in envs:
            env.close()
        if not envs:
            raise
        raise UserError(
            f"{error}\nThat was instance {len(envs) + 1} of {count} that were to be open at once. "
            "Training opens env.num_envs, and train.eval_episodes beside them. Scoring opens "
            "evaluate.episodes or env.baseline_episodes, up to 32."
        ) from error
    return envs


class SequentialVectorEnv(VectorEnv):
    """The base of the adapters, which steps a list of instances one after another.

    Subclasses pass what an environment returns to `_show`, which copies it.
    """

    def __init__(self, name: str, make: Callable[[], Any], count: int, spec: EnvSpec) -> None:
        self.spec = spec
        self._errors = EnvErrors(name)
        self._envs = envs = _make_all(make, count)
        self._randomness = [
            IsolatedRandomness(env, spec.generators) for env in envs if spec.generators
        ]
        self._infos: list[dict[tuple[str, int], Any]] = [{} for _ in envs]
        """Each environment's latest `info`, by team and row."""
        self.mask_forms: dict[str, dict[str, Any]] = {}
        """What each team's first mask has shown of the `mask_` fields of its spec."""
        self._episodes = [_Episode() for _ in envs]
        self._seen: dict[str, Observation] = {}
        """Each team's latest observations, which `_show` overwrites in place."""
        self._raw = {
            team: [None] * count * team_spec.agents for team, team_spec in spec.teams.items()
        }
        self._screens: dict[str, tuple[np.ndarray, Encoder, list[Any], bool]] = {}
        """What `_show` needs of each team, with whether it has a mask or metrics to read."""
        self._columns: dict[str, slice] = {}
        """Where each team lies among the agents of one environment."""
        self._agents = 0
        self._branches = 0
        self._history: ActionHistory | None = None
        self._role = Role.TRAINING
        for team, team_spec in spec.teams.items():
            rows = len(envs) * team_spec.agents
            outputs = len(team_spec.action_names)
            self._seen[team] = Observation(
                values=np.zeros((rows, *team_spec.encoder.shape), team_spec.encoder.dtype),
                mask=np.ones((rows, outputs), bool) if team_spec.masked else None,
                alive=np.ones(rows, bool) if team_spec.agents_leave else None,
            )
            has_more = team_spec.masked or bool(spec.info_metrics)
            values = self._seen[team].values
            self._screens[team] = (values, team_spec.encoder, self._raw[team], has_more)
            self._columns[team] = slice(self._agents, self._agents + team_spec.agents)
            self._agents += team_spec.agents
            self._branches += team_spec.agents * len(team_spec.actions.branches)

    @abstractmethod
    def _reset_one(self, index: int, seed: int, **keywords: Any) -> None:
        """Start an episode in one environment. `keywords` go to its `reset`."""

    @abstractmethod
    def _step_one(self, index: int, actions: list[int]) -> list[float]:
        """Step one environment.

        The result is every agent's reward, every agent's termination, then `done` and `truncated`.
        """

    def record_into(self, history: ActionHistory, role: Role) -> None:
        """Add every call from now on to this history."""
        self._history = history
        self._role = role
        parts = (part for seen in self._seen.values() for part in (seen.values, seen.mask))
        self._shown = tuple(part for part in parts if part is not None)
        self._record(Kind.OPEN, np.array([len(self._envs)]))

    def _record(self, kind: Kind, numbers: np.ndarray, *answer: np.ndarray) -> None:
        if self._history is not None:
            self._history.add(kind, self._role, numbers, self._shown + answer)

    def hidden_state(self) -> list[Any]:
        """The instances and their random streams, which `get_state` does not look into."""
        return [self._envs, [randomness.states() for randomness in self._randomness]]

    def _show(self, team: str, row: int, observation: Any, info: Any) -> None:
        """Store one agent's encoded observation, with its info and its mask."""
        values, encoder, raw, has_more = self._screens[team]
        is_plain = type(observation) is np.ndarray and observation.shape == encoder.plain_shape
        values[row] = observation if is_plain else encoder(observation)
        raw[row] = observation
        if info or has_more:
            self._show_info(team, row, observation, info)

    def _show_info(self, team: str, row: int, observation: Any, info: Any) -> None:
        seen = self._seen[team]
        team_spec = self.spec.teams[team]
        if self.spec.info_metrics:
            self._infos[row // team_spec.agents][team, row] = info or {}
        if seen.mask is None:
            if info and team_spec.mask_name in info:
                self.late_masks |= {team}
        else:
            env = self._envs[row // team_spec.agents]
            mask = read_mask(team_spec.mask_name, env, observation, info)
            if mask is not None and team not in self.mask_forms:
                self.mask_forms[team] = {
                    "mask_dtype": joined(mask, team_spec.actions.space).dtype.name,
                    "mask_layout": layout_of(mask, team_spec.actions, team_spec.mask_layout),
                }
            layout = None if mask is None else self.mask_forms[team]["mask_layout"]
            seen.mask[row] = allowed_outputs(mask, team_spec.actions, layout)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._reset(indices, seeds)
        if self._history is not None:
            self._record(Kind.RESET, np.concatenate([indices, seeds]))

    def reset_with(
        self, indices: np.ndarray, seeds: np.ndarray, options: Sequence[Mapping[str, Any]]
    ) -> None:
        for index, seed, given in zip(indices, seeds, options, strict=True):
            # An environment may change the options that it is given.
            self._reset(np.array([index]), np.array([seed]), options=copy.deepcopy(given))

    def _reset(self, indices: np.ndarray, seeds: np.ndarray, **keywords: Any) -> None:
        with self._errors:
            for index, seed in zip(indices.tolist(), seeds.tolist(), strict=True):
                self._episodes[index] = _Episode(seed)
                with self._randomness[index].seeded(seed) if self._randomness else nullcontext():
                    self._reset_one(index, seed, **keywords)

    def _play(self, index: int, actions: list[int]) -> list[float]:
        """Step one environment, with its own random streams in place."""
        if not self._randomness:
            return self._step_one(index, actions)
        with self._randomness[index]:
            return self._step_one(index, actions)

    def observe(self) -> dict[str, Observation]:
        observations = {}
        for team, (values, mask, alive, _) in self._seen.items():
            self._check_finite(values, "an observation")
            observations[team] = Observation(
                values.copy(),
                None if mask is None else mask.copy(),
                None if alive is None else alive.copy(),
            )
        return observations

    def raw_observations(self, team: str) -> list[Any]:
        return copy.deepcopy(self._raw[team])  # They may be the environment's own state.

    def step(
        self, actions: Mapping[str, np.ndarray], running: np.ndarray | None = None
    ) -> StepResult:
        # In self-play, one team's actions stand for both.
        given = [actions.get(team, next(iter(actions.values()))) for team in self._seen]
        by_env = [team_actions.reshape(len(self._envs), -1) for team_actions in given]
        return self._step(by_env[0] if len(by_env) == 1 else np.hstack(by_env), running)

    def replay_step(self, numbers: np.ndarray, has_flags: bool) -> None:
        """Take a step as an `ActionHistory` has recorded it.

        Args:
            numbers: Each environment's actions in turn.
            has_flags: Whether each environment's actions end with a flag that says if it runs.
        """
        by_env = numbers.reshape(len(self._envs), -1)
        if has_flags:
            self._step(by_env[:, :-1], by_env[:, -1] != 0)
        else:
            self._step(by_env, None)

    def _step(self, by_env: np.ndarray, running: np.ndarray | None) -> StepResult:
        count = len(self._envs)
        agents = self._agents
        joint = by_env.tolist()
        indices = range(count) if running is None else np.flatnonzero(running).tolist()
        episodes = self._episodes
        play = self._play if self._randomness else self._step_one
        results: list[float] = []
        with self._errors:
            for index in indices:
                actions = joint[index]
                episodes[index].actions += actions
                results += play(index, actions)
        table = played = np.fromiter(results, np.float64, len(results)).reshape(-1, 2 * agents + 2)
        if running is not None:
            table = np.zeros((count, played.shape[1]))
            table[running] = played
        if running is None:
            self._record(Kind.STEP, by_env, table)
        elif self._history is not None:
            self._record(Kind.STEP_SOME, np.column_stack([by_env, running]), table)
        self._check_finite(table, "a reward")
        rewards = {}
        terminated = {}
        for team, columns in self._columns.items():
            rewards[team], terminated[team], done, truncated = _results_of(
                table, columns.start, columns.stop
            )
        return StepResult(rewards, terminated, done, truncated)

    def info_keys(self) -> set[str]:
        """The keys of the latest infos, which are kept only if the spec has `info_metrics`."""
        return {key for infos in self._infos for info in infos.values() for key in info}

    def metrics(self) -> dict[str, np.ndarray]:
        """The [env] values of the spec's `info_metrics`.

        A key counts as its mean over the agents that have it, or as 0 if none has.
        """
        metrics = {key: np.zeros(len(self._infos)) for key in self.spec.info_metrics}
        for (key, values), (index, infos) in product(metrics.items(), enumerate(self._infos)):
            reported = [info[key] for info in infos.values() if key in info]
            try:
                numbers = [np.asarray(value, float).item() for value in reported]
                values[index] = fmean(numbers or [0])
            except (TypeError, ValueError):
                raise UserError(
                    f"env.info_metrics: info[{key!r}] is {reported[0]!r}, which is not one number."
                ) from None
            self._check_finite(values, f"info[{key!r}]")
        return metrics

    def _check_finite(self, values: np.ndarray, what: str) -> None:
        if values.dtype.kind == "f" and not _all_finite(values):
            name = self._errors.name
            raise QsweepError(f"The environment {name} returned NaN or infinity in {what}.")

    def _values_by_env(self) -> dict[str, np.ndarray]:
        return {
            team: seen.values.reshape(len(self._envs), -1, *seen.values.shape[1:])
            for team, seen in self._seen.items()
        }

    def get_state(self) -> dict[str, Any]:
        return {
            "seeds": [episode.seed for episode in self._episodes],
            "lengths": [len(episode.actions) for episode in self._episodes],
            "actions": np.concatenate(
                [np.array(episode.actions, np.int32) for episode in self._episodes]
            ),
            "observations": self._values_by_env(),
        }

    def set_state(self, state: Mapping[str, Any]) -> list[int]:
        self._reset(np.arange(len(self._episodes)), np.array(state["seeds"]))
        lost = []
        actions_by_env = np.split(state["actions"], np.cumsum(state["lengths"])[:-1])
        for index, played in enumerate(actions_by_env):
            self._episodes[index].actions = played.tolist()
            steps = played.reshape(-1, self._branches).tolist()
            if not (self._replay(index, steps) and self._matches(index, state["observations"])):
                lost.append(index)
        self._record(Kind.RESTORE, np.array([]))
        return lost

    def _matches(self, index: int, observations: Mapping[str, np.ndarray]) -> bool:
        """Whether one environment shows every team what it shows in these saved observations."""
        return all(
            np.array_equal(values[index], observations[team][index])
            for team, values in self._values_by_env().items()
        )

    def _replay(self, index: int, steps: list[list[int]]) -> bool:
        """Whether all these steps could be played, with the episode still going."""
        try:
            return not any(self._play(index, joint)[-2] for joint in steps)
        except Exception:
            # In an episode that runs differently, a recorded move may be illegal.
            return False

    def render(self, index: int) -> np.ndarray | None:
        env = self._envs[index]
        if getattr(env, "render_mode", None) != "rgb_array":
            return None
        with self._errors:
            frame = env.render()
            return None if frame is None else as_rgb(frame)

    def close(self) -> None:
        if self._envs:
            self._record(Kind.CLOSE, np.array([]))
        while self._envs:
            self._envs.pop().close()


@kernel
def _all_finite(values: np.ndarray) -> bool:
    is_finite = True
    for value in values.flat:
        is_finite &= abs(value) < np.inf
    return is_finite


@kernel
def _results_of(table: np.ndarray, first: int, stop: int) -> tuple[np.ndarray, ...]:
    """The arrays of a `StepResult` for the agents from `first` to `stop`."""
    agents = table.shape[1] // 2 - 1
    rewards = table[:, first:stop].copy()
    terminated = table[:, agents + first : agents + stop] != 0
    return rewards.ravel(), terminated.ravel(), table[:, -2] != 0, table[:, -1] != 0
