"""The `render-rollouts` stage: videos of a trained policy."""

import logging
from pathlib import Path

from qsweep.files import write_json
from qsweep.pipeline.config.schema import RENDER, Config
from qsweep.pipeline.evaluation.players import load_network
from qsweep.pipeline.evaluation.scoring import global_seed
from qsweep.pipeline.evaluation.step_counts import step_counter
from qsweep.pipeline.evaluation.trained_policies import (
    read_train_folder,
    warn_of_other_params,
)
from qsweep.pipeline.outputs.paths import Folder, Outputs
from qsweep.pipeline.outputs.provenance import FILE_NAME
from qsweep.pipeline.rendering.rollouts import episode_frames
from qsweep.pipeline.rendering.video import without_devices, write_video
from qsweep.pipeline.stages.conditions import other_conditions, provenance_of
from qsweep.pipeline.stages.stage_inputs import note_what_was_used
from qsweep.pipeline.task.devices import scoring_settings
from qsweep.pipeline.task.isolated import play_isolated
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.tracking.run_link import RunLink, reopened
from qsweep.pipeline.tracking.tracker import tracker_for
from qsweep.pipeline.user_code.session import Session

logger = logging.getLogger("qsweep")


def render(config: Config, out: Folder = "outputs") -> list[Path]:
    """Write `render.episodes` videos into `out/rollouts`, and return their paths.

    They show the first seed that finished, never the best, on `evaluate`'s first episodes.
    Videos under other conditions than training's go into a folder of their own beside it.

    Raises:
        UserError: There are no policies, or they are for another environment.
    """
    with Session.open() as session:
        return render_stage(config, Outputs(out), session)


def render_stage(config: Config, main: Outputs, session: Session) -> list[Path]:
    """Do the work of `render`, within a command that may run other stages too.

    Args:
        main: The output folder's paths, without the tag of any other conditions.
    """
    read_train_folder(config, main, session)  # An error must not leave an output folder behind.
    tracked = config.tracking.enabled and config.render.episodes > 0
    with main.claim(main.rollouts), tracker_for(config, tracked) as tracker:
        trained = read_train_folder(config, main, session)
        warn_of_other_params(config, trained)
        provenance = provenance_of(trained)
        seed = trained.finished[0]
        provenance.policies = {seed: provenance.policies[seed]}
        outputs = Outputs(main.root, other_conditions(trained, provenance, main.rollouts))
        with outputs.atomic_write(outputs.rollouts) as staged:
            task, reads = trained.task.watched()
            steps_taken = step_counter(task)
            names = [video.name for video in _write_videos(task, main.policy(seed), seed, staged)]
            provenance.reads = reads.result() if names else {}
            write_json(staged.video_index, {"videos": names, "env_steps": steps_taken()})
            if names:
                provenance.write(staged.rollouts)
        note_what_was_used(outputs, RENDER, reads=provenance.reads)
        videos = [outputs.rollouts / name for name in names]
        for video in videos:
            logger.info("Wrote %s.", video)
        if tracked:
            recorder = reopened(tracker, trained, RunLink.of(outputs), provenance, outputs.tag)
            files = [*videos, outputs.rollouts / FILE_NAME]
            recorder.log_files(files, "rollouts")
            for file in files:
                recorder.seed_run(seed).artifact(file, f"rollouts/{file.name}")
    return videos


def _write_videos(task: Task, policy: Path, seed: int, outputs: Outputs) -> list[Path]:
    """Film one seed's policy for each team that learned, and return the videos' paths."""
    config = task.config.render
    count = min(config.episodes, len(task.cases)) if task.cases else config.episodes
    videos = []
    for team in task.learned:
        team_label = team if len(task.learned) > 1 else None
        paths = [
            outputs.video(seed, team_label, episode, config.format) for episode in range(count)
        ]
        if paths:
            # The user's code may change the current folder.
            absolute = [path.absolute() for path in paths]
            play_isolated(_film, task, policy, team, seed, absolute, seed=global_seed(task, seed))
        videos += paths
    return videos


def _film(task: Task, policy: Path, team: str, seed: int, videos: list[Path]) -> None:
    network = load_network(policy, task, team)
    with scoring_settings(task), without_devices():
        for episode, video in enumerate(videos):
            frames = episode_frames(task, team, network, episode, seed)
            write_video(video, frames, task.spec.frames_per_second)
