"""The `render-rollouts` stage: videos of a trained policy, written frame by frame."""

import logging
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
H264 = ["-c:v", "libx264", "-pix_fmt", "yuv420p", "-preset", "veryfast", "-crf", "23"]
ENCODINGS = {"mp4": [*H264, "-movflags", "+faststart"], "gif": ["-vf", PALETTE_FOR_EACH_FRAME]}
NO_DEVICES = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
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
    with (
        claim(out, "rollouts") as folder,
        tracker_for(config, tracked) as tracker,
        arithmetic(1),
        _without_devices(),
    ):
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


@contextmanager
def _without_devices() -> Iterator[None]:
    """Environments that draw with pygame start all of SDL, which complains of devices it lacks."""
    added = {name: value for name, value in NO_DEVICES.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def write_video(path: Path, frames: Iterator[np.ndarray], frames_per_second: float) -> None:
    """Runs ffmpeg itself: imageio-ffmpeg's writer ignores its exit code, and so a full disk."""
    first = Image.fromarray(next(frames))
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", "-f", "rawvideo"]
    command += ["-s", f"{first.width}x{first.height}", "-pix_fmt", "rgb24"]
    command += ["-r", str(frames_per_second), "-i", "-", *ENCODINGS[path.suffix[1:]], *REPEATABLE]
    with replacing(path) as partial:
        with (
            suppress(BrokenPipeError),
            subprocess.Popen([*command, partial.resolve()], stdin=subprocess.PIPE) as encoder,
        ):
            assert encoder.stdin is not None
            for frame in chain([first], map(Image.fromarray, frames)):
                encoder.stdin.write(frame.resize(first.size).tobytes())
        if encoder.returncode:
            raise QsweepError(f"ffmpeg could not write {path}. Is the disk full?")
