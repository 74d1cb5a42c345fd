"""Any PettingZoo parallel environment with discrete actions, as a `VectorEnv`."""

import re
from collections.abc import Callable
from typing import Any

from qsweep.envs.adapters.sequential import Blame, SequentialVectorEnv, count_actions, find_mask
from qsweep.envs.vector import EnvSpec, TeamSpec
from qsweep.observation import Observation


def teams_of(env: Any) -> dict[str, list[Any]]:
    """Agents named alike (`adversary_0`, `adversary_1`) form a team, if their spaces agree."""
    alike: dict[str, list[Any]] = {}
    for agent in env.possible_agents:
        alike.setdefault(re.sub(r"[_-]?\d+$", "", str(agent)) or "agent", []).append(agent)
    teams = {}
    for name, agents in alike.items():
        spaces = [(env.observation_space(a), env.action_space(a)) for a in agents]
        if all(pair == spaces[0] for pair in spaces):
            teams[name] = agents
        else:
            teams |= {str(agent): [agent] for agent in agents}
    return teams


def describe(env: Any, name: str, scaled: bool) -> EnvSpec:
    with Blame(name):
        observations, infos = env.reset(seed=0)
    teams = {}
    for team, agents in teams_of(env).items():
        count, first = count_actions(env.action_space(agents[0]), name)
        space = env.observation_space(agents[0])
        masks = [find_mask(observations.get(agent), infos.get(agent)) for agent in agents]
        encoder = TeamSpec(1, space, ()).encoder
        teams[team] = TeamSpec(
            agents=len(agents),
            observation_space=space,
            action_names=tuple(map(str, range(first, first + count))),
            first_action=first,
            masked=any(mask is not None for mask in masks),
            agents_leave=True,
            # A global state is optional in PettingZoo, so mixers get what the whole team sees.
            state_size=0 if encoder.pixels else len(agents) * encoder.shape[0],
            scaled=scaled,
        )
    limit = getattr(env.unwrapped, "max_cycles", None)
    speed = getattr(env, "metadata", {}).get("render_fps")
    return EnvSpec(teams, limit, frames_per_second=speed or 10)


class PettingZooVectorEnv(SequentialVectorEnv):
    def __init__(self, name: str, make: Callable[[], Any], count: int, spec: EnvSpec) -> None:
        super().__init__(name, [make() for _ in range(count)], spec)
        self._seats = {
            agent: (team, place)
            for team, agents in teams_of(self._envs[0]).items()
            for place, agent in enumerate(agents)
        }

    def _reset_one(self, index: int, seed: int) -> None:
        for team, seen in self._seen.items():
            agents = self.spec.teams[team].agents
            rows = slice(index * agents, (index + 1) * agents)
            seen.values[rows] = 0
            if seen.mask is not None:
                seen.mask[rows] = True
        self._show_all(index, *self._envs[index].reset(seed=seed))

    def _show_all(self, index: int, observations: Any, infos: Any) -> None:
        present = self._envs[index].agents
        for agent, (team, place) in self._seats.items():
            alive, row = self._seen[team].alive, index * self.spec.teams[team].agents + place
            assert alive is not None
            alive[row] = agent in present
            if agent in observations:
                self._show(team, row, observations[agent], infos.get(agent))

    def _step_one(self, index: int, actions: list[int]) -> list[float]:
        env = self._envs[index]
        moves = {
            agent: action + self.spec.teams[team].first_action
            for (agent, (team, _)), action in zip(self._seats.items(), actions, strict=True)
            if agent in env.agents
        }
        observations, rewards, terminations, truncations, infos = env.step(moves)
        self._show_all(index, observations, infos)
        ended = not env.agents
        was_cut = any(truncations.get(agent) and not terminations.get(agent) for agent in moves)
        return [
            *(float(rewards.get(agent, 0)) for agent in self._seats),
            *(agent not in moves or bool(terminations.get(agent)) for agent in self._seats),
            ended,
            ended and was_cut,
        ]

    def observe(self) -> dict[str, Observation]:
        return {
            team: seen._replace(state=seen.values.reshape(len(self._envs), -1).astype("float32"))
            if self.spec.teams[team].state_size
            else seen
            for team, seen in super().observe().items()
        }
