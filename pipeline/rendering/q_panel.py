"""An image of a game with each action's Q-value drawn beside it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.ImageColor import getrgb

PANEL_WIDTH = 300
MARGIN = 10
HEADER_HEIGHT = 50
ROW_HEIGHT = 18
LABEL_WIDTH = 96
BAR_WIDTH = PANEL_WIDTH - LABEL_WIDTH - 2 * MARGIN - 58
MIN_HEIGHT = 400
"""The height that a smaller image of the game is enlarged to at least, by a whole factor."""
MAX_ROWS = 24
MAX_COLUMNS = 5

BACKGROUND = "#f6f7f9"
INK = "#1c2430"
FAINT = "#9aa3af"
BAR = "#9db8d9"
CHOSEN = "#e8871e"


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
    """Write text on the panel, starting at `x` or ending there.

    Lettering takes most of a frame's time, so each digit and each other part is drawn once.
    """
    parts = [_lettering(part, size) for part in re.findall(r"\d|\D+", text)]
    if ends_at_x:
        x -= sum(length for _, length in parts)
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

    Args:
        image: The environment's image, or None to draw the panel alone.
        heading: The lines at the top of the panel.
        may_widen: Whether the choices take several columns before any of their rows is left out.
    """
    game = _game_image(image)
    longest = max(len(choice.names) for choice in choices)
    columns = 1
    if may_widen:
        whole_choices_in_column = max(MAX_ROWS // (longest + 1), 1)
        columns = min(math.ceil(len(choices) / whole_choices_in_column), MAX_COLUMNS)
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
    if len(below):
        game = np.vstack([game, below])
    return np.hstack([game, np.asarray(panel)])


def _game_image(image: np.ndarray | None) -> np.ndarray:
    """The image in RGB, enlarged if it is small. It is empty if there is none."""
    game = np.zeros((0, 0, 3), np.uint8) if image is None else np.asarray(image, np.uint8)
    if game.shape[2:] != (3,):
        game = np.asarray(Image.fromarray(game).convert("RGB"))
    if 0 < len(game) < MIN_HEIGHT:
        factor = math.ceil(MIN_HEIGHT / len(game))
        game = game.repeat(factor, 1).repeat(factor, 0)
    return game


def _draw_choice(panel: Image.Image, left: int, top: int, choice: Choice, rows: int) -> None:
    usable = choice.q_values[choice.allowed]
    lowest = usable.min()
    spread = np.ptp(usable)
    ranked = np.argsort(-np.where(choice.allowed, choice.q_values, -np.inf), kind="stable")
    title = choice.title if rows >= len(ranked) else f"{choice.title}, best {rows} of {len(ranked)}"
    _write(panel, left, top, title, INK, 13)
    for row, action in enumerate(sorted(ranked[:rows]), start=1):
        y = top + row * ROW_HEIGHT
        value = choice.q_values[action]
        ink = INK if choice.allowed[action] else FAINT
        _write(panel, left + 6, y, choice.names[action][:13], ink, 12)
        text = f"{value:.4g}" if choice.allowed[action] else "masked"
        _write(panel, left + PANEL_WIDTH - 2 * MARGIN, y, text, ink, 12, ends_at_x=True)
        if choice.allowed[action] and np.isfinite(spread):
            # Bars span the allowed actions' range: Q-values differ by far less than their size.
            share = (value - lowest) / spread if spread else 1
            length = BAR_WIDTH * (0.15 + 0.85 * share)
            box = (left + LABEL_WIDTH, y + 2, left + LABEL_WIDTH + int(length), y + ROW_HEIGHT - 3)
            panel.paste(CHOSEN if action == choice.taken else BAR, box)
