"""An image of a game with each action's Q-value drawn beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

PANEL_WIDTH, MARGIN, HEADER_HEIGHT, ROW_HEIGHT, LABEL_WIDTH = 300, 10, 50, 18, 96
BAR_WIDTH = PANEL_WIDTH - LABEL_WIDTH - 2 * MARGIN - 58
MIN_HEIGHT, MAX_ROWS = 400, 24
BACKGROUND, INK, FAINT, BAR, CHOSEN = "#f6f7f9", "#1c2430", "#9aa3af", "#9db8d9", "#e8871e"


@dataclass(frozen=True)
class Choice:
    """One agent's view of its actions."""

    title: str
    names: Sequence[str]
    q_values: np.ndarray
    allowed: np.ndarray
    taken: int | None


@cache
def _font(size: int) -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(size)


def compose(
    image: np.ndarray | None, heading: Sequence[str], choices: Sequence[Choice]
) -> np.ndarray:
    """An RGB frame whose size depends only on the image's and on how many actions there are."""
    game = Image.new("RGB", (0, 0)) if image is None else Image.fromarray(np.uint8(image))
    if 0 < game.height < MIN_HEIGHT:
        times = -(-MIN_HEIGHT // game.height)
        game = game.resize((game.width * times, game.height * times), Image.Resampling.NEAREST)
    choices = choices[: MAX_ROWS // 3]
    rows_each = min(len(choices[0].names), MAX_ROWS // len(choices))
    height = max(
        game.height, HEADER_HEIGHT + len(choices) * (rows_each + 1) * ROW_HEIGHT + 2 * MARGIN
    )
    width = game.width + PANEL_WIDTH
    # Video encoders need even sides.
    frame = Image.new("RGB", (width + width % 2, height + height % 2), BACKGROUND)
    frame.paste(game)
    pen, left = ImageDraw.Draw(frame), game.width + MARGIN
    pen.multiline_text((left, MARGIN), "\n".join(heading), INK, _font(15))
    for index, choice in enumerate(choices):
        top = HEADER_HEIGHT + MARGIN + index * (rows_each + 1) * ROW_HEIGHT
        _draw_choice(pen, left, top, choice, rows_each)
    return np.asarray(frame)


def _draw_choice(pen: ImageDraw.ImageDraw, left: int, top: int, choice: Choice, rows: int) -> None:
    usable = choice.q_values[choice.allowed]
    lowest, spread = usable.min(), np.ptp(usable)
    ranked = np.argsort(-np.where(choice.allowed, choice.q_values, -np.inf), kind="stable")
    title = choice.title if rows == len(ranked) else f"{choice.title}, best {rows} of {len(ranked)}"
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
