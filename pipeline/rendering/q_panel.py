"""An image of a game with each action's Q-value drawn beside it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.ImageColor import getrgb

PANEL_WIDTH, MARGIN, HEADER_HEIGHT, ROW_HEIGHT, LABEL_WIDTH = 300, 10, 50, 18, 96
BAR_WIDTH = PANEL_WIDTH - LABEL_WIDTH - 2 * MARGIN - 58
MIN_HEIGHT, MAX_ROWS, MAX_COLUMNS = 400, 24, 5
BACKGROUND, INK, FAINT, BAR, CHOSEN = "#f6f7f9", "#1c2430", "#9aa3af", "#9db8d9", "#e8871e"


@dataclass(frozen=True)
class Choice:
    """One agent's view of its actions, or of one part of them."""

    title: str
    names: Sequence[str]
    q_values: np.ndarray
    allowed: np.ndarray
    taken: int | None


@lru_cache(1024)
def _lettering(text: str, size: int) -> tuple[Image.Image, float]:
    """The text as a mask, and how far it moves the pen."""
    font = ImageFont.load_default(size)
    length = font.getlength(text)
    mask = Image.new("L", (math.ceil(length) + 2, ROW_HEIGHT + 2))
    ImageDraw.Draw(mask).text((0, 0), text, 255, font)
    return mask, length


def _write(
    panel: Image.Image, x: float, y: int, text: str, ink: str, size: int, ends_at_x: bool = False
) -> None:
    """Lettering takes most of a frame's time, so each digit and each other part is drawn once."""
    parts = [_lettering(part, size) for part in re.findall(r"\d|\D+", text)]
    x -= ends_at_x * sum(length for _, length in parts)
    for mask, length in parts:
        panel.paste(ink, (round(x), y), mask)
        x += length


def compose(
    image: np.ndarray | None,
    heading: Sequence[str],
    choices: Sequence[Choice],
    may_widen: bool = False,
) -> np.ndarray:
    """An RGB frame whose size depends only on the image's and on how many actions there are.

    If it `may_widen`, the choices take several columns before any of their rows is left out.
    """
    game = np.zeros((0, 0, 3), np.uint8) if image is None else np.asarray(image, np.uint8)
    if game.shape[2:] != (3,):
        game = np.asarray(Image.fromarray(game).convert("RGB"))
    if 0 < len(game) < MIN_HEIGHT:
        times = -(-MIN_HEIGHT // len(game))
        game = game.repeat(times, 1).repeat(times, 0)
    longest = max(len(choice.names) for choice in choices)
    columns = math.ceil(len(choices) / max(MAX_ROWS // (longest + 1), 1)) if may_widen else 1
    columns = min(columns, MAX_COLUMNS)
    choices = choices[: columns * (MAX_ROWS // 3)]
    in_column = math.ceil(len(choices) / columns)
    rows_each = min(longest, MAX_ROWS // in_column)
    height = max(len(game), HEADER_HEIGHT + in_column * (rows_each + 1) * ROW_HEIGHT + 2 * MARGIN)
    # Video encoders need even sides.
    size = columns * PANEL_WIDTH + game.shape[1] % 2, height + height % 2
    panel = Image.new("RGB", size, BACKGROUND)
    for row, line in enumerate(heading):
        _write(panel, MARGIN, MARGIN + row * (ROW_HEIGHT + 1), line, INK, 15)
    for index, choice in enumerate(choices):
        column, place = divmod(index, in_column)
        top = HEADER_HEIGHT + MARGIN + place * (rows_each + 1) * ROW_HEIGHT
        _draw_choice(panel, MARGIN + column * PANEL_WIDTH, top, choice, rows_each)
    below = np.full((panel.height - len(game), *game.shape[1:]), getrgb(BACKGROUND), np.uint8)
    return np.hstack([np.vstack([game, below]) if len(below) else game, np.asarray(panel)])


def _draw_choice(panel: Image.Image, left: int, top: int, choice: Choice, rows: int) -> None:
    usable = choice.q_values[choice.allowed]
    lowest, spread = usable.min(), np.ptp(usable)
    ranked = np.argsort(-np.where(choice.allowed, choice.q_values, -np.inf), kind="stable")
    title = choice.title if rows >= len(ranked) else f"{choice.title}, best {rows} of {len(ranked)}"
    _write(panel, left, top, title, INK, 13)
    for row, action in enumerate(sorted(ranked[:rows]), start=1):
        y, value = top + row * ROW_HEIGHT, choice.q_values[action]
        ink = INK if choice.allowed[action] else FAINT
        _write(panel, left + 6, y, choice.names[action][:13], ink, 12)
        text = f"{value:.4g}" if choice.allowed[action] else "masked"
        _write(panel, left + PANEL_WIDTH - 2 * MARGIN, y, text, ink, 12, ends_at_x=True)
        if choice.allowed[action] and np.isfinite(spread):
            # Bars span the allowed actions' range: Q-values differ by far less than their size.
            length = BAR_WIDTH * (0.15 + 0.85 * ((value - lowest) / spread if spread else 1))
            box = (left + LABEL_WIDTH, y + 2, left + LABEL_WIDTH + int(length), y + ROW_HEIGHT - 3)
            panel.paste(CHOSEN if action == choice.taken else BAR, box)
