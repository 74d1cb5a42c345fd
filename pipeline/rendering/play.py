"""`qsweep play`: a trained policy, live in a window."""

import os
from contextlib import closing
from itertools import count
from pathlib import Path

from qsweep.envs.canvas import Window, pygame
from qsweep.errors import UserError
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.evaluation.players import load_network
from qsweep.pipeline.evaluation.scoring import global_seed
from qsweep.pipeline.evaluation.trained_policies import read_train_folder
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.rendering.rollouts import episode_frames
from qsweep.pipeline.task.devices import scoring_settings
from qsweep.pipeline.task.isolated import play_isolated
from qsweep.pipeline.task.task import Task, make_task
from qsweep.pipeline.user_code.session import Session


def play(
    config: Config, out: Path, policy: Path | None, team: str | None, episodes: int | None
) -> None:
    """Show a policy's episodes in a window.

    Args:
        out: The output folder, whose first finished seed plays unless `policy` is given.
        policy: A policy file to play instead.
        team: The team that the policy plays. By default, the first learned one.
        episodes: How many to play, or None to go on until the window is closed.
    """
    with Session.open() as session:
        if policy is None:
            trained = read_train_folder(config, Outputs(out), session)
            seed = trained.finished[0]
            _play(trained.task, trained.outputs.policy(seed), team, seed, episodes)
        else:
            _play(make_task(config, session), policy, team, 0, episodes)


def _play(task: Task, policy: Path, team: str | None, seed: int, episodes: int | None) -> None:
    team = team or task.learned[0]
    if team not in task.players:
        raise UserError(f"{task.env.id} has no team {team!r}. It has: {', '.join(task.players)}.")
    play_isolated(_show, task, policy, team, seed, episodes, seed=global_seed(task, seed))


def _show(task: Task, policy: Path, team: str, seed: int, episodes: int | None) -> None:
    network = load_network(policy, task, team)
    window = Window(f"qsweep: {task.config.env.id}", task.spec.frames_per_second)
    with closing(window), scoring_settings(task):
        episode_numbers = count() if episodes is None else range(episodes)
        for episode in episode_numbers:
            for frame in episode_frames(task, team, network, episode, seed):
                window.show(frame)
                if window.closed:
                    return
                # With no screen SDL falls back on drawing to nothing, which would never end.
                if (
                    pygame.display.get_driver() == "offscreen"
                    and "SDL_VIDEODRIVER" not in os.environ
                ):
                    raise UserError("There is no display. `qsweep render-rollouts` needs none.")
