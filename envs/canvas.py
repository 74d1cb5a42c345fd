"""What the built-in environments' drawings share. Importing this imports pygame."""

import os

import numpy as np

from qsweep.errors import UserError

# pygame reads this on import, so drawings take pygame from here.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

import pygame

__all__ = ["BLACK", "BLUE", "WHITE", "Window", "blank", "pygame", "to_array", "write"]

Colour = tuple[int, int, int]
WHITE = (255, 255, 255)
BLACK = (0, 0, 0)
BLUE = (0, 0, 255)


def blank(width: int, height: int) -> pygame.Surface:
    """A white surface."""
    surface = pygame.Surface((width, height))
    surface.fill(WHITE)
    return surface


def write(
    surface: pygame.Surface, text: str, centre: tuple[float, float], height: float, colour: Colour
) -> None:
    """Draw text around `centre`, in a font of this `height` in pixels."""
    pygame.font.init()
    label = pygame.font.Font(None, max(1, round(height))).render(text, True, colour)
    surface.blit(label, label.get_rect(center=(round(centre[0]), round(centre[1]))))


def to_array(surface: pygame.Surface) -> np.ndarray:
    """The surface as an RGB image [height, width, 3]."""
    return np.ascontiguousarray(pygame.surfarray.array3d(surface).swapaxes(0, 1))


class Window:
    """Shows images at a steady rate. Once closed, by the user too, it shows no more."""

    def __init__(self, title: str, frames_per_second: float) -> None:
        self._title = title
        self._frames_per_second = frames_per_second
        self._clock = pygame.time.Clock()
        self._screen: pygame.Surface | None = None
        self._closed = False

    @property
    def closed(self) -> bool:
        return self._closed

    def show(self, image: np.ndarray) -> None:
        """Display an RGB image, and wait until the next frame is due."""
        if self._closed:
            return
        surface = pygame.surfarray.make_surface(image.swapaxes(0, 1))
        if self._screen is None or not pygame.display.get_init():
            self._screen = self._open(surface.get_size())
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self.close()
            return
        self._screen.blit(surface, (0, 0))
        pygame.display.flip()
        self._clock.tick(self._frames_per_second)

    def close(self) -> None:
        """Close the window for good."""
        if self._screen is not None:
            pygame.display.quit()
        self._screen = None
        self._closed = True

    def _open(self, size: tuple[int, int]) -> pygame.Surface:
        try:
            pygame.display.init()
            pygame.display.set_caption(self._title)
            return pygame.display.set_mode(size)
        except pygame.error as error:
            raise UserError(
                f"A window cannot be opened here ({error}). Videos and 'rgb_array' need none."
            ) from error
