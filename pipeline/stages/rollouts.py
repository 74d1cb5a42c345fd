"""The frames of a greedy episode, one at a time."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing

import numpy as np

from qsweep.envs.games import View
from qsweep.models.networks.q_network import QNetwork
from qsweep.pipeline.stages.q_panel import Choice, compose
from qsweep.pipeline.training.evaluation import Match, line_up
from qsweep.pipeline.training.players import greedy_player
from qsweep.pipeline.training.setting import Setting
from qsweep.pipeline.training.streams import FINAL_EPISODES

logger = logging.getLogger("qsweep")


def episode_frames(
    setting: Setting, team: str, network: QNetwork, episode: int
) -> Iterator[np.ndarray]:
    """The episode of that number in `evaluate`, down to the picture after its last step."""
    about = setting.spec.teams[team]
    players = line_up(setting, team, greedy_player(network, 1), 1)
    with closing(setting.environment.make_games(1, render=True)) as games:
        match = Match(games, 1, np.array([FINAL_EPISODES + episode]), setting.step_cap)

        def frame(step: int, view: View, actions: Mapping[str, np.ndarray] | None) -> np.ndarray:
            q_values = network.q_values(view.observation)[0]
            mask = view.mask if network.architecture.task.masked else None
            choices = [
                Choice(
                    f"Q-values of {team} {agent}" if about.agents > 1 else "Q-values",
                    about.action_names,
                    q_values[agent],
                    np.ones(q_values.shape[1], bool) if mask is None else mask[0, agent],
                    None if actions is None else int(actions[team][0, agent]),
                )
                for agent in range(about.agents)
            ]
            picture = games.render(0)
            if picture is None and step == 0:
                logger.warning(
                    "%s has no rgb_array mode, so only Q-values are shown.", setting.config.env.id
                )
            heading = [setting.config.env.id, f"step {step}, return {match.returns[team][0]:.4g}"]
            return compose(picture, heading, choices)

        for step, (views, actions) in enumerate(match.steps(players)):
            yield frame(step, views[team], actions)
        yield frame(int(match.figures["length"][0]), games.observe()[team], None)
