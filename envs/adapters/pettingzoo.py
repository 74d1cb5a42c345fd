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
    return re.sub(r"[_-]?\d+$", "", str(agent)) or "agent"


def teams_of(env: Any, apart: Collection[str]) -> dict[str, list[Any]]:
    """Agents named alike (`adversary_0`, `adversary_1`) form a team, if their spaces agree.

    An agent that is named in `apart` is a team of its own.
    """
    alike: dict[str, list[Any]] = {}
    for agent in env.possible_agents:
        alike.setdefault(str(agent) if str(agent) in apart else team_name(agent), []).append(agent)
    teams = {}
    for name, agents in alike.items():
        spaces = [(env.observation_space(a), env.action_space(a)) for a in agents]
        if all(pair == spaces[0] for pair in spaces):
            teams[name] = agents
        else:
            teams |= {str(agent): [agent] for agent in agents}
    return teams


def describe(
    env: Any, name: str, layout: Layout, apart: Collection[str], may_step: bool = True
) -> EnvSpec:
    teams, warnings, moves = {}, [], {}
    with EnvErrors(name), explaining_old_api(name):
        observations, infos = checked_reset(env)
        for team, agents in teams_of(env, apart).items():
            actions = Actions.of(env.action_space(agents[0]), name, layout)
            mask_name = None
            for agent in agents:
                seen = (env, observations.get(agent), (infos or {}).get(agent))
                found_name = find_mask(*seen, actions)
                warnings += mask_warnings(found_name, *seen)
                moves[agent] = first_allowed(actions, found_name, *seen)
                mask_name = mask_name or found_name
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
            _, _, _, _, _ = env.step({agent: moves[agent] for agent in env.agents})
    limit = getattr(env.unwrapped, "max_cycles", None)
    speed = getattr(env, "metadata", {}).get("render_fps")
    return EnvSpec(
        teams, limit, {}, speed or 10, tuple(dict.fromkeys(warnings)), probe_steps=int(may_step)
    )


class PettingZooVectorEnv(SequentialVectorEnv):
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
        return self._teams[team]

    def _reset_one(self, index: int, seed: int) -> None:
        for team, seen in self._seen.items():
            agents = self.spec.teams[team].agents
            rows = slice(index * agents, (index + 1) * agents)
            seen.values[rows] = 0
            if seen.mask is not None:
                seen.mask[rows] = True
        self._lingering[index] = set()
        self._show_all(index, *self._envs[index].reset(seed=seed))

    def _show_all(self, index: int, observations: Any, infos: Any) -> None:
        present = set(self._envs[index].agents) - self._lingering[index]
        for agent, (team, place) in self._seats.items():
            alive, row = self._seen[team].alive, index * self.spec.teams[team].agents + place
            assert alive is not None
            alive[row] = agent in present
            if agent in observations:
                self._show(team, row, observations[agent], infos.get(agent))

    def _step_one(self, index: int, actions: list[int]) -> list[float]:
        env = self._envs[index]
        outputs, moves = iter(actions), {}
        for agent, (team, _) in self._seats.items():
            choices = self.spec.teams[team].actions
            picked = list(islice(outputs, len(choices.branches)))
            if agent in env.agents:
                moves[agent] = choices(picked)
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
        was_cut = any(truncations.get(agent) and not terminations.get(agent) for agent in acted)
        return [
            *(0.0 if agent in were_done else float(rewards.get(agent, 0)) for agent in self._seats),
            *(agent not in acted or bool(terminations.get(agent)) for agent in self._seats),
            done,
            done and was_cut,
        ]

    def observe(self) -> dict[str, Observation]:
        return {
            team: seen._replace(state=seen.values.reshape(len(self._envs), -1).astype("float32"))
            if self.spec.teams[team].state_size
            else seen
            for team, seen in super().observe().items()
        }
