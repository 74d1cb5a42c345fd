"""Any PettingZoo parallel environment, as a `VectorEnv`."""

import re
from collections.abc import Callable, Collection
from itertools import islice
from typing import Any

from qsweep.envs.actions import Actions, Layout
from qsweep.envs.adapters.masks import NAMES, find_mask, first_allowed, mask_warnings
from qsweep.envs.adapters.old_api import checked_reset, explaining_old_api
from qsweep.envs.adapters.sequential import EnvErrors, SequentialVectorEnv
from qsweep.envs.vector import EnvSpec, TeamSpec
from qsweep.observation import Observation


def team_name(agent: Any) -> str:
    """An agent's name without its trailing number."""
    return re.sub(r"[_-]?\d+$", "", str(agent)) or "agent"


def teams_of(env: Any, apart: Collection[str]) -> dict[str, list[Any]]:
    """The agents of each team.

    Agents named alike (`adversary_0`, `adversary_1`) form a team, if their spaces agree. An agent
    that is named in `apart` is a team of its own.
    """
    alike: dict[str, list[Any]] = {}
    for agent in env.possible_agents:
        name = str(agent) if str(agent) in apart else team_name(agent)
        alike.setdefault(name, []).append(agent)
    teams = {}
    for name, agents in alike.items():
        spaces = [(env.observation_space(agent), env.action_space(agent)) for agent in agents]
        if all(pair == spaces[0] for pair in spaces):
            teams[name] = agents
        else:
            teams |= {str(agent): [agent] for agent in agents}
    return teams


def describe(
    env: Any, name: str, layout: Layout, apart: Collection[str], may_step: bool = True
) -> EnvSpec:
    """The spec of a parallel environment. The instance is used up, and not one to train on.

    Args:
        name: The environment's name, for errors.
        apart: The agents that are each a team of their own.
        may_step: Whether to play a step, which checks that it keeps to the API.
    """
    teams = {}
    warnings = []
    moves = {}
    with EnvErrors(name), explaining_old_api(name):
        observations, infos = checked_reset(env)
        for team, agents in teams_of(env, apart).items():
            actions = Actions.of(env.action_space(agents[0]), name, layout)
            mask_name = None
            for agent in agents:
                observation = observations.get(agent)
                info = (infos or {}).get(agent)
                agent_mask_name = find_mask(env, observation, info, actions)
                warnings += mask_warnings(agent_mask_name, env, observation, info)
                moves[agent] = first_allowed(actions, agent_mask_name, env, observation, info)
                mask_name = mask_name or agent_mask_name
            teams[team] = TeamSpec(
                agents=len(agents),
                observation_space=env.observation_space(agents[0]),
                action_names=actions.names,
                actions=actions,
                masked=mask_name is not None,
                mask_name=mask_name or NAMES[0],
                agents_leave=True,
            )
        if may_step:
            # Unpacking fails for the old API, whose step returns four values.
            _, _, _, _, _ = env.step({agent: moves[agent] for agent in env.agents})
    return EnvSpec(
        teams=teams,
        step_limit=getattr(env.unwrapped, "max_cycles", None),
        frames_per_second=getattr(env, "metadata", {}).get("render_fps") or 10,
        warnings=tuple(dict.fromkeys(warnings)),
        probe_steps=int(may_step),
    )


class PettingZooVectorEnv(SequentialVectorEnv):
    """Instances of a parallel environment, in which an agent keeps its row after it has left."""

    def __init__(self, name: str, make: Callable[[], Any], count: int, spec: EnvSpec) -> None:
        super().__init__(name, make, count, spec)
        self._teams = teams_of(self._envs[0], apart=spec.teams)
        self._seats = {
            agent: (team, place)
            for team in spec.teams
            for place, agent in enumerate(self._teams[team])
        }
        self._lingering: list[set[Any]] = [set() for _ in range(count)]
        """The agents that are done, but that the environment still lists."""

    def agent_names(self, team: str) -> list[Any]:
        """The environment's names for a team's agents, in the order of their rows."""
        return self._teams[team]

    def _reset_one(self, index: int, seed: int, **keywords: Any) -> None:
        for team, seen in self._seen.items():
            agents = self.spec.teams[team].agents
            rows = slice(index * agents, (index + 1) * agents)
            seen.values[rows] = 0
            if seen.mask is not None:
                seen.mask[rows] = True
        self._lingering[index] = set()
        self._show_all(index, *self._envs[index].reset(seed=seed, **keywords))

    def _show_all(self, index: int, observations: Any, infos: Any) -> None:
        present = set(self._envs[index].agents) - self._lingering[index]
        for agent, (team, place) in self._seats.items():
            alive = self._seen[team].alive
            row = index * self.spec.teams[team].agents + place
            assert alive is not None
            alive[row] = agent in present
            if agent in observations:
                self._show(team, row, observations[agent], infos.get(agent))

    def _step_one(self, index: int, actions: list[int]) -> list[float]:
        env = self._envs[index]
        outputs = iter(actions)
        moves = {}
        for agent, (team, _) in self._seats.items():
            team_actions = self.spec.teams[team].actions
            picked = list(islice(outputs, len(team_actions.branches)))
            if agent in env.agents:
                moves[agent] = team_actions(picked)
        observations, rewards, terminations, truncations, infos = env.step(moves)
        were_done = self._lingering[index]
        acted = moves.keys() - were_done
        self._lingering[index] = {
            agent
            for agent in env.agents
            if terminations.get(agent, agent in were_done) or truncations.get(agent)
        }
        self._show_all(index, observations, infos)
        done = len(self._lingering[index]) == len(env.agents)
        was_truncated = any(
            truncations.get(agent) and not terminations.get(agent) for agent in acted
        )
        return [
            *(0.0 if agent in were_done else float(rewards.get(agent, 0)) for agent in self._seats),
            *(agent not in acted or bool(terminations.get(agent)) for agent in self._seats),
            done,
            done and was_truncated,
        ]

    def observe(self) -> dict[str, Observation]:
        observations = super().observe()
        for team, observation in observations.items():
            if self.spec.teams[team].state_size:
                state = observation.values.reshape(len(self._envs), -1).astype("float32")
                observations[team] = observation._replace(state=state)
        return observations
