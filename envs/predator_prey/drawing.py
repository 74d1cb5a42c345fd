"""Images of the first board of a `Boards`."""

import math

import numpy as np

from qsweep.envs.canvas import BLACK, BLUE, WHITE, blank, pygame, to_array, write
from qsweep.envs.predator_prey.frames import PREDATOR_PLANE, PREY_PLANE, SELF_PLANE, WindowFrames
from qsweep.envs.predator_prey.options import PREDATOR
from qsweep.envs.predator_prey.rules import Boards, Rules

BOARD_PIXELS = 500
RED = (255, 0, 0)
TEAMMATE_BLUE = (120, 160, 255)
OFF_GRID_GREY = (110, 110, 110)
FED_GREY = (225, 225, 225)


class _Grid:
    """A square surface that is drawn on cell by cell."""

    def __init__(self, cells: int, pixels: int) -> None:
        self.surface = blank(pixels, pixels)
        self._cells = cells
        self._pixels = pixels
        self._cell_pixels = pixels / cells

    def square(self, row: int, column: int, colour: tuple[int, int, int]) -> None:
        side = math.ceil(self._cell_pixels)
        corner = (round(column * self._cell_pixels), round(row * self._cell_pixels))
        pygame.draw.rect(self.surface, colour, (corner, (side, side)))

    def circle(self, row: int, column: int, colour: tuple[int, int, int], label: str = "") -> None:
        centre = ((column + 0.5) * self._cell_pixels, (row + 0.5) * self._cell_pixels)
        pygame.draw.circle(self.surface, colour, centre, max(1, 0.38 * self._cell_pixels))
        if label:
            write(self.surface, label, centre, 0.6 * self._cell_pixels, WHITE)

    def lines(self) -> None:
        last = self._pixels - 1
        # On cells this small the lines would hide what is between them.
        stride = 1 if self._cell_pixels >= 4 else self._cells
        for index in range(0, self._cells + 1, stride):
            offset = min(round(index * self._cell_pixels), last)
            pygame.draw.line(self.surface, BLACK, (0, offset), (last, offset))
            pygame.draw.line(self.surface, BLACK, (offset, 0), (offset, last))


def draw_board(rules: Rules, boards: Boards) -> np.ndarray:
    """An RGB image of the board alone."""
    return to_array(_board(rules, boards, numbered=False))


def draw_board_and_windows(rules: Rules, boards: Boards) -> np.ndarray:
    """The board, and to its right the window of each predator, in columns."""
    options = rules.options
    rows = max(3, math.ceil(math.sqrt(options.predator)))
    # A tile's side is even, as video encoders need the image's width to be.
    tile = BOARD_PIXELS // rows // 2 * 2
    caption = round(0.17 * tile)
    side = round(0.8 * tile)
    surface = blank(BOARD_PIXELS + math.ceil(options.predator / rows) * tile, BOARD_PIXELS)
    surface.blit(_board(rules, boards, numbered=True), (0, 0))
    windows = WindowFrames(rules)(boards)[PREDATOR][0]
    for predator, planes in enumerate(windows):
        column, row = divmod(predator, rows)
        middle = BOARD_PIXELS + (column + 0.5) * tile
        top = row * tile
        hungry = boards.on_board[0, predator]
        text = f"predator {predator}"
        if not hungry:
            text += ": fed"
        elif options.communication_bits:
            text += f" says {boards.messages[0, predator]}"
        write(surface, text, (middle, top + 0.6 * caption), 0.75 * caption, BLACK)
        surface.blit(_window(planes, side, hungry), (middle - side / 2, top + caption))
    return to_array(surface)


def _board(rules: Rules, boards: Boards, numbered: bool) -> pygame.Surface:
    grid = _Grid(rules.options.size, BOARD_PIXELS)
    positions = rules.positions[boards.cells[0]].tolist()
    for row, column in positions[rules.options.predator :]:
        grid.square(row, column, RED)
    for predator in np.flatnonzero(rules.hungry(boards)[0]):
        row, column = positions[predator]
        grid.circle(row, column, BLUE, str(predator) if numbered else "")
    grid.lines()
    return grid.surface


def _window(planes: np.ndarray, pixels: int, hungry: bool) -> pygame.Surface:
    grid = _Grid(planes.shape[1], pixels)
    if not hungry:
        grid.surface.fill(FED_GREY)
    for row, column in np.argwhere(planes.any(axis=0)).tolist():
        cell = planes[:, row, column]
        if cell.all():
            grid.square(row, column, OFF_GRID_GREY)
            continue
        if cell[PREY_PLANE]:
            grid.square(row, column, RED)
        if cell[SELF_PLANE] or cell[PREDATOR_PLANE]:
            grid.circle(row, column, BLUE if cell[SELF_PLANE] else TEAMMATE_BLUE)
    grid.lines()
    return grid.surface
