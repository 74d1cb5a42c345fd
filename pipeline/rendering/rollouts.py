"""The frames of a scored episode, one at a time."""

import logging
from collections.abc import Generator
from contextlib import closing
from itertools import pairwise

import numpy as np

from qsweep.envs.vector import TeamSpec
from qsweep.models.actor import Network
from qsweep.observation import Observation
from qsweep.pipeline.evaluation.players import FinalPlayer
from qsweep.pipeline.evaluation.scoring import Episodes, line_up
from qsweep.pipeline.rendering.q_panel import Choice, compose
from qsweep.pipeline.task.streams import final_episodes
from qsweep.pipeline.task.task import Task

logger = logging.getLogger("qsweep")


def _title(about: TeamSpec, team: str, agent: int, branch: int) -> str:
    owners = [about.actions.part_names[branch]] if about.actions.is_factored else []
    owners += [f"{team} {agent}"] if about.agents > 1 else []
    return " of ".join(["Q-values", *owners])


def episode_frames(
    task: Task, team: str, network: Network, episode: int, seed: int = 0
) -> Generator[np.ndarray, None, None]:
    """That one of the seed's episodes in `evaluate`, down to the image after its last step."""
    about, name = task.spec.teams[team], task.config.env.id
    player, edges = FinalPlayer(network, task, team), network.architecture.task.edges
    players = line_up(task, team, player)
    cap = task.passing_cap()
    with closing(task.env.make_vector(1, render=True)) as envs:
        episodes = Episodes(task, envs, final_episodes(seed, episode + 1)[-1:], cap)

        def frame(step: int, seen: Observation, actions: np.ndarray | None) -> np.ndarray:
            q_values = player.q_values
            mask = seen.mask if network.architecture.task.masked else None
            allowed = np.ones(q_values.shape, bool) if mask is None else mask
            taken = None if actions is None else actions.reshape(about.agents, -1) - edges[:-1]
            choices = [
                Choice(
                    _title(about, team, agent, branch),
                    about.action_names[first:stop],
                    q_values[agent, first:stop],
                    allowed[agent, first:stop],
                    None if taken is None else int(taken[agent, branch]),
                )
                for agent in range(about.agents)
                for branch, (first, stop) in enumerate(pairwise(edges))
            ]
            image = envs.render(0)
            if image is None and step == 0:
                logger.warning("%s gave no rgb_array image, so only Q-values are shown.", name)
            heading = [name, f"step {step}, return {episodes.returns[team][0]:.4g}"]
            return compose(image, heading, choices, may_widen=about.actions.is_factored)

        for step, (seen, actions) in enumerate(episodes.steps(players)):
            yield frame(step, seen[team], actions[team])
        if episodes.was_cut:
            task.warn_of_cut(cap)
        last = envs.observe()[team]
        player.act(envs, last)  # Nothing follows, but the panel shows its Q-values.
        yield frame(int(episodes.metrics["length"][0]), last, None)
