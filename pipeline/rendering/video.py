"""Writing frames into a video, one at a time."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image

from qsweep.errors import QsweepError
from qsweep.files import replacing

# One thread and `bitexact` make the same frames give the same file.
REPEATABLE = ["-threads", "1", "-fflags", "+bitexact", "-flags:v", "+bitexact"]
PALETTE_FOR_EACH_FRAME = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"
H264 = ["-c:v", "libx264", "-pix_fmt", "yuv420p", "-preset", "veryfast", "-crf", "23"]
# These searches and the default filter for colours would take much time, and save a few bytes.
H264 += ["-x264-params", "bframes=0:scenecut=0:weightp=0", "-sws_flags", "area"]
ENCODINGS = {"mp4": [*H264, "-movflags", "+faststart"], "gif": ["-vf", PALETTE_FOR_EACH_FRAME]}
NO_DEVICES = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}
if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
    NO_DEVICES["MUJOCO_GL"] = "egl"  # Its default needs a display, and may abort without one.


@contextmanager
def without_devices() -> Iterator[None]:
    """Set the variables that let environments draw without a screen or sound, within the block.

    Environments that draw with pygame start all of SDL, which complains of devices that it lacks.
    """
    added = {name: value for name, value in NO_DEVICES.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def write_video(path: Path, frames: Iterator[np.ndarray], frames_per_second: float) -> None:
    """Encode RGB frames as an MP4 or a GIF, by the path's suffix, at the size of the first frame.

    This runs ffmpeg itself: imageio-ffmpeg's writer ignores its exit code, and so a full disk.
    """
    first = next(frames)
    height, width, _ = first.shape
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", "-f", "rawvideo"]
    command += ["-s", f"{width}x{height}", "-pix_fmt", "rgb24"]
    command += ["-r", str(frames_per_second), "-i", "-", *ENCODINGS[path.suffix[1:]], *REPEATABLE]
    with replacing(path) as partial:
        with (
            suppress(BrokenPipeError),
            subprocess.Popen([*command, partial.resolve()], stdin=subprocess.PIPE) as encoder,
        ):
            assert encoder.stdin is not None
            for frame in chain([first], frames):
                if frame.shape != first.shape:
                    frame = np.asarray(Image.fromarray(frame).resize((width, height)))
                encoder.stdin.write(np.ascontiguousarray(frame).data)
        if encoder.returncode:
            raise QsweepError(f"ffmpeg could not write {path}. Is the disk full?")
