"""The `render-rollouts` stage: videos of a trained policy, written frame by frame."""

import logging
import os
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image

from qsweep.errors import QsweepError
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.files import replacing, write_json
from qsweep.pipeline.stages.outputs import Folder, claim
from qsweep.pipeline.stages.recording import tracker_for
from qsweep.pipeline.stages.rollouts import episode_frames
from qsweep.pipeline.stages.run_link import RunLink
from qsweep.pipeline.stages.trained import read_trained
from qsweep.pipeline.training.assembly import arithmetic

# One thread and `bitexact` make the same frames give the same file.
REPEATABLE = ["-threads", "1", "-fflags", "+bitexact", "-flags:v", "+bitexact"]
PALETTE_FOR_EACH_FRAME = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"
ENCODINGS = {
    "mp4": ("libx264", "yuv420p", ["-preset", "veryfast", "-crf", "23", "-movflags", "+faststart"]),
    "gif": ("gif", "pal8", ["-vf", PALETTE_FOR_EACH_FRAME]),
}

logger = logging.getLogger("qsweep")


def render(config: Config, out: Folder = "outputs") -> list[Path]:
    """Write `render.episodes` videos into `out/rollouts`, and return their paths.

    They show the first seed that finished, never the best, on `evaluate`'s first episodes.

    Raises:
        UserError: There are no policies, or they are for another environment.
    """
    trained = read_trained(config, out)
    setting, seed = trained.setting, trained.finished[0]
    tracked = config.tracking.enabled and config.render.episodes > 0
    videos = []
    # Environments that draw with pygame start all of SDL, which complains of devices it lacks.
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(name, "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    with claim(out, "rollouts") as folder, tracker_for(config, tracked) as tracker, arithmetic(1):
        for team, network in trained.networks(seed).items():
            for episode in range(config.render.episodes):
                whose = f"seed-{seed}" + (f"-{team}" if len(setting.learned) > 1 else "")
                videos.append(folder / f"{whose}-episode-{episode}.{config.render.format}")
                frames = episode_frames(setting, team, network, episode)
                write_video(videos[-1], frames, setting.spec.frames_per_second)
                logger.info("Wrote %s.", videos[-1])
        for stale in set(folder.glob("seed-*-episode-*")).difference(videos):
            stale.unlink()
        write_json(folder / "index.json", {"videos": [video.name for video in videos]})
        if tracked:
            parent, _ = trained.reopen_runs(tracker, RunLink.of(trained.folder))
            for video in videos:
                parent.artifact(video, f"rollouts/{video.name}")
    return videos


def write_video(path: Path, frames: Iterator[np.ndarray], frames_per_second: float) -> None:
    first = next(frames)
    size = first.shape[1::-1]
    codec, pixel_format, options = ENCODINGS[path.suffix[1:]]
    with replacing(path) as partial:
        encoder = imageio_ffmpeg.write_frames(
            str(partial.resolve()),
            size,
            pix_fmt_out=pixel_format,
            fps=frames_per_second,
            quality=None,
            codec=codec,
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=[*options, *REPEATABLE],
        )
        with closing(encoder):
            encoder.send(None)
            for frame in chain([first], frames):
                fits = frame.shape == first.shape
                encoder.send(frame if fits else np.asarray(Image.fromarray(frame).resize(size)))
        if not partial.stat().st_size:
            raise QsweepError(f"ffmpeg wrote nothing to {path}. Is the disk full?")
