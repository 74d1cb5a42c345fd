"""An image of a game with each action's Q-value drawn beside it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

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


@cache
def _font(size: int) -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(size)


def compose(
    image: np.ndarray | None,
    heading: Sequence[str],
    choices: Sequence[Choice],
    may_widen: bool = False,
) -> np.ndarray:
    """An RGB frame whose size depends only on the image's and on how many actions there are.

    If it `may_widen`, the choices take several columns before any of their rows is left out.
    """
    game = Image.new("RGB", (0, 0)) if image is None else Image.fromarray(np.uint8(image))
    if 0 < game.height < MIN_HEIGHT:
        times = -(-MIN_HEIGHT // game.height)
        game = game.resize((game.width * times, game.height * times), Image.Resampling.NEAREST)
    longest = max(len(choice.names) for choice in choices)
    columns = math.ceil(len(choices) / max(MAX_ROWS // (longest + 1), 1)) if may_widen else 1
    columns = min(columns, MAX_COLUMNS)
    choices = choices[: columns * (MAX_ROWS // 3)]
    in_column = math.ceil(len(choices) / columns)
    rows_each = min(longest, MAX_ROWS // in_column)
    height = max(game.height, HEADER_HEIGHT + in_column * (rows_each + 1) * ROW_HEIGHT + 2 * MARGIN)
    width = game.width + columns * PANEL_WIDTH
    # Video encoders need even sides.
    frame = Image.new("RGB", (width + width % 2, height + height % 2), BACKGROUND)
    frame.paste(game)
    pen, left = ImageDraw.Draw(frame), game.width + MARGIN
    pen.multiline_text((left, MARGIN), "\n".join(heading), INK, _font(15))
    for index, choice in enumerate(choices):
        column, place = divmod(index, in_column)
        top = HEADER_HEIGHT + MARGIN + place * (rows_each + 1) * ROW_HEIGHT
        _draw_choice(pen, left + column * PANEL_WIDTH, top, choice, rows_each)
    return np.asarray(frame)


def _draw_choice(pen: ImageDraw.ImageDraw, left: int, top: int, choice: Choice, rows: int) -> None:
    usable = choice.q_values[choice.allowed]
    lowest, spread = usable.min(), np.ptp(usable)
    ranked = np.argsort(-np.where(choice.allowed, choice.q_values, -np.inf), kind="stable")
    title = choice.title if rows >= len(ranked) else f"{choice.title}, best {rows} of {len(ranked)}"
    pen.text((left, top), title, INK, _font(13))
    for row, action in enumerate(sorted(ranked[:rows]), start=1):
        y, value = top + row * ROW_HEIGHT, choice.q_values[action]
        ink = INK if choice.allowed[action] else FAINT
        pen.text((left + 6, y), choice.names[action][:13], ink, _font(12))
        text = f"{value:.4g}" if choice.allowed[action] else "masked"
        pen.text((left + PANEL_WIDTH - 2 * MARGIN, y), text, ink, _font(12), anchor="ra")
        if choice.allowed[action] and np.isfinite(spread):
            # Bars span the allowed actions' range: Q-values differ by far less than their size.
            length = BAR_WIDTH * (0.15 + 0.85 * ((value - lowest) / spread if spread else 1))
            box = (left + LABEL_WIDTH, y + 2, left + LABEL_WIDTH + int(length), y + ROW_HEIGHT - 4)
            pen.rectangle(box, CHOSEN if action == choice.taken else BAR)
