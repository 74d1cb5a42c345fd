"""The `render-rollouts` stage: videos of a trained policy."""

import logging
from pathlib import Path

from qsweep.pipeline.artifacts import Folder, Outputs
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.files import write_json
from qsweep.pipeline.rendering.rollouts import episode_frames
from qsweep.pipeline.rendering.video import without_devices, write_video
from qsweep.pipeline.tracking.run_link import RunLink
from qsweep.pipeline.tracking.training import reopen_runs, tracker_for
from qsweep.pipeline.training.arithmetic import arithmetic
from qsweep.pipeline.training.trained import read_trained

logger = logging.getLogger("qsweep")


def render(config: Config, out: Folder = "outputs") -> list[Path]:
    """Write `render.episodes` videos into `out/rollouts`, and return their paths.

    They show the first seed that finished, never the best, on `evaluate`'s first episodes.

    Raises:
        UserError: There are no policies, or they are for another environment.
    """
    outputs = Outputs(out)
    trained = read_trained(config, outputs)
    task, seed = trained.task, trained.finished[0]
    tracked = config.tracking.enabled and config.render.episodes > 0
    videos = []
    with (
        outputs.claim(outputs.rollouts),
        tracker_for(config, tracked) as tracker,
        arithmetic(1),
        without_devices(),
    ):
        for team, network in trained.networks(seed).items():
            for episode in range(config.render.episodes):
                whose = team if len(task.learned) > 1 else None
                videos.append(outputs.video(seed, whose, episode, config.render.format))
                frames = episode_frames(task, team, network, episode)
                write_video(videos[-1], frames, task.spec.frames_per_second)
                logger.info("Wrote %s.", videos[-1])
        for stale in set(outputs.videos()).difference(videos):
            stale.unlink()
        write_json(outputs.video_index, {"videos": [video.name for video in videos]})
        if tracked:
            parent, _ = reopen_runs(tracker, trained, RunLink.of(outputs))
            for video in videos:
                parent.artifact(video, f"rollouts/{video.name}")
    return videos
