"""Other people's environments, stepped one by one and restored by playing their episodes again."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from qsweep.envs.games import Games, GameSpec, Outcome, View
from qsweep.errors import QsweepError, UserError


def count_actions(space: spaces.Space[Any], name: str) -> tuple[int, int]:
    """How many actions there are, and the number of the first."""
    if not isinstance(space, spaces.Discrete):
        kind = "continuous" if isinstance(space, spaces.Box) else "not a single choice"
        raise UserError(f"DQN needs Discrete actions, but those of {name} are {kind}: {space}.")
    return int(space.n), int(space.start)


def find_mask(observation: Any, info: Any) -> Any:
    """The action mask, wherever Gymnasium's and PettingZoo's conventions put it, or None."""
    for holder in (info, observation):
        if isinstance(holder, dict) and "action_mask" in holder:
            return holder["action_mask"]
    return None


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except QsweepError:
        raise
    except Exception as error:
        raise QsweepError(f"The environment {name} failed: {error!r}") from error


@dataclass
class _Episode:
    seed: int = 0
    actions: list[int] = field(default_factory=list)
    """Every agent's, step after step."""


class OneByOneGames(Games):
    """Subclasses write what a slot's environment returns into `_views`, which copies it."""

    def __init__(self, name: str, environments: Sequence[Any], spec: GameSpec) -> None:
        self.spec, self._name, self._environments = spec, name, list(environments)
        self._episodes = [_Episode() for _ in environments]
        self._views = {}
        self._columns = {}
        self._agents = 0
        for team, about in spec.teams.items():
            agents = (len(environments), about.agents)
            self._views[team] = View(
                np.zeros((*agents, *about.encoder.shape), about.encoder.dtype),
                np.ones((*agents, len(about.action_names)), bool) if about.masked else None,
                np.ones(agents, bool) if about.agents_leave else None,
            )
            self._columns[team] = slice(self._agents, self._agents + about.agents)
            self._agents += about.agents

    @abstractmethod
    def _reset_slot(self, slot: int, seed: int) -> None: ...

    @abstractmethod
    def _step_slot(self, slot: int, actions: list[int]) -> tuple[list[Any], list[Any], bool, bool]:
        """Every agent's reward and termination, then whether it ended, and whether truncated."""

    def _show(self, team: str, slot: int, agent: int, observation: Any, info: Any) -> None:
        view = self._views[team]
        view.observation[slot, agent] = self.spec.teams[team].encoder(observation)
        if view.mask is not None:
            mask = find_mask(observation, info)
            # Last observations often allow nothing, yet a maximum over the mask must exist.
            view.mask[slot, agent] = mask if mask is not None and np.any(mask) else True

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> None:
        with blaming(self._name):
            for slot, seed in zip(slots.tolist(), seeds.tolist(), strict=True):
                self._episodes[slot] = _Episode(seed)
                self._reset_slot(slot, seed)

    def observe(self) -> dict[str, View]:
        for view in self._views.values():
            self._check_finite(view.observation, "an observation")
        return {team: view.map(np.ndarray.copy) for team, view in self._views.items()}

    def step(self, actions: Mapping[str, np.ndarray], running: np.ndarray | None = None) -> Outcome:
        joint = np.concatenate([actions[team] for team in self._views], axis=1).tolist()
        results = [([0] * self._agents, [False] * self._agents, False, False)] * len(joint)
        with blaming(self._name):
            for slot in range(len(joint)) if running is None else np.flatnonzero(running).tolist():
                self._episodes[slot].actions += joint[slot]
                results[slot] = self._step_slot(slot, joint[slot])
        rewards, terminated, ended, truncated = map(np.array, zip(*results, strict=True))
        self._check_finite(rewards, "a reward")
        return Outcome(
            {team: rewards[:, agents].astype(float) for team, agents in self._columns.items()},
            {team: terminated[:, agents] for team, agents in self._columns.items()},
            ended,
            truncated,
        )

    def _check_finite(self, values: np.ndarray, what: str) -> None:
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise QsweepError(f"The environment {self._name} returned NaN or infinity in {what}.")

    def keep(self, slots: np.ndarray) -> None:
        kept = slots.tolist()
        for slot in set(range(len(self._environments))).difference(kept):
            self._environments[slot].close()
        self._environments = [self._environments[slot] for slot in kept]
        self._episodes = [self._episodes[slot] for slot in kept]
        self._views = {
            team: view.map(lambda part: part[slots]) for team, view in self._views.items()
        }

    def get_state(self) -> dict[str, Any]:
        return {
            "seeds": [episode.seed for episode in self._episodes],
            "lengths": [len(episode.actions) for episode in self._episodes],
            "actions": np.concatenate([np.array(one.actions, np.int32) for one in self._episodes]),
            "observations": {team: view.observation for team, view in self._views.items()},
        }

    def set_state(self, state: Mapping[str, Any]) -> list[int]:
        self.reset(np.arange(len(self._episodes)), np.array(state["seeds"]))
        lost = []
        for slot, played in enumerate(np.split(state["actions"], np.cumsum(state["lengths"])[:-1])):
            self._episodes[slot].actions = played.tolist()
            if not self._replay(slot, played.reshape(-1, self._agents).tolist()) or not all(
                np.array_equal(view.observation[slot], state["observations"][team][slot])
                for team, view in self._views.items()
            ):
                lost.append(slot)
        return lost

    def _replay(self, slot: int, steps: list[list[int]]) -> bool:
        """Whether all these steps could be played, with the episode still going."""
        try:
            return not any(self._step_slot(slot, joint)[2] for joint in steps)
        except Exception:
            # In an episode that runs differently, a recorded move may be illegal.
            return False

    def render(self, slot: int) -> np.ndarray | None:
        environment = self._environments[slot]
        if getattr(environment, "render_mode", None) != "rgb_array":
            return None
        with blaming(self._name):
            return environment.render()

    def close(self) -> None:
        for environment in self._environments:
            environment.close()
