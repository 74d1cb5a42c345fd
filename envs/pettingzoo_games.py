"""Any PettingZoo parallel environment with discrete actions, behind the `Games` interface."""

import re
from collections.abc import Callable
from typing import Any

from qsweep.envs.games import GameSpec, TeamSpec, View
from qsweep.envs.one_by_one import OneByOneGames, blaming, count_actions, find_mask


def teams_of(environment: Any) -> dict[str, list[Any]]:
    """Agents named alike (`adversary_0`, `adversary_1`) form a team, if their spaces agree."""
    alike: dict[str, list[Any]] = {}
    for agent in environment.possible_agents:
        alike.setdefault(re.sub(r"[_-]?\d+$", "", str(agent)) or "agent", []).append(agent)
    teams = {}
    for name, agents in alike.items():
        spaces = [(environment.observation_space(a), environment.action_space(a)) for a in agents]
        if all(pair == spaces[0] for pair in spaces):
            teams[name] = agents
        else:
            teams |= {str(agent): [agent] for agent in agents}
    return teams


def describe(environment: Any, name: str, scaled: bool) -> GameSpec:
    with blaming(name):
        observations, infos = environment.reset(seed=0)
    teams = {}
    for team, agents in teams_of(environment).items():
        count, first = count_actions(environment.action_space(agents[0]), name)
        space = environment.observation_space(agents[0])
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
    limit = getattr(environment.unwrapped, "max_cycles", None)
    speed = getattr(environment, "metadata", {}).get("render_fps")
    return GameSpec(teams, limit, frames_per_second=speed or 10)


class PettingZooGames(OneByOneGames):
    def __init__(self, name: str, make: Callable[[], Any], count: int, spec: GameSpec) -> None:
        super().__init__(name, [make() for _ in range(count)], spec)
        self._seats = {
            agent: (team, index)
            for team, agents in teams_of(self._environments[0]).items()
            for index, agent in enumerate(agents)
        }

    def _reset_slot(self, slot: int, seed: int) -> None:
        for view in self._views.values():
            view.observation[slot] = 0
            if view.mask is not None:
                view.mask[slot] = True
        self._show_all(slot, *self._environments[slot].reset(seed=seed))

    def _show_all(self, slot: int, observations: Any, infos: Any) -> None:
        present = self._environments[slot].agents
        for agent, (team, index) in self._seats.items():
            alive = self._views[team].alive
            assert alive is not None
            alive[slot, index] = agent in present
            if agent in observations:
                self._show(team, slot, index, observations[agent], infos.get(agent))

    def _step_slot(self, slot: int, actions: list[int]) -> tuple[list[Any], list[Any], bool, bool]:
        environment = self._environments[slot]
        moves = {
            agent: action + self.spec.teams[team].first_action
            for (agent, (team, _)), action in zip(self._seats.items(), actions, strict=True)
            if agent in environment.agents
        }
        observations, rewards, terminations, truncations, infos = environment.step(moves)
        self._show_all(slot, observations, infos)
        ended = not environment.agents
        return (
            [float(rewards.get(agent, 0)) for agent in self._seats],
            [agent not in moves or bool(terminations.get(agent)) for agent in self._seats],
            ended,
            ended
            and any(truncations.get(agent) and not terminations.get(agent) for agent in moves),
        )

    def observe(self) -> dict[str, View]:
        return {
            team: view._replace(
                state=view.observation.reshape(len(view.observation), -1).astype("float32")
            )
            if self.spec.teams[team].state_size
            else view
            for team, view in super().observe().items()
        }
