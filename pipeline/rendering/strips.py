"""A picture of how a policy's play changed in training: a strip of frames for each evaluation."""

import io
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from qsweep.pipeline.analysis.statistics import format_score
from qsweep.pipeline.evaluation.players import FinalPlayer, load_network
from qsweep.pipeline.evaluation.scoring import line_up
from qsweep.pipeline.rendering.q_panel import BACKGROUND, INK
from qsweep.pipeline.rendering.rollouts import scored_episode
from qsweep.pipeline.rendering.video import without_devices
from qsweep.pipeline.task.devices import scoring_settings
from qsweep.pipeline.task.task import Task

FRAMES = 6
MAX_STEPS = 500
"""The most steps of an episode that a strip plays."""
FRAME_SIDE = 92
"""The longer side of a frame, in pixels. Six then fit a run's page in MLflow on a laptop."""
LABEL_WIDTH = 124
LINE_HEIGHT = 16
GAP = 6


class Strip(NamedTuple):
    """Some frames of one episode by their steps, and its return up to the last of them."""

    frames: dict[int, Image.Image]
    total: float


def strips_of_play(
    task: Task, policies: Mapping[int, Path], lengths: Mapping[int, float], seed: int
) -> bytes | None:
    """A PNG in which each policy plays the seed's first scored episode, or None without images.

    Args:
        policies: The policy files, by the step of training that each is from.
        lengths: How long each one's episodes were on average, which spaces its frames.
    """
    strips = {}
    with scoring_settings(task), without_devices():
        for step, policy in policies.items():
            strip = _play(task, policy, seed, lengths.get(step, 1))
            if strip is None:
                return None
            strips[step] = strip
    data = io.BytesIO()
    _sheet(strips).save(data, "PNG", compress_level=3)
    return data.getvalue()


def _play(task: Task, policy: Path, seed: int, likely_length: float) -> Strip | None:
    """Play one episode, and draw few of its frames, since that takes longer than the steps do."""
    team = task.learned[0]
    players = line_up(task, team, FinalPlayer(load_network(policy, task, team), task, team))
    stride = math.ceil(min(likely_length, MAX_STEPS) / (FRAMES - 1))
    images: dict[int, Image.Image] = {}
    with scored_episode(task, seed, 0) as (envs, episodes):
        for step, _ in enumerate(episodes.steps(players)):
            if step == MAX_STEPS:
                break
            if step == stride * (FRAMES - 1):
                stride *= 2
                images = {at: image for at, image in images.items() if at % stride == 0}
            if step % stride == 0:
                if (image := envs.render(0)) is None:
                    return None
                images[step] = _small(image)
        if (image := envs.render(0)) is not None:
            images[episodes.steps_taken] = _small(image)
        return Strip(images, float(episodes.returns[team][0]))


def _small(pixels: np.ndarray) -> Image.Image:
    image = Image.fromarray(pixels)
    scale = FRAME_SIDE / max(image.size)
    size = (max(round(image.width * scale), 1), max(round(image.height * scale), 1))
    return image.resize(size, Image.Resampling.BOX)


def _sheet(strips: Mapping[int, Strip]) -> Image.Image:
    """The strips below each other, each with its step of training and its return at the left."""
    frames = [frame for strip in strips.values() for frame in strip.frames.values()]
    row_height = max(frame.height for frame in frames) + LINE_HEIGHT + GAP
    column_width = max(frame.width for frame in frames) + GAP
    size = (LABEL_WIDTH + FRAMES * column_width, GAP + len(strips) * row_height)
    sheet = Image.new("RGB", size, BACKGROUND)
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(12)
    for row, (trained, strip) in enumerate(strips.items()):
        top = GAP + row * row_height
        label = f"after {trained:,} steps\nreturn {format_score(strip.total)}"
        if max(strip.frames) == MAX_STEPS:
            label += f"\nat step {MAX_STEPS}"
        draw.text((GAP, top), label, INK, font)
        for place, (step, frame) in enumerate(strip.frames.items()):
            left = LABEL_WIDTH + place * column_width
            sheet.paste(frame, (left, top))
            draw.text((left, top + frame.height), f"step {step}", INK, font)
    return sheet
