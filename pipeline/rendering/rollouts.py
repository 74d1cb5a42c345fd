"""The frames of a scored episode, one at a time."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import pairwise

import numpy as np

from qsweep.envs.vector import TeamSpec, VectorEnv
from qsweep.models.actor import Network
from qsweep.observation import Observation
from qsweep.pipeline.evaluation.episodes import Episodes
from qsweep.pipeline.evaluation.players import FinalPlayer
from qsweep.pipeline.evaluation.scoring import line_up, scored_episodes
from qsweep.pipeline.rendering.q_panel import Choice, compose
from qsweep.pipeline.task.task import Task

logger = logging.getLogger("qsweep")


def _title(spec: TeamSpec, team: str, agent: int, branch: int) -> str:
    parts = ["Q-values"]
    if spec.actions.is_factored:
        parts.append(spec.actions.part_names[branch])
    if spec.agents > 1:
        parts.append(f"{team} {agent}")
    return " of ".join(parts)


@contextmanager
def scored_episode(task: Task, seed: int, episode: int) -> Iterator[tuple[VectorEnv, Episodes]]:
    """An environment that draws, at the start of one of the episodes that score a training seed."""
    cap = task.passing_cap()
    if task.cases:
        episode %= len(task.cases)
    seeds, cases = scored_episodes(task, seed, episode + 1)
    with closing(task.env.make_vector(1, render=True, takes_options=bool(cases))) as envs:
        yield envs, Episodes(task, envs, seeds[-1:], cap, cases=cases[-1:])


def episode_frames(
    task: Task, team: str, network: Network, episode: int, seed: int = 0
) -> Generator[np.ndarray, None, None]:
    """Yield the frames of one of the episodes that `evaluate` plays, down to its final image.

    Args:
        team: The team that `network` plays, and whose Q-values are drawn.
        episode: The episode's index among those that score `seed`. A list of cases starts over.
        seed: The training seed.
    """
    spec = task.spec.teams[team]
    name = task.config.env.id
    player = FinalPlayer(network, task, team)
    edges = network.architecture.task.edges
    players = line_up(task, team, player)
    with scored_episode(task, seed, episode) as (envs, episodes):

        def frame(step: int, observation: Observation, actions: np.ndarray | None) -> np.ndarray:
            q_values = player.q_values
            mask = observation.mask if network.architecture.task.masked else None
            allowed = np.ones(q_values.shape, bool) if mask is None else mask
            taken = None if actions is None else actions.reshape(spec.agents, -1) - edges[:-1]
            choices = [
                Choice(
                    title=_title(spec, team, agent, branch),
                    names=spec.action_names[first:stop],
                    q_values=q_values[agent, first:stop],
                    allowed=allowed[agent, first:stop],
                    taken=None if taken is None else int(taken[agent, branch]),
                )
                for agent in range(spec.agents)
                for branch, (first, stop) in enumerate(pairwise(edges))
            ]
            image = envs.render(0)
            if image is None and step == 0:
                logger.warning("%s gave no rgb_array image, so only Q-values are shown.", name)
            heading = [name, f"step {step}, return {episodes.returns[team][0]:.4g}"]
            return compose(image, heading, choices, may_widen=spec.actions.is_factored)

        for step, (observations, actions) in enumerate(episodes.steps(players)):
            yield frame(step, observations[team], actions[team])
        episodes.warn(player)
        last = envs.observe()[team]
        player.act(envs, last)  # Nothing follows, but the panel shows its Q-values.
        yield frame(episodes.steps_taken, last, None)
