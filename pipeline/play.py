"""`qsweep play`: a trained policy, live in a window."""

import os
from contextlib import closing
from itertools import count
from pathlib import Path

from qsweep.envs.canvas import Window, pygame
from qsweep.errors import UserError
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.stages.rollouts import episode_frames
from qsweep.pipeline.stages.train import policy_path
from qsweep.pipeline.stages.trained import read_trained
from qsweep.pipeline.training.assembly import arithmetic
from qsweep.pipeline.training.policy import load_network
from qsweep.pipeline.training.setting import make_setting


def play(
    config: Config, out: Path, policy: Path | None, team: str | None, episodes: int | None
) -> None:
    if policy is None:
        trained = read_trained(config, out)
        policy = policy_path(trained.folder, trained.finished[0])
    setting = make_setting(config)
    team = team or setting.learned[0]
    if team not in setting.players:
        raise UserError(
            f"{config.env.id} has no team {team!r}. It has: {', '.join(setting.players)}."
        )
    network = load_network(policy, setting, team)
    window = Window(f"qsweep: {config.env.id}", setting.spec.frames_per_second)
    with closing(window), arithmetic(1):
        for episode in count() if episodes is None else range(episodes):
            for frame in episode_frames(setting, team, network, episode):
                window.show(frame)
                if window.closed:
                    return
                # With no screen SDL falls back on drawing to nothing, which would never end.
                if (
                    pygame.display.get_driver() == "offscreen"
                    and "SDL_VIDEODRIVER" not in os.environ
                ):
                    raise UserError("There is no display. `qsweep render-rollouts` needs none.")
